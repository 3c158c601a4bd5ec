"""Commands that run until they are stopped."""

import contextlib
import os
from enum import StrEnum
from typing import Annotated, Any

from typer import Option

from toolq_console.cli.options import Host, Port, Target

ProbePort = Annotated[
    int | None, Option(min=1, max=65535, metavar="N", help="Answer GET /live and GET /ready on this port.")
]
Prefix = Annotated[str, Option(metavar="PATH", help="The path under which a proxy offers it, such as /ops.")]
ProbeHost = Annotated[str, Option(help="The address of the probes; 0.0.0.0 under Kubernetes.")]
LOOPBACK, WEB_PORT = "127.0.0.1", 8000


class Pool(StrEnum):
    ASYNCIO = "asyncio"
    PREFORK = "prefork"


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def worker(
    target: Target,
    concurrency: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Calls at once. Default: 500, or the CPU count under prefork."),
    ] = None,
    threads: Annotated[
        int | None, Option(min=1, metavar="N", help="How many of those may be `def` tools. Default: 32.")
    ] = None,
    queue: Annotated[
        list[str] | None, Option(metavar="NAME", help="Take from this queue; repeatable. Default: default.")
    ] = None,
    pool: Annotated[Pool, Option(help="prefork runs each call in a child process.")] = Pool.ASYNCIO,
    probe_port: ProbePort = None,
    probe_host: ProbeHost = LOOPBACK,
) -> None:
    """Run the app's tools.

    On SIGTERM or Ctrl-C it lets running writes finish, then exits.
    """
    from toolq import InvalidInput
    from toolq.runtime import main
    from toolq_console.cli import session
    from toolq_worker import Worker

    if pool is Pool.PREFORK and threads:
        raise InvalidInput("--pool prefork has no threads; set its number of processes with --concurrency.")
    app = session.serving(target)
    queues = [name.strip() for names in queue or () for name in names.split(",")]  # as Celery's -Q takes them
    options = _given(queues=queues or None, concurrency=concurrency, threads=threads)
    if pool is Pool.PREFORK:
        from toolq_worker.prefork.pool import Prefork

        size = concurrency or os.cpu_count() or 1
        options |= {"concurrency": size, "threads": size, "executor": Prefork(target, size)}
    main.serve(
        app.name,
        app.settings,
        [Worker(app, target=target, **options)],
        (probe_host, probe_port) if probe_port else None,
    )


def orchestrator(
    target: Target,
    concurrency: Annotated[
        int | None, Option(min=1, metavar="N", help="Model requests at once. Default: 500.")
    ] = None,
    probe_port: ProbePort = None,
    probe_host: ProbeHost = LOOPBACK,
) -> None:
    """Talk to the models. Only this process needs their keys."""
    from toolq.runtime import main
    from toolq_console.cli import session
    from toolq_orchestrator import Orchestrator

    app = session.serving(target)
    role = Orchestrator(app, **_given(concurrency=concurrency))
    role.check_keys()
    main.serve(app.name, app.settings, [role], (probe_host, probe_port) if probe_port else None)


def serve(target: Target, host: Host = LOOPBACK, port: Port = WEB_PORT, prefix: Prefix = "") -> None:
    """Serve the dashboard and the HTTP API."""
    from toolq_console.cli import dashboard, session

    dashboard.require()
    app = session.serving(target)
    session.interrupt_on_signals(once=True)  # uvicorn raises the signal again when it has shut down
    with contextlib.suppress(KeyboardInterrupt):
        dashboard.serve(app, host, port, prefix)


def mcp(
    target: Target,
    name: Annotated[
        str, Option("--name", metavar="NAME", help="Who the caller is. That name cannot approve its calls.")
    ] = "mcp",
    tenant: Annotated[str | None, Option(metavar="NAME", help="Whose calls they are.")] = None,
) -> None:
    """Offer the app's exposed tools to an MCP client, on stdio.

    The calls go to the fleet at TOOLQ_REDIS_URL, or to `toolq dev` if that runs in this directory. With
    neither, they run in this process, on an embedded server.
    """
    from toolq import ConfigurationError, blocking
    from toolq.core.checks import check_label
    from toolq.store.callers import Caller
    from toolq_console import mcp
    from toolq_console.cli import local, session

    caller = Caller(check_label("name", name), None if tenant is None else check_label("tenant", tenant))
    mcp.require()
    from toolq_console.mcp import stdio

    wire = stdio.take_over()  # before any of the app's code can print
    app = session.serving(target)
    if not app.exposed:
        raise ConfigurationError(mcp.NOTHING_EXPOSED)
    session.interrupt_on_signals(once=True)
    with contextlib.suppress(KeyboardInterrupt), local.somewhere_to_run(app):
        blocking(stdio.serve(app, caller, wire))


def dev(target: Target, port: Port = WEB_PORT) -> None:
    """Run the whole stack and the dashboard here, and reload on edits.

    Scripts and toolq commands that are started in the same directory find it with no setting.
    """
    from toolq_console.cli.development import supervise

    supervise(target, port)


def dev_stack(target: Target, port: Port = WEB_PORT) -> None:
    """The process that `dev` restarts."""
    from toolq_console.cli.development import run_stack

    run_stack(target, port)
