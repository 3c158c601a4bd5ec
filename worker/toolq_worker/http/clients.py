"""The two httpx clients that tools see. Both send through one async transport."""

import asyncio
import re
from collections.abc import Iterator, MutableMapping
from typing import Any, Self

import httpx
from pydantic_core import to_jsonable_python

from toolq.core.libraries import relying_on
from toolq.core.redaction import hide
from toolq.runtime.threads import wait_on
from toolq_worker.errors import RequestFailed, note_unsent

_MOST_REDIRECTS = 5
_PLAIN_REFERENCE = re.compile(r"(/(?!/)[\w./~,:@+=-]*)(?:\?([\w./~,:@+=&-]+))?", re.ASCII)
_SPENT = httpx.ByteStream(b"")
_KEEP_THE_METHOD = (httpx.codes.TEMPORARY_REDIRECT, httpx.codes.PERMANENT_REDIRECT)


def _prepare(
    client: httpx.Client | httpx.AsyncClient, request: httpx.Request, options: dict[str, Any]
) -> None:
    if client.is_closed:
        raise RequestFailed("a request was not sent, since the tool had closed its client")
    if options.get("stream"):  # the tool takes the response piece by piece, so no size limit applies
        request.extensions["toolq.stream"] = True


def _redirected(response: httpx.Response, options: dict[str, Any]) -> httpx.Request | None:
    """The request to send next, after a 307 or 308 on the same host, unless the tool has said not to."""
    sent, request = response.request, response.next_request
    if request is None or response.status_code not in _KEEP_THE_METHOD:
        return None
    is_spent = options.get("follow_redirects") is False or len(response.history) >= _MOST_REDIRECTS
    if is_spent or request.url.netloc != sent.url.netloc:
        return None
    # httpx logs the URL, so a key that `auth` added and the service echoed is left out. It is added again.
    secrets, own = sent.extensions["toolq.secrets"], sent.url.query.decode().split("&")
    pairs = request.url.query.decode().split("&")
    query = "&".join(pair for pair in pairs if pair in own or hide(pair, secrets) == pair)
    # A server behind a proxy that ends TLS says http:// for its own address.
    scheme = "https" if sent.url.scheme == "https" else request.url.scheme
    request.url = request.url.copy_with(scheme=scheme, query=query.encode() or None)
    for name in ("authorization", "cookie"):  # httpx drops these
        if name in sent.headers:
            request.headers.setdefault(name, sent.headers[name])
    return request


class _Cookies(httpx.Cookies):
    def extract_cookies(self, response: httpx.Response) -> None:
        if "set-cookie" in response.headers:  # or the jar would be slow to find that out
            super().extract_cookies(response)


def _joined(base: httpx.URL, reference: str) -> httpx.URL | None:
    """As httpx joins them, for a reference that needs no escaping. httpx would parse three times."""
    parts, found = base._uri_reference, _PLAIN_REFERENCE.fullmatch(reference)
    if not found or "/." in reference or parts.query is not None or parts.fragment is not None:
        return None
    url = object.__new__(httpx.URL)
    url._uri_reference = type(parts)(*parts[:4], parts.path.removesuffix("/") + found[1], found[2], None)
    return url


class _ServiceClient:
    """What both clients add to httpx's."""

    base_url: httpx.URL
    headers: httpx.Headers
    timeout: httpx.Timeout

    def copy_for(self, base_url: httpx.URL, transport: Any) -> Self:
        """A client that shares nothing changeable with this one. httpx is slow to make one."""
        client = object.__new__(type(self))
        vars(client).update(
            vars(self),
            _base_url=base_url,
            _transport=transport,
            _headers=self.headers.copy(),
            _cookies=_Cookies(),
            _timeout=httpx.Timeout(self.timeout),
            _event_hooks={"request": [], "response": []},
            _mounts={},
        )
        return client

    def build_request(self, method: str, url: Any, *, json: Any = None, **options: Any) -> httpx.Request:
        """`json=` takes whatever a tool's arguments may hold: Decimals (as strings), dates and models."""
        url = (type(url) is str and _joined(self.base_url, url)) or url
        try:
            options["json"] = json if json is None else to_jsonable_python(json)
            built: httpx.Request = super().build_request(method, url, **options)  # type: ignore[misc]
        except Exception as error:
            note_unsent(error, "encoding its URL, headers or body")
            raise
        return built


class AsyncClient(_ServiceClient, httpx.AsyncClient):
    async def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        _prepare(self, request, options)
        try:
            await request.aread()
        except Exception as error:
            note_unsent(error, "reading its body")
            raise
        response = await super().send(request, **options)
        while redirected := _redirected(response, options):
            history, response = [*response.history, response], await super().send(redirected, **options)
            response.history[:0] = history
        if response.is_closed:  # its spent stream refers back to it, which would leave it to the collector
            response.stream = _SPENT
        return response


class BlockingClient(_ServiceClient, httpx.Client):
    def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        _prepare(self, request, options)
        try:
            request.read()
        except Exception as error:
            note_unsent(error, "reading its body")
            raise
        response = super().send(request, **options)
        while redirected := _redirected(response, options):
            history, response = [*response.history, response], super().send(redirected, **options)
            response.history[:0] = history
        return response


Client = AsyncClient | BlockingClient


def check_httpx() -> None:
    with relying_on("httpx", "give each call a client of its own"):
        client = AsyncClient(transport=httpx.AsyncBaseTransport(), trust_env=False)
        copy = client.copy_for(httpx.URL("http://a/b/"), None)
        shared = [name for name, part in vars(client).items() if vars(copy)[name] is part]
        if vars(copy).keys() != vars(client).keys() or any(
            isinstance(vars(client)[name], MutableMapping | list | set) for name in shared
        ):
            raise RuntimeError("its clients keep their state another way")
        if _joined(copy.base_url, "/c?d") != "http://a/b/c?d":
            raise RuntimeError("its URLs have other parts")


class Bridge(httpx.BaseTransport):
    """Lets a `def` tool's thread use a transport that lives on the event loop."""

    def __init__(self, transport: httpx.AsyncBaseTransport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop = transport, loop

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        request.read()  # a redirect's or an auth flow's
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
