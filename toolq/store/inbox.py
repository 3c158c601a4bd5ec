"""A process's one subscription. Redis pushes runs' ends, new events and revoked attempts to it."""

import asyncio
import contextvars
from collections.abc import Callable
from types import TracebackType
from typing import Self

from redis import exceptions

from toolq.errors import ConfigurationError
from toolq.logs import log
from toolq.store.connection import CONNECTION_ERRORS, Connection, ask, connect, locate
from toolq.store.link import Link


class Watch:
    """Wakes its holder when a run may have changed. A push between two waits is not missed."""

    __slots__ = ("_inbox", "_pushed", "_run_id")

    def __init__(self, inbox: "Inbox", run_id: str) -> None:
        self._inbox, self._run_id = inbox, run_id
        self._pushed: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()

    def __enter__(self) -> Self:
        self._inbox.watches.setdefault(self._run_id, set()).add(self)
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        watches = self._inbox.watches[self._run_id]
        watches.discard(self)
        if not watches:
            del self._inbox.watches[self._run_id]

    def push(self, snapshot: bytes) -> None:
        if not self._pushed.done():
            self._pushed.set_result(snapshot)

    async def next(self) -> bytes:
        """The run's final snapshot, or nothing if the holder should read again."""
        snapshot = await self._pushed
        self._pushed = asyncio.get_running_loop().create_future()
        return snapshot


class Inbox:
    def __init__(self, link: Link, channel: str) -> None:
        self.watches: dict[str, set[Watch]] = {}
        self.on_revoked: Callable[[str], None] | None = None
        self._has_answer = asyncio.Event()
        self._refusal = ""
        self._link, self._channel = link, channel
        self._stale = False
        self.task = asyncio.get_running_loop().create_task(self._listen(), context=contextvars.Context())
        link.on_reconnect.append(self._wake_all)
        link.on_moved.append(self._on_moved)

    async def wait_subscribed(self) -> None:
        await self._has_answer.wait()
        if self._refusal:
            raise ConfigurationError(self._refusal)

    def _wake_all(self) -> None:
        for watches in self.watches.values():
            for watch in watches:
                watch.push(b"")

    def _on_moved(self) -> None:
        self._stale = True  # this subscription may be on the old master

    async def _listen(self) -> None:
        link = self._link
        while True:
            self._stale = False
            try:
                connection = await connect(link.address, await locate(link.address, link.timeout))
                try:
                    async with asyncio.timeout(link.timeout):
                        await ask(connection, "SUBSCRIBE", self._channel)
                    self._refusal = ""
                    self._has_answer.set()
                    self._wake_all()  # whatever was pushed meanwhile is gone
                    await self._read(connection)
                finally:
                    await connection.disconnect(nowait=True)
            except exceptions.NoPermissionError:
                if not self._refusal:
                    self._refusal = (
                        f"The user of {link.address.label} may not subscribe, so no result can be pushed; "
                        "add &* to its ACL rules."
                    )
                    log.error(self._refusal)
                self._has_answer.set()
                await asyncio.sleep(link.timeout)
            except (*CONNECTION_ERRORS, exceptions.ResponseError):
                await asyncio.sleep(link.pause)

    async def _read(self, connection: Connection) -> None:
        silences = 0
        # Several pings, since a loop that was blocked sees a timeout before it sees the answer.
        while silences < 3 and not self._stale:
            message = await connection.read_response(timeout=self._link.timeout)
            if message is None:
                silences += 1
                await connection.send_command("PING")
                continue
            silences = 0
            if message[0] == b"message":
                subject, _, snapshot = message[2].partition(b"\n")
                if subject.startswith(b"r"):
                    for watch in self.watches.get(subject[1:].decode(), ()):
                        watch.push(snapshot)
                elif self.on_revoked:
                    self.on_revoked(subject[1:].decode())
