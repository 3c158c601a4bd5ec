"""Threads for the database's work. Python would wait at exit for those of a ThreadPoolExecutor, and a query
to a frozen database never returns."""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_Queue = SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]


def _do(done: Future[T], work: Callable[[], T]) -> None:
    if done.set_running_or_notify_cancel():
        try:
            done.set_result(work())
        except Exception as error:
            done.set_exception(error)


def _serve(queue: _Queue) -> None:
    while job := queue.get():
        _do(*job)
        del job  # or it would keep its owner, and so these threads, alive
    queue.put(None)  # for the next thread


class Threads:
    """They start when they are first needed, and end when this is collected."""

    def __init__(self, count: int) -> None:
        self._queue, self._unstarted = _Queue(), count
        weakref.finalize(self, self._queue.put, None)

    def submit(self, work: Callable[[], T]) -> Future[T]:
        if self._unstarted:
            self._unstarted -= 1
            threading.Thread(target=_serve, args=[self._queue], name="toolq-archive", daemon=True).start()
        done = Future[T]()
        self._queue.put((done, work))
        return done
