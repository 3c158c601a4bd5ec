"""Where a model's request goes, and with which credentials. None of it is stored or logged."""

import asyncio
import contextlib
import functools
import inspect
from collections import OrderedDict
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import httpx

from toolq import Agent, Call, ConfigurationError
from toolq.core.provider import ModelError
from toolq.credentials.flows import Credentials, Secrets
from toolq.credentials.oauth import Tokens
from toolq.declare.models import Model
from toolq.declare.services import check_credentials, checked_base_url
from toolq.declare.tools.tool import is_async
from toolq_orchestrator.clouds import CLOUDS
from toolq_orchestrator.clouds.base import Access
from toolq_orchestrator.model import ModelClient, Route, authenticating
from toolq_orchestrator.pinned import PinnedAgent

_CACHED_ROUTES = 1024
_RESOLVE_SECONDS = 60
_MOST_THREADS = 4096  # slots bound them; with fewer, one stalled source of credentials would hold up the rest


class _Threads:
    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(_MOST_THREADS, "toolq-credentials")

    async def invoke(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        in_thread = functools.partial(asyncio.get_running_loop().run_in_executor, self.pool)
        result = function(*arguments) if is_async(function) else in_thread(function, *arguments)
        while inspect.isawaitable(result):
            result = await result
        return result


class Router:
    """With `stand_in`, every model is at the server that `environ` names for its format, with that key."""

    def __init__(self, environ: Mapping[str, str], *, stand_in: bool = False) -> None:
        self._environ, self._stand_in = environ, stand_in
        self._clouds = {} if stand_in else {prefix: cloud(environ) for prefix, cloud in CLOUDS.items()}
        self._threads, self._tokens = _Threads(), Tokens()
        self._located: OrderedDict[tuple[Model, str | None], tuple[Route, httpx.Auth | None]] = OrderedDict()

    def close(self) -> None:
        self._threads.pool.shutdown(wait=False)

    def fields(self, model: Model) -> dict[str, Any]:
        return self._clouds[model.prefix].fields(model) if model.prefix in self._clouds else {}

    def problems(self, agent: Agent) -> list[ConfigurationError]:
        """One for each model that lacks a variable or an extra. It calls none of the app's functions."""
        found = []
        for model in agent.models:
            try:
                if not callable(model.base_url):
                    with contextlib.suppress(ModelError), authenticating(model.name):  # that may pass
                        self._locate(model, model.base_url)
            except ConfigurationError as error:
                found.append(error)
        return found

    def usual(self, agent: PinnedAgent) -> Route:
        """For a model that `is_usual`. Raises ConfigurationError if the vendor's key is missing."""
        return self._locate(agent.declared, None)[0].with_headers(agent.headers, agent.extra)

    async def resolve(self, agent: PinnedAgent, call: Call, client: ModelClient) -> Route:
        """For one request. Raises ConfigurationError or ModelError."""
        with authenticating(agent.declared.name):
            async with asyncio.timeout(_RESOLVE_SECONDS):
                return await self._resolve(agent, call, client)

    async def _resolve(self, agent: PinnedAgent, call: Call, client: ModelClient) -> Route:
        model = agent.declared
        base_url, auth = (None, None) if self._stand_in else (model.base_url, model.auth)
        if callable(base_url):
            base_url = model.checked_url(await self._threads.invoke(base_url, call))
        if not (located := self._located.get((model, base_url))):
            located = self._located[model, base_url] = await self._threads.invoke(
                self._locate, model, base_url
            )
            if len(self._located) > _CACHED_ROUTES:
                self._located.popitem(last=False)
        route, chain = located
        if model.header_functions and not self._stand_in:
            route = route.with_headers(await self._varying_headers(model, call))
        route = route.with_headers(agent.headers, agent.extra)
        if (scheme := auth or chain) is None:
            return route
        secrets = Secrets(route.secrets)
        credentials = Credentials(scheme, call, secrets, self._tokens, self._threads, client.send_for_token)
        values = await credentials.settle()
        if values is None:  # whose they are cannot be seen, so they are taken to be the tenant's own
            values = [] if chain else [call.tool, call.tenant or ""]
        return replace(route, secrets=secrets, credentials=credentials, account=values)

    async def _varying_headers(self, model: Model, call: Call) -> dict[str, str]:
        functions = model.header_functions.items()
        headers = {name: await self._threads.invoke(function, call) for name, function in functions}
        check_credentials(f"model {model.name!r}", None, headers)
        return headers

    def _locate(self, model: Model, own_url: str | None) -> tuple[Route, httpx.Auth | None]:
        """The route but for the model's `auth`, and the cloud's credentials if it gets them. May block."""
        provider, cloud = model.provider, self._clouds.get(model.prefix)
        headers = httpx.Headers({"content-type": "application/json", "user-agent": "toolq"})
        if model.is_at_the_vendor or self._stand_in:
            endpoint = provider.endpoint(self._environ)
            headers.update(endpoint.headers)
            url, known = httpx.URL(endpoint.url), list(endpoint.secrets)
            route = Route(provider, model.name, url, list(headers.items()), known)
            return route.with_headers(model.fixed_headers), None
        if cloud:
            base_url = own_url or checked_base_url(f"model {model.name!r}", cloud.base_url(model))
            url = httpx.URL(base_url.strip().rstrip("/") + cloud.path(model))
        else:
            url = httpx.URL(
                own_url.strip().rstrip("/") + provider.path if own_url else provider.url(self._environ)
            )
        access = cloud.access(model, url) if cloud and model.auth is None else Access()
        headers.update(cloud.headers(model) if cloud else provider.headers)
        secrets = Secrets([str(url), url.netloc.decode(), url.host] if own_url else [])
        advice = access.source, "its base_url" if own_url else "address"
        route = Route(provider, model.name, url, list(headers.items()), secrets, advice)
        return route.with_headers(access.headers).with_headers(model.fixed_headers), access.chain
