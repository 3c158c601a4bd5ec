"""The two httpx clients that tools see. Both send through one async transport."""

import asyncio
from collections.abc import Iterator
from typing import Any

import httpx
from pydantic_core import to_jsonable_python

from toolq.sync import wait_on


def _note_streaming(request: httpx.Request, options: dict[str, Any]) -> None:
    """A tool that streams a response takes it piece by piece, so no size limit applies."""
    if options.get("stream"):
        request.extensions["toolq.stream"] = True


class _TakesArguments:
    """`json=` takes whatever a tool's arguments may hold: Decimals (as strings), dates and models."""

    def build_request(self, *request: Any, json: Any = None, **options: Any) -> httpx.Request:
        built: httpx.Request = super().build_request(*request, json=to_jsonable_python(json), **options)  # type: ignore[misc]
        return built


class AsyncClient(_TakesArguments, httpx.AsyncClient):
    async def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        _note_streaming(request, options)
        return await super().send(request, **options)


class BlockingClient(_TakesArguments, httpx.Client):
    def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        _note_streaming(request, options)
        return super().send(request, **options)


class Bridge(httpx.BaseTransport):
    """Lets a `def` tool's thread use a transport that lives on the event loop."""

    def __init__(self, transport: httpx.AsyncBaseTransport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop = transport, loop

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        request.read()
        response = wait_on(self._loop, self._transport.handle_async_request(request))
        if not isinstance(response.stream, httpx.SyncByteStream):
            response.stream = _BridgedStream(response.stream, self._loop)
        return response


class _BridgedStream(httpx.SyncByteStream):
    def __init__(self, stream: httpx.AsyncByteStream, loop: asyncio.AbstractEventLoop) -> None:
        self._stream, self._loop = stream, loop

    def __iter__(self) -> Iterator[bytes]:
        chunks = aiter(self._stream)
        while (chunk := wait_on(self._loop, anext(chunks, None))) is not None:
            yield chunk

    def close(self) -> None:
        wait_on(self._loop, self._stream.aclose())
