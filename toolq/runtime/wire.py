"""One origin's connections, on aiohttp's connector and parser. All use of its internals is in this file.

aiohttp's session is left out. It costs more than the rest of a request, and it silently sends a PUT or a
DELETE again after a dropped connection.
"""

import asyncio
import base64
import contextlib
import functools
import inspect
import re
import select
import ssl
from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

import aiohttp
import httpx
import yarl
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage

from toolq.core.checks import TOKEN
from toolq.core.libraries import relying_on

Header = tuple[bytes, bytes]

BEFORE_SENDING = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,  # the proxy refused a tunnel
)
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")
_ABOUT_THE_LENGTH = (b"content-length", b"transfer-encoding")
_WITHOUT_A_BODY = ("GET", "HEAD", "OPTIONS", "TRACE")
_PIECE_BYTES = 2**18
# httpx takes a head of 100 KiB. An older aiohttp does not count the headers.
_HEAD_LIMITS: dict[str, Any] = {"max_line_size": 102_400, "max_field_size": 102_400}
with relying_on("aiohttp", "make requests"):
    if "max_headers" in inspect.signature(ResponseHandler.set_response_params).parameters:
        _HEAD_LIMITS["max_headers"] = 1000


class Malformed(ValueError):
    """Nothing was sent. The message is a clause, and quotes no value, which may be a credential."""


@functools.lru_cache(maxsize=256)
def _to_connect_within(seconds: float | None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=seconds)


@functools.lru_cache(maxsize=256)
def _checked_in_lower_case(name: bytes) -> bytes:
    if not TOKEN.fullmatch(name):
        raise Malformed("the name of one of its headers is empty or has an illegal character")
    return name.lower()


def basic(login: tuple[bytes, bytes]) -> bytes:
    return b"Basic " + base64.b64encode(b":".join(login))


class _Protocol(ResponseHandler):
    is_new = True
    _unsent: bytes | memoryview = b""
    _timeout: Mapping[str, float | None]
    _poll: "select.poll"

    def is_stale(self) -> bool:
        """Whether the server has hung up or spoken since its last answer. The loop may not have heard."""
        return not self.is_new and (self.should_close or bool(self._poll.poll(0)))

    def is_sending(self) -> bool:
        return bool(self._unsent) or self.writing_paused

    def send(self, head: bytes, body: bytes, timeout: Mapping[str, float | None]) -> None:
        assert self.transport
        if self.is_new:
            self.is_new, self._poll = False, select.poll()
            self._poll.register(self.transport.get_extra_info("socket").fileno(), select.POLLIN)
            # TLS discards what it holds back from a slow reader if it sees the end, so it must not read on.
            if limit_reading := getattr(self.transport, "set_read_buffer_limits", None):
                limit_reading(high=1, low=0)
        self._timeout = timeout
        if len(body) > _PIECE_BYTES:  # in pieces, so that a slow upload can be told from a stalled one
            self._unsent, body = memoryview(body), b""
        self.transport.writelines((head, body) if body else (head,))
        self._go_on()

    def _go_on(self) -> None:
        while self._unsent and not self.writing_paused and self.transport and self.is_connected():
            piece, self._unsent = self._unsent[:_PIECE_BYTES], self._unsent[_PIECE_BYTES:] or b""
            self.transport.write(piece)
        self.read_timeout = self._timeout.get("write" if self.is_sending() else "read")
        self.start_timeout()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._go_on()

    def connection_lost(self, exc: BaseException | None) -> None:
        while self._reading_paused and self.transport:  # the parser holds data back from a slow reader
            self.resume_reading()
        # aiohttp would take a reset for the end of a body that has no length.
        if exc and (body := self._payload) and not body.is_eof():
            body.set_exception(aiohttp.ClientOSError(*exc.args))
        super().connection_lost(exc)

    def set_exception(self, exc: Any, *cause: Any, **options: Any) -> None:
        """At a chunk that it cannot parse, aiohttp stops its timeout and never wakes the body's reader."""
        super().set_exception(exc, *cause, **options)
        if isinstance(exc, HttpProcessingError) and (body := self._payload) and not body.is_eof():
            body.set_exception(aiohttp.ClientPayloadError("The rest of the answer is not HTTP."))


class Answer:
    """Its connection goes back to the pool once its body has arrived."""

    __slots__ = ("_connection", "body", "head")

    def __init__(self, head: RawResponseMessage, body: aiohttp.StreamReader, connection: Connection) -> None:
        self.head, self.body, self._connection = head, body, connection
        body.on_eof(functools.partial(_release, connection))

    def abandon(self) -> None:
        _drop(self._connection)  # after an error, even the body's end does not release it
        if not self.body.is_eof():
            self.body.set_exception(aiohttp.ClientConnectionError("Connection closed"))

    async def close(self) -> None:
        self.abandon()


def _release(connection: Connection) -> None:
    protocol, transport = cast(_Protocol, connection.protocol), connection.transport
    if transport and (protocol.is_sending() or transport.get_write_buffer_size()):  # it was answered early
        _drop(connection)
    connection.release()


def _drop(connection: Connection) -> None:
    if transport := connection.transport:
        transport.abort()  # closing would go on sending
    connection.close()


class Origin:
    """Sends each request once. It raises Malformed, aiohttp's ClientError or httpx's TransportError."""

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
        if not TOKEN.fullmatch(verb := method.encode(errors="replace")):
            raise Malformed("its method is not one word")
        lines = [b"%b %b%b HTTP/1.1" % (verb, self._before_path, path), b"Host: " + self._host]
        for name, value in headers:
            lowered = _checked_in_lower_case(name)
            if _CONTROL.search(value):
                raise Malformed(f"its {name.decode()} header has a line break or another control character")
            if lowered == b"host":
                lines[1] = b"Host: " + value
            elif lowered not in _ABOUT_THE_LENGTH:
                lines.append(b"%b: %b" % (name, value))
        if length or method not in _WITHOUT_A_BODY:
            lines.append(b"Content-Length: %d" % length)
        lines += self._for_proxy
        return b"\r\n".join(lines) + b"\r\n\r\n"

    async def _connect(self, seconds: float | None, tls_name: str | None) -> Connection:
        if tls_name not in self._ways:  # the connector reads from a request only where it goes
            self._ways[tls_name] = aiohttp.ClientRequest(
                "GET", self._url, loop=self._loop, server_hostname=tls_name, **self._by_proxy
            )
        way, within = self._ways[tls_name], _to_connect_within(seconds)
        try:
            while True:
                connection = await self._connector.connect(way, [], within)
                protocol = cast(_Protocol, connection.protocol)
                if protocol.is_connected() and not protocol.is_stale():
                    return connection
                _drop(connection)
                if protocol.is_new:
                    raise aiohttp.ServerDisconnectedError
        except BEFORE_SENDING:
            raise
        except TimeoutError as error:
            raise aiohttp.ConnectionTimeoutError(f"Connection timeout to host {self._url}") from error
        except (aiohttp.ClientError, OSError) as error:  # as when a proxy hangs up
            raise httpx.ConnectError(f"No connection to {self._url}: {type(error).__name__}") from None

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
        protocol = cast(_Protocol, connection.protocol)
        try:
            protocol.set_response_params(
                skip_payload=method == "HEAD", read_until_eof=True, auto_decompress=decompress, **_HEAD_LIMITS
            )
            if on_departure:
                on_departure()
            protocol.send(head, body, timeout)
            while True:
                answered, content = await protocol.read()
                if not 100 <= answered.code < 200 or answered.code == httpx.codes.SWITCHING_PROTOCOLS:
                    return Answer(answered, content, connection)
                if not len(protocol):  # aiohttp stops its timeout at an interim answer
                    protocol.start_timeout()
        except BaseException as error:
            is_stalled = isinstance(error, aiohttp.ServerTimeoutError) and protocol.is_sending()
            _drop(connection)
            if is_stalled:
                raise httpx.WriteTimeout("The server has stopped reading the request.") from None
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
