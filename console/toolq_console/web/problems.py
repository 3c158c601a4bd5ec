"""Errors as responses: a page for a browser, and JSON for everything else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from toolq import CallRecord, ConfigurationError, Conflict, InvalidInput, NotFound, ToolqError, Unavailable
from toolq.logs import log
from toolq.store.keyring import LockedOut
from toolq.store.opening import NeedsMigration
from toolq.store.refusals import ArchiveUnavailable
from toolq_console.web.context import caller_of
from toolq_console.web.encoding import Json
from toolq_console.web.rendering import render
from toolq_console.web.tenancy import as_seen_by

_UNANSWERED = "A request could not be answered"
_STATUSES = {InvalidInput: 422, NotFound: 404, Conflict: 409}
_TITLES = {403: "Not allowed", 409: "Not done", 422: "Not understood"}  # HTTP's own are for engineers


def _field(location: Sequence[str | int]) -> str:
    """Less the union members that Pydantic names along the way."""
    return ".".join(part for part in map(str, location) if part != "str" and "[" not in part)


@dataclass(frozen=True, slots=True)
class Problem:
    error: str


@dataclass(frozen=True, slots=True)
class RefusedDecision(Problem):
    call: CallRecord  # as it is now


def wants_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


def problem(
    request: Request, status: int, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    if not wants_page(request):
        return Json(Problem(message), status, headers)
    title = _TITLES.get(status) or HTTPStatus(status).phrase
    response = render(request, "problem.html", status, title=title, message=message)
    response.headers.update(headers or {})
    return response


def _why_unavailable(error: Exception) -> str:
    """For anyone, such as a webhook's sender. The error's own message may name a server."""
    match error:
        case NeedsMigration():
            return str(error)
        case ArchiveUnavailable():
            return "The archive's database is out of reach."
        case LockedOut():
            return "This server lacks a key that the store needs in TOOLQ_ENCRYPTION_KEYS."
        case ConfigurationError():
            return "A setting of this server is wrong or missing, and its log says which."
    return "Redis is out of reach or full."


def unavailable(error: Exception) -> HTTPException:
    """Also for a wrong setting: on a 4xx, a webhook's sender would drop its result."""
    if isinstance(error, ConfigurationError):
        log.error(_UNANSWERED, cause=str(error))
    message = f"{_why_unavailable(error)} Repeat the request, with the same id."
    return HTTPException(503, message, {"retry-after": "1"})


def refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, Unavailable | ConfigurationError):
        error = unavailable(error)
    if isinstance(error, HTTPException):
        if error.status_code == HTTPStatus.NO_CONTENT:
            return Response(status_code=error.status_code)
        return problem(request, error.status_code, error.detail, error.headers)
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), None)
    if status is None:  # its message may name a server
        log.error(_UNANSWERED, cause=str(error))
        return problem(request, 500, "The server failed, and its log says why.")
    message = str(as_seen_by(caller_of(request), error))
    if isinstance(error, Conflict) and error.call and not wants_page(request):
        return Json(RefusedDecision(message, error.call), status)
    return problem(request, status, message)


def handle_errors(web: FastAPI) -> None:
    @web.exception_handler(ToolqError)
    @web.exception_handler(HTTPException)
    async def refused(request: Request, error: Exception) -> Response:
        return refusal(request, error)

    @web.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        """Names the fields, and never echoes their values."""
        if isinstance(error.body, bytes):
            return problem(request, 415, "Send the body as JSON, with `Content-Type: application/json`.")
        faults = [f"{_field(each['loc']):.100}: {each['msg']}" for each in error.errors()[:5]]
        return problem(request, 422, "; ".join(faults) + ".")
