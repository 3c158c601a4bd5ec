"""One streamed request to a model."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import httpx

from toolq import ConfigurationError
from toolq.core.provider import ModelError, Provider, Reply, StreamReader
from toolq.core.redaction import redact
from toolq.credentials.flows import Credentials, Secrets
from toolq_orchestrator.posting import NO_ANSWER, Poster, Response, start_of


@dataclass(slots=True, repr=False)
class Route:
    """Where a model's request goes."""

    provider: Provider
    model: str
    url: httpx.URL
    headers: list[tuple[str, str]]
    secrets: list[str]
    advice: tuple[str, str] | None = None  # what stands for the vendor's key and URL, if not its variables
    credentials: Credentials | None = None
    account: Sequence[str] = ()  # what tells those credentials from others

    def with_headers(self, added: Mapping[str, str], extra: Mapping[str, Any] | None = None) -> "Route":
        """Its secrets gain them, and any among the `extra` parameters. It must have no `credentials` yet."""
        if not (added or extra):
            return self
        headers, secrets = httpx.Headers(self.headers), Secrets(self.secrets)
        headers.update(added)
        for value in added.values():
            secrets.add_header(value)
        secrets.add_credentials_within(extra)
        return replace(self, headers=list(headers.items()), secrets=secrets)


def _no_answer(route: Route, error: Exception, *, is_outage: bool) -> ModelError:
    cause = f"{type(error).__name__}: {error}".rstrip(": ")
    place = route.model if str(route.url) in route.secrets else f"at {route.url.netloc.decode()}"
    return ModelError(f"No answer from the model {place} ({cause})", retryable=True, is_outage=is_outage)


@contextlib.contextmanager
def authenticating(model: str) -> Iterator[None]:
    """Lets only ConfigurationError and ModelError out. Another's message may hold a secret."""
    try:
        yield
    except (ConfigurationError, ModelError):
        raise
    except Exception as error:
        message = f"Getting the base_url or credentials of {model} raised {type(error).__name__}."
        raise ModelError(
            message, retryable=True, is_outage=isinstance(error, (*NO_ANSWER, OSError))
        ) from None


class ModelClient:
    """Makes no second try, unless with new credentials: retries are the store's, under one budget."""

    def __init__(self, silence: float) -> None:
        self._poster = Poster(silence)

    async def ask(
        self, route: Route, body: bytes, reader: StreamReader, on_text: Callable[[str], None]
    ) -> Reply:
        """Raises ModelError or ConfigurationError, with no credential in its message."""
        failure: Exception
        try:
            return await self._stream(route, body, reader, on_text)
        except NO_ANSWER as error:
            failure = _no_answer(route, error, is_outage=False)
        except (ModelError, ConfigurationError) as error:
            failure = error
        failure.args = (redact(str(failure), route.secrets),)
        raise failure from None

    async def send_for_token(self, request: httpx.Request) -> httpx.Response:
        return await self._poster.fetch(request)

    async def _post_authenticated(self, route: Route, credentials: Credentials, body: bytes) -> Response:
        """A flow may ask for a token first, and may try again after a 401."""
        request = httpx.Request("POST", route.url, headers=route.headers, content=body)
        async with contextlib.aclosing(credentials.flow(request)) as flow:
            with authenticating(route.model):
                request = await anext(flow)
            while True:
                if await request.aread() == body:
                    response = await self._poster.post(request.url, request.headers.multi_items(), body)
                    if 200 <= response.status < 300:
                        return response
                    answer = await response.whole(request)
                else:
                    answer = await self._poster.fetch(request)
                with authenticating(route.model), contextlib.suppress(StopAsyncIteration):
                    request = await flow.asend(answer)
                    continue
                raise route.provider.error(answer.status_code, answer.headers, answer.content, route.advice)

    async def _stream(
        self, route: Route, body: bytes, reader: StreamReader, on_text: Callable[[str], None]
    ) -> Reply:
        try:
            if route.credentials:
                response = await self._post_authenticated(route, route.credentials, body)
            else:
                response = await self._poster.post(route.url, route.headers, body)
        except NO_ANSWER as error:
            raise _no_answer(route, error, is_outage=True) from None
        try:
            if not 200 <= response.status < 300:
                text = await start_of(response.chunks)
                raise route.provider.error(response.status, response.headers, text, route.advice)
            has_spoken = False
            async for chunk in response.chunks:
                if words := reader.feed(chunk):
                    on_text(words)
                    has_spoken = True
            reply = reader.finish()
            if reply.text and not has_spoken:  # it came whole, or was all commentary
                on_text(reply.text)
            return reply
        finally:
            await response.close()

    async def close(self) -> None:
        await self._poster.close()
