"""The HTTP transport that orchestrators and workers share: httpx's interface on aiohttp's speed."""

import asyncio
import base64
import contextlib
import functools
import ssl
from collections.abc import AsyncIterator, Awaitable, Iterable
from typing import Any

import aiohttp
import httpx
import yarl
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError

from toolq.core.libraries import relying_on
from toolq.errors import ConfigurationError
from toolq.runtime.proxies import proxy_for

_BEFORE_SENDING = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,  # the proxy refused a tunnel
)
# The first that fits. A ConnectError means that nothing was sent, so a tool that catches one may resend.
_IN_HTTPX: list[tuple[Any, type[httpx.TransportError]]] = [
    (aiohttp.ClientHttpProxyError, httpx.ProxyError),
    (aiohttp.ConnectionTimeoutError, httpx.ConnectTimeout),
    (aiohttp.ClientConnectorError, httpx.ConnectError),
    (aiohttp.ServerTimeoutError, httpx.ReadTimeout),
    (aiohttp.InvalidURL, httpx.UnsupportedProtocol),
    (aiohttp.ClientError, httpx.ReadError),
]
_NOT_TO_ADD = ("User-Agent", "Accept", "Accept-Encoding", "Content-Type")


@functools.cache
def _default_tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


@functools.lru_cache(maxsize=256)
def _timeout(connect: float | None, read: float | None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=connect, sock_read=read)


def _in_httpx(error: aiohttp.ClientError) -> httpx.TransportError:
    if isinstance(error, aiohttp.ClientResponseError) and not isinstance(error, _BEFORE_SENDING):
        return httpx.RemoteProtocolError("The answer is not HTTP.")  # aiohttp's words quote the URL
    return next(theirs for ours, theirs in _IN_HTTPX if isinstance(error, ours))(str(error))


@functools.lru_cache(maxsize=256)
def _charset(content_type: str) -> str | None:
    return httpx.Response(200, headers=[(b"content-type", content_type.encode())]).charset_encoding


class _Response(httpx.Response):
    @property
    def charset_encoding(self) -> str | None:
        """httpx would have the email package parse the header, for each response."""
        return _charset(self.headers.get("content-type", ""))


class _Arriving(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while chunk := await self._response.content.read(2**14):  # small, since it may be compressed
                yield chunk
        except aiohttp.ClientError as error:
            raise _in_httpx(error) from error

    async def aclose(self) -> None:
        self._response.release()


class AiohttpTransport(httpx.AsyncBaseTransport):
    """Takes requests that have been read. A small body that came with its headers is a `ByteStream`."""

    def __init__(self, url: httpx.URL, session: aiohttp.ClientSession, proxy: httpx.Proxy | None) -> None:
        self.session = session
        self._by_proxy: dict[str, Any] = {"proxy": str(proxy.url)} if proxy else {}
        self._login: list[tuple[str, str]] = []
        if proxy and proxy.raw_auth:
            login = [("Proxy-Authorization", f"Basic {base64.b64encode(b':'.join(proxy.raw_auth)).decode()}")]
            if url.scheme == "https":  # it goes with the tunnel, and must not go through it
                self._by_proxy["proxy_headers"] = login
            else:
                self._login = login

    def send(
        self,
        method: str,
        url: str,
        headers: Iterable[tuple[str, str]],
        body: bytes,
        timeout: dict[str, float | None],
        **options: Any,
    ) -> Awaitable[aiohttp.ClientResponse]:
        return self.session.request(
            method,
            yarl.URL(url, encoded=True),
            headers=[*headers, *self._login],
            data=body or None,
            allow_redirects=False,
            timeout=_timeout(timeout.get("connect"), timeout.get("read")),
            **self._by_proxy,
            **options,
        )

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        extensions = request.extensions
        try:
            response = await self.send(
                request.method,
                str(request.url),
                request.headers.items(),  # merged, since aiohttp keeps only one of two spellings of a name
                request.content,
                extensions.get("timeout", {}),
                server_hostname=extensions.get("sni_hostname"),
            )
            content = response.content
            size = getattr(content, "total_bytes", 0)  # in an older aiohttp, a 204 has none
            is_here = content.is_eof() and size <= 2**16 and not content.exception()
            stream = httpx.ByteStream(content.read_nowait()) if is_here else _Arriving(response)
        except aiohttp.ClientError as error:
            raise _in_httpx(error) from error
        reason = {"reason_phrase": response.reason.encode(errors="replace")} if response.reason else None
        return _Response(
            response.status, headers=response.raw_headers, stream=stream, request=request, extensions=reason
        )

    async def aclose(self) -> None:
        await self.session.close()


def open_transport(
    url: httpx.URL, *, keepalive: float, tls: ssl.SSLContext | None = None
) -> httpx.AsyncBaseTransport:
    """A connection pool for one origin, through the proxy that the environment names for it, if any."""
    context, proxy = tls or _default_tls(), proxy_for(url)
    if proxy and proxy.url.scheme.startswith("socks"):  # which aiohttp does not speak
        limits = httpx.Limits(max_connections=None, keepalive_expiry=keepalive)
        try:
            return httpx.AsyncHTTPTransport(verify=context, proxy=proxy, limits=limits)
        except ImportError:
            raise ConfigurationError("A SOCKS proxy needs `pip install 'httpx[socks]'`.") from None
    return AiohttpTransport(url, _open_session(keepalive, context), proxy)


class _Protocol(ResponseHandler):
    def set_exception(self, exc: Any, *cause: Any, **options: Any) -> None:
        """At a chunk that it cannot parse, aiohttp stops its timeout and never wakes the body's reader."""
        super().set_exception(exc, *cause, **options)
        body = getattr(self, "_payload", None)
        if isinstance(exc, HttpProcessingError) and body and not body.is_eof():
            body.set_exception(aiohttp.ClientPayloadError("The rest of the answer is not HTTP."))


def _open_session(keepalive: float, tls: ssl.SSLContext | bool = True) -> aiohttp.ClientSession:
    # Slots bound the requests in flight. A bound here would show as a ConnectTimeout.
    connector: Any = aiohttp.TCPConnector(limit=0, keepalive_timeout=keepalive, ssl=tls)
    connector._factory = functools.partial(_Protocol, loop=asyncio.get_running_loop())
    session = aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=_NOT_TO_ADD,
        auto_decompress=False,
    )
    session._retry_connection = False  # or aiohttp silently sends a PUT or DELETE again after a drop
    return session


async def check_aiohttp() -> None:
    """Sends two PUTs to a server of its own, which answers the first and hangs up on the second.

    Then a GET, whose body never comes, shows whether `_Protocol` is in use and can reach that body.
    """
    heard = 0

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal heard
        with contextlib.closing(writer), contextlib.suppress(EOFError, OSError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                if head.startswith(b"GET"):
                    writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n")
                elif (heard := heard + 1) == 1:
                    writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
                else:
                    return

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with relying_on("aiohttp", "keep a write from being sent twice"):
            async with _open_session(keepalive=60) as session:
                for _ in range(2):
                    with contextlib.suppress(aiohttp.ClientError):
                        (await session.put(url)).release()
            if heard > 2:
                raise RuntimeError("it sent a PUT again after a dropped connection")
        with relying_on("aiohttp", "notice an answer that breaks off"):
            async with _open_session(keepalive=60) as session, session.get(url) as response:
                protocol = response.connection and response.connection.protocol
                if not isinstance(protocol, _Protocol) or protocol._payload is not response.content:
                    raise RuntimeError("its connections are made another way")


def was_never_sent(error: BaseException) -> bool:
    """Whether the server provably did not get the request.

    A tool's own client may be on httpx-aiohttp, which also raises ConnectError for a connection dropped after
    the request was read. So the cause decides. httpx's own pool means what it says.
    """
    cause = error.__cause__
    if isinstance(cause, aiohttp.ClientError):
        return isinstance(cause, _BEFORE_SENDING)
    return isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout | httpx.ProxyError)
