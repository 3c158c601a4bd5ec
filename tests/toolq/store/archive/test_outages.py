"""Real workers and a real PostgreSQL, all killed; and what the console shows and does meanwhile."""

import asyncio
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.archive import query
from tests.support.commands import Command
from tests.support.fleet import ROOT, as_environ
from tests.support.postgres import PASSWORD, PostgresServer
from tests.support.redis_server import RedisServer
from tests.support.rig import rig_on
from tests.support.waiting import until
from tests.support.web import TOKENS, bearer
from toolq import App, ConfigurationError, NotFound, Unavailable
from toolq.store.archive.through import open_archive
from toolq_console.web import create_app

pytestmark = pytest.mark.slow


async def test_nothing_is_lost_or_repeated_when_the_database_and_the_archivers_are_killed(
    model, tmp_path, exits
):
    redis, postgres = (
        exits.enter_context(RedisServer(tmp_path / "redis")),
        exits.enter_context(PostgresServer()),
    )
    settings = {"archive_url": postgres.url(), "archive_after_seconds": 0, "lease_seconds": 2}
    async with rig_on(redis.url, model, tmp_path, **settings) as rig:
        app, fleet, write = rig.app, rig.fleet(), rig.app.tools["write_async"]
        workers = await asyncio.gather(fleet.worker(), fleet.worker())
        console = httpx.ASGITransport(create_app(app, tokens=TOKENS))
        http = httpx.AsyncClient(transport=console, base_url="http://localhost", headers=bearer("admin"))

        async def start(*numbers):
            return [
                await write.start({"label": f"n{n}"}, id=f"job-{n}", conversation=f"c{n}", tenant="acme")
                for n in numbers
            ]

        async def has_ended():
            runs = (await app.status()).runs
            return not (runs["running"] or runs["queued"])

        async def is_all_archived():
            status = await app.status()
            return not (any(status.runs.values()) or status.archive.backlog or status.archive.error)

        async def error():
            return (await app.status()).archive.error

        await start(0)
        await until(is_all_archived, 60)
        await start(*range(1, 60))
        postgres.kill()
        await start(0, *range(60, 120))  # Redis alone knows that an id is taken
        await until(has_ended, 60)

        assert "Cannot use the archive" in await until(error)
        for refused in (
            app.run("job-0").record,
            app.runs,
            app.conversation("c0").delete,
            lambda: write.start({"label": "more"}, conversation="c0", tenant="acme"),
        ):
            with pytest.raises(Unavailable, match="Cannot use the archive at postgresql://127"):
                await refused()
        assert (await app.run("job-119").record()).state == "succeeded"
        assert 'toolq_archive_failing{app="shop"} 1' in (await http.get("/metrics")).text
        assert "Archiving is held up" in (await http.get("/")).text
        assert (await http.get("/inbox")).status_code == 200
        assert (await http.get("/api/runs/job-0")).status_code == 503

        postgres.start()
        await until(
            lambda: (
                redis.client.exists("toolq:shop:archive:claims")
                or not redis.client.exists("toolq:shop:archive:queue")
            )
        )
        workers[0].kill()
        await until(is_all_archived, 90)
        archived = query(postgres.url(), "SELECT arguments::jsonb ->> 'label' FROM toolq_calls")
        assert sorted(label for (label,) in archived) == sorted(f"n{n}" for n in range(120))
        assert {rig.ledger.count("began", f"n{n}") for n in range(120)} == {1}
        assert "job-7" in (await http.get("/runs/job-7")).text

        assert (await http.post("/api/conversations/c0/delete")).status_code == 204
        with pytest.raises(NotFound):
            await app.run("job-0").record()
        environ = as_environ(app.settings) | {"TOOLQ_TEST_APP": "shop", "TOOLQ_TEST_LEDGER": str(tmp_path)}
        with Command("delete", fleet.target, "--tenant", "acme", "--yes", cwd=ROOT, **environ) as command:
            assert await command.exit_code() == 0, command.err
        assert query(postgres.url(), "SELECT count(*) FROM toolq_events") == [(0,)]
        assert (await http.post("/api/tenants/acme/delete")).status_code == 204
        await http.aclose()

    written = [
        *(worker.log.encode() for worker in workers),
        *map(Path.read_bytes, redis.directory.rglob("*.aof")),
    ]
    assert any(b"Cannot use the archive" in each for each in written[2:])
    assert not any(PASSWORD.encode() in each for each in written)


@pytest.mark.parametrize(
    "url",
    [
        "mysql://a:hunter2@127.0.0.1/b",
        "postgresql://a:x@hunter2@127.0.0.1/b",
        "hunter2",
        "sqlite:///:memory:",
    ],
)
async def test_a_bad_address_is_refused_without_being_shown(redis_server, url):
    app = App("shop", redis_url=redis_server.url, archive_url=url)
    with pytest.raises(ConfigurationError, match="TOOLQ_ARCHIVE_URL must") as raised:
        open_archive(app._client.store())
    assert "hunter2" not in f"{raised.value} {app.settings!r}"
    await app.close()


STUCK = """
import asyncio, sys, threading
from toolq.store.archive import database

database._READ_SECONDS = 0.2
asyncio.run(database.Database("app", sys.argv[1]).read(lambda session: threading.Event().wait()))
"""


def test_a_process_exits_though_a_query_never_returns(url):
    ended = subprocess.run([sys.executable, "-c", STUCK, url], capture_output=True, text=True, timeout=60)
    assert "(no answer)" in ended.stderr
