"""Resolves credentials in the process that sends the request. They go nowhere but into that."""

import dataclasses
import json
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, closing, suppress
from typing import Any, Protocol
from urllib.parse import quote, quote_plus

import httpx

from toolq.auth import Auth, Basic, Bearer, Header, OAuth2, Secret
from toolq.core.call import Call
from toolq.core.redaction import redact
from toolq.credentials.oauth import Grant, Tokens, basic_login
from toolq.errors import ConfigurationError

Flow = AsyncGenerator[httpx.Request, httpx.Response]

_CREDENTIAL_NAME = re.compile(
    r"auth|key|token|secret|passw|credential|cookie|session|signature", re.IGNORECASE
)
_KEY_PARAMETER = re.compile(r".*(api.?key|access.?(key|token)|auth.?token|secret|password)", re.IGNORECASE)
_CREDENTIAL_VALUE = re.compile(r"(?=.*\d)[\w+=.~-]{20,}")
_NO_CREDENTIALS = {"host", "idempotency-key"}  # though they may look like them


class Threads(Protocol):
    async def invoke(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        """Calls a `def` or an `async def`, where it cannot block the event loop."""


class Secrets(list[str]):
    """Text to keep out of results, errors and logs."""

    def add(self, secret: str) -> str:
        """Also in the spellings in which a URL or an API's JSON would echo it."""
        for spelling in (secret, quote(secret, safe=""), quote_plus(secret), json.dumps(secret)[1:-1]):
            if spelling not in self:
                self.append(spelling)
        return secret

    def add_header(self, value: str) -> None:
        self.add(value)
        self.add(value.rpartition(" ")[2])  # without "Bearer" and the like

    def add_credentials_among(self, fields: Mapping[str, str]) -> None:
        """Not all of them: hiding an API's version or a company's name would falsify results."""
        for name, value in fields.items():
            if _CREDENTIAL_NAME.search(name) or _CREDENTIAL_VALUE.fullmatch(value):
                self.add_header(value)

    def add_credentials_within(self, data: object, name: str = "") -> None:
        """Those that JSON data names as such, at any depth."""
        if isinstance(data, Mapping):
            for key, value in data.items():
                self.add_credentials_within(value, str(key))
        elif isinstance(data, list | tuple):
            for item in data:
                self.add_credentials_within(item, name)
        elif isinstance(data, str) and _CREDENTIAL_NAME.search(name):
            self.add_header(data)

    def add_keys_among(self, fixed: Mapping[str, Any]) -> None:
        """Parameters that the application fills in. There, a `token` is no cursor."""
        for name, value in fixed.items():
            if isinstance(value, str) and (_KEY_PARAMETER.fullmatch(name) or name.lower().endswith("token")):
                self.add_header(value)

    def add_keys_in(self, url: httpx.URL) -> None:
        """Those that a tool has put in the query itself. A cursor, or a filter named `key`, is no secret."""
        for name, value in url.params.items() if url.query else ():
            if _KEY_PARAMETER.fullmatch(name):
                self.add(value)


class Credentials:
    """One call's authentication with one service. Whatever it puts in a request is added to `secrets`."""

    def __init__(
        self,
        auth: "Auth",
        call: Call,
        secrets: Secrets,
        tokens: Tokens,
        threads: Threads,
        send_for_token: Callable[[httpx.Request], Awaitable[httpx.Response]],
    ) -> None:
        self._auth: Any = auth
        self._call, self._secrets, self._tokens, self._threads = call, secrets, tokens, threads
        self._send_for_token = send_for_token

    async def _scheme(self) -> Any:
        if callable(self._auth) and not isinstance(self._auth, httpx.Auth):
            self._auth = await self._threads.invoke(self._auth, self._call)
        return self._auth

    async def settle(self) -> list[str] | None:
        """Resolves the values once and for all, and gives them. An `httpx.Auth` does not show its own."""
        auth = await self._scheme()
        if not isinstance(auth, Header | Bearer | Basic | OAuth2):
            return None
        given = {field.name: getattr(auth, field.name) for field in dataclasses.fields(auth)}
        values: dict[str, Any] = {
            name: await self._value(value)
            for name, value in given.items()
            if isinstance(value, str) or callable(value)
        }
        self._auth = dataclasses.replace(auth, **values)
        return list(values.values())

    async def flow(self, request: httpx.Request) -> Flow:
        """As `httpx.Auth.async_auth_flow`: yields each request to send, and is sent its response."""
        auth = await self._scheme()
        if isinstance(auth, httpx.Auth):
            plain = _field_values(request)
            async with aclosing(self._flow_of(auth, request)) as flow:
                with suppress(StopAsyncIteration):
                    request = await anext(flow)
                    while True:
                        for added in _field_values(request) - plain:
                            self._secrets.add_header(added)
                        request = await flow.asend((yield request))
        elif isinstance(auth, OAuth2):
            token = await self._authorize(request, auth)
            if (yield request).status_code == httpx.codes.UNAUTHORIZED:
                await self._authorize(request, auth, rejected=token)
                yield request
        else:
            request.headers.update(await self._header(auth))
            yield request

    async def _value(self, secret: Secret) -> str:
        value = await self._threads.invoke(secret, self._call) if callable(secret) else secret
        if not (isinstance(value, str) and value.strip().isprintable()):
            raise ConfigurationError("A credential must be one line of text.")
        return value.strip()

    async def _secret(self, secret: Secret) -> str:
        return self._secrets.add(await self._value(secret))

    async def _header(self, auth: object) -> dict[str, str]:
        if isinstance(auth, Header):
            value = await self._value(auth.value)
            self._secrets.add_header(value)
            return {auth.name: value}
        if isinstance(auth, Bearer):
            return {"authorization": f"Bearer {await self._secret(auth.token)}"}
        if isinstance(auth, Basic):
            username, password = await self._value(auth.username), await self._secret(auth.password)
            self._secrets.add_credentials_among({"username" if password else "key": username})
            return {"authorization": f"Basic {self._secrets.add(basic_login(username, password))}"}
        raise ConfigurationError(f"auth must be from toolq.auth or an httpx.Auth, not {type(auth).__name__}.")

    async def _authorize(self, request: httpx.Request, auth: OAuth2, rejected: str | None = None) -> str:
        url, client_id = await self._value(auth.token_url), await self._value(auth.client_id)
        grant = Grant(auth, url, client_id, await self._secret(auth.client_secret), self._send_for_token)
        token = self._secrets.add(await self._tokens.get(grant, rejected))
        request.headers["authorization"] = f"Bearer {token}"
        return token

    def _flow_of(self, auth: httpx.Auth, request: httpx.Request) -> Flow:
        kind = type(auth)
        is_blocking = kind.sync_auth_flow is not httpx.Auth.sync_auth_flow
        if is_blocking and kind.async_auth_flow is httpx.Auth.async_auth_flow:
            return self._flow_in_threads(auth, request)
        return auth.async_auth_flow(request)

    async def _flow_in_threads(self, auth: httpx.Auth, request: httpx.Request) -> Flow:
        def step(response: Any) -> httpx.Request | None:
            with suppress(StopIteration):
                return flow.send(response)
            return None

        with closing(auth.sync_auth_flow(request)) as flow:
            response = None
            while outgoing := await self._threads.invoke(step, response):
                response = yield outgoing


def _field_values(request: httpx.Request) -> set[str]:
    about_the_request = ("host", "content-type", "content-length", "accept", "date")
    headers = (value for name, value in request.headers.items() if name not in about_the_request)
    return {*headers, *request.url.params.values()}


def redact_echo(text: str, response: httpx.Response, secrets: Sequence[str]) -> str:
    """Also hides the credentials that a client of the tool's own has sent."""
    sent = Secrets(secrets)
    with suppress(RuntimeError):  # a response made by hand may have no request
        headers = response.request.headers
        sent.add_credentials_among({name: headers[name] for name in headers.keys() - _NO_CREDENTIALS})
        sent.add_keys_in(response.request.url)
    return redact(text, sent)
