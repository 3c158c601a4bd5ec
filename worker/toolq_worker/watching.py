"""Wraps httpx's clients, and the start of tasks and threads, as tracing libraries do.

So an attempt's `Effects` hear of its requests whichever client sends them. Outside a call nothing is noted.
"""

import asyncio
import contextlib
import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import httpx

from toolq.core.http import is_safe
from toolq_worker.effects import REPEATED_IN_STEPS, DirectCall, Effects, current_effects, had_no_effect

_SENDER = "toolq.sender"


def request_of(error: BaseException) -> httpx.Request | None:
    with contextlib.suppress(RuntimeError):  # httpx's way to say that there is none
        return error.request if isinstance(error, httpx.HTTPError) else None
    return None


def was_sent_elsewhere(error: BaseException, effects: Effects) -> bool:
    """By a hook, say, or by a thread older than the attempt. What came before that request was not seen."""
    request = request_of(error)
    return request is not None and request.extensions.get(_SENDER, effects) is not effects


class _Noting:
    """Wraps one request. Pass its response through `answered`."""

    __slots__ = ("_effects", "_is_write", "_request")

    def __init__(self, request: httpx.Request) -> None:
        self._effects = request.extensions[_SENDER] = current_effects.get()
        self._request, self._is_write = request, not is_safe(request)

    def __enter__(self) -> Callable[[httpx.Response], httpx.Response]:
        if self._effects and self._is_write:
            if self._effects.only_takes_steps:
                raise DirectCall(f"Its function made a {self._request.method} request, {REPEATED_IN_STEPS}")
            self._effects.unfinished.add(self)
        return self._answered

    def _answered(self, response: httpx.Response) -> httpx.Response:
        if self._effects:
            self._effects.fault = response if response.is_server_error else None
            self._is_write = self._is_write and not had_no_effect(response)
        return response

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._effects:
            # An error of another request is a redirect's.
            is_own = isinstance(error, Exception) and request_of(error) in (self._request, None)
            if self._is_write and not (is_own and had_no_effect(error)):
                self._effects.has_written = True
            self._effects.unfinished.discard(self)


def _watch_httpx() -> None:
    send, send_async = httpx.Client.send, httpx.AsyncClient.send

    @functools.wraps(send)
    def watched(client: httpx.Client, request: httpx.Request, **options: Any) -> httpx.Response:
        with _Noting(request) as answered:
            return answered(send(client, request, **options))

    @functools.wraps(send_async)
    async def watched_async(
        client: httpx.AsyncClient, request: httpx.Request, **options: Any
    ) -> httpx.Response:
        with _Noting(request) as answered:
            return answered(await send_async(client, request, **options))

    httpx.Client.send, httpx.AsyncClient.send = watched, watched_async  # type: ignore[method-assign,assignment]


def _follow(effects: Effects, work: "Future[Any] | asyncio.Future[Any]") -> None:
    effects.unfinished.add(work)
    work.add_done_callback(effects.unfinished.discard)


def _watch_threads() -> None:
    start = threading.Thread.start
    submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    @functools.wraps(start)
    def watched_start(thread: threading.Thread) -> None:
        if (effects := current_effects.get()) is None:
            return start(thread)
        run = thread.run

        def watched_run() -> None:
            current_effects.set(effects)
            try:
                run()
            finally:
                effects.unfinished.discard(thread)

        thread.run = watched_run  # type: ignore[method-assign]
        if not thread.daemon:  # those are libraries' housekeeping, and never end
            effects.unfinished.add(thread)
        return start(thread)

    @functools.wraps(submit)
    def watched_submit(pool: ThreadPoolExecutor, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        if (effects := current_effects.get()) is None:
            return submit(pool, function, *args, **kwargs)

        def watched_function() -> Any:
            with effects.watching():
                return function(*args, **kwargs)

        token = current_effects.set(None)  # a thread that the pool starts now will serve other calls too
        try:
            work = submit(pool, watched_function)
        finally:
            current_effects.reset(token)
        _follow(effects, work)
        return work

    threading.Thread.start = watched_start  # type: ignore[method-assign,assignment]
    ThreadPoolExecutor.submit = watched_submit  # type: ignore[method-assign,assignment]


def _watch_tasks(loop: asyncio.AbstractEventLoop) -> None:
    factory: Any = loop.get_task_factory()

    def watched(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> asyncio.Task[Any]:
        task = factory(loop, work, **options) if factory else asyncio.Task(work, loop=loop, **options)
        context = options.get("context")
        if effects := current_effects.get() if context is None else context.get(current_effects):
            _follow(effects, task)
        return task

    loop.set_task_factory(watched)


@functools.cache
def _watch_process() -> None:
    _watch_httpx()
    _watch_threads()


def watch(loop: asyncio.AbstractEventLoop) -> None:
    _watch_process()
    _watch_tasks(loop)
