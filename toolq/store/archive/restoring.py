"""Brings a conversation back to Redis to be continued, or a failed tree to be resumed. See
ops/restoring.lua."""

import asyncio
import contextlib
import functools
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from toolq.core.payloads import Packed, Payload
from toolq.errors import Conflict, ToolqError, Unavailable
from toolq.store.archive import queries
from toolq.store.archive.access import Access
from toolq.store.archive.kept import ConversationDetails, Keys, Piece, RunDetails
from toolq.store.archive.tables import key_of
from toolq.store.erasure import subject_of_tree, under_way

_AT_ONCE = 100
_TRIES = 20
Staged = list[tuple[int, str, int]]  # each key's number, name and length


class _Restoring:
    """One try, under the subject's lock."""

    def __init__(self, access: Access, subject: str) -> None:
        self._access, self._name, self._count = access, subject[1:], 0
        self._send = functools.partial(access.link.send, subject=subject, token=secrets.token_hex(8))

    @contextlib.asynccontextmanager
    async def locked(self) -> AsyncIterator[bool]:
        """Gives whether it is still away."""
        while (outcome := await self._send("lock_for_restoring", str)) == "wait":
            await asyncio.sleep(self._access.link.pause / 5)
        try:
            async with self._access.renewing(lambda: self._send("keep_restoring", None)):
                yield outcome == "locked"
        finally:
            with contextlib.suppress(ToolqError):
                await self._send("stop_restoring", None)

    async def _stage(self, keys: Keys, scope: str, entries: list[bytes]) -> Staged:
        messages = [Piece(Packed(b"1"), payloads=(Payload(entry),)) for entry in entries]
        staged = []
        for name, pieces in (keys.pieces | {f"history:{scope}": messages}).items():
            self._count += 1
            staged += [(self._count, name, len(pieces))] if pieces else []
            for offset in range(0, len(pieces), _AT_ONCE):
                some = pieces[offset : offset + _AT_ONCE]
                size = sum(len(payload.data) for piece in some for payload in piece.payloads)
                await self._send(
                    "stage_pieces",
                    None,
                    number=self._count,
                    name=name,
                    offset=offset,
                    pieces=some,
                    size=size,
                    is_submission=True,
                )
        return staged

    async def conversation(self) -> bool:
        access, name = self._access, self._name
        if not (away := await access.marker_of(name)):
            return True
        described, stored = [
            await access.conversation(name, away, column) for column in ("details", "stored")
        ]
        if not (described and stored):
            return False
        details = access.cells.read_record(described, ConversationDetails)
        key, kept = key_of(*away.identity), access.cells.read_record(stored, Keys)
        entries = await access.history(key, 0, details.length)
        if (await access.database.read(queries.lengths_of_histories, [key])).get(key, 0) > details.length:
            # It went on in a store that was lost. Those turns have the next positions, so it needs a new key.
            record = kept.pieces[f"conversation:{name}"]
            record[:] = [piece for piece in record if piece.field != "identity"]
        keys = await self._stage(kept, f"c:{name}", entries)
        return bool(await self._send("finish_restoring", bool, keys=keys, tenant=away.tenant))

    async def _stage_run(self, row: Any) -> tuple[RunDetails, Keys, Staged]:
        cells = self._access.cells
        details, keys = cells.read_record(row.details, RunDetails), cells.read_record(row.stored, Keys)
        entries = [] if details.has_thread else await self._access.history(row.run_key, 0, details.length)
        return details, keys, await self._stage(keys, f"r:{details.view.record.id}", entries)

    async def tree(self) -> bool:
        database, columns = self._access.database, "run_key details stored"
        root = await database.read(queries.run, self._name, columns)
        if not (root and root.stored):
            return True
        details, keys, staged = await self._stage_run(root)
        run = details.view.record
        for subject in (f"t{run.tenant or ''}", f"c{run.conversation or ''}", subject_of_tree(run)):
            if (await under_way(self._access.store, subject)).erasures:
                raise Conflict(f"Run {run.id!r} is being deleted.")
        for first in range(1, run.descendants + 1, _AT_ONCE):
            below = await database.read(queries.tree, root.run_key, columns, first, _AT_ONCE)
            some = [key for row in below for key in (await self._stage_run(row))[2]]
            if not (below and await self._send("place_descendants", bool, keys=some, nonce=run.nonce)):
                return False
        if run.conversation:
            await restore_conversation(self._access, run.conversation)
        whose = {"tenant": run.tenant, "conversation": run.conversation}
        return bool(await self._send("finish_restoring", bool, keys=staged, pins=keys.pins, **whose))


async def _restore(access: Access, subject: str, work: Callable[[_Restoring], Awaitable[bool]]) -> None:
    for tries in range(_TRIES):
        restoring = _Restoring(access, subject)
        async with restoring.locked() as is_away:
            if not is_away or await work(restoring):
                return
        await asyncio.sleep(access.link.pause * tries / 5)
    raise Unavailable(f"{subject[1:]!r} could not be brought back from the archive just now; try again.")


async def restore_conversation(access: Access, name: str) -> None:
    await _restore(access, f"c{name}", _Restoring.conversation)


async def restore_tree(access: Access, root_id: str) -> None:
    await _restore(access, f"r{root_id}", _Restoring.tree)
