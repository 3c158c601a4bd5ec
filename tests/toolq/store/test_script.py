"""Lua finds a misspelt name only when it gets there, and Redis undoes no script that fails."""

import asyncio
import re

import msgspec
import pytest

from tests.support.backoffice import READERS, ask, ended
from tests.support.redis_server import RedisServer
from tests.support.waiting import call_in, until
from toolq import App, RunFailed, ToolqError
from toolq.core import stored
from toolq.store import link
from toolq.store import script as joining
from toolq.store.script import Script, script
from toolq_sandbox.model import HttpError, call

CODE = re.sub(r"--.*|'[^'\n]*'", "", script(when_full=True).source.decode())
DERIVED = {
    "run": {"key", "scope", "thread", "history", "jobs"},
    "job": {"run", "name", "id", "kind"},
}  # by records.lua


def test_every_function_that_the_script_calls_on_a_module_is_defined():
    defined = set(re.findall(r"function ([A-Z]\w+\.\w+)\(", CODE))
    called = set(re.findall(r"(?<!function )\b([A-Z]\w+\.\w+)\(", CODE))

    assert called <= defined
    assert defined - called == {
        f"{kind}.{event}" for kind in ("Calls", "Turns", "Hooks") for event in ("on_timer", "on_lost")
    }


@pytest.mark.parametrize(
    ("variable", "kinds"),
    [
        ("run", [stored.StoredRun]),
        ("call", [stored.StoredCall]),
        ("turn", [stored.StoredTurn]),
        ("hook", [stored.StoredHook]),
        ("job", [stored.StoredCall, stored.StoredTurn, stored.StoredHook]),
    ],
)
def test_lua_uses_only_the_fields_that_are_declared(variable, kinds):
    files = [path for path in joining._LUA.rglob("*.lua") if path.stem != "migration"]
    code = re.sub(r"--.*", "", "\n".join(path.read_text() for path in files))
    declared = {field.name for kind in kinds for field in msgspec.structs.fields(kind)}

    used = set(re.findall(rf"(?<![\w']){variable}\.(\w+)", code))
    assert used - declared - DERIVED.get(variable, DERIVED["job"]) == set()


def test_whatever_a_batch_changes_at_a_files_top_level_is_reset_for_the_next():
    for path in joining._LUA.glob("*/*.lua"):
        code = re.sub(r"--.*|'[^'\n]*'", "", path.read_text())
        declared = re.findall(r"^local (?!function|put )([\w, ]+)", code, re.MULTILINE)
        variables = re.findall(r"\b[a-z]\w*", ", ".join(declared))
        fields = re.findall(r"^ .*\b([A-Z]\w+\.\w+)(?:, [\w.]+)* = ", code, re.MULTILINE)
        reset = re.findall(r"[\w.]+", " ".join(re.findall(r"each_batch\(function\(\) (.*?) =", code)))

        assert {*variables, *fields} == set(reset), path.name


async def test_more_apps_than_the_function_keeps_ready_each_see_their_own_runs(tmp_path):
    with RedisServer(tmp_path) as server:
        apps = [App(f"shop{n}", redis_url=server.url) for n in range(70)]
        for app in apps:
            await app.tool(lambda: "ok", name="pay", description="Pay.").start({}, id=app.name)

        for app in apps:
            assert [run.id for run in (await app.runs()).runs] == [app.name]
            await app.close()


def records(client, app):
    """Without the clock and upkeep's notes, which a client that has waited may yet change."""
    keys = [key for key in client.scan_iter(f"toolq:{app.name}:*") if not key.endswith((b":meta", b":marks"))]
    return {key: (READERS[client.type(key)](client, key), client.pexpiretime(key)) for key in keys}


async def test_a_transition_that_faults_changes_nothing(app, serve, redis_server, exits):
    app.tool(lambda: 1 / 0, name="pay", description="Pay.", key="invoice", concurrency=1)
    doubt = (await ended(await ask(serve(), call("pay"), conversation="c")))[0]
    exits.close()
    client, notices = redis_server.client, f"toolq:{app.name}:notices:c:c"
    client.set(notices, "not a hash")  # completing comes to this key after it has changed others
    before = records(client, app)

    handle = app.call(doubt.id)
    completing, reading = handle.complete("R-1"), handle.record()
    failure, record = await asyncio.gather(completing, reading, return_exceptions=True)

    assert isinstance(failure, ToolqError) and "WRONGTYPE" in str(failure)
    assert record.state == "unknown"  # it was in the same batch
    assert records(client, app) == before
    client.delete(notices)
    assert await handle.complete("R-1")


@pytest.fixture
def faults_at_the_end(monkeypatch):
    """Call it to make every batch fault once it has done all its work."""
    ending = b"  local rest = ''"
    faulty = Script(
        script(when_full=True).source.replace(ending, b"  if now then error('Late') end" + ending)
    )
    return lambda: monkeypatch.setattr(link, "script", lambda when_full: faulty)


async def test_a_fault_leaves_a_key_that_was_overwritten_or_emptied_to_expire_as_before(
    app, start, redis_server, exits, faults_at_the_end, monkeypatch
):
    agent = start(HttpError(401), HttpError(401))
    (in_batch,) = [result.run.id async for result in agent.batch(["Go"], id="nightly")]
    in_conversation = await agent.start("Go", conversation="c")
    with pytest.raises(RunFailed):
        await in_conversation.result()
    exits.close()
    before = records(redis_server.client, app)
    assert all(before[f"toolq:{app.name}:{key}".encode()][1] > 0 for key in ("batch:nightly", "unread:c:c"))

    faults_at_the_end()
    for run in (app.run(in_batch), in_conversation):
        with pytest.raises(ToolqError, match="Late"):
            await run.retry()
    monkeypatch.undo()

    assert records(redis_server.client, app) == before


async def test_a_retention_that_is_meant_as_for_ever_is_kept(app, configure, start, redis_server):
    configure(retention_seconds=1e12)
    run = await start("Done").start("Go")

    assert (await run.result(timeout=10)).text == "Done"
    assert redis_server.client.ttl(f"toolq:{app.name}:run:{run.id}") == pytest.approx(1e12)


async def test_a_damaged_record_is_named_by_file_and_line_and_holds_up_no_other_timer(
    app, serve, redis_server, logs
):
    app.tool(lambda: "ok", name="pay", description="Pay.", approval=True, approval_timeout=0.2)
    client, prefix = redis_server.client, f"toolq:{app.name}:"
    client.hset(f"{prefix}run:damaged", "run", "{")
    client.zadd(f"{prefix}timers", {"rdamaged": 0, "?from newer code": 0})

    await call_in(await ask(serve(), call("pay")), "denied")

    fault = await until(lambda: [line["cause"] for line in logs if "transition failed" in line["event"]])
    file, line = re.match(r"(lib/records\.lua):(\d+)", fault[0]).groups()
    assert "decode(raw)" in (joining._LUA / file).read_text().splitlines()[int(line) - 1]
    assert client.zrem(f"{prefix}timers", "rdamaged", "?from newer code") == 2  # both were kept
    client.delete(f"{prefix}run:damaged")
