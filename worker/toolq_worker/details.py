"""What a call's record and the log tell the operator of a failure, beyond what the model reads."""

import asyncio
import sys
import traceback
from collections.abc import Sequence
from pathlib import PurePath

import httpx

from toolq import Call, Retry, ToolError
from toolq.core.redaction import redacted_traceback
from toolq.core.tasks import TaskTrouble
from toolq_worker.effects import Effects
from toolq_worker.errors import ServerFault
from toolq_worker.outcomes import clause, first_of, quote_body

_NOT_THE_USERS = {"toolq", "toolq_worker", *sys.stdlib_module_names}


def _place(error: BaseException) -> str:
    """The innermost line of the user's own code. If that is installed like a library, the outermost."""
    frames = [
        (frame.f_code, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _NOT_THE_USERS
    ]
    own = [each for each in frames if "site-packages" not in PurePath(each[0].co_filename).parts]
    # For a response that the tool returned, or a generated tool's request, httpx is called by toolq itself.
    outermost = [each for each in frames[:1] if not each[0].co_filename.startswith(tuple(httpx.__path__))]
    for code, line in own[-1:] or outermost:
        return f"at {code.co_filename}:{line} in {code.co_name}"
    return ""


def _servers_words(error: BaseException, effects: Effects, secrets: Sequence[str]) -> str:
    if isinstance(error, ServerFault):
        return f"the server said: {clause(str(error))}"
    # A SOAP library raises an error of its own for a 500, and a careless tool a KeyError.
    fault = effects.fault
    if isinstance(error, httpx.HTTPStatusError) and error.response.is_server_error:
        fault = error.response
    body = fault and quote_body(fault, secrets)
    return f"the {fault.status_code} said: {body}" if fault and body else ""


def of_error(error: BaseException, effects: Effects, secrets: Sequence[str]) -> str:
    """Never an arbitrary error's message, which may hold a credential that toolq does not know."""
    error = first_of(error)
    parts = [part for part in (clause(_place(error)), _servers_words(error, effects, secrets)) if part]
    return f"({'; '.join(parts)})" if parts else ""


def log_error(call: Call, step: str, error: BaseException, why: str, secrets: Sequence[str]) -> None:
    if isinstance(error, httpx.HTTPError):  # the service's doing, which a traceback would only bury
        call.log.warning("A request failed", cause=why.partition(":")[0])
    elif isinstance(error, TaskTrouble):
        call.log.warning("Trouble with a Celery task", cause=why)
    elif not isinstance(error, ToolError | Retry | asyncio.CancelledError):
        what = f"A tool's {step} function" if step in ("poll", "reconcile") else "A tool"
        call.log.warning(f"{what} raised", traceback=redacted_traceback(error, secrets))
