"""Slows the guessing of tokens. It never refuses a right one, so a stranger cannot lock anyone out.

After too many wrong tokens from an address, its answers are held back: the right ones too, or a guesser would
not need to wait. A token that the address has used before is not held.
"""

import asyncio
import contextlib
import ipaddress
import time
from collections import OrderedDict
from dataclasses import dataclass, field

from fastapi import HTTPException, Request

from toolq.logs import log
from toolq_console.web.access import Token

FREE_MISTAKES = 10
HELD_SECONDS = 2.0
_FORGIVEN_AFTER = 300  # seconds without a mistake
_MOST_ADDRESSES = 10_000


@dataclass(slots=True)
class _Record:
    mistakes: int = 0
    last_mistake: float = 0
    has_used: set[Token] = field(default_factory=set)


def _address(request: Request) -> str:
    host = request.client.host if request.client else ""
    if ":" in host:
        with contextlib.suppress(ValueError):
            address = ipaddress.IPv6Address(host)  # one subscriber has a whole /64
            return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))
    return host


class Throttle:
    def __init__(self) -> None:
        self._records: OrderedDict[str, _Record] = OrderedDict()

    def _record_of(self, address: str) -> _Record:
        record = self._records.setdefault(address, _Record())
        self._records.move_to_end(address)
        if len(self._records) > _MOST_ADDRESSES:
            self._records.popitem(last=False)
        if time.monotonic() - record.last_mistake > _FORGIVEN_AFTER:
            record.mistakes = 0
        return record

    async def admit(self, request: Request, token: Token | None) -> None:
        """`token` is None for a wrong one. Raises 429 for those that come after too many."""
        if await self.hold(request, token) and token is None:
            message = "That token is not valid, and too many wrong ones have come from your address."
            raise HTTPException(429, message, {"retry-after": str(_FORGIVEN_AFTER)})

    async def hold(self, request: Request, token: Token | None) -> bool:
        """Returns whether it did."""
        record = self._record_of(address := _address(request))
        is_held = record.mistakes >= FREE_MISTAKES and token not in record.has_used
        if token is None:
            record.mistakes, record.last_mistake = record.mistakes + 1, time.monotonic()
            if record.mistakes == FREE_MISTAKES:
                log.warning("Too many wrong tokens have come from one address.", address=address)
        if is_held:
            await asyncio.sleep(HELD_SECONDS)
        if token:
            record.has_used.add(token)
        return is_held
