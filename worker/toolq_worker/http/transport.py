"""Sends one call's requests to one service: with credentials, at its rate, noting what may have happened."""

import contextlib
import itertools
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

import httpx

from toolq import Call, ConfigurationError, Service
from toolq.core.http import is_safe, retry_after, was_refused
from toolq.core.redaction import redact, redacted_traceback
from toolq.credentials.flows import Credentials, Secrets
from toolq.runtime.http import was_never_sent
from toolq.runtime.wire import Malformed
from toolq_worker.effects import Effects, current_effects, had_no_effect
from toolq_worker.errors import RequestFailed, StartOver
from toolq_worker.http.bodies import read_bounded, with_body
from toolq_worker.http.malformed import flaw_in
from toolq_worker.http.pacing import Arrivals, Pacer, Waits
from toolq_worker.http.pools import Pools

T = TypeVar("T")

_REPEATS = 3
_LONGEST_REPEAT_WAIT = 60
_LONGEST_PAUSE = 3600  # of a whole service: see permits.lua


@dataclass
class Trail:
    """What one attempt's requests, to any service, have come to."""

    is_repeatable: bool  # whether the attempt may be given up, and made again later
    effects: Effects  # the tool's, for a request from a thread that does not know its attempt
    secrets: Secrets = field(default_factory=Secrets)
    has_answers: bool = False


@dataclass(eq=False, repr=False, kw_only=True)
class ServiceTransport(httpx.AsyncBaseTransport):
    """Credentials go on a copy of each request, so nothing that httpx logs, raises or returns has them."""

    service: Service
    base_url: httpx.URL
    credentials: Credentials | None
    pools: Pools
    pacer: Pacer
    arrivals: Arrivals
    waits: Waits
    backoff: float
    trail: Trail
    call: Call
    health: str = ""  # up or down, by the last request

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """Repeats a request that provably had no effect: no credentials or connection to be had, or a 429."""
        if not self._is_own(request.url):
            raise RequestFailed(f"the client of {self.service.name} sends only to that service's own host")
        if self.trail.effects.is_given_up:  # it could land after "it did not happen", or after a retry
            raise RequestFailed("the attempt that started this task has ended")
        request.extensions |= {"toolq.service": self.service.name, "toolq.secrets": self.trail.secrets}
        self.trail.secrets.add_keys_in(request.url)
        if fixed := request.extensions.get("toolq.fixed"):
            self.trail.secrets.add_keys_among(fixed)
        await request.aread()
        for repeat in itertools.count():
            wait = None
            try:
                response = await self._send_with_credentials(request)
            except httpx.RequestError as error:
                why = _passing_cause(error)
                if why is None or (repeat == _REPEATS and not self._may_start_over(request)):
                    raise
            else:
                if response.status_code != httpx.codes.TOO_MANY_REQUESTS:
                    break
                why, wait = "the service answered 429 Too Many Requests", retry_after(response.headers)
                if wait:
                    await self.pacer.pause_everyone(wait)
                is_hopeless = repeat == _REPEATS or (wait or 0) > _LONGEST_REPEAT_WAIT
                if is_hopeless and not self._may_start_over(request):
                    break
            if self._may_start_over(request):
                # It waits with the service's other calls, so that resuming the service frees it too.
                raise StartOver(why, after=wait if wait and wait > _LONGEST_PAUSE else None)
            await self.waits.sleep((wait or 0) + self.backoff * 2**repeat * random.uniform(0.5, 1))
        self.trail.has_answers = True
        return response

    def _is_own(self, url: httpx.URL) -> bool:
        return url.netloc == self.base_url.netloc and url.scheme in (self.base_url.scheme, "https")

    def _may_start_over(self, request: httpx.Request) -> bool:
        trail = self.trail
        return "toolq.only_request" in request.extensions or (trail.is_repeatable and not trail.has_answers)

    async def _send_with_credentials(self, request: httpx.Request) -> httpx.Response:
        if self.credentials is None:
            return await self._send(_copy(request) if "transfer-encoding" in request.headers else request)
        async with contextlib.aclosing(self.credentials.flow(_copy(request))) as flow:
            outgoing, response, has_passed = await self._obtain(anext(flow, None)), None, False
            while outgoing:
                if (outgoing.method, outgoing.url.path) == (request.method, request.url.path):
                    response = await self._send(outgoing)
                    has_passed |= not response.is_client_error
                elif has_passed and response:
                    break
                else:
                    response = await self._obtain(self._log_in(outgoing))
                resumed = _next_request(flow.asend, response)
                # Once the tool's request has gone through, a failure must not pass for "never sent".
                outgoing = await (resumed if has_passed else self._obtain(resumed))
        if response is None:
            raise RequestFailed("the service's auth sent no request")
        return response

    async def _obtain(self, step: Awaitable[T]) -> T:
        """A step toward credentials. Its error is for the operator, and is not the tool's own."""
        try:
            with Effects().watching():  # a login is no write of the tool's
                return await step
        except Exception as error:
            if is_passing := not isinstance(error, ConfigurationError):
                self.call.log.warning(
                    "No credentials", traceback=redacted_traceback(error, self.trail.secrets)
                )
            else:
                self.call.log.error("No credentials", cause=redact(str(error), self.trail.secrets))
        why = "could not be fetched" if is_passing else "are missing or were refused"
        raise RequestFailed(f"the service's credentials {why}", is_passing=is_passing)

    async def _log_in(self, request: httpx.Request) -> httpx.Response:
        """A request that an `httpx.Auth` makes for itself."""
        await request.aread()
        is_own = self._is_own(request.url)
        response = await read_bounded(
            await (self._send_in_turn(request) if is_own else self.pools.send(self.service, request))
        )
        await response.aread()
        return response

    async def _send_in_turn(self, request: httpx.Request, is_write: bool = False) -> httpx.Response:
        permit = await self.pacer.turn()
        health, self.health = self.health, "down"
        try:
            with self.arrivals.watch(permit) if permit else contextlib.nullcontext() as on_departure:
                response = await self.pools.send(self.service, request, on_departure)
            is_write &= not was_refused(response)
            self.health = "down" if response.is_server_error else "up"
            return response
        except Malformed as flaw:
            is_write, self.health = False, health
            raise RequestFailed(f"a request was not sent, since {flaw}") from None
        except httpx.RequestError as error:
            is_write &= not had_no_effect(error)
            raise
        finally:
            if is_write:  # whatever the client's `send` ends with: an auth flow or the body may yet fail
                (current_effects.get() or self.trail.effects).has_written = True

    async def _send(self, request: httpx.Request) -> httpx.Response:
        if flaw := flaw_in(request):
            raise RequestFailed(f"a request was not sent, since {flaw}")
        is_write = not is_safe(request)
        response = await self._send_in_turn(request, is_write)
        if response.is_success and "toolq.stream" in request.extensions:
            return response
        try:
            return await read_bounded(response)
        except httpx.RequestError as error:
            if not (is_write and "toolq.only_request" in request.extensions):
                raise
            # The status has said that it happened, and no code of the user's needs the body.
            response.extensions["toolq.problem"] = (
                f"It was dropped: {error}."
                if isinstance(error, RequestFailed)
                else "It did not arrive whole."
            )
            return with_body(response, b"")


def _copy(request: httpx.Request) -> httpx.Request:
    headers = request.headers.copy()
    headers.pop("transfer-encoding", None)  # the body has been read, and goes with its length
    return httpx.Request(
        request.method, request.url, headers=headers, content=request.content, extensions=request.extensions
    )


def _passing_cause(error: httpx.RequestError) -> str | None:
    if isinstance(error, RequestFailed):
        return str(error) if error.is_passing else None
    return "the service could not be reached" if was_never_sent(error) else None


async def _next_request(
    resume: Callable[[httpx.Response], Awaitable[httpx.Request]], response: httpx.Response
) -> httpx.Request | None:
    with contextlib.suppress(StopAsyncIteration):
        return await resume(response)
    return None
