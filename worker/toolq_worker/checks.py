"""A tool's guard and approval predicate. A slip in either must not let a call through."""

from collections.abc import Awaitable, Callable
from typing import Any

import httpx

from toolq import Call, Retry, ToolError
from toolq.core.http import PASSING_STATUSES
from toolq.core.redaction import redacted_traceback
from toolq.declare.tools.options import Check
from toolq.declare.tools.tool import AnyTool
from toolq_worker.errors import RequestFailed

Invoke = Callable[..., Awaitable[Any]]


class Denied(Exception):
    """The message is for the model."""


def _is_outage(error: Exception) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.is_server_error or error.response.status_code in PASSING_STATUSES
    return error.is_passing if isinstance(error, RequestFailed) else isinstance(error, httpx.TransportError)


async def pass_guard(invoke: Invoke, guard: Check, arguments: dict[str, Any], call: Call) -> None:
    try:
        answer = await invoke(guard, arguments, call)
    except Retry:
        raise
    except ToolError as error:
        raise Denied(str(error)) from None
    except Exception as error:
        if _is_outage(error):  # no verdict on the call, which is retried like a read
            raise
        call.log.warning("A guard raised", traceback=redacted_traceback(error))
        raise Denied(f"Its guard raised {type(error).__name__}.") from None
    if answer is not None and answer is not True:  # such as "Not allowed", which is true
        if answer is not False:
            call.log.warning("A guard must return None or True to pass", returned=type(answer).__name__)
        raise Denied


async def needs_approval(invoke: Invoke, tool: AnyTool, arguments: dict[str, Any], call: Call) -> bool:
    answer = await invoke(tool.approval, arguments, call) if callable(tool.approval) else tool.approval
    if answer is None:
        call.log.warning("An approval predicate returned None, so a person is asked; return True or False")
    return answer is None or bool(answer)
