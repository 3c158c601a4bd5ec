"""Reads what a tool returned or raised as a verdict. docs/guarantees.md has the table."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import Any

import httpx

from toolq import Call, Retry, ToolError
from toolq.core import sizes, told, values
from toolq.core.claims import Outcome, Verdict
from toolq.core.http import PASSING_STATUSES, retry_after
from toolq.core.redaction import hide, redact
from toolq.core.tasks import MaybeSent, NoResult, NotSendable, OutOfReach, TaskTrouble
from toolq.credentials.flows import redact_echo
from toolq.runtime.http import was_never_sent
from toolq_worker.effects import DirectCall, Effects, had_no_effect, is_declaration
from toolq_worker.errors import RequestFailed, StartOver, why_unsent
from toolq_worker.http.bodies import text_of
from toolq_worker.watching import was_sent_elsewhere

_BODY_CHARS = 2000
_LONGEST_DELAY = 86_400.0
_TASK_VERDICTS = {
    NotSendable: Verdict.REFUSED,
    OutOfReach: Verdict.RETRY,
    MaybeSent: Verdict.INTERRUPTED,
    NoResult: Verdict.BROKE_OFF,
}


def error_result(verdict: Verdict, message: str) -> Outcome:
    return Outcome(verdict, values.encode_text(message))


def clause(text: str) -> str:
    return text[:_BODY_CHARS].encode(errors="replace").decode().rstrip(".")


def _note(part: Any) -> str:
    return f"[{type(part).__name__}, which cannot be shown]"  # its repr might hold a credential


def _encode(result: Any, call: Call, faults: list[httpx.Response]) -> bytes:
    odd: set[str] = set()

    def stand_in(part: Any) -> Any:
        if isinstance(part, httpx.Response):  # one of a gather's, say
            faults.extend([part] if part.is_server_error else [])
            with contextlib.suppress(httpx.ResponseNotRead):
                return {"status": part.status_code, "body": part.text}
        odd.add(type(part).__name__)
        return _note(part)

    try:
        value = values.encode(result, stand_in)
    except Exception:  # it is nested too deep, say
        value = values.encode(stand_in(result))
    if odd:
        call.log.warning("Part of a result has no JSON form, and was left out", types=sorted(odd))
    if odd and str(values.as_content(value)).strip('"') == _note(result):
        return values.encode_text(told.ran_but(f"({type(result).__name__}) cannot be shown as JSON"))
    return value


def _is_json(text: str) -> bool:
    with contextlib.suppress(ValueError, RecursionError):
        json.loads(text)
        return True
    return False


def of_result(result: Any, secrets: Sequence[str], call: Call) -> Outcome:
    """The tool has run, so nothing about its result's form may turn it into a failure."""
    faults: list[httpx.Response] = []
    value = _encode(result, call, faults)
    if faults:  # as if that response had been the whole result
        return Outcome(Verdict.INTERRUPTED, why=describe_response(faults[0], secrets))
    if len(value) > sizes.MAX_RESULT_BYTES:
        problem = f"of {len(value):,} bytes is over the limit of {sizes.MAX_RESULT_BYTES:,}, and was dropped"
        value = values.encode_text(told.ran_but(problem))
    if (
        secrets
        and isinstance(text := values.as_content(value), str)
        and (hidden := hide(text, secrets)) != text
    ):
        # An API may echo the request's headers.
        is_data = value.startswith(b"j") and _is_json(hidden)
        value = values.encode_json(hidden) if is_data else values.encode_text(hidden)
    return Outcome(Verdict.SUCCEEDED, value)


def quote_body(response: httpx.Response, secrets: Sequence[str]) -> str:
    try:
        return clause(redact_echo(text_of(response)[: 4 * _BODY_CHARS], response, secrets).strip())
    except httpx.ResponseNotRead:
        return ""


def describe_response(response: httpx.Response, secrets: Sequence[str]) -> str:
    code = response.status_code
    status = f"the service answered {code} {httpx.codes.get_reason_phrase(code)}".strip()
    if response.has_redirect_location:
        address = response.headers["location"].partition("?")[0]
        more = f"it points to {redact_echo(address, response, secrets)}, which was not followed"
    else:
        more = "" if response.is_server_error else quote_body(response, secrets)
    return clause(f"{status}: {more}" if more else status)


def first_of(error: BaseException) -> BaseException:
    return first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _earlier_http_errors(error: BaseException) -> Iterator[BaseException]:
    """A tool may have caught a timeout and tried again by itself."""
    seen = {id(error)}
    while (earlier := error.__context__) and id(error := earlier) not in seen:
        seen.add(id(error))
        if isinstance(error, httpx.HTTPError):
            yield error


def _bounded(delay: Any) -> float | None:
    return min(delay, _LONGEST_DELAY) if isinstance(delay, int | float) and delay >= 0 else None


def _describe(error: BaseException, secrets: Sequence[str]) -> tuple[str, float | None, bool]:
    """Why, how long to wait, and whether the cause may pass."""
    if isinstance(error, Retry):
        why = clause(redact(str(error.reason), secrets)) or "the tool asked to be retried"
        return why, _bounded(error.after), True
    if isinstance(error, RequestFailed):
        return clause(redact(str(error), secrets)), None, error.is_passing
    if isinstance(error, ToolError | DirectCall):  # the log shows what precedes a colon
        return clause(f"a part of it failed: {redact(str(error), secrets)}"), None, False
    if isinstance(error, httpx.HTTPStatusError):
        response = error.response
        delay = _bounded(retry_after(response.headers))
        return describe_response(response, secrets), delay, response.status_code in PASSING_STATUSES
    if was_never_sent(error):
        why = "the service could not be reached"
    elif isinstance(error, httpx.TimeoutException):
        why = "the service did not answer in time"
    elif isinstance(error, httpx.TransportError):
        why = "the connection to the service was lost before it answered"
    elif unsent := why_unsent(error):
        return unsent, None, False
    else:  # the model gets no message: messages carry URLs and secrets
        why = f"it raised {type(error).__name__}"
    return why, None, True


def _did_nothing_else(error: BaseException, effects: Effects) -> bool:
    if effects.unfinished or effects.has_written or was_sent_elsewhere(error, effects):
        return False
    return all(map(had_no_effect, _earlier_http_errors(error)))


def _message(error: BaseException, secrets: Sequence[str]) -> str:
    """What the error has to say to the model, if it is of a kind that may."""
    return (
        (redact(str(error), secrets) or told.NO_MESSAGE) if isinstance(error, ToolError | DirectCall) else ""
    )


def of_error(error: BaseException, effects: Effects | None, secrets: Sequence[str]) -> Outcome:
    """`effects` are what the tool was seen to do, unless it is a read."""
    if isinstance(error, TaskTrouble):
        return Outcome(_TASK_VERDICTS[type(error)], why=clause(str(error)))
    message = _message(error, secrets)
    if message and is_declaration(error):
        return error_result(Verdict.FAILED, message)
    why, delay, is_passing = _describe(first_of(error), secrets)
    if is_declaration(error):
        verdict = Verdict.RETRY
    elif not had_no_effect(error):
        verdict = Verdict.INTERRUPTED
    elif effects and not _did_nothing_else(error, effects):
        verdict, why = Verdict.INTERRUPTED, f"after other work, {why}"
    elif is_passing:
        verdict = Verdict.RETRY if isinstance(error, StartOver) else Verdict.UNAVAILABLE
    else:
        return Outcome(Verdict.REFUSED, values.encode_text(message) if message else b"", why)
    return Outcome(verdict, why=why, delay=delay)


def of_error_beforehand(error: BaseException, secrets: Sequence[str]) -> Outcome:
    """A hook or a check has raised, so whatever it did, this attempt's tool has surely done nothing."""
    outcome = of_error(error, None, secrets)
    is_lasting = outcome.verdict in (Verdict.FAILED, Verdict.REFUSED)
    return dataclasses.replace(outcome, verdict=Verdict.REFUSED if is_lasting else Verdict.RETRY)
