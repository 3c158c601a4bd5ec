"""Redis is killed while it appends a transition to its file, and again later."""

import os
import time

import pytest

from tests.support.redis_server import RedisServer
from tests.support.rig import outcomes, rig_on
from tests.support.waiting import until
from toolq_sandbox.model import call


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path, "--appendfsync", "always") as server:
        yield server


def crash_within_a_script(server):
    """Some keys expire while it is down, so that Redis itself is the first to append."""
    soon = round(1000 * time.time()) + 100
    server.client.eval("for i = 1, 5 do redis.call('SET', 'brief' .. i, 1, 'PXAT', ARGV[1]) end", 0, soon)
    server.client.eval("redis.call('SET', 'first half', 1) redis.call('SET', 'second half', 1)", 0)
    server.kill()
    (file,) = server.directory.glob("appendonlydir/*.incr.aof")
    os.truncate(file, file.read_bytes().rindex(b"second half"))


@pytest.mark.parametrize("second_crash", ["during the rewrite", "after the rewrite"])
async def test_half_a_script_is_never_replayed_and_later_runs_are_kept(server, model, tmp_path, second_crash):
    server.client.set("ballast", 1)
    crash_within_a_script(server)
    server.start()
    await until(lambda: server.client.dbsize() == 1)
    if second_crash == "during the rewrite":
        server.client.config_set("rdb-key-save-delay", 20_000_000)

    async with rig_on(server.url, model, tmp_path) as rig:
        rig.both()
        run = await rig.ask(call("write_async", label="w"))
        await run.result(timeout=30)
        if second_crash == "after the rewrite":
            await until(lambda: not server.client.info()["aof_rewrite_in_progress"])
        server.kill()
        server.start()

        assert not server.client.exists("first half")
        assert await outcomes(run) == [("succeeded", 1)]
        await rig.works()


async def test_one_rewrite_serves_every_connection(server, model, tmp_path):
    async with rig_on(server.url, model, tmp_path) as rig:
        rig.both()
        await rig.works()
    assert server.client.info("commandstats")["cmdstat_bgrewriteaof"]["calls"] == 1


@pytest.mark.parametrize(("rule", "is_warned"), [("-@admin", True), ("-@admin +bgrewriteaof", False)])
async def test_a_user_who_may_not_ask_for_a_rewrite_is_warned(server, model, tmp_path, logs, rule, is_warned):
    server.client.execute_command(f"ACL SETUSER ann on >secret ~* &* +@all {rule}")
    async with rig_on(server.url.replace("//", "//ann:secret@"), model, tmp_path) as rig:
        rig.both()
        await rig.works()
    assert any("BGREWRITEAOF" in entry["event"] for entry in logs) == is_warned
