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
from typing import Any, TypeVar, overload

import hiredis
import msgspec
import orjson
from redis import exceptions

from toolq.errors import ToolqError
from toolq.logs import log
from toolq.settings import Settings
from toolq.store.address import parse_address
from toolq.store.border import BatchReply, Border, Overtaken
from toolq.store.connection import (
    Connection,
    call_or_evaluate,
    connect,
    is_missing_command,
    locate,
    read_info,
)
from toolq.store.lockout import sift
from toolq.store.opening import FORMAT, Identity, open_store
from toolq.store.primary import Primary
from toolq.store.refusals import cause_of_outage, refusal, unreachable
from toolq.store.script import script, with_file_names
from toolq.store.servers import check_abilities, check_durability, leave_torn_file, warn_of_risks
from toolq.store.warnings import log_warning

T = TypeVar("T")

_BATCH_OPERATIONS = 128  # bounds how long one script holds the server
_BATCH_BYTES = 4 * 2**20
_SLOWEST_LINK = 2**20  # bytes a second that a timeout allows for


@dataclass(slots=True)
class _Operation:
    arguments: dict[str, Any]
    returns: Any
    reply: asyncio.Future[Any]
    size: int
    is_submission: bool
    needs_replica: bool
    issued: float
    offset: int | None = None  # what a lagging replica must reach to have it


class Fault(ToolqError):
    """The batch could not be encoded, or the script has failed and undone it."""


class Link:
    """One connection, used from one event loop. It closes when that loop's tasks are cancelled."""

    def __init__(self, app_name: str, settings: Settings) -> None:
        self.address = parse_address(settings.redis_url).of_app(app_name)
        self.timeout = max(settings.lease_seconds / 4, 1.0)
        self.pause = min(settings.lease_seconds / 40, 0.25)  # between reconnections: well below a lease
        self.patience = settings.redis_patience_seconds  # infinite in a process that holds jobs
        self.greeting: dict[str, Any] | None = None  # an operation that every new connection sends first
        self.takes_jobs = self.holds_jobs = self.may_migrate = False
        self.border = Border()  # until the store has been opened
        self.identity: Identity | None = None
        self.on_timer: Callable[[float], None] | None = None
        self.read_through: Callable[[str, Any, Any], bool] | None = None  # see archive/through.py
        self.on_reconnect: list[Callable[[], None]] = []
        self.on_moved: list[Callable[[], None]] = []  # after a reconnection that found another master
        self._prefix = self.address.prefix
        self._allow_data_loss, self._keys = settings.allow_data_loss, settings.keys_by_id
        self._for_lua = {
            "prefix": self._prefix,
            "format": str(FORMAT),
            "lease": round(settings.lease_seconds * 1000),
            "retention": round(settings.retention_seconds * 1000),
            "usage_retention": round(settings.usage_retention_seconds * 1000),
            "no_worker": round(settings.no_worker_seconds * 1000),
            "backoff": round(settings.backoff_seconds * 1000),
            "attempts": settings.call_attempts,
            "model_attempts": settings.model_attempts,
            "model_patience": round(settings.model_patience_seconds * 1000),
        }
        if self.address.cluster:
            self._for_lua |= {"is_cluster": True, "publish": "SPUBLISH"}
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[_Operation] = deque()
        self._batch: list[_Operation] = []
        self._idle: asyncio.Future[None] | None = None
        self._connection: Connection | None = None
        self._primary = Primary(self.address, self.timeout, settings.lease_seconds)
        self._down_since: float | None = None
        self._timeouts = 0
        self._has_answered = self._is_durable = False
        self._unreplicated: list[_Operation] = []
        self.task = self._loop.create_task(self._serve(), context=contextvars.Context())

    @property
    def closed(self) -> bool:
        return self.task.done()

    @overload
    def send(self, op: str, returns: type[T], /, **arguments: Any) -> asyncio.Future[T | None]: ...
    @overload
    def send(self, op: str, returns: None, /, **arguments: Any) -> asyncio.Future[None]: ...
    def send(
        self,
        op: str,
        returns: Any,
        /,
        *,
        size: int = 0,
        is_submission: bool = False,
        needs_replica: bool = False,
        **arguments: Any,
    ) -> asyncio.Future[Any]:
        """Queue the function `op` of lua/ops/. `size` is roughly how many bytes it moves, if many."""
        given = {name: value for name, value in arguments.items() if value is not None}
        given["op"], reply = op, self._loop.create_future()
        self._waiting.append(
            _Operation(given, returns, reply, size, is_submission, needs_replica, time.monotonic())
        )
        self._wake()
        return reply

    async def flush(self, timeout: float) -> None:
        """Wait for the replies to what has been sent."""
        if pending := [operation.reply for operation in (*self._batch, *self._waiting)]:
            await asyncio.wait(pending, timeout=timeout)

    def _wake(self) -> None:
        if self._idle is not None:
            if not self._idle.done():
                self._idle.set_result(None)
            self._idle = None

    async def _serve(self) -> None:
        try:
            while True:
                if not self._waiting:
                    self._idle = self._loop.create_future()
                    await self._idle
                self._batch = self._next_batch()
                await self._deliver(self._batch)
                self._batch = []
        finally:
            for operation in (*self._batch, *self._waiting, *self._unreplicated):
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
        except Fault as fault:
            log.error("A transition failed, and changed nothing", cause=str(fault))
            if len(batch) == 1:
                _fail(batch, Fault(f"The store's {batch[0].arguments['op']!r} failed: {fault}"))
            for operation in batch if len(batch) > 1 else ():  # so that only the one at fault fails
                await self._deliver([operation])
        except Exception as error:
            holds_jobs = self.patience == math.inf
            if refused := refusal(
                self.address, error, has_answered=self._has_answered, holds_jobs=holds_jobs
            ):
                _fail(batch, refused)
            else:
                await self._recover(batch, error)

    async def _recover(self, batch: list[_Operation], error: Exception) -> None:
        await self._disconnect()
        self._timeouts += isinstance(error, TimeoutError)
        self._primary.note(error)
        now, cause = time.monotonic(), cause_of_outage(self.address, error)
        if self._down_since is None:
            self._down_since = now
            if str(error).startswith("REOPEN its keys"):
                log.info("The store's encryption has changed; reconnecting")
            elif self._has_answered:
                log.warning("Lost Redis; reconnecting", redis=self.address.label, cause=cause)
        pending, self._unreplicated = [*batch, *self._waiting, *self._unreplicated], []
        for operation in batch:
            operation.arguments["is_resent"] = True
        for operation in pending:
            operation.offset = None  # the next server may count differently
        _fail(
            [operation for operation in pending if now - operation.issued >= self.patience],
            unreachable(self.address, cause),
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
        label, is_starting = self.address.label, self.takes_jobs and not self._has_answered
        self._is_durable = False
        try:
            async with asyncio.timeout(4 * self.timeout):
                info = await read_info(connection)
                await check_abilities(connection, self.address, info, will_take_jobs=is_starting)
                await leave_torn_file(connection, info)
                await self._primary.admit(connection, server)
                if is_starting:
                    await self._check_durability(connection)
                    await warn_of_risks(connection, label)
                await self._open(connection, is_starting)
        except BaseException:
            await self._disconnect()
            raise
        has_moved = self._primary.settle_on(server)
        if self._has_answered:
            for callback in [*self.on_reconnect, *(self.on_moved if has_moved else ())]:
                callback()
        return connection

    async def _open(self, connection: Connection, is_starting: bool) -> None:
        identity = await open_store(
            connection, self._prefix, self._keys, may_migrate=self.may_migrate, takes_jobs=self.takes_jobs
        )
        if identity.lockout and (is_starting or not self.holds_jobs):
            raise identity.lockout
        self.identity = identity.finishing(self.identity) if identity.lockout else identity
        self.border = Border(self.identity.codec)
        self._settings = orjson.dumps(self._for_lua | identity.for_lua)
        if self.greeting and not identity.lockout:
            await self._run_script(connection, [self.greeting], when_full=True)

    async def _check_durability(self, connection: Connection) -> None:
        """Only before new work is accepted: an operator can still read and decide, and jobs can finish."""
        await check_durability(
            connection, self.address.label, self._prefix, allow_data_loss=self._allow_data_loss
        )
        self._is_durable = True

    async def _run_script(
        self, connection: Connection, operations: Sequence[dict[str, Any]], when_full: bool
    ) -> Any:
        try:
            arguments = self.border.encode(operations)
        except (TypeError, ValueError, AttributeError) as error:
            raise Fault(f"it cannot be encoded ({type(error).__name__})") from error
        try:
            return await call_or_evaluate(connection, script(when_full=when_full), self._settings, *arguments)
        except exceptions.ResponseError as error:
            if str(error).startswith("FAULT ") and not is_missing_command(error):
                raise Fault(with_file_names(str(error).removeprefix("FAULT "))) from None
            raise

    async def _read_large(
        self, connection: Connection, payloads: list[Any], timeout: asyncio.Timeout
    ) -> None:
        """In place of a large payload the script gives its length, and the plain command that reads it."""
        wanted = [
            n for n, each in enumerate(payloads) if type(each) is list and each and type(each[0]) is int
        ]
        if wanted:
            timeout.reschedule((timeout.when() or 0) + sum(payloads[n][0] for n in wanted) / _SLOWEST_LINK)
            await connection.send_packed_command([hiredis.pack_command((*payloads[n][1:],)) for n in wanted])
            for n in wanted:
                found = await connection.read_response()
                payloads[n] = found if len(found or b"") == payloads[n][0] else None

    async def _exchange(self, batch: list[_Operation]) -> None:
        connection = self._connection or await self._connect()
        if self.identity and self.identity.lockout:
            batch[:] = sift(batch, self.identity.lockout)
        if not batch:
            return
        size = sum(operation.size for operation in batch)
        needs_replica = any(operation.needs_replica for operation in batch)
        # Each timeout doubles the next, so that a slow link cannot starve a large reply for ever.
        async with asyncio.timeout(
            self.timeout * 2 ** min(self._timeouts, 5) + size / _SLOWEST_LINK
        ) as timeout:
            if batch[0].is_submission and not self._is_durable:
                await self._check_durability(connection)
            if needs_replica or self.takes_jobs or self.address.is_looked_up:
                await self._primary.check(connection)
            operations = [operation.arguments for operation in batch]
            encoded, payloads = await self._run_script(connection, operations, not batch[0].is_submission)
            await self._read_large(connection, payloads, timeout)
            reply = self.border.decode(encoded, BatchReply, payloads)
            assert reply
            answered = list(zip(batch, reply.results, strict=True))
            if needs_replica:
                answered = await self._hold_unreplicated(connection, answered)
        self._timeouts, self._has_answered = 0, True
        if self._down_since is not None:
            self._down_since = None
            log.info("Connected to Redis", redis=self.address.label)
        for warning in reply.warnings:
            log_warning(warning)
        if reply.timer is not None and self.on_timer:
            self.on_timer(reply.timer / 1000)
        for operation, result in answered:
            if not operation.reply.done():
                self._answer(operation, result, payloads, reply.archive)

    def _answer(
        self, operation: _Operation, result: msgspec.Raw, payloads: list[Any], archive: str | None
    ) -> None:
        try:
            found = operation.returns and self.border.decode(result, operation.returns, payloads)
            if not (archive and self.read_through and self.read_through(archive, operation, found)):
                operation.reply.set_result(found)
        except Overtaken:
            self._waiting.appendleft(operation)
        except Exception as error:  # a damaged record or payload
            _fail(
                [operation], ToolqError(f"The store's {operation.arguments['op']!r} is unreadable: {error}")
            )

    async def _hold_unreplicated(
        self, connection: Connection, answered: list[tuple[_Operation, Any]]
    ) -> list[tuple[_Operation, Any]]:
        """Returns the answers that may be given. The rest are replayed soon, which renews their leases."""
        earlier = min((each.offset for each, _ in answered if each.offset is not None), default=None)
        offsets = await self._primary.replicas.confirm(connection, earlier)
        if offsets is None:
            return answered
        (written, acknowledged), safe = offsets, []
        for operation, result in answered:
            is_void = operation.returns and bytes(result) == b"null"  # there was nothing to claim
            if operation.needs_replica and not is_void:
                operation.offset = operation.offset or written
            if is_void or operation.offset is None or operation.offset <= acknowledged:
                safe.append((operation, result))
                continue
            if not self._unreplicated:
                self._loop.call_later(self.pause, self._replay_unreplicated)
            self._unreplicated.append(operation)
        return safe

    def _replay_unreplicated(self) -> None:
        if self._unreplicated:
            self._waiting.extend(self._unreplicated)
            self._unreplicated.clear()
            self._wake()


def _fail(operations: Sequence[_Operation], error: ToolqError) -> None:
    for operation in operations:
        if not operation.reply.done():
            operation.reply.set_exception(error)
