"""The blocking face of the async core, for Django views, Celery tasks, scripts and notebooks."""

import asyncio
import atexit
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Iterator
from typing import Any, TypeVar, overload

T = TypeVar("T")


class LoopThread:
    """An event loop on a daemon thread."""

    def __init__(self, name: str) -> None:
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop):  # cancels what is left, and closes the loop
            self.loop.run_forever()

    def stop(self) -> None:
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join(timeout=2)


def wait_on(loop: asyncio.AbstractEventLoop, awaitable: Awaitable[T]) -> T:
    """Block this thread until `awaitable` has finished on another thread's loop."""

    async def run() -> T:
        return await awaitable

    future = asyncio.run_coroutine_threadsafe(run(), loop)
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C, say


_lock = threading.Lock()
_shared: LoopThread | None = None
_inherited: list[LoopThread | None] = []


def _forget_after_fork() -> None:
    global _lock, _shared
    _inherited.append(_shared)  # never collected, or it would unregister sockets that the parent still uses
    _lock, _shared = threading.Lock(), None


os.register_at_fork(after_in_child=_forget_after_fork)


@atexit.register
def _stop() -> None:
    if _shared:
        _shared.stop()


def _loop() -> asyncio.AbstractEventLoop:
    global _shared
    with _lock:
        _shared = _shared or LoopThread("toolq-client")
        return _shared.loop


def _iterate(items: AsyncIterator[T]) -> Iterator[T]:
    loop, end = _loop(), object()
    item: Any
    while (item := wait_on(loop, anext(items, end))) is not end:
        yield item


@overload
def blocking(work: Awaitable[T], /) -> T: ...
@overload
def blocking(work: AsyncIterator[T], /) -> Iterator[T]: ...
def blocking(work: Awaitable[T] | AsyncIterator[T], /) -> T | Iterator[T]:
    """Use any toolq coroutine or event stream from sync code. Safe across threads and forks.

    run = blocking(support.start("Where is ORD-1042?"))
    for event in blocking(run.events()): ...
    """
    return _iterate(work) if isinstance(work, AsyncIterator) else wait_on(_loop(), work)
