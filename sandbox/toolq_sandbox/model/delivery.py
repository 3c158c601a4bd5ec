"""Puts a reply on the connection, with whatever mishap the script asks for."""

import asyncio
import contextlib
import json

from aiohttp import web

from toolq_sandbox.model.replies import HttpError, Turn
from toolq_sandbox.model.wire import Event, Rendered, Wire

_GATE_POLL_SECONDS = 0.005


def send_error(wire: Wire, error: HttpError) -> web.Response:
    body = error.body
    if body is None:
        body = wire.error_body(error.status, f"The scripted model answers {error.status}.")
    if isinstance(body, str | bytes):
        response = web.Response(
            body=body.encode() if isinstance(body, str) else body, content_type="text/plain"
        )
    else:
        response = web.json_response(body)
    response.set_status(error.status)
    response.headers.update(error.headers)
    return response


async def send_turn(
    http: web.Request, wire: Wire, turn: Turn, rendered: Rendered, *, stream: bool
) -> web.StreamResponse:
    if stream:
        first, rest = _split_stream(wire, turn, rendered)
    elif turn.error_after is not None:
        return send_error(wire, HttpError(500))
    else:
        whole = _encode(rendered.whole)
        middle = len(whole) // 2
        first, rest = whole[:middle], b"" if turn.cut else whole[middle:]

    response = web.StreamResponse(
        headers={"content-type": "text/event-stream" if stream else "application/json"}
    )
    with contextlib.suppress(ConnectionError):  # the client may hang up at any point
        await response.prepare(http)
        await response.write(first)
        # Polled, because a thread that waited on the gate could not be cancelled when the server stops.
        while turn.gate is not None and not turn.gate.is_set():
            await asyncio.sleep(_GATE_POLL_SECONDS)
        await response.write(rest)
        if turn.cut and http.transport is not None:
            http.transport.close()
    return response


def _split_stream(wire: Wire, turn: Turn, rendered: Rendered) -> tuple[bytes, bytes]:
    """The stream up to the end of the text, and after it."""
    events = rendered.through_text + rendered.calls
    text_end = len(rendered.through_text)
    if turn.error_after is not None:
        events = events[: turn.error_after]
        text_end = min(text_end, len(events))
        events.append(wire.error_event(len(events)))
    elif not turn.cut:
        events += rendered.ending
    return b"".join(map(_frame, events[:text_end])), b"".join(map(_frame, events[text_end:]))


def _frame(event: Event) -> bytes:
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n".encode() if "type" in event else b""
    return name + b"data: " + _encode(event) + b"\n\n"


def _encode(value: object) -> bytes:
    # A lone surrogate in a script has no UTF-8, and goes out as its JSON escape.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")
