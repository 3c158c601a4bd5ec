"""Calls the user's functions, `def` or `async def`, each where it cannot block the event loop."""

import asyncio
import contextvars
import functools
import inspect
import sys
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from toolq.tools.tool import is_async

T = TypeVar("T")

# Slots bound the calls that run in threads. This only leaves room for threads that outlive their timeout.
_MOST_THREADS = 4096


def _close_django_connections() -> None:
    """What Django does around a request, and around a Celery task by signals that toolq's jobs do not send."""
    database = sys.modules.get("django.db")
    if database and sys.modules["django.conf"].settings.configured:
        database.close_old_connections()


def _with_fresh_connections(function: Callable[[], T]) -> T:
    _close_django_connections()
    try:
        return function()
    finally:
        _close_django_connections()


def uses_django() -> bool:
    return "django.db" in sys.modules


async def close_async_orm_connections() -> None:
    """Django's async ORM runs every query on one thread of its own."""
    from asgiref.sync import sync_to_async

    await sync_to_async(_close_django_connections)()


def run_to_end(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run, on this thread, a coroutine that never suspends. One body then serves both kinds of tool."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise RuntimeError("A coroutine suspended outside the event loop.")


class Threads:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="toolq-tool")

    async def run(self, function: Callable[[], T]) -> T:
        """A thread cannot be stopped, so this outlasts one cancellation: its caller learns the late result."""
        work = functools.partial(contextvars.copy_context().run, _with_fresh_connections, function)
        future = asyncio.get_running_loop().run_in_executor(self._pool, work)
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            return await future

    async def invoke(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        if is_async(function):
            return await function(*arguments)
        result = await self.run(lambda: function(*arguments))
        return await result if inspect.isawaitable(result) else result

    def close(self) -> None:
        self._pool.shutdown(wait=False)
