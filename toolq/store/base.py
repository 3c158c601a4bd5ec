"""What the client's and the processes' views of the store share."""

import asyncio
import functools
import math
import secrets
from collections.abc import Sequence
from itertools import chain
from typing import Any

from toolq.settings import Settings
from toolq.store.inbox import Inbox
from toolq.store.link import Argument, Link


def key_prefix(app_name: str) -> str:
    return f"toolq:{app_name}:"


def queue_key(app_name: str, lane: str) -> str:
    """The Celery queue that carries a lane's messages."""
    return f"{key_prefix(app_name)}queue:{lane}"


def milliseconds(seconds: float | None) -> int | str:
    return "" if seconds is None else math.ceil(seconds * 1000)


def operation(name: str, lists: Sequence[Sequence[Argument]], *plain: Argument) -> tuple[Argument, ...]:
    """An operation with list arguments, laid out as dispatch.lua reads it."""
    return (
        name,
        len(lists),
        len(plain),
        *chain.from_iterable((len(items), *items) for items in lists),
        *plain,
    )


class BaseStore:
    """Belongs to the event loop on which it was made."""

    def __init__(self, app_name: str, settings: Settings, name: str = "") -> None:
        self.settings = settings
        self.name = name or f"client-{secrets.token_hex(8)}"
        self._prefix = key_prefix(app_name)
        self.link = Link(self._prefix, settings)

    @functools.cached_property
    def inbox(self) -> Inbox:
        return Inbox(self.link, f"{self._prefix}inbox:{self.name}")

    def send(self, name: str, *arguments: Argument) -> asyncio.Future[Any]:
        return self.link.send(name, 0, len(arguments), *arguments)

    async def upkeep(self) -> float:
        """One bounded step of upkeep. Returns the seconds until the next timer."""
        sleep: int = await self.send("upkeep")
        return math.inf if sleep < 0 else sleep / 1000

    async def pin(self, digest: str) -> bytes | None:
        body: bytes | None = await self.send("get_pin", digest)
        return body

    def abandon(self) -> None:
        """Begin to close the connections."""
        for task in self._tasks():
            task.cancel()

    async def close(self) -> None:
        self.abandon()
        await asyncio.wait(self._tasks())

    def _tasks(self) -> list[asyncio.Task[None]]:
        return [self.link.task, self.inbox.task] if "inbox" in self.__dict__ else [self.link.task]
