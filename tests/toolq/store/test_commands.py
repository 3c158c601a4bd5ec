"""Servers that have renamed a command, or forbid it."""

import re

import pytest

from tests.support.redis_server import RedisServer
from tests.support.rig import outcomes, rig_on
from tests.support.waiting import until
from toolq import App, ConfigurationError
from toolq.store.script import script
from toolq_sandbox.model import call


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path) as server:
        server.client.execute_command("ACL SETUSER ann on >secret ~* &* +@all")
        server.url = server.url.replace("//", "//ann:secret@")
        yield server


async def test_each_forbidden_command_that_the_store_uses_is_named_before_anything_is_stored(server):
    quoted = {word.lower() for word in re.findall(r"'([A-Z]+)'", script(when_full=True).source.decode())}
    in_lua = quoted & server.client.command().keys() - {"scan"}  # only `toolq encrypt` needs that
    assert {"time", "zadd", "pubsub"} < in_lua
    for command in sorted(in_lua | {"ping", "info", "evalsha", "script", "subscribe"}):
        server.client.execute_command(f"ACL SETUSER ann +@all -{command}")
        app = App("shop", redis_url=server.url)
        with pytest.raises(ConfigurationError, match=rf"(?i)(allow |'){command}\b"):
            await app.status()
        await app.close()
    assert server.client.keys() == []


@pytest.mark.parametrize("renamed", [("ZMSCORE", "BLMPOP"), ("EVALSHA",), ("AUTH",)])
async def test_renamed_commands_are_named_at_start(model, tmp_path, renamed):
    options = [word for name in renamed for word in ("--rename-command", name, f"OTHER-{name}")]
    with RedisServer(tmp_path, *options) as server:
        url = server.url.replace("//", "//:hunter2@") if "AUTH" in renamed else server.url
        async with rig_on(url, model, tmp_path) as rig:
            with pytest.raises(ConfigurationError, match=", ".join(renamed)) as refusal:
                rig.worker()
    assert "hunter2" not in str(refusal.value)


async def test_commands_that_toolq_can_do_without_may_be_forbidden(server, model, tmp_path):
    server.client.execute_command("ACL SETUSER ann -wait -config -psubscribe -eval -client -scan -function")
    async with rig_on(server.url, model, tmp_path) as rig:
        rig.both()
        await rig.works()


@pytest.mark.parametrize("command", ["@scripting", "time"])
async def test_a_result_is_kept_while_a_command_is_withdrawn(server, model, tmp_path, logs, command):
    async with rig_on(server.url, model, tmp_path) as rig:
        processes = rig.both()
        run = await rig.ask(call("write_async", label="w", hold=True))
        await rig.began("w")

        server.client.execute_command(f"ACL SETUSER ann -{command}")
        rig.ledger.open("w")
        await until(lambda: not any(process.is_ready() for process in processes))
        assert any(entry["event"].startswith("Lost Redis") for entry in logs)
        server.client.execute_command("ACL SETUSER ann +@all")
        assert await outcomes(run) == [("succeeded", 1)]


def calls_of(server, command):
    return server.client.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)


async def test_transitions_run_as_a_function_which_is_loaded_again_when_it_has_gone(server, model, tmp_path):
    async with rig_on(server.url, model, tmp_path) as rig:
        rig.both()
        await rig.works()
        server.client.function_flush()
        await rig.works()
        await rig.works()
        before = calls_of(server, "fcall")
        await rig.works()

    assert calls_of(server, "fcall") >= before + 7
    assert len(server.client.function_list()) == 1


async def test_work_goes_on_as_a_script_when_functions_are_withdrawn(server, model, tmp_path, logs):
    async with rig_on(server.url, model, tmp_path) as rig:
        rig.both()
        run = await rig.ask(call("write_async", label="w", hold=True))
        await rig.began("w")

        server.client.execute_command("ACL SETUSER ann -fcall")
        rig.ledger.open("w")
        assert await outcomes(run) == [("succeeded", 1)]
        await rig.works()
    assert not [entry for entry in logs if entry["event"].startswith("Lost Redis")]


@pytest.mark.parametrize("renamed", ["FCALL", "FUNCTION"])
async def test_a_server_without_functions_runs_the_script(model, tmp_path, renamed):
    with RedisServer(tmp_path, "--rename-command", renamed, "") as server:
        async with rig_on(server.url, model, tmp_path) as rig:
            rig.both()
            await rig.works()
