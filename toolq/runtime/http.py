"""The HTTP transport that orchestrators and workers share: httpx's interface on aiohttp's speed."""

import asyncio
import contextlib
import functools
import ssl
from collections.abc import AsyncIterator, Callable
from typing import Any

import aiohttp
import httpx

from toolq.errors import ConfigurationError
from toolq.runtime.proxies import proxy_for
from toolq.runtime.wire import BEFORE_SENDING, Answer, Header, Origin, basic

# The first that fits. A ConnectError means that nothing was sent, so a tool that catches one may resend.
_IN_HTTPX: list[tuple[Any, type[httpx.TransportError]]] = [
    (aiohttp.ClientHttpProxyError, httpx.ProxyError),
    (aiohttp.ConnectionTimeoutError, httpx.ConnectTimeout),
    (aiohttp.ClientConnectorError, httpx.ConnectError),
    (aiohttp.ServerTimeoutError, httpx.ReadTimeout),
    (aiohttp.ServerDisconnectedError | aiohttp.ClientPayloadError, httpx.RemoteProtocolError),
    (aiohttp.ClientError, httpx.ReadError),
]


@functools.cache
def _default_tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _in_httpx(error: aiohttp.ClientError) -> httpx.TransportError:
    return next(theirs for ours, theirs in _IN_HTTPX if isinstance(error, ours))(str(error))


@functools.lru_cache(maxsize=256)
def _charset(content_type: str) -> str | None:
    return httpx.Response(200, headers=[(b"content-type", content_type.encode())]).charset_encoding


class _Response(httpx.Response):
    whole: bytes | None = None  # its body, if that has come and needs no decoding

    async def aread(self) -> bytes:
        """httpx would pass even that through four generators."""
        if self.whole is not None and not self.is_closed:
            self._content, self._num_bytes_downloaded, self.is_stream_consumed = (
                self.whole,
                len(self.whole),
                True,
            )
            await self.aclose()
        return await super().aread()

    @property
    def charset_encoding(self) -> str | None:
        """httpx would have the email package parse the header, for each response."""
        return _charset(self.headers.get("content-type", ""))


class _Arriving(httpx.AsyncByteStream):
    def __init__(self, answer: Answer) -> None:
        self._answer, self._loop = answer, asyncio.get_running_loop()

    def __del__(self) -> None:
        """Nothing else would close the connection of a stream that a tool has left open."""
        if not self._answer.body.is_eof():
            with contextlib.suppress(RuntimeError):  # the loop is closed
                self._loop.call_soon_threadsafe(self._answer.abandon)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while chunk := await self._answer.body.read(2**14):  # small, since it may be compressed
                yield chunk
        except aiohttp.ClientError as error:
            raise _in_httpx(error) from error

    async def aclose(self) -> None:
        await self._answer.close()


class AiohttpTransport(httpx.AsyncBaseTransport):
    """Takes requests that have been read. A small body that came with its headers is a `ByteStream`."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin

    async def handle_async_request(
        self, request: httpx.Request, on_departure: Callable[[], None] | None = None
    ) -> httpx.Response:
        extensions = request.extensions
        try:
            answer = await self.origin.send(
                request.method,
                request.url.raw_path,
                headers_of(request.url, request.headers.raw),
                request.content,
                extensions.get("timeout", {}),
                tls_name=extensions.get("sni_hostname"),
                on_departure=on_departure,
            )
            head, body = answer.head, answer.body
            size = getattr(body, "total_bytes", 0)  # in an older aiohttp, a 204 has none
            whole = body.read_nowait() if body.is_eof() and size <= 2**16 and not body.exception() else None
        except aiohttp.ClientError as error:
            raise _in_httpx(error) from error
        response = _Response(
            head.code,
            headers=head.raw_headers,
            stream=_Arriving(answer) if whole is None else httpx.ByteStream(whole),
            request=request,
            extensions={"reason_phrase": head.reason.encode(errors="replace")} if head.reason else None,
        )
        response.whole = None if "content-encoding" in head.headers else whole
        return response

    async def aclose(self) -> None:
        await self.origin.close()


def headers_of(url: httpx.URL, headers: list[Header]) -> list[Header]:
    """With the login in the URL, unless they have another."""
    if not url.userinfo or any(name.lower() == b"authorization" for name, _ in headers):
        return headers
    return [*headers, (b"Authorization", basic((url.username.encode(), url.password.encode())))]


def open_transport(
    url: httpx.URL, *, keepalive: float, tls: ssl.SSLContext | None = None
) -> httpx.AsyncBaseTransport:
    """A connection pool for one origin, through the proxy that the environment names for it, if any."""
    if url.scheme not in ("http", "https") or not url.host:
        raise httpx.UnsupportedProtocol("A URL must start with http:// or https://, and have a host.")
    context, proxy = tls or _default_tls(), proxy_for(url)
    # aiohttp speaks no SOCKS, and would use a service's CA and certificate for an https:// proxy too.
    if proxy and (proxy.url.scheme.startswith("socks") or (tls and proxy.url.scheme == "https")):
        limits = httpx.Limits(max_connections=None, keepalive_expiry=keepalive)
        try:
            return httpx.AsyncHTTPTransport(verify=context, proxy=proxy, limits=limits)
        except ImportError:
            raise ConfigurationError("A SOCKS proxy needs `pip install 'httpx[socks]'`.") from None
    return AiohttpTransport(Origin(url, keepalive, context, proxy))


def was_never_sent(error: BaseException) -> bool:
    """Whether the server provably did not get the request.

    A tool's own client may be on httpx-aiohttp, which also raises ConnectError for a connection dropped after
    the request was read. So the cause decides. httpx's own pool means what it says.
    """
    cause = error.__cause__
    if isinstance(cause, aiohttp.ClientError):
        return isinstance(cause, BEFORE_SENDING)
    return isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout | httpx.ProxyError)
