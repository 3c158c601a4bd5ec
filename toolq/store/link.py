"""Carries operations to Redis. Those issued while a batch is in flight make up the next batch.

This is the only place that retries. Any operation may be sent twice, and each is written to allow that.
"""

import asyncio
import contextvars
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import hiredis
import orjson
from redis import exceptions

from toolq.errors import ConfigurationError, ToolqError, Unavailable
from toolq.logs import log
from toolq.redaction import redact
from toolq.settings import Settings
from toolq.store.address import parse_address
from toolq.store.connection import (
    CONNECTION_ERRORS,
    Connection,
    ask,
    check_server,
    connect,
    locate,
    read_info,
)
from toolq.store.notices import log_notice
from toolq.store.script import script

Argument = bytes | str | int

_BATCH_OPERATIONS = 128  # bounds how long one script holds the server
_BATCH_BYTES = 4 * 2**20
_SLOWEST_LINK = 2**20  # bytes a second that a timeout allows for
_REPLICA_WAIT_MS = 250
_PASSING_REFUSALS = ("BUSY ", "MISCONF", "NOREPLICAS", "TRYAGAIN", "UNBLOCKED")


@dataclass(slots=True)
class _Operation:
    arguments: Sequence[Argument]
    reply: asyncio.Future[Any]
    size: int
    is_submission: bool
    needs_replica: bool
    issued: float


class Link:
    """One connection, used from one event loop. It closes when that loop's tasks are cancelled."""

    def __init__(self, prefix: str, settings: Settings) -> None:
        self.address = parse_address(settings.redis_url)
        self.timeout = max(settings.lease_seconds / 4, 1.0)
        self.pause = min(settings.lease_seconds / 40, 0.25)  # between reconnections: well below a lease
        self.patience = settings.redis_patience_seconds  # infinite in a process that holds jobs
        self.greeting: Sequence[Argument] = ()  # an operation that every new connection sends first
        self.checks_server = False
        self.on_timer: Callable[[float], None] | None = None
        self.on_reconnect: list[Callable[[], None]] = []
        self._prefix, self._lease = prefix, settings.lease_seconds
        self._settings = orjson.dumps(
            {
                "prefix": prefix,
                "lease": round(settings.lease_seconds * 1000),
                "retention": round(settings.retention_seconds * 1000),
                "no_worker": round(settings.no_worker_seconds * 1000),
                "backoff": round(settings.backoff_seconds * 1000),
                "attempts": settings.call_attempts,
                "model_attempts": settings.model_attempts,
            }
        )
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[_Operation] = deque()
        self._idle: asyncio.Future[None] | None = None
        self._connection: Connection | None = None
        self._server: dict[str, Any] = {}
        self._down_since: float | None = None
        self._timeouts = 0
        self._replica_seen = self._replicas_checked = -math.inf
        self.task = self._loop.create_task(self._serve(), context=contextvars.Context())

    @property
    def closed(self) -> bool:
        return self.task.done()

    def send(
        self, *arguments: Argument, size: int = 0, is_submission: bool = False, needs_replica: bool = False
    ) -> asyncio.Future[Any]:
        """Queue an operation (see dispatch.lua). `size` is roughly how many bytes it moves, if many."""
        reply = self._loop.create_future()
        self._waiting.append(
            _Operation(arguments, reply, size, is_submission, needs_replica, time.monotonic())
        )
        if self._idle is not None:
            if not self._idle.done():
                self._idle.set_result(None)
            self._idle = None
        return reply

    async def _serve(self) -> None:
        batch: list[_Operation] = []
        try:
            while True:
                if not self._waiting:
                    self._idle = self._loop.create_future()
                    await self._idle
                batch = self._next_batch()
                await self._deliver(batch)
        finally:
            for operation in (*batch, *self._waiting):
                operation.reply.cancel()
            await self._disconnect()

    def _next_batch(self) -> list[_Operation]:
        """Submissions go in batches of their own, which a full server refuses. Order holds within a kind."""
        waiting, kind = self._waiting, self._waiting[0].is_submission
        batch: list[_Operation] = []
        others: list[_Operation] = []
        size = 0
        while waiting and len(batch) + len(others) < _BATCH_OPERATIONS and size < _BATCH_BYTES:
            operation = waiting.popleft()
            (batch if operation.is_submission == kind else others).append(operation)
            size += operation.size
        waiting.extendleft(reversed(others))
        return batch

    async def _deliver(self, batch: list[_Operation]) -> None:
        try:
            await self._exchange(batch)
        except Exception as error:
            refusal = self._refusal(error)
            if refusal:
                _fail(batch, refusal)
            else:
                await self._recover(batch, error)

    def _refusal(self, error: Exception) -> ToolqError | None:
        """The error for the callers, unless trying again may work."""
        label, text = self.address.label, str(error)
        if isinstance(error, ToolqError):
            return error
        if not self._server and isinstance(error, exceptions.AuthenticationError):
            return ConfigurationError(f"{label} refused the login; check the password in TOOLQ_REDIS_URL.")
        if not self._server and "CERTIFICATE_VERIFY_FAILED" in text:
            return ConfigurationError(
                f"The certificate of {label} could not be verified; "
                "add ?ssl_ca_certs=PATH to TOOLQ_REDIS_URL if a private authority signed it."
            )
        if isinstance(error, exceptions.OutOfMemoryError):
            return Unavailable(f"{label} is full and took nothing new; raise maxmemory or shorten retention.")
        if isinstance(error, (*CONNECTION_ERRORS, exceptions.ReadOnlyError, exceptions.MasterDownError)):
            return None
        if text.startswith("FORMAT "):
            _, stored, known = text.split()[:3]
            return ConfigurationError(
                f"The store has format {stored}, and this toolq reads up to {known}; upgrade toolq."
            )
        return None if text.startswith(_PASSING_REFUSALS) else ToolqError(f"{label} refused: {error!r}")

    async def _recover(self, batch: list[_Operation], error: Exception) -> None:
        await self._disconnect()
        self._timeouts += isinstance(error, TimeoutError)
        now, cause = time.monotonic(), redact(str(error)).rstrip(".") or "no answer"
        if self._down_since is None:
            self._down_since = now
            if self._server:
                log.warning("Lost Redis; reconnecting", redis=self.address.label, cause=cause)
        pending = [*batch, *self._waiting]
        _fail(
            [operation for operation in pending if now - operation.issued >= self.patience],
            Unavailable(
                f"Cannot reach Redis at {self.address.label} ({cause}): start it, "
                "set TOOLQ_REDIS_URL, or run `toolq dev` for an embedded server."
            ),
        )
        self._waiting = deque(operation for operation in pending if not operation.reply.done())
        await asyncio.sleep(self.pause)

    async def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.disconnect(nowait=True)

    async def _connect(self) -> Connection:
        server = await locate(self.address, self.timeout)
        connection = self._connection = await connect(self.address, server)
        try:
            async with asyncio.timeout(4 * self.timeout):
                if self.checks_server and not self._server:
                    await check_server(connection, self.address.label)
                if self.greeting:
                    await self._run_script(connection, self.greeting, when_full=True)
        except BaseException:
            await self._disconnect()
            raise
        if server != self._server:
            self._replica_seen = -math.inf
        was_connected, self._server, self._replicas_checked = bool(self._server), server, -math.inf
        for callback in self.on_reconnect if was_connected else ():
            callback()
        return connection

    async def _run_script(
        self, connection: Connection, arguments: Sequence[Argument], when_full: bool
    ) -> Any:
        code = script(when_full=when_full)
        command = hiredis.pack_command(("EVALSHA", code.sha, 0, self._settings, *arguments))  # type: ignore[arg-type]
        await connection.send_packed_command(command)
        try:
            return await connection.read_response()
        except exceptions.NoScriptError:
            await ask(connection, "SCRIPT", "LOAD", code.source)
            await connection.send_packed_command(command)
            return await connection.read_response()

    async def _exchange(self, batch: list[_Operation]) -> None:
        connection = self._connection or await self._connect()
        arguments: list[Argument] = []
        size, needs_replica = 0, False
        for operation in batch:
            arguments += operation.arguments
            size += operation.size
            needs_replica |= operation.needs_replica
        # Each timeout doubles the next, so that a slow link cannot starve a large reply for ever.
        async with asyncio.timeout(self.timeout * 2 ** min(self._timeouts, 5) + size / _SLOWEST_LINK):
            if needs_replica or self.address.sentinels:
                await self._check_replicas(connection)
            results, notices, timer = await self._run_script(
                connection, arguments, not batch[0].is_submission
            )
            is_replicated = not needs_replica or await self._await_replica(connection)
        self._timeouts = 0
        if self._down_since is not None:
            self._down_since = None
            log.info("Connected to Redis", redis=self.address.label)
        for notice in notices:
            log_notice(*(part.decode() for part in notice))
        if timer >= 0 and self.on_timer:
            self.on_timer(timer / 1000)
        for operation, result in zip(batch, results, strict=True):
            if operation.needs_replica and not is_replicated:
                self._waiting.append(operation)
            elif isinstance(result, Exception):
                _fail([operation], ToolqError(f"The store's {operation.arguments[0]!r} failed: {result}"))
            elif not operation.reply.done():
                operation.reply.set_result(result)

    async def _check_replicas(self, connection: Connection) -> None:
        if time.monotonic() - self._replicas_checked < self._lease / 10:
            return
        if self.address.sentinels:
            try:
                server = await locate(self.address, self.timeout / 4)
            except exceptions.ConnectionError:
                server = self._server
            if server != self._server:  # an old master takes writes for a while after a failover
                raise exceptions.ConnectionError("Sentinel has chosen another master")
        info = await read_info(connection, "replication")
        self._replicas_checked = time.monotonic()
        if any(name.startswith("slave") and "state=online" in value for name, value in info.items()):
            self._replica_seen = self._replicas_checked

    async def _await_replica(self, connection: Connection) -> bool:
        """A replica that has just gone may have been promoted, so it is expected for three leases more."""
        if time.monotonic() - self._replica_seen > 3 * self._lease:
            return True
        # WAIT covers this connection's writes only, and a replayed operation may have made none.
        await ask(connection, "PUBLISH", f"{self._prefix}replicate", "")
        return bool(await ask(connection, "WAIT", 1, _REPLICA_WAIT_MS))


def _fail(operations: Sequence[_Operation], error: ToolqError) -> None:
    for operation in operations:
        if not operation.reply.done():
            operation.reply.set_exception(error)
