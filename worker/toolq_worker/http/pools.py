"""A process's connection pools, and the moment at which a request leaves one."""

import contextlib
from collections.abc import Callable

import httpx

from toolq import ConfigurationError, Service
from toolq.logs import log
from toolq.runtime.http import AiohttpTransport, open_transport
from toolq_worker.errors import RequestFailed

# Below any common server's, since a write sent on a connection that is being closed ends unknown.
_KEEPALIVE_SECONDS = 1.5


class Pools:
    """One for each service and origin."""

    def __init__(self) -> None:
        self._transports: dict[tuple[Service, str, bytes], httpx.AsyncBaseTransport] = {}

    def _transport(self, service: Service, url: httpx.URL) -> httpx.AsyncBaseTransport:
        key = (service, url.scheme, url.netloc)
        if key not in self._transports:
            try:
                transport = open_transport(url, keepalive=_KEEPALIVE_SECONDS, tls=service.tls)
            except ConfigurationError as error:
                log.error("No proxy", service=service.name, cause=str(error))
                raise RequestFailed("its worker's proxy settings are wrong") from None
            self._transports[key] = transport
        return self._transports[key]

    async def send(
        self, service: Service, request: httpx.Request, on_departure: Callable[[], None] | None = None
    ) -> httpx.Response:
        """For a service with a rate, `on_departure` is called once the request has a connection."""
        # These come before anything is sent. They may quote a credential, so neither is kept as a cause.
        with contextlib.suppress(httpx.LocalProtocolError, httpx.UnsupportedProtocol):
            transport = self._transport(service, request.url)
            if isinstance(transport, AiohttpTransport):
                return await transport.handle_async_request(request, on_departure)
            response = await transport.handle_async_request(request)
            response.request = request
            return response
        raise RequestFailed("a request was not sent, since its URL or a header is not valid")

    async def close(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()
