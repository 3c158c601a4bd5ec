"""`toolq run` and `toolq dev` with no setting, as real processes."""

import json
import os
import pty
import subprocess
import sys
import threading

import httpx
import pytest

from tests.support.commands import Command, plain_environ
from tests.support.fleet import ROOT, TOOLQ
from tests.support.redis_server import free_port
from tests.support.waiting import until
from toolq_console.demo.script import respond
from toolq_sandbox.model import Turn, call

pytestmark = pytest.mark.slow


async def test_the_quickstart_streams_to_a_terminal(tmp_path, model, exits):
    assert len((ROOT / "examples/quickstart.py").read_text().splitlines()) == 15
    gate, screen = threading.Event(), bytearray()
    model.script(call("get_order", order_id="ORD-1042"), Turn("On its way.\x1b[2J", gate=gate))
    ours, theirs = pty.openpty()
    exits.callback(os.close, ours)
    exits.callback(os.close, theirs)
    os.set_blocking(ours, False)
    command = [TOOLQ, "run", "examples.quickstart:app", "Where is ORD-1042?"]
    run = subprocess.Popen(command, cwd=tmp_path, env=plain_environ(**model.environ), stdout=theirs)
    exits.callback(run.kill)

    def has_streamed():
        try:
            screen.extend(os.read(ours, 4096))
        except BlockingIOError:
            return rb"On its way.\x1b[2J" in screen

    await until(has_streamed, timeout=90)
    assert b"get_order" in screen
    assert run.poll() is None
    gate.set()
    await until(lambda: run.poll() is not None)
    assert run.returncode == 0
    assert "out for delivery" in model.requests[-1].results[0].text


async def test_commands_in_one_directory_share_its_server_and_its_past(tmp_path, model):
    model.respond(respond)

    def shop(name, *arguments):
        return Command(name, "examples.shop:app", *arguments, cwd=tmp_path, **model.environ)

    with shop("run", "Refund 200 of ORD-2077", "--id", "r1") as first:
        await first.says("toolq approve examples.shop:app r1:1:0")
        with shop("run", "Refund 150 of ORD-2077", "--id", "r2") as second:
            await second.says("waits for approval")
            first.press_ctrl_c()
            await first.says("Keeping the embedded server up")
            with shop("approve", "r2:1:0") as approve:
                assert await approve.exit_code() == 0
            assert await second.exit_code() == 0
            assert second.out == "(scripted) I have refunded 150.00 of order ORD-2077.\n"
        assert await first.exit_code() == 130
    assert not (tmp_path / ".toolq/url").exists()
    with shop("runs", "--json") as runs:
        await runs.exit_code()
        assert [run["state"] for run in json.loads(runs.out)["runs"]] == ["succeeded", "cancelled"]


async def test_a_run_on_its_own_has_its_hooks_run_before_it_exits(tmp_path, model):
    model.script("Hello.")
    # One string: print writes each argument by itself, and the command's own lines could come between.
    (tmp_path / "mine.py").write_text(APP + "app.on_end(lambda run: print(f'ended: {run.text}'))")
    with Command("run", "mine:app", "Hi", cwd=tmp_path, **model.environ) as run:
        assert (await run.exit_code(), run.out) == (0, "Hello.\n")
        assert "ended: Hello." in run.err


APP = """
from toolq import App
app = App("mine")

@app.tool(effect="read")
def version() -> str:
    "Which version this is."
    return "v1"

agent = app.agent("agent", model="anthropic:m", tools=[version])
"""
SCRIPT = """
from mine import agent
from toolq import blocking
print(blocking(blocking(agent.start("Which?")).result()).text)
"""


async def test_dev_reloads_and_survives_a_syntax_error(tmp_path, model):
    model.respond(lambda request: request.results[0].text if request.results else call("version"))
    source, port = tmp_path / "mine.py", free_port()
    source.write_text(APP)
    with Command("dev", "mine:app", "--port", str(port), cwd=tmp_path, **model.environ) as dev:
        await dev.says(f"127.0.0.1:{port}")
        link = next(
            word for word in (dev.out + dev.err).split() if word.startswith(f"http://127.0.0.1:{port}")
        )
        with Command("-c", SCRIPT, program=sys.executable, cwd=tmp_path) as script:
            assert (await script.exit_code(), script.out.splitlines()[-1]) == (0, "v1")

        source.write_text(APP + "def broken(:")
        await dev.says("(mine.py, line 11): SyntaxError")
        await dev.says("Save a file to try again")
        source.write_text(APP.replace("v1", "v2"))
        await dev.says(link, times=2)

        with Command(
            "run", "mine:app", "Which?", cwd=tmp_path
        ) as run:  # it has no key, so dev must be at work
            assert (await run.exit_code(), run.out) == (0, "v2\n")
        assert httpx.get(f"http://127.0.0.1:{port}/ready", trust_env=False).status_code == 200
        dev.press_ctrl_c()
        assert await dev.exit_code() == 0
        assert "Traceback" not in dev.err
    assert not (tmp_path / ".toolq/url").exists()
