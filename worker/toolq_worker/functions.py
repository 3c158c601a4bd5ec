"""What an attempt calls to run a tool, to poll its job, and to find out whether it happened."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from toolq import Call, ConfigurationError, Pending, Retry
from toolq.core.claims import CallClaim, Outcome, Verdict
from toolq.declare.tools.tool import AnyTool
from toolq_worker.checks import Invoke
from toolq_worker.effects import is_declaration

_JOB_SECONDS = 12 * 3600
Finish: TypeAlias = Callable[[Any], Awaitable[Outcome]]  # turns a function's result into an outcome


class Functions:
    """The tool's own. A kind of tool that runs elsewhere supplies others in a subclass."""

    __slots__ = ("_call", "_tool")
    keeps_places = False  # whether a pending job counts against the tool's concurrency

    def __init__(self, tool: AnyTool, call: Call) -> None:
        self._tool, self._call = tool, call

    @property
    def can_poll(self) -> bool:
        return self._tool.poll is not None

    @property
    def can_reconcile(self) -> bool:
        return self._tool.reconcile is not None

    @property
    def job_seconds(self) -> float:
        """How long a call waits for a job that it has started."""
        return self._tool.pending_timeout or _JOB_SECONDS

    def bind(self, arguments: dict[str, Any], claim: CallClaim) -> Callable[[], Any]:
        tool, call = self._tool, self._call
        if tool.undoes:
            result = tool.undoes._read_result(claim.result.data)
            return functools.partial(tool.function, arguments, result, call)
        injected = {tool.call_parameter: call} if tool.call_parameter else {}
        return functools.partial(tool.function, **arguments | injected)

    async def poll(self, invoke: Invoke, state: Any) -> Any:
        if self._tool.poll is None:
            raise ConfigurationError(f"Tool {self._tool.name!r} no longer has a poll function.")
        result = await invoke(self._tool.poll, state, self._call)
        if isinstance(result, Pending) and result.state is None:
            return Pending(state, result.poll_after)
        return result

    async def reconcile(self, invoke: Invoke, arguments: dict[str, Any], finish: Finish) -> Outcome:
        try:
            if (found := await self._look_for_write(invoke, arguments)) is None:
                self._call.log.warning("reconcile must return the result, or raise Retry if there is none")
                return Outcome(Verdict.INTERRUPTED)
            return await finish(found)
        except Retry as error:
            if is_declaration(error):
                return Outcome(Verdict.ABSENT)
            raise

    async def _look_for_write(self, invoke: Invoke, arguments: dict[str, Any]) -> Any:
        """What the tool's own `reconcile` finds. False, as a look-up may give, counts as None."""
        own = self._tool.reconcile
        found = own and await invoke(own, arguments, self._call)
        return None if found is False else found
