"""The reads of one run or conversation, as lua/ops/ would have answered them. Each gives the result's
fields."""

import functools
from collections.abc import Mapping
from typing import Any

import msgspec

from toolq.core.ids import CallId
from toolq.core.payloads import Packed, Payloads
from toolq.core.stored import StoredRun
from toolq.core.views import CallView, RunView
from toolq.store.archive import queries
from toolq.store.archive.access import Access
from toolq.store.archive.cells import as_json
from toolq.store.archive.kept import ConversationDetails, Log, RunDetails
from toolq.store.archive.tables import key_of

Asked = Mapping[str, Any]
_PAGE = 500


class ArchivedRun:
    """Each `get_` method, and `watch_run`, stands in for the operation of its name."""

    def __init__(self, access: Access, row: Any) -> None:
        self._access, self._read, self._row = access, access.database.read, row

    @classmethod
    async def find(cls, access: Access, id: str) -> "ArchivedRun | None":
        row = await access.run(id)
        return cls(access, row) if row else None

    @functools.cached_property
    def _details(self) -> RunDetails:
        return self._access.cells.read_record(self._row.details, RunDetails)

    @property
    def record(self) -> StoredRun:
        return self._details.view.record

    async def get_run(self, asked: Asked) -> RunView:
        return self._details.view

    async def watch_run(self, asked: Asked) -> Asked:
        return {"outcome": self._details.view}

    async def get_prompt(self, asked: Asked) -> Asked:
        return {"history": self._details.history, "value": self._details.prompt}

    async def get_entry(self, asked: Asked) -> Payloads:
        return Payloads(await self._access.history(self._row.history_key, asked["index"], asked["index"] + 1))

    async def get_answers(self, asked: Asked) -> Any:
        return self._details.answers

    async def _call(self, turn: int, position: int) -> CallView | None:
        row = await self._read(queries.call, self._row.run_key, turn, position)
        return self._access.cells.read_record(row.details, CallView) if row else None

    async def get_call(self, asked: Asked) -> CallView | None:
        id = CallId.parse(asked["id"])
        return await self._call(id.turn, id.position)

    async def get_nonce(self, asked: Asked) -> str | None:
        return self.record.nonce if await self.get_call(asked) else None

    async def get_own_call(self, asked: Asked) -> Asked | None:
        run = self.record
        is_own = run.caller and self._access.store.is_the_same(run.caller, asked["caller"])
        return (
            {"run": run, "call": await self._call(run.turn, 0)}
            if is_own and run.tenant == asked.get("tenant")
            else None
        )

    async def get_calls(self, asked: Asked) -> Asked:
        rows, next = await self._read(queries.calls_from, self._row.run_key, asked["turn"], _PAGE)
        cells = self._access.cells
        return {"items": [cells.read_record(row.details, CallView) for row in rows], "next": next}

    async def get_tree(self, asked: Asked) -> Asked:
        rows = await self._read(queries.tree, self._row.root_key, "listed", asked["after"] + 1, _PAGE)
        cells, next = self._access.cells, asked["after"] + _PAGE if len(rows) == _PAGE else None
        return {"items": [cells.read_record(row.listed, RunView) for row in rows], "next": next}

    async def get_events(self, asked: Asked) -> Asked | None:
        cells, row = self._access.cells, await self._read(queries.run, self.record.id, "run_key log")
        if not row or row.run_key != self._row.run_key:
            return None
        events = [
            head.data + (b"\n" + cells.codec.pack(more.data) if more.data else b"")
            for head, more in cells.read_record(row.log, Log)[asked["after"] :]
        ]
        return {"events": Packed(events), "has_more": False, "has_ended": True}

    async def get_run_history(self, asked: Asked) -> Any:
        details, run = self._details, self.record
        if run.external and details.has_thread:
            found = await self._access.store.stored_history("Conversation", run.conversation or "")
            return found if found.tenant == run.tenant else None  # the name can be another's by now
        entries = Payloads(await self._access.history(self._row.history_key, 0, details.length))
        return {
            "format": run.format,
            "stints": run.stints,
            "tenant": run.tenant,
            "entries": entries,
            "answers": details.unread,
        }

    async def lent(self, call_id: str | None) -> Asked | None:
        """The records that `with_archived` takes."""
        records: dict[str, Any] = {"run": msgspec.Raw(as_json(self.record))}
        if call_id is None:
            return records
        call = await self.get_call({"id": call_id})
        name = call_id[len(self.record.id) + 1 :]
        return records | {"name": name, "call": msgspec.Raw(as_json(call.record))} if call else None


async def conversation_history(access: Access, name: str) -> Asked | None:
    """None if it is not in the archive, or no longer."""
    away = await access.marker_of(name)
    cell = away and await access.conversation(name, away, "details")
    if not cell:
        return None
    details = access.cells.read_record(cell, ConversationDetails)
    entries = Payloads(await access.history(key_of(*details.identity), 0, details.length))
    whose = {"format": details.format, "stints": details.stints, "tenant": details.tenant}
    return whose | {"entries": entries, "answers": details.unread}
