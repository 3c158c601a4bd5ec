"""One origin's connections, on aiohttp's connector and parser. All use of its internals is in this file.

aiohttp's session is left out. It costs more than the rest of a request, and it silently sends a PUT or a
DELETE again after a dropped connection.
"""

import asyncio
import base64
import contextlib
import functools
import re
import ssl
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import aiohttp
import httpx
import yarl
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage

from toolq.core.libraries import relying_on

Header = tuple[bytes, bytes]

_NAME = rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+"
_HEAD = re.compile(rb"%b [!-~]+ HTTP/1\.1(?:\r\n%b: [^\x00-\x08\x0a-\x1f\x7f]*)*" % (_NAME, _NAME))
_ABOUT_THE_LENGTH = (b"content-length", b"transfer-encoding")
_WITHOUT_A_BODY = ("GET", "HEAD", "OPTIONS", "TRACE")


@functools.lru_cache(maxsize=256)
def _to_connect_within(seconds: float | None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=seconds)


def basic(login: tuple[bytes, bytes]) -> bytes:
    return b"Basic " + base64.b64encode(b":".join(login))


class _Protocol(ResponseHandler):
    def set_exception(self, exc: Any, *cause: Any, **options: Any) -> None:
        """At a chunk that it cannot parse, aiohttp stops its timeout and never wakes the body's reader."""
        super().set_exception(exc, *cause, **options)
        if isinstance(exc, HttpProcessingError) and (body := self._payload) and not body.is_eof():
            body.set_exception(aiohttp.ClientPayloadError("The rest of the answer is not HTTP."))

    def resume_writing(self) -> None:
        """The wait for an answer begins once a large body has left."""
        super().resume_writing()
        self.start_timeout()


class Answer:
    """Its connection goes back to the pool once its body has arrived."""

    __slots__ = ("_connection", "body", "head")

    def __init__(self, head: RawResponseMessage, body: aiohttp.StreamReader, connection: Connection) -> None:
        self.head, self.body, self._connection = head, body, connection
        body.on_eof(functools.partial(_release, connection))

    async def close(self) -> None:
        if not self.body.is_eof():
            _drop(self._connection)
            self.body.set_exception(aiohttp.ClientConnectionError("Connection closed"))


def _release(connection: Connection) -> None:
    transport = connection.transport
    if transport and transport.get_write_buffer_size():  # it was answered before it had been sent whole
        _drop(connection)
    connection.release()


def _drop(connection: Connection) -> None:
    if transport := connection.transport:
        transport.abort()  # closing would go on sending
    connection.close()


class Origin:
    """Sends each request once. It raises aiohttp's ClientError, or httpx's RemoteProtocolError."""

    def __init__(
        self,
        url: httpx.URL,
        keepalive: float,
        tls: ssl.SSLContext | bool = True,
        proxy: httpx.Proxy | None = None,
    ) -> None:
        self._loop, self._host = asyncio.get_running_loop(), url.netloc
        self._url = yarl.URL(f"{url.scheme}://{url.netloc.decode()}", encoded=True)
        # Slots bound the requests in flight. A bound here would show as a ConnectTimeout.
        self._connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=keepalive, ssl=tls)
        self._connector._factory = functools.partial(_Protocol, loop=self._loop)  # type: ignore[assignment]
        self._ways: dict[str | None, aiohttp.ClientRequest] = {}
        self._by_proxy: dict[str, Any] = {"proxy": yarl.URL(str(proxy.url))} if proxy else {}
        self._before_path, self._for_proxy = b"", []
        login = basic(proxy.raw_auth) if proxy and proxy.raw_auth else None
        if proxy and url.scheme == "http":
            self._before_path = str(self._url).encode()
            self._for_proxy = [b"Proxy-Authorization: " + login] if login else []
        elif login:  # it goes with the tunnel, and must not go through it
            self._by_proxy["proxy_headers"] = {"Proxy-Authorization": login.decode()}

    def _head(self, method: str, path: bytes, headers: Iterable[Header], length: int) -> bytes:
        lines = [b"%b %b%b HTTP/1.1" % (method.encode(), self._before_path, path), b"Host: " + self._host]
        for name, value in headers:
            if (lowered := name.lower()) == b"host":
                lines[1] = b"Host: " + value
            elif lowered not in _ABOUT_THE_LENGTH:
                lines.append(b"%b: %b" % (name, value))
        if length or method not in _WITHOUT_A_BODY:
            lines.append(b"Content-Length: %d" % length)
        lines += self._for_proxy
        head = b"\r\n".join(lines)
        if head.count(b"\n") >= len(lines) or not _HEAD.fullmatch(head):
            raise ValueError("A request's method or one of its headers has an illegal character.")
        return head + b"\r\n\r\n"

    async def _connect(self, seconds: float | None, tls_name: str | None) -> Connection:
        if tls_name not in self._ways:  # the connector reads from a request only where it goes
            self._ways[tls_name] = aiohttp.ClientRequest(
                "GET", self._url, loop=self._loop, server_hostname=tls_name, **self._by_proxy
            )
        try:
            return await self._connector.connect(self._ways[tls_name], [], _to_connect_within(seconds))
        except aiohttp.ClientError:
            raise
        except TimeoutError as error:
            raise aiohttp.ConnectionTimeoutError(f"Connection timeout to host {self._url}") from error
        except OSError as error:
            raise aiohttp.ClientOSError(*error.args) from error

    async def send(
        self,
        method: str,
        path: bytes,
        headers: Iterable[Header],
        body: bytes,
        timeout: Mapping[str, float | None],
        *,
        decompress: bool = False,
        tls_name: str | None = None,
        on_departure: Callable[[], None] | None = None,
    ) -> Answer:
        head = self._head(method, path, headers, len(body))
        connection = await self._connect(timeout.get("connect"), tls_name)
        try:
            protocol, transport = connection.protocol, connection.transport
            if protocol is None or transport is None or transport.is_closing():
                raise aiohttp.ServerDisconnectedError
            protocol.set_response_params(
                skip_payload=method == "HEAD",
                read_until_eof=True,
                auto_decompress=decompress,
                read_timeout=timeout.get("read"),
            )
            if on_departure:
                on_departure()
            transport.writelines((head, body) if body else (head,))
            if not protocol.writing_paused:
                protocol.start_timeout()
            while True:
                answered, content = await protocol.read()
                if not 100 <= answered.code < 200 or answered.code == httpx.codes.SWITCHING_PROTOCOLS:
                    return Answer(answered, content, connection)
        except BaseException as error:
            _drop(connection)
            if isinstance(error, HttpProcessingError):
                raise httpx.RemoteProtocolError("The answer is not HTTP.") from None
            raise

    async def close(self) -> None:
        await self._connector.close()


async def check_aiohttp() -> None:
    """Gets an answer whose body never comes from a server of its own. `_Protocol` must reach that body."""

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(EOFError, OSError):
            while await reader.readuntil(b"\r\n\r\n"):
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n")

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        with relying_on("aiohttp", "make requests"):
            origin = Origin(httpx.URL(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"), keepalive=60)
            try:
                answer = await origin.send("GET", b"/", (), b"", {})
                protocol = answer._connection.protocol
                can_reach_it = isinstance(protocol, _Protocol) and protocol._payload is answer.body
                await answer.close()
            finally:
                await origin.close()
            if not can_reach_it:
                raise RuntimeError("its connections are made another way")
