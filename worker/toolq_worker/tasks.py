"""The attempts at a tool that is a Celery task: one sends it, and the rest look it up."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from toolq import Call, ConfigurationError, Pending, Retry, ToolError
from toolq.core.claims import CallClaim, Outcome
from toolq.core.tasks import NoResult, NotSendable, OutOfReach, Task, task_id
from toolq.declare.tools.tool import AnyTool
from toolq_worker.checks import Invoke
from toolq_worker.functions import Finish, Functions

_FIRST_WAIT_SECONDS = 0.1


def check_task(tool: AnyTool, task: Task, is_write: bool) -> None:
    """Celery's settings may be complete only where a worker runs. Raises ConfigurationError."""
    if is_write:
        task.check_runs_once()
    task.check_gives_results(tool.poll_interval)


def functions_of(tool: AnyTool, call: Call) -> Functions:
    return _TaskFunctions(tool, tool.task, call) if tool.task else Functions(tool, call)


class _TaskFunctions(Functions):
    """Sending and looking up block, and run on a thread like any `def` tool."""

    can_poll = can_reconcile = keeps_places = True

    def __init__(self, tool: AnyTool, task: Task, call: Call) -> None:
        super().__init__(tool, call)
        self._task = task
        self._id = task_id(call.token, call.attempt)

    def _pending(self, wait: float = _FIRST_WAIT_SECONDS) -> Pending:
        """The waits double, so that a quick task is answered soon and a slow one costs few polls."""
        wait = min(wait, self._tool.poll_interval)
        return Pending(wait, wait)

    def _show_id(self) -> None:
        self._call.progress(f"Celery task {self._id}")

    def bind(self, arguments: dict[str, Any], claim: CallClaim) -> Callable[[], Any]:
        return functools.partial(self._send, arguments, claim.effect == "write")

    def _send(self, arguments: dict[str, Any], is_write: bool) -> Any:
        """The task expires with the call's wait, after which an operator may say that it did not happen."""
        task, call = self._task, self._call
        try:
            check_task(self._tool, task, is_write)
        except ConfigurationError as error:
            raise NotSendable(str(error)) from None
        if task.is_eager:
            return task.run_eagerly(self._id, arguments, call.id)
        for earlier in range(1, call.attempt) if is_write else ():  # an operator may have retried it too soon
            with contextlib.suppress(NoResult, ToolError):
                if finished := task.look_up(task_id(call.token, earlier)):
                    return finished.value
        self._show_id()
        task.send(self._id, arguments, call.id, expires=self.job_seconds, only_once=is_write)
        return self._pending()

    async def poll(self, invoke: Invoke, state: Any) -> Any:
        """`state` is the last wait."""
        if finished := await invoke(self._task.look_up, self._id):
            return finished.value
        return self._pending(2 * state if isinstance(state, int | float) else _FIRST_WAIT_SECONDS)

    async def reconcile(self, invoke: Invoke, arguments: dict[str, Any], finish: Finish) -> Outcome:
        return await finish(await self._find(invoke, arguments))

    async def _find(self, invoke: Invoke, arguments: dict[str, Any]) -> Any:
        """Silence proves nothing, since the message may be in a queue. So it never says "send it again"."""
        self._show_id()
        try:
            if finished := await invoke(self._task.look_up, self._id):
                return finished.value
        except NoResult:
            if (found := await self._confirmation(invoke, arguments, (Retry,))) is None:
                raise
            return found
        except OutOfReach:
            pass
        found = await self._confirmation(invoke, arguments, (Exception,))
        return self._pending() if found is None else found

    async def _confirmation(
        self, invoke: Invoke, arguments: dict[str, Any], ignored: tuple[type[Exception], ...]
    ) -> Any:
        """The write's result, if the tool's own `reconcile` finds one."""
        with contextlib.suppress(*ignored):
            return await self._look_for_write(invoke, arguments)
        return None
