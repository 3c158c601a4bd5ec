"""A service's httpx client: it counts each request against the rate, and notes what may have happened."""

import asyncio
import contextlib
import itertools
import random
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import httpx

from toolq import Call, ConfigurationError, Retry, Service, ToolError
from toolq.http import open_transport, was_never_sent
from toolq.providers import retry_after
from toolq.queue.job import Job
from toolq.queue.permits import MARGIN, Permit
from toolq.store.jobs import JobStore
from toolq.sync import wait_on
from toolq_worker.connectors.credentials import CallAuth, CredentialsUnavailable, Tokens
from toolq_worker.invoking import Threads

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_CONNECT_SECONDS = 10
# Below any common server's, since a write sent on a connection that is being closed ends unknown.
_KEEPALIVE_SECONDS = 1.5
_REPEATS = 3
_LONGEST_REPEAT_WAIT = 60
_LONGEST_PAUSE = 3600
_QUICK_ANSWER_SECONDS = 0.25


class Connections:
    """A process's connection pools, one for each service and origin."""

    def __init__(self, store: JobStore, threads: Threads) -> None:
        self.store, self.threads, self.tokens = store, threads, Tokens(self._post_for_token)
        self.loop = asyncio.get_running_loop()
        self.latency: defaultdict[str, float] = defaultdict(float)  # a moving average for each service
        self._transports: dict[tuple[Any, ...], httpx.AsyncBaseTransport] = {}

    def transport(self, url: httpx.URL, service: Service | None) -> httpx.AsyncBaseTransport:
        key = (service, url.scheme, url.netloc)
        if key not in self._transports:
            self._transports[key] = open_transport(
                url, keepalive=_KEEPALIVE_SECONDS, tls=service.tls if service else None
            )
        return self._transports[key]

    async def _post_for_token(self, request: httpx.Request) -> httpx.Response:
        request.extensions["timeout"] = {"connect": _CONNECT_SECONDS, "read": 3 * _CONNECT_SECONDS}
        return await httpx.AsyncClient(transport=self.transport(request.url, None)).send(request)

    async def close(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()


class Exchanges:
    """One attempt's requests. Each attempt has clients of its own, so no cookie passes between tenants."""

    def __init__(
        self,
        connections: Connections,
        call: Call,
        job: Job,
        declared: Service | None,
        permit: Permit | None,
        is_repeatable: bool,
    ) -> None:
        self.secrets: list[str] = []
        self.has_written = False
        self.health = ""  # of the tool's declared service, by its last request
        self._connections, self._call, self._job = connections, call, job
        self._declared, self._permit, self._is_repeatable = declared, permit, is_repeatable
        self._clients: dict[tuple[str, bool], Any] = {}
        self._numbers = itertools.count()
        self._made = time.monotonic()
        self._answered = 0
        self._waits_until = 0.0

    def client(self, service: Service) -> httpx.Client | httpx.AsyncClient:
        """The kind that suits the calling thread."""
        try:
            is_on_loop = asyncio.get_running_loop() is self._connections.loop
        except RuntimeError:
            is_on_loop = False
        key = (service.name, is_on_loop)
        if key not in self._clients:
            self._clients[key] = self._make_client(service, is_on_loop)
        return self._clients[key]  # type: ignore[no-any-return]

    def _make_client(self, service: Service, is_on_loop: bool) -> httpx.Client | httpx.AsyncClient:
        base_url = service.base_url(self._call) if callable(service.base_url) else service.base_url
        if not base_url:
            raise ConfigurationError(f"Service {service.name!r} has no base_url, so it has no client.")
        connections, base = self._connections, httpx.URL(base_url)
        options: dict[str, Any] = {
            "base_url": base,
            "headers": service.headers,
            "timeout": httpx.Timeout(service.timeout, connect=_CONNECT_SECONDS),
            "trust_env": False,
        }
        auth = None
        if service.auth:
            auth = CallAuth(service.auth, self._call, self.secrets, connections.tokens, connections.threads)
        client = _AsyncClient(transport=_Transport(self, service, base), auth=auth, **options)
        client.explain = self._explain
        return client if is_on_loop else httpx.Client(transport=_Bridge(client, connections.loop), **options)

    def _explain(self, error: CredentialsUnavailable) -> Exception:
        message, is_final = error.args
        if self.has_written:
            return error
        if is_final:
            return ToolError(f"This call did not run: its service has no valid credentials. {message}")
        return Retry("its service's credentials could not be fetched")

    async def _wait(self, seconds: float) -> None:
        """Waiting does not count toward the tool's timeout. Waits side by side count once."""
        until = time.monotonic() + seconds
        self._job.deadline += max(until - max(self._waits_until, until - seconds), 0)
        self._waits_until = max(self._waits_until, until)
        await asyncio.sleep(seconds)

    async def _permit_for(self, service: Service) -> Permit | None:
        store, number = self._connections.store, next(self._numbers)
        if service is self._declared:  # the claim has checked for pauses, and paid for one request
            if self._permit and self._permit.is_fresh:
                self._permit.use()
                return self._permit
            if number == 0 and "rate" not in service.throttle.rule and time.monotonic() - self._made < 1:
                return None
        member, has_waited = f"{self._job.token}.{number}", False
        while True:
            rated, wait = await store.take_request(
                service.throttle.name, self._call.tenant or "", member, has_waited
            )
            if not wait:
                break
            await self._wait(wait)
            has_waited = True
        if not rated.window:
            return None
        permit = Permit(store, [rated], member)
        permit.use()
        return permit

    async def _send_once(self, service: Service, request: httpx.Request) -> httpx.Response:
        connections, permit = self._connections, await self._permit_for(service)
        if permit:  # where answers are quick, waiting for one costs little and proves the arrival
            margin = MARGIN * permit.window
            is_quick = connections.latency[service.name] < margin
            permit.report_within(max(_QUICK_ANSWER_SECONDS, margin) if is_quick else margin)
        may_have_written, is_up, sent = request.method not in _SAFE_METHODS, False, time.monotonic()
        try:
            response = await connections.transport(request.url, service).handle_async_request(request)
            may_have_written &= not (response.is_client_error or response.status_code in (301, 307, 308))
            is_up = not response.is_server_error
            return response
        except httpx.TransportError as error:
            may_have_written &= not was_never_sent(error)
            raise
        finally:
            connections.latency[service.name] += (
                time.monotonic() - sent - connections.latency[service.name]
            ) / 8
            self.has_written |= may_have_written
            if service is self._declared:
                self.health = "up" if is_up else "down"
            if permit:
                permit.report()

    async def send(self, service: Service, request: httpx.Request) -> httpx.Response:
        """Repeats a request that provably had no effect: no connection, or a 429."""
        request.extensions["toolq.service"] = service.name
        await request.aread()
        for repeat in itertools.count():
            response, wait = None, None
            try:
                response = await self._send_once(service, request)
            except httpx.TransportError as error:
                if not was_never_sent(error) or (repeat == _REPEATS and not self._may_start_over(request)):
                    raise
            if response is not None:
                if response.status_code != httpx.codes.TOO_MANY_REQUESTS:
                    self._answered += 1
                    return response
                await response.aread()
                if wait := retry_after(response.headers):
                    tenant = self._call.tenant or ""
                    await self._connections.store.throttle(
                        service.throttle.name, tenant, min(wait, _LONGEST_PAUSE)
                    )
            if self._may_start_over(request):  # which waits in Redis, not in a slot
                why = (
                    "the service answered 429 Too Many Requests"
                    if response
                    else "the service could not be reached"
                )
                raise Retry(why, after=wait)
            if response is not None and (repeat == _REPEATS or (wait or 0) > _LONGEST_REPEAT_WAIT):
                return response
            backoff = self._connections.store.settings.backoff_seconds * 2**repeat
            await self._wait((wait or 0) + backoff * random.uniform(0.5, 1))
        raise AssertionError

    def _may_start_over(self, request: httpx.Request) -> bool:
        is_first = not self._answered and not self.has_written
        return "toolq.only_request" in request.extensions or (self._is_repeatable and is_first)


class _AsyncClient(httpx.AsyncClient):
    explain: Callable[[CredentialsUnavailable], Exception]

    async def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        try:
            return await super().send(request, **options)
        except CredentialsUnavailable as error:
            raise self.explain(error) from None


class _Transport(httpx.AsyncBaseTransport):
    def __init__(self, exchanges: Exchanges, service: Service, base: httpx.URL) -> None:
        self._exchanges, self._service, self._base = exchanges, service, base

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if (request.url.scheme, request.url.netloc) != (self._base.scheme, self._base.netloc):
            raise httpx.UnsupportedProtocol(
                f"The client of service {self._service.name!r} carries its credentials, "
                f"so it does not send to {request.url.host}.",
                request=request,
            )
        return await self._exchanges.send(self._service, request)


class _Bridge(httpx.BaseTransport):
    """Lets a `def` tool's thread send through the async client."""

    def __init__(self, client: httpx.AsyncClient, loop: asyncio.AbstractEventLoop) -> None:
        self._client, self._loop = client, loop

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        request.read()
        return wait_on(self._loop, self._send(request))

    async def _send(self, request: httpx.Request) -> httpx.Response:
        async with contextlib.aclosing(await self._client.send(request, stream=True)) as response:
            raw = (
                response.content
                if response.is_stream_consumed
                else b"".join([c async for c in response.aiter_raw()])
            )
        return httpx.Response(
            response.status_code,
            headers=response.headers,
            stream=httpx.ByteStream(raw),
            extensions=response.extensions,
        )
