"""Makes each attempt its services' clients, out of what the process shares."""

import asyncio
import functools
import threading
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import httpx

from toolq import Call, Service
from toolq.core.http import CONNECT_SECONDS
from toolq.core.redaction import redacted_traceback
from toolq.credentials.flows import Credentials, Secrets
from toolq.credentials.oauth import Tokens
from toolq.runtime.permits import Permit
from toolq.store.jobs import JobStore
from toolq_worker.errors import RequestFailed
from toolq_worker.http.bodies import declared_encoding, read_bounded
from toolq_worker.http.clients import AsyncClient, BlockingClient, Bridge, Client, check_httpx
from toolq_worker.http.pacing import Arrivals, Pacer, Waits
from toolq_worker.http.pools import Pools
from toolq_worker.http.transport import ServiceTransport, Trail
from toolq_worker.invoking import Threads

# One piece of these unpacks to a bounded size, which is not so for brotli or zstd.
_ENCODINGS = "gzip, deflate"


@functools.lru_cache(maxsize=1024)
def _parse_base_url(text: str) -> httpx.URL:
    """With the closing slash that a client's has."""
    url = httpx.URL(text)
    return url if url.raw_path.endswith(b"/") else url.copy_with(raw_path=url.raw_path + b"/")


def _blank_client(kind: type[Client], service: Service) -> Client:
    """It is only ever copied."""
    headers = httpx.Headers(service.headers)
    headers.setdefault("accept-encoding", _ENCODINGS)
    options: dict[str, Any] = {
        "headers": headers,
        "timeout": httpx.Timeout(service.timeout, connect=CONNECT_SECONDS),
        "trust_env": False,
        "default_encoding": declared_encoding,
        "transport": httpx.BaseTransport(),
    }
    return kind(**options)


class Connections:
    """What a process's attempts share."""

    def __init__(self, store: JobStore, threads: Threads) -> None:
        check_httpx()
        self.blank_client = functools.cache(_blank_client)
        self.store, self.threads, self.loop = store, threads, asyncio.get_running_loop()
        self.pools, self.tokens = Pools(), Tokens()
        self.arrivals: defaultdict[Service, Arrivals] = defaultdict(Arrivals)

    async def send_for_token(self, service: Service, request: httpx.Request) -> httpx.Response:
        return await read_bounded(await self.pools.send(service, request))

    async def close(self) -> None:
        await self.pools.close()


class Exchanges:
    """One attempt's requests. Each attempt has clients of its own, so no cookie passes between tenants."""

    def __init__(
        self,
        connections: Connections,
        call: Call,
        admitted: Mapping[str, Permit | None],
        waits: Waits,
        trail: Trail,
    ) -> None:
        """`admitted` names the limits that the claim has passed, each with its paid request, if any."""
        self._connections, self._call, self._admitted = connections, call, admitted
        self._trail, self.waits = trail, waits
        self._transports: dict[Service, ServiceTransport] = {}
        self._clients: dict[tuple[Service, bool], Client] = {}
        self._lock = threading.Lock()  # a tool may fan out over threads

    @property
    def secrets(self) -> Secrets:
        return self._trail.secrets

    @property
    def health(self) -> dict[str, bool]:
        """Whether each service answered its last request."""
        seen = self._transports.items()
        return {service.limit.name: each.health == "up" for service, each in seen if each.health}

    def client(self, service: Service) -> Client:
        """The kind that suits the calling thread."""
        try:
            is_on_loop = asyncio.get_running_loop() is self._connections.loop
        except RuntimeError:
            is_on_loop = False
        with self._lock:
            client = self._clients.get((service, is_on_loop))
            if client is None or client.is_closed:
                client = self._clients[service, is_on_loop] = self._make_client(service, is_on_loop)
            return client

    def _make_client(self, service: Service, is_on_loop: bool) -> Client:
        if service not in self._transports:
            self._transports[service] = self._make_transport(service)
        transport = self._transports[service]
        blank = self._connections.blank_client(AsyncClient if is_on_loop else BlockingClient, service)
        return blank.copy_for(
            transport.base_url, transport if is_on_loop else Bridge(transport, self._connections.loop)
        )

    def _base_url(self, service: Service) -> httpx.URL:
        try:
            return _parse_base_url(service._base_url_for(self._call))
        except Exception as error:
            self._call.log.warning("No base URL", traceback=redacted_traceback(error))
            raise RequestFailed("the application gave no address for its service") from None

    def _make_transport(self, service: Service) -> ServiceTransport:
        shared, call, credentials = self._connections, self._call, None
        self.secrets.add_credentials_among(service.headers)
        if service.auth is not None:
            send = functools.partial(shared.send_for_token, service)
            credentials = Credentials(service.auth, call, self.secrets, shared.tokens, shared.threads, send)
        pacer = Pacer(shared.store, service, call.tenant, self.waits)
        if service.limit.name in self._admitted:
            pacer.admitted(self._admitted[service.limit.name])
        return ServiceTransport(
            service=service,
            base_url=self._base_url(service),
            credentials=credentials,
            pools=shared.pools,
            pacer=pacer,
            arrivals=shared.arrivals[service],
            waits=self.waits,
            backoff=shared.store.settings.backoff_seconds,
            trail=self._trail,
            call=call,
        )
