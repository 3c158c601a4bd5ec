"""What an attempt has been seen to do. That one part of it did nothing never speaks for the rest."""

import asyncio
import contextlib
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import Any, cast

import httpx

from toolq import ConfigurationError, Retry, ToolError
from toolq.core.http import was_refused
from toolq.declare.tools.tool import AnyTool, current_caller
from toolq.runtime.http import was_never_sent
from toolq_worker.errors import ReportedFailure, RequestFailed, StartOver, why_unsent

WIND_DOWN_SECONDS = 2.0
_FROM_INNER_TOOL = "toolq_from_inner_tool"
REPEATED_IN_STEPS = "which would be repeated each time that it is run from its top; do that in a step."


class DirectCall(ConfigurationError):
    """A tool was called in a way that would skip its rules. It has not run."""


def is_declaration(error: BaseException) -> bool:
    """Whether this is the user's word on the whole attempt, and not an inner tool's or a client's."""
    is_borrowed = isinstance(error, StartOver) or hasattr(error, _FROM_INNER_TOOL)
    return isinstance(error, ToolError | Retry) and not is_borrowed


def had_no_effect(ending: object) -> bool:
    """Whether an error or a response says that the request or inner tool which ended with it did nothing."""
    if isinstance(ending, httpx.HTTPStatusError):
        ending = ending.response
    if isinstance(ending, httpx.Response):  # before a redirect, a request may have been carried out
        return all(map(was_refused, (*ending.history, ending)))
    if isinstance(ending, ToolError | Retry | RequestFailed | DirectCall):
        return not isinstance(ending, ReportedFailure)
    return was_never_sent(ending) if isinstance(ending, httpx.RequestError) else bool(why_unsent(ending))


class Effects:
    """Of one piece of the user's code, with the tasks and threads that it starts. `watching` feeds it."""

    __slots__ = ("_tool", "fault", "has_written", "is_given_up", "only_takes_steps", "unfinished")

    def __init__(self, tool: AnyTool | None = None) -> None:
        self._tool = tool
        self.has_written = False  # an unsafe request or an inner write went through, or may have
        self.is_given_up = False  # then services' clients send nothing more for the tasks that it has left
        self.only_takes_steps = False
        self.unfinished: set[object] = set()  # such requests and writes, tasks and threads
        self.fault: httpx.Response | None = None  # the last response, if that was a 5xx

    def watching(self) -> "_Watching":
        return _Watching(self)

    @contextlib.contextmanager
    def writing(self) -> Iterator[Callable[[], None]]:
        """Counts what it wraps as a write. Yields what to call if that proves to have done nothing."""
        write = object()
        self.unfinished.add(write)
        try:
            yield lambda: self.unfinished.discard(write)
        finally:
            if write in self.unfinished:
                self.has_written = True
                self.unfinished.discard(write)

    async def wind_down(self) -> None:
        """`gather` raises its first error while the rest run on. What those come to decides the outcome."""
        gives_up = time.monotonic() + WIND_DOWN_SECONDS
        with contextlib.suppress(asyncio.CancelledError):
            while self.unfinished and not self.has_written and time.monotonic() < gives_up:
                await asyncio.sleep(0.005)  # some of them are threads

    async def outlast(self) -> None:
        """A write that is under way, or a pool's thread, cannot be stopped, so the attempt has not ended yet.

        This outlasts one cancellation, as a `def` tool does. It waits for no other task or thread, since one
        of a library's own may never end.
        """
        attempt = asyncio.current_task()
        while any(not isinstance(work, asyncio.Future | threading.Thread) for work in list(self.unfinished)):
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(0.02)
            if attempt and attempt.cancelling() > 1:
                return

    def call_tool(self, tool: AnyTool, function: Callable[[], Any]) -> Any:
        if self.only_takes_steps and (tool.undo or tool.effect not in ("read", "steps")):
            raise DirectCall(f"Its function called {tool.name} directly, {REPEATED_IN_STEPS}")
        if rule := self._rule_skipped(tool):
            raise DirectCall(
                f"Tool {tool.name!r} was called directly, which would skip its {rule}; "
                'run it with `await call.step(name, tool, arguments)` in a tool declared with effect="steps".'
            )
        with self._inside(tool) as did_nothing:
            result = function()
            is_coroutine = inspect.iscoroutine(result)
            if (is_coroutine and tool.is_async) or _is_refusal(result):
                did_nothing()
        return self._await_tool(tool, result) if is_coroutine else result

    async def _await_tool(self, tool: AnyTool, work: Awaitable[Any]) -> Any:
        with self._inside(tool) as did_nothing:
            result = await work
            if _is_refusal(result):
                did_nothing()
            return result

    @contextlib.contextmanager
    def _inside(self, tool: AnyTool) -> Iterator[Callable[[], None]]:
        with self.writing() as did_nothing:
            if tool.effect == "read":
                did_nothing()
            try:
                yield did_nothing
            except Exception as error:
                if isinstance(error, ToolError | Retry):
                    setattr(error, _FROM_INNER_TOOL, True)
                if had_no_effect(error):
                    did_nothing()  # its requests are counted by themselves
                raise

    def _rule_skipped(self, tool: AnyTool) -> str | None:
        for option in ("guard", "approval", "key", "rate", "concurrency"):
            if getattr(tool, option):
                return option
        service = tool.service
        if service is None or (self._tool and self._tool.service is service):
            return None
        # A service's client keeps to the rate, whoever uses it.
        is_limited = service.limit.rule.concurrency or (service.limit.has_rate and service.base_url is None)
        return "service's limit" if is_limited else None


class _Watching:
    """Every attempt enters one, so it is no generator."""

    __slots__ = ("_effects", "_token")

    def __init__(self, effects: Effects) -> None:
        self._effects = effects

    def __enter__(self) -> None:
        self._token = current_effects.set(self._effects)

    def __exit__(self, *_: object) -> None:
        current_effects.reset(self._token)


def _is_refusal(result: object) -> bool:
    return isinstance(result, httpx.Response) and had_no_effect(result)


current_effects = cast("ContextVar[Effects | None]", current_caller)
