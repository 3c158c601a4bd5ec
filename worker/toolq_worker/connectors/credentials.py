"""Resolves a service's credentials for a call, on the worker. They go nowhere but into the request."""

import asyncio
import base64
import hashlib
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any
from urllib.parse import quote_plus

import httpx

from toolq import Call, ConfigurationError, Retry
from toolq.auth import Auth, Basic, Bearer, Header, OAuth2, Secret, Token
from toolq.redaction import redacted_traceback
from toolq_worker.invoking import Threads

_EARLY_SECONDS = 30  # a token this close to its expiry may not survive the trip
_DEFAULT_LIFETIME = 3600


class CredentialsUnavailable(Exception):
    """No request was sent."""


def _basic(username: str, password: str) -> str:
    return base64.b64encode(f"{username}:{password}".encode()).decode()


class Tokens:
    """A process's OAuth2 tokens. However many calls need one, there is one request for it."""

    def __init__(self, post: Callable[[httpx.Request], Awaitable[httpx.Response]]) -> None:
        self._post = post
        self._tokens: dict[str, Token] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def get(self, grant: OAuth2, url: str, client_id: str, secret: str, rejected: str | None) -> str:
        key = hashlib.sha256(
            repr((url, client_id, secret, grant.scopes, grant.parameters)).encode()
        ).hexdigest()

        def is_usable(token: Token | None) -> bool:
            return token is not None and token.value != rejected and token.expires_at > time.time()

        async with self._locks[key]:
            token = self._tokens.get(key)
            if not is_usable(token) and grant.store:
                token = await grant.store.get(key)
            if token is None or not is_usable(token):
                token = await self._fetch(grant, url, client_id, secret)
                if grant.store:
                    await grant.store.put(key, token)
            self._tokens[key] = token
            return token.value

    async def _fetch(self, grant: OAuth2, url: str, client_id: str, secret: str) -> Token:
        form, headers = (
            {"grant_type": "client_credentials", **grant.parameters},
            {"accept": "application/json"},
        )
        if grant.scopes:
            form["scope"] = grant.scopes if isinstance(grant.scopes, str) else " ".join(grant.scopes)
        if grant.send_secret_in == "body":
            form |= {"client_id": client_id, "client_secret": secret}
        else:
            headers["authorization"] = f"Basic {_basic(quote_plus(client_id), quote_plus(secret))}"
        asked = time.time()
        response = await self._post(httpx.Request("POST", url, data=form, headers=headers))
        if response.is_client_error and response.status_code not in (408, 429):
            raise ConfigurationError(
                f"The token endpoint refused the client credentials ({response.status_code})."
            )
        answer = response.raise_for_status().json()
        lifetime = float(answer.get("expires_in") or _DEFAULT_LIFETIME)
        return Token(answer["access_token"], asked + max(lifetime - _EARLY_SECONDS, lifetime / 2))


class CallAuth(httpx.Auth):
    """One call's authentication. Whatever it puts in a request is added to `secrets`, to be kept out of text."""

    def __init__(
        self, auth: "Auth", call: Call, secrets: list[str], tokens: Tokens, threads: Threads
    ) -> None:
        self._auth: Any = auth
        self._call, self._secrets, self._tokens, self._threads = call, secrets, tokens, threads

    def _remember(self, secret: str) -> str:
        if secret not in self._secrets:
            self._secrets.append(secret)
        return secret

    async def _value(self, secret: Secret) -> str:
        value = secret if isinstance(secret, str) else await self._threads.invoke(secret, self._call)
        if not (isinstance(value, str) and value.strip().isprintable()):
            raise ConfigurationError("A credential must be one line of text.")
        return value.strip()

    async def _header(self, rejected: str | None = None) -> tuple[str, str] | None:
        """The header to send, or None if the scheme is an `httpx.Auth`."""
        try:
            if callable(self._auth) and not isinstance(self._auth, httpx.Auth):
                self._auth = await self._threads.invoke(self._auth, self._call)
            auth, remember = self._auth, self._remember
            if isinstance(auth, Header):
                return auth.name, remember(await self._value(auth.value))
            if isinstance(auth, Bearer):
                return "authorization", f"Bearer {remember(await self._value(auth.token))}"
            if isinstance(auth, Basic):
                login = _basic(await self._value(auth.username), remember(await self._value(auth.password)))
                return "authorization", f"Basic {remember(login)}"
            if isinstance(auth, OAuth2):
                url, client_id = await self._value(auth.token_url), await self._value(auth.client_id)
                secret = remember(await self._value(auth.client_secret))
                return (
                    "authorization",
                    f"Bearer {remember(await self._tokens.get(auth, url, client_id, secret, rejected))}",
                )
            if isinstance(auth, httpx.Auth):
                return None
            raise ConfigurationError(
                f"auth must be from toolq.auth or an httpx.Auth, not {type(auth).__name__}."
            )
        except Retry:
            raise
        except Exception as error:
            self._call.log.warning("No credentials", traceback=redacted_traceback(error, self._secrets))
            is_final = isinstance(error, ConfigurationError)
            raise CredentialsUnavailable(str(error) if is_final else "", is_final) from None

    async def async_auth_flow(self, request: httpx.Request) -> AsyncGenerator[httpx.Request, httpx.Response]:
        if header := await self._header():
            request.headers[header[0]] = header[1]
            response = yield request
            if response.status_code == httpx.codes.UNAUTHORIZED and isinstance(self._auth, OAuth2):
                request.headers.update([await self._header(header[1].removeprefix("Bearer ")) or header])
                yield request
            return
        plain = {*request.headers.values(), *request.url.params.values()}
        flow = self._auth.async_auth_flow(request)
        try:
            request = await anext(flow)
            while True:
                for added in {*request.headers.values(), *request.url.params.values()} - plain:
                    self._remember(added.rpartition(" ")[2])
                request = await flow.asend((yield request))
        except StopAsyncIteration:
            return
        finally:
            await flow.aclose()
