"""Where a command finds Redis when nothing names one: the embedded server of the current directory."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from toolq import Agent, App, blocking
from toolq.store.migration import migrate_if_older
from toolq_console.present.terminal import note
from toolq_sandbox.server import EmbeddedRedis

DIRECTORY = Path(".toolq")
_HOOK_START_SECONDS = 5


def _is_only_holder(lock: IO[str]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _dev_runs_here() -> bool:
    try:
        with (DIRECTORY / "dev").open() as lock:
            return not _is_only_holder(lock)
    except OSError:
        return False


def has_fleet(app: App) -> bool:
    """Whether other processes are meant to take the app's jobs."""
    return "redis_url" in app.settings.model_fields_set or _dev_runs_here()


@contextlib.contextmanager
def dev_server() -> Iterator[EmbeddedRedis]:
    """The embedded server, marked as one whose jobs `toolq dev` takes."""
    with _shared_server() as server, (DIRECTORY / "dev").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield server


@contextlib.contextmanager
def _shared_server() -> Iterator[EmbeddedRedis]:
    """The server ends with the command that started it, so that command outwaits the others that use it."""
    with contextlib.ExitStack() as exits:
        server = EmbeddedRedis(DIRECTORY).start()
        exits.callback(server.stop)
        users = exits.enter_context((DIRECTORY / "users").open("w"))
        fcntl.flock(users, fcntl.LOCK_SH)
        if not server.is_owned:  # its owner may have left in the meantime
            server.stop()
            server.start()
        try:
            yield server
        finally:
            if server.is_owned and not _is_only_holder(users):
                note("Keeping the embedded server up until the other toolq commands in this directory end.")
                fcntl.flock(users, fcntl.LOCK_EX)
            server.stop()  # before the lock goes, so that nobody joins a server that is stopping


async def _bring_up_to_date(app: App) -> None:
    """This store has no fleet that would migrate it."""
    await migrate_if_older(app._client.store(), app.name, app.tools)


@contextlib.contextmanager
def _on_embedded_server(app: App) -> Iterator[None]:
    with _shared_server() as server:
        app.settings = app.settings.model_copy(update={"redis_url": server.url})
        try:
            blocking(_bring_up_to_date(app))
            yield
        finally:
            blocking(app.close())


@contextlib.contextmanager
def stored_runs(app: App) -> Iterator[None]:
    """For commands that look and decide: with no Redis named, they see what `toolq run` has left here."""
    if has_fleet(app) or not (DIRECTORY / "users").exists():
        yield
        return
    note(f"TOOLQ_REDIS_URL is not set, so this is the embedded server in {DIRECTORY}/.")
    with _on_embedded_server(app):
        yield


@contextlib.contextmanager
def somewhere_to_run(app: App, agent: Agent | None = None) -> Iterator[bool]:
    """For commands that start runs. Yields whether this process is on its own, and takes the jobs itself.

    It is, unless the app names a Redis or `toolq dev` runs here. It then needs the key of `agent`'s model.
    """
    if has_fleet(app):
        yield False
        return
    from toolq_orchestrator.routes import Router
    from toolq_sandbox.stack import Stack  # Celery is slow to import

    if agent and len(problems := Router(os.environ).problems(agent)) == len(agent.models):
        raise problems[0]
    with _on_embedded_server(app):
        if unfinished := blocking(app.status()).runs["running"]:
            note(f"Unfinished runs in {DIRECTORY}/ go on meanwhile: {unfinished:,}.")
        with Stack(app):
            try:
                yield True
            finally:
                _let_hooks_start(app)


def _let_hooks_start(app: App) -> None:
    """A run's end queues its hooks, and a stack that stops waits only for those that it has taken."""
    deadline = time.monotonic() + _HOOK_START_SECONDS
    while app.hooks.durable["on_end"] and time.monotonic() < deadline:
        if not any(queue.backlog for queue in blocking(app.status()).queues):
            return
        time.sleep(0.01)
