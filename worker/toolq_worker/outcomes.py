"""Reads what a tool returned or raised as a verdict. docs/guarantees.md has the table."""

from collections.abc import Iterator, Sequence
from typing import Any

import httpx

from toolq import Retry, ToolError, limits, values
from toolq.http import was_never_sent, was_refused
from toolq.providers import retry_after
from toolq.redaction import hide, redact
from toolq.store.claims import Outcome, Verdict
from toolq_worker.connectors.errors import RequestFailed

_BODY_CHARS = 2000
_PASSING_STATUSES = (408, 429)
_LONGEST_DELAY = 86_400.0


def error_result(verdict: Verdict, message: str) -> Outcome:
    return Outcome(verdict, values.encode_text(message))


def clause(text: str) -> str:
    return text[:_BODY_CHARS].encode(errors="replace").decode().rstrip(".")


def of_result(result: Any, secrets: Sequence[str]) -> Outcome:
    """The tool has run, so nothing about its result may turn it into a failure."""
    try:
        value = values.encode(result)
    except Exception:
        value = values.encode_text(
            f"The tool ran and succeeded, but its result ({type(result).__name__}) cannot be shown as JSON."
        )
    if len(value) > limits.MAX_RESULT_BYTES:
        value = values.encode_text(
            f"The tool ran and succeeded, but its result of {len(value):,} bytes is over the limit of "
            f"{limits.MAX_RESULT_BYTES:,}, and was dropped."
        )
    if (
        secrets
        and isinstance(text := values.as_content(value), str)
        and (hidden := hide(text, secrets)) != text
    ):
        value = values.encode_text(hidden)  # an API may echo the request's headers
    return Outcome(Verdict.SUCCEEDED, value)


def describe_response(response: httpx.Response, secrets: Sequence[str]) -> str:
    try:
        body = redact(response.text[: 4 * _BODY_CHARS], secrets).strip()
    except httpx.ResponseNotRead:
        body = ""
    status = (
        f"the service answered {response.status_code} {httpx.codes.get_reason_phrase(response.status_code)}"
    )
    return clause(f"{status.strip()}: {body}" if body and response.status_code < 500 else status.strip())


def _had_no_effect(error: BaseException) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        response = error.response
        # After a redirect, the first request may have been carried out.
        return not response.history and was_refused(response)
    return isinstance(error, RequestFailed) or was_never_sent(error)


def _earlier_http_errors(error: BaseException) -> Iterator[BaseException]:
    """A tool may have caught a timeout and tried again by itself."""
    seen = {id(error)}
    while (earlier := error.__context__) and id(error := earlier) not in seen:
        seen.add(id(error))
        if isinstance(error, httpx.HTTPError):
            yield error


def _bounded(delay: Any) -> float | None:
    return min(delay, _LONGEST_DELAY) if isinstance(delay, int | float) and delay >= 0 else None


def of_error(error: BaseException, effect: str, has_written: bool, secrets: Sequence[str]) -> Outcome:
    """`has_written` is whether a service's client saw an unsafe request that may have gone through."""
    if isinstance(error, ToolError):
        return error_result(Verdict.FAILED, redact(str(error), secrets) or "The tool reported an error.")
    if isinstance(error, Retry):
        why = clause(redact(str(error.reason), secrets)) or "the tool asked to be retried"
        return Outcome(Verdict.RETRY, why=why, delay=_bounded(error.after))

    # Of anything else the model gets no message: messages carry URLs and secrets.
    why, delay, is_passing = f"it raised {type(error).__name__}", None, True
    if isinstance(error, httpx.HTTPStatusError):
        why, delay = describe_response(error.response, secrets), _bounded(retry_after(error.response.headers))
        is_passing = error.response.status_code in _PASSING_STATUSES
    elif isinstance(error, RequestFailed):
        why, is_passing = clause(redact(str(error), secrets)), error.is_passing
    elif was_never_sent(error):
        why = "the service could not be reached"
    elif isinstance(error, httpx.TimeoutException):
        why = "the service did not answer in time"
    elif isinstance(error, httpx.TransportError):
        why = "the connection to the service was lost before it answered"

    is_harmless = _had_no_effect(error) and (
        effect == "read" or (not has_written and all(map(_had_no_effect, _earlier_http_errors(error))))
    )
    if not is_harmless:
        return Outcome(Verdict.INTERRUPTED, why=why, delay=delay)
    if is_passing and effect != "write":
        return Outcome(Verdict.RETRY, why=why, delay=delay)
    return Outcome(Verdict.REFUSED, values.encode_text(f"This call failed: {why}."), why)
