"""Reads an `httpx.Response` that a tool returns: as its result, as a failure, or as a job to poll."""

import json
from typing import Any

import httpx

from toolq import Image, Pending, Service, ToolError
from toolq.content import IMAGE_TYPES, Document
from toolq.providers import retry_after

_STATUS_FIELDS = ("status", "state")
_UNFINISHED = {
    *("accepted", "created", "inprogress", "new", "notstarted", "pending", "processing", "queued"),
    *("running", "scheduled", "started", "submitted", "waiting"),
}
_FAILED = {"aborted", "canceled", "cancelled", "error", "errored", "failed", "failure", "rejected"}


class Located(Pending):
    """A job whose state is at a URL."""


def _body(response: httpx.Response) -> Any:
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    if not response.content:
        return f"The service answered {response.status_code} {response.reason_phrase}".strip() + "."
    if media_type in IMAGE_TYPES:
        return Image(response.content, media_type)
    if media_type == "application/pdf":
        return Document(response.content)
    try:
        # Numbers that a float would round keep their digits, as text.
        return json.loads(response.text, parse_float=lambda text: float(text) if len(text) < 17 else text)
    except (ValueError, RecursionError):
        return response.text


def _located(response: httpx.Response, location: str) -> Located:
    state = {
        "service": response.request.extensions["toolq.service"],
        "location": str(response.url.join(location)),
    }
    return Located(state, retry_after(response.headers))


def _job_location(response: httpx.Response) -> str | None:
    """A job's URL, if the service's own client may fetch it."""
    location = response.headers.get("location") or response.headers.get("operation-location")
    if not (location and "toolq.service" in response.request.extensions):
        return None
    try:
        return location if response.url.join(location).netloc == response.url.netloc else None
    except httpx.InvalidURL:
        return None


def read(response: httpx.Response) -> Any:
    """The body never turns a success into a failure: a write has happened whatever it says."""
    if response.status_code == httpx.codes.ACCEPTED and (location := _job_location(response)):
        return _located(response, location)
    if response.status_code not in (httpx.codes.SEE_OTHER, httpx.codes.NOT_MODIFIED):
        response.raise_for_status()
    body = _body(response)
    if response.status_code == httpx.codes.ACCEPTED:
        return {"note": "The service accepted the request, and has not finished it yet.", "body": body}
    check = response.request.extensions.get("toolq.check")
    problem = check and check(response.status_code, response.headers.get("content-type"), response.content)
    if problem and not isinstance(body, Image | Document):
        return {
            "warning": f"The request succeeded, but its response is not as specified. {problem}",
            "body": body,
        }
    return body


async def poll(service: Service, location: str) -> Any:
    """One look at a job. An error here means only that it is looked at again."""
    response = await service.http.get(location)
    if response.is_redirect and (target := _job_location(response)):
        response = await service.http.get(response.url.join(target))
    response.raise_for_status()
    body = _body(response)
    fields = [body.get(name) for name in _STATUS_FIELDS] if isinstance(body, dict) else []
    statuses = {"".join(filter(str.isalpha, each.lower())) for each in fields if isinstance(each, str)}
    if statuses & _FAILED:
        raise ToolError(f"The job failed: {response.text[:2000]}")
    is_unfinished = response.url == location and bool(statuses & _UNFINISHED)
    if (
        response.status_code == httpx.codes.ACCEPTED
        or is_unfinished
        or (isinstance(body, dict) and body.get("done") is False)
    ):
        return _located(response, _job_location(response) or location)
    return body
