"""The `toolq` command."""

import importlib
import sys
from typing import Annotated, Any

import typer

cli = typer.Typer(no_args_is_help=True)


def _load(target: str) -> Any:
    from toolq import logs

    sys.path.insert(0, "")
    module, _, name = target.partition(":")
    app = getattr(importlib.import_module(module), name)
    logs.configure(app.settings.log_level, app.settings.log_format)
    return app


@cli.command()
def worker(
    target: str,
    concurrency: int = 500,
    threads: int = 32,
    queue: Annotated[list[str] | None, typer.Option()] = None,
    probe_port: int | None = None,
) -> None:
    from toolq.queue.main import serve
    from toolq_worker import Worker

    app = _load(target)
    role = Worker(app, queues=queue or ["default"], concurrency=concurrency, threads=threads)
    serve(app, [role], ("127.0.0.1", probe_port) if probe_port else None)


@cli.command()
def orchestrator(target: str, concurrency: int = 500, probe_port: int | None = None) -> None:
    from toolq.queue.main import serve
    from toolq_orchestrator import Orchestrator

    app = _load(target)
    role = Orchestrator(app, concurrency=concurrency)
    role.check_keys()
    serve(app, [role], ("127.0.0.1", probe_port) if probe_port else None)


def main() -> None:
    cli()
