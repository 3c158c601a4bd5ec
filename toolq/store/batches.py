"""Batches in the store: their records, and the operations of lua/ops/batches.lua."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self

import orjson

from toolq.errors import Conflict
from toolq.store.base import BaseStore, operation
from toolq.store.client import missing
from toolq.store.records import RunState, moment

_EXPIRED = (
    "Batch {id!r} has expired, so toolq no longer knows which of its items have run; "
    "use a new id, with only the items that should run now."
)
_REFUSALS = {
    b"agent": "Batch {id!r} belongs to the agent {agent!r}; use a new id.",
    b"dry": "Batch {id!r} is a {kind} run; a dry run and a real one need different ids.",
    b"keyed_by": "Batch {id!r} knows its items by {keyed_by}; do the same to carry on, or use a new id.",
    b"expired": _EXPIRED,
}


@dataclass(frozen=True, slots=True)
class BatchRecord:
    id: str
    agent: str
    total: int | None  # None until the items have been counted
    started: int
    succeeded: int
    failed: int
    cancelled: int
    tokens: int  # counted when a run ends, or begins a long wait
    max_total_tokens: int | None
    dry_run: bool
    created_at: datetime

    @property
    def ended(self) -> int:
        return self.succeeded + self.failed + self.cancelled

    @classmethod
    def read(cls, raw: bytes) -> Self:
        batch = orjson.loads(raw)
        return cls(
            id=batch["id"],
            agent=batch["agent"],
            # A later pass may bring only some of the items.
            total=max(batch["total"], batch["started"]) if "total" in batch else None,
            started=batch["started"],
            succeeded=batch["succeeded"],
            failed=batch["failed"],
            cancelled=batch["cancelled"],
            tokens=batch["tokens"],
            max_total_tokens=batch.get("budget"),
            dry_run=batch["dry"],
            created_at=moment(batch["created"]),
        )


@dataclass(frozen=True, slots=True)
class LedgerEntry:
    """What a batch remembers of a run, even once that has expired."""

    digest: str
    tenant: str | None
    state: RunState

    @classmethod
    def read(cls, raw: bytes) -> Self:
        entry = orjson.loads(raw)
        return cls(entry["digest"], entry.get("tenant"), RunState(entry["state"]))


class BatchStore:
    def __init__(self, store: BaseStore, id: str) -> None:
        self._store, self._id = store, id

    async def open(
        self, agent: str, dry_run: bool, keyed_by: str, budget: int | None, *, commit: bool
    ) -> BatchRecord:
        """Create the batch or take it up again. Without `commit`, only check that this would work."""
        wanted = orjson.dumps({"id": self._id, "agent": agent, "dry": dry_run, "keyed_by": keyed_by})
        outcome, raw = await self._store.send("open_batch", wanted, budget or "", int(commit))
        if outcome in _REFUSALS:
            stored = orjson.loads(raw)
            raise Conflict(_REFUSALS[outcome].format(**stored, kind="dry" if stored["dry"] else "real"))
        return BatchRecord.read(raw)

    async def set_total(self, total: int) -> None:
        await self._store.send("set_batch_total", self._id, total)

    async def count_tokens(self, run_id: str) -> None:
        await self._store.send("count_batch_tokens", run_id)

    async def entries(self, run_ids: Sequence[str]) -> tuple[BatchRecord, list[LedgerEntry | None]]:
        reply = await self._store.link.send(*operation("get_batch_entries", [run_ids], self._id))
        if reply is None:
            raise Conflict(_EXPIRED.format(id=self._id))
        return BatchRecord.read(reply[0]), [raw and LedgerEntry.read(raw) for raw in reply[1]]

    async def record(self) -> BatchRecord:
        raw = await self._store.send("get_batch", self._id)
        if raw is None:
            raise missing(f"Batch {self._id!r}")
        return BatchRecord.read(raw)


async def list_batches(store: BaseStore, before: str | None, count: int) -> list[BatchRecord]:
    page = await store.send("list_batches", before or "", count)
    if page is None:
        raise missing(f"Batch {before!r}")
    return [BatchRecord.read(raw) for raw in page]
