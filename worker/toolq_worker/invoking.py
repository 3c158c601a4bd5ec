"""Calls the user's functions, `def` or `async def`, each where it cannot block the event loop."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from toolq.declare.tools.tool import is_async
from toolq.queue.current_app import current_app_carrier
from toolq.runtime.threads import outlasting_cancellation
from toolq_worker import orm

T = TypeVar("T")

# Slots bound the calls that run in threads. This only leaves room for threads that outlive their timeout.
_MOST_THREADS = 4096


def run_to_end(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run, on this thread, a coroutine that never suspends. One body then serves both kinds of tool."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise RuntimeError("A coroutine suspended outside the event loop.")


def _run_in_thread(function: Callable[[], T]) -> T:
    with orm.thread_scope():
        try:
            return function()
        except StopIteration as error:  # a future cannot carry it, and would never finish
            raise RuntimeError("The function raised StopIteration.") from error


async def awaited(result: Any) -> Any:
    """To the end. `return erp.http.post(…)`, with no await, must not pass for a request that was made."""
    while type(result) not in (str, dict) and inspect.isawaitable(result):  # which is slow to say no
        result = await result
    return result


class Threads:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(_MOST_THREADS, "toolq-tool", initializer=current_app_carrier())

    async def run(self, function: Callable[[], T]) -> T:
        """Outlasts one cancellation, as the thread does."""
        work = functools.partial(contextvars.copy_context().run, _run_in_thread, function)
        return await outlasting_cancellation(asyncio.get_running_loop().run_in_executor(self._pool, work))

    async def invoke(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        result = function(*arguments) if is_async(function) else await self.run(lambda: function(*arguments))
        if not inspect.isawaitable(result):
            return result
        async with orm.task_scope() if orm.uses_django() else contextlib.nullcontext():
            return await awaited(result)

    def close(self) -> None:
        self._pool.shutdown(wait=False)
