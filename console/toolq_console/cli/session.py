"""What every command does first: load the app, set up logging, and find Redis."""

import contextlib
import json
import signal
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn, TypeVar

from structlog.typing import EventDict

from toolq import App, InvalidInput, blocking, logs
from toolq.declare.tools.tool import AnyTool
from toolq_console.cli.loading import load_app
from toolq_console.cli.local import stored_runs
from toolq_console.present.terminal import out
from toolq_console.present.typed_in import refuse_constant

T = TypeVar("T")


def serving(target: str) -> App:
    """For a command whose output is its log."""
    app = load_app(target)
    logs.configure(app.settings.log_level, app.settings.log_format)
    return app


def _is_shown_anyway(line: EventDict) -> bool:
    return "run" in line and "traceback" not in line


@contextlib.contextmanager
def client(target: str) -> Iterator[App]:
    """For a command whose output is an answer. What the app's own code prints goes to stderr meanwhile."""
    with contextlib.ExitStack() as exits:
        out.file = sys.stdout
        exits.callback(setattr, out, "file", None)
        exits.enter_context(contextlib.redirect_stdout(sys.stderr))
        app = load_app(target)
        if "log_level" in app.settings.model_fields_set:
            logs.configure(app.settings.log_level, app.settings.log_format)
        else:
            logs.configure("warning", app.settings.log_format, skip=_is_shown_anyway)
        exits.callback(lambda: blocking(app.close()))
        yield app


@contextlib.contextmanager
def operating(target: str) -> Iterator[App]:
    with client(target) as app, stored_runs(app):
        yield app


def interrupt_on_signals(*, once: bool = False) -> None:
    """Makes a kill or a closed terminal clean up as Ctrl-C does. With `once`, later signals are ignored."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)

    def interrupt(*_: object) -> NoReturn:
        for number in numbers if once else ():
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in numbers:
        signal.signal(number, interrupt)


def wait_for_a_signal() -> None:
    interrupt_on_signals(once=True)
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            signal.pause()


def choose(kind: str, name: str, declared: Mapping[str, T]) -> T:
    if name not in declared:
        raise InvalidInput(f"The app has no {kind} {name!r}; it has {', '.join(declared) or 'none'}.")
    return declared[name]


def every_tool(app: App) -> dict[str, AnyTool]:
    """An MCP server's tools are known from Redis, once a worker has listed them."""
    servers = app.mcp_servers.values()
    return app.tools | {tool.name: tool for server in servers for tool in blocking(server.tools())}


def choose_tool(app: App, name: str) -> AnyTool:
    return app.tools.get(name) or choose("tool", name, every_tool(app))


def read_json(what: str, given: str, example: str) -> Any:
    try:
        return json.loads(given, parse_constant=refuse_constant)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{what} must be JSON, such as '{example}' ({error}).") from None
