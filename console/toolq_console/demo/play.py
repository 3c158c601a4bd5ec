"""Starts a small fleet in a temporary directory, and plays two conversations on it."""

import contextlib
import os
import shutil
import sysconfig
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from rich.rule import Rule
from rich.text import Text

from toolq import App, Unavailable, blocking, logs
from toolq_console.cli import session
from toolq_console.cli.child import Child
from toolq_console.cli.loading import load_app
from toolq_console.cli.narrator import Narrator
from toolq_console.cli.waterfall import print_waterfall
from toolq_console.demo.script import respond
from toolq_console.present.terminal import out, text
from toolq_sandbox.model import ScriptedModel
from toolq_sandbox.server import EmbeddedRedis

_TARGET = "toolq_console.demo.shop:app"
# Two slots each, so that three calls at once need both workers.
_FLEET = {
    "orchestrator": ["orchestrator", _TARGET],
    "worker 1": ["worker", _TARGET, "--concurrency", "2"],
    "worker 2": ["worker", _TARGET, "--concurrency", "2"],
}
_CONVERSATIONS = {
    "An order, then a refund": ["Where is order ORD-1042?", "The iced tea spilled. Please refund 4.50."],
    "Three calls at once": ["What is the weather in Paris, Tokyo and Lima?"],
}
_PATIENCE_SECONDS = 90
_STOP_SECONDS = 5


def play() -> None:
    session.interrupt_on_signals(once=True)
    _forget_real_settings()
    logs.configure("error")
    out.print(
        Text.assemble(
            ("toolq demo", "bold"), "  The model is scripted. The queue, workers and HTTP are real.\n"
        )
    )
    with contextlib.ExitStack() as exits:
        directory = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="toolq-demo-")))
        redis = exits.enter_context(EmbeddedRedis(directory))
        _started("Redis", "embedded, in a temporary directory")
        model = exits.enter_context(ScriptedModel(respond))
        _started("model", f"scripted, at {model.url}")
        os.environ.update(model.environ, TOOLQ_REDIS_URL=redis.url)
        app = load_app(_TARGET)
        exits.callback(lambda: blocking(app.close()))
        nicknames = _start_fleet(app, directory, exits)
        for title, prompts in _CONVERSATIONS.items():
            out.print()
            out.print(Rule(text(title, "bold"), align="left", style="dim"), width=100)
            for prompt in prompts:
                _ask(app, prompt, title, nicknames)
    out.print("\nEverything is stopped and cleaned up. To ask a real model, set ANTHROPIC_API_KEY and run:")
    example = "examples.shop:app" if Path("examples/shop.py").exists() else _TARGET
    # `make demo` activates no environment.
    toolq = "toolq" if shutil.which("toolq") else Path(sysconfig.get_path("scripts"), "toolq")
    out.print(text(f'  {toolq} run {example} "Where is order ORD-1042?"', "cyan"), soft_wrap=True)


def _forget_real_settings() -> None:
    """The demo must reach nobody's real Redis, model or proxy."""
    for name in list(os.environ):
        if name.startswith(("TOOLQ_", "ANTHROPIC_", "OPENAI_", "SHOP_")) or name.lower().endswith("_proxy"):
            del os.environ[name]


def _started(name: str, detail: str) -> None:
    out.print(Text.assemble(("  ✓ ", "green"), name.ljust(14), (detail, "dim")))


def _start_fleet(app: App, directory: Path, exits: contextlib.ExitStack) -> dict[str, str]:
    """Returns each process's nickname by its name."""
    log_path, starting, nicknames = directory / "fleet.log", {}, {}
    with log_path.open("a") as log:
        for nickname, command in _FLEET.items():
            starting[nickname] = child = Child(*command, cwd=directory, stdout=log, stderr=log)
            exits.callback(child.stop, _STOP_SECONDS)
    for child in starting.values():
        exits.callback(child.process.terminate)  # all at once, before any is waited for
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for nickname, child in starting.items():
        while not (name := _name_of(app, child)):
            if child.process.poll() is not None or time.monotonic() > deadline:
                raise Unavailable(f"The demo's {nickname} did not start: {log_path.read_text()[-1000:]}")
            time.sleep(0.02)
        nicknames[name] = nickname
        _started(nickname, f"process {child.process.pid}")
    return nicknames


def _name_of(app: App, child: Child) -> str | None:
    """None until it has made itself known. A name ends in the process id and a nonce."""
    names = [process.name for process in blocking(app.status()).processes]
    return next((name for name in names if name.split("-")[-2] == str(child.process.pid)), None)


def _ask(app: App, prompt: str, conversation: str, nicknames: Mapping[str, str]) -> None:
    out.print(Text.assemble(("\n> ", "bold green"), (prompt, "bold")))
    run = blocking(app.agents["support"].start(prompt, conversation=conversation))
    Narrator(app, _TARGET, out, nicknames=nicknames).follow(run, _PATIENCE_SECONDS)
    blocking(run.result())  # raises unless it succeeded
    out.print()
    events = list(blocking(run.events()))
    print_waterfall(out, blocking(run.record()), events, blocking(run.calls()), nicknames)
