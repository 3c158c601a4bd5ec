"""POSTs with replies that stream. httpx's objects would cost an eighth of a turn."""

from collections.abc import AsyncIterable, Awaitable, Callable, Mapping
from typing import NamedTuple

import aiohttp
import httpx

from toolq.core.http import CONNECT_SECONDS
from toolq.runtime.http import AiohttpTransport, headers_of, open_transport

NO_ANSWER = (aiohttp.ClientError, httpx.HTTPError)
_KEEPALIVE_SECONDS = 15
_SMALL_BYTES = 2**16


async def start_of(chunks: AsyncIterable[bytes]) -> bytes:
    """Enough for an error or a token."""
    text = b""
    async for chunk in chunks:
        if len(text := text + chunk) > _SMALL_BYTES:
            break
    return text


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    chunks: AsyncIterable[bytes]
    close: Callable[[], Awaitable[None]]

    async def whole(self, request: httpx.Request) -> httpx.Response:
        """Reads a small reply, and closes it."""
        try:
            content = await start_of(self.chunks)
        finally:
            await self.close()
        headers = [
            (name.encode(errors="replace"), value.encode(errors="replace"))
            for name, value in self.headers.items()
            if name.lower() != "content-encoding"  # the chunks are decoded already
        ]
        return httpx.Response(self.status, headers=headers, content=content, request=request)


class Poster:
    """Its methods, and the chunks, raise one of NO_ANSWER."""

    def __init__(self, silence: float) -> None:
        self._timeout: dict[str, float | None] = {
            "connect": CONNECT_SECONDS,
            "write": silence,
            "read": silence,
        }
        self._transports: dict[tuple[str, bytes], httpx.AsyncBaseTransport] = {}

    def _transport(self, url: httpx.URL) -> httpx.AsyncBaseTransport:
        origin = url.scheme, url.netloc
        if origin not in self._transports:
            self._transports[origin] = open_transport(url, keepalive=_KEEPALIVE_SECONDS)
        return self._transports[origin]

    async def post(self, url: httpx.URL, headers: list[tuple[str, str]], body: bytes) -> Response:
        transport = self._transport(url)
        if not isinstance(transport, AiohttpTransport):  # behind a SOCKS proxy
            return await self._send(httpx.Request("POST", url, headers=headers, content=body))
        raw = headers_of(url, [(name.encode(), value.encode()) for name, value in headers])
        answer = await transport.origin.send("POST", url.raw_path, raw, body, self._timeout, decompress=True)
        return Response(answer.head.code, answer.head.headers, answer.body.iter_any(), answer.close)

    async def fetch(self, request: httpx.Request) -> httpx.Response:
        """Any request whose reply is small."""
        await request.aread()
        return await (await self._send(request)).whole(request)

    async def _send(self, request: httpx.Request) -> Response:
        request.extensions = {**request.extensions, "timeout": self._timeout}
        response = await self._transport(request.url).handle_async_request(request)
        return Response(response.status_code, response.headers, response.aiter_bytes(), response.aclose)

    async def close(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()
