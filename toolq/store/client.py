"""The transitions and reads that clients make. Outcomes that are refusals become errors here."""

import asyncio
import contextlib
import contextvars
import copy
import re
import secrets
from collections.abc import AsyncIterator, Mapping
from typing import Any, Literal, NamedTuple, TypeVar

import orjson

from toolq.core import told, values
from toolq.core.claims import History, NewRun, Start, Unread
from toolq.core.ids import MADE_BY_TOOLQ, run_id_of
from toolq.core.payloads import EMPTY, Packed, Payload, Payloads
from toolq.core.records import CallRecord, Event, RunRecord
from toolq.core.searching import matcher
from toolq.core.status import Counts, EncryptionStatus, Fleet, Stats, Status
from toolq.core.stored import Page, Stint, Stored
from toolq.core.views import Answer, CallView, RunView
from toolq.errors import Conflict, ConversationBusy, NotFound, ToolqError, Unavailable
from toolq.store.base import BaseStore, milliseconds, send_start
from toolq.store.inbox import Watch

T = TypeVar("T")

_START_REFUSALS: dict[str | None, tuple[type[ToolqError], str]] = {
    "different": (
        Conflict,
        "Run {run.id!r} exists with another prompt, context, arguments or calls; use a new id.",
    ),
    # An adopted run's digest is under a secret that was lost. A new id could repeat its writes.
    "different_or_adopted": (
        Conflict,
        "Run {run.id!r} exists with another prompt, context, arguments or calls, or is from before the "
        "archive was adopted. Read that run, and use a new id only if this is other work.",
    ),
    "run_tenant": (Conflict, "The run id {run.id!r} belongs to another tenant; use a new id."),
    "conversation_tenant": (Conflict, "The conversation {run.conversation!r} belongs to another tenant."),
    "no_conversation": (NotFound, "There is no conversation {run.conversation!r}; it may have expired."),
    "deleting": (Conflict, "The conversation {run.conversation!r} is being deleted."),
    "erasing": (Conflict, "The tenant {run.tenant!r} is being deleted."),
    "has_history": (
        Conflict,
        "The conversation {run.conversation!r} exists, so it cannot start from a history.",
    ),
    "busy": (ConversationBusy, "The conversation {run.conversation!r} has a run in progress."),
}
_REFUSALS: dict[str | None, str] = {
    "not_failed": "has not failed, so there is nothing to retry.",
    "not_closed": "still has a write running; retry when that has ended.",
    "moved_on": "cannot be resumed, because its conversation has moved on; start a new run.",
    "adopted": "is from before the archive was adopted, and may have been retried in what was lost. Check "
    "what has been done, and start a new run for the rest.",
    "live": "has a run, a hook or an unknown call outstanding; cancel or resolve that first.",
    "erasing": "is being deleted.",
    "is_child": "is a step or a sub-agent, and only the call above it can start such a run.",
    "by_model": "is a model's call, and only that model can make it again: it would never hear of a retry.",
    "in_doubt": "has a write that stands or may have happened; resolve its call instead.",
    "has_steps": "gets its outcome from its steps; resolve those first, or cancel its run.",
    "half_done": "has made writes that were not undone, and cannot be run again. Finish the job by hand and "
    "complete it, or take those writes back and fail it.",
    "own_call": "cannot be approved by or for the caller that made it; someone else has to.",
    "changed": "has changed since it was shown.",
    "approved_otherwise": "has been approved already, with other arguments.",
    "still_running": "may still be running on {}, and may yet happen; wait for it, or stop that worker.",
}
Subject = Literal["Run", "Call", "Conversation", "Batch", "Schedule"]

_CALL_ID = re.compile(r":\d+:\d+$")


class _Watched(Stored):
    outcome: RunView | None = None


class _Prompt(Stored):
    history: str
    value: Payload = EMPTY


class _Events(Stored):
    events: Packed  # each is a line of JSON, which a payload may follow
    has_more: bool
    has_ended: bool


class _History(Stored):
    format: str | None = None
    tenant: str | None = None
    entries: Payloads | None = None
    answers: list[Answer] = []
    stints: tuple[Stint, ...] = ()


class Titled(NamedTuple):
    id: str
    number: int
    title: Payload = Payload(b'""')

    @classmethod
    def of(cls, id: str, number: int, title: bytes) -> "Titled":
        return cls(id, number, Payload(orjson.dumps(title.decode())))


def missing(subject: Subject, id: str) -> NotFound:
    if subject == "Call" and id.count(":") < 2:
        return NotFound(f"Call {id!r} does not exist; a call's id is RUN:TURN:POSITION, such as my-run:1:0.")
    return NotFound(f"{subject} {id!r} does not exist; it may have expired.")


def raise_if_refused(outcome: str | None, run: NewRun) -> None:
    if outcome in _START_REFUSALS:
        error, sentence = _START_REFUSALS[outcome]
        raise error(sentence.format(run=run.record))


class ClientStore(BaseStore):
    _upkeep: asyncio.Task[None] | None = None

    async def start(self, run: NewRun) -> bool:
        """Returns whether the run is new."""

        def send(start: Start) -> asyncio.Future[str | None]:
            size = len(run.prompt) + len(run.history) + sum(len(call.arguments.data) for call in run.calls)
            return self.link.send("start_run", str, size=size, is_submission=True, start=start)

        try:
            outcome = await send_start(run, send, "needs_pin")
        except Unavailable as shared:  # by all that failed together. Only the reply may have been lost
            outage = copy.copy(shared)
            outage.add_note(f"To try again without starting two runs, pass id={run.record.id!r}.")
            raise outage from None
        if outcome == "different" and self.settings.archive_url:
            outcome = "different_or_adopted"
        raise_if_refused(outcome, run)
        return outcome == "started"

    # Decisions. Each is made once, however often it is sent, and returns whether it changed anything.

    async def decide(self, name: str, subject: Subject, id: str, **arguments: Any) -> bool:
        outcome = await self.link.send(name, str, id=id, token=secrets.token_hex(12), **arguments)
        if outcome in ("done", "unchanged"):
            return outcome == "done"
        if outcome == "missing":
            raise missing(subject, id)
        kind, _, detail = str(outcome).partition(" ")
        why = _REFUSALS.get(kind, f"is {kind}, which does not allow that.").format(detail)
        conflict = Conflict(f"{subject} {id!r} {why}")
        conflict._worker = detail if kind == "still_running" else None
        raise conflict

    async def cancel_run(self, id: str) -> bool:
        return await self.decide("cancel_run", "Run", id)

    async def retry_run(self, id: str) -> None:
        await self.decide("retry_run", "Run", id)

    async def set_paused(self, limit: str, tenant: str | None, paused: bool) -> None:
        await self.link.send("set_paused", None, limit=limit, tenant=tenant, paused=paused)

    # Waiting

    def watch(self, run_id: str) -> Watch:
        """While it waits on runs a client does upkeep too, so that it learns when nothing else is running."""
        if self._upkeep is None:
            self._upkeep = asyncio.create_task(self._keep_up(), context=contextvars.Context())
        return Watch(self.inbox, run_id)

    async def _keep_up(self) -> None:
        try:
            while self.inbox.watches:
                await asyncio.sleep(self.settings.lease_seconds / 20)
                with contextlib.suppress(ToolqError):  # the waiters' own reads report it
                    await self.upkeep()
        finally:
            self._upkeep = None

    def _tasks(self) -> list[asyncio.Task[None]]:
        return [*super()._tasks(), *filter(None, [self._upkeep])]

    async def await_end(self, run_id: str) -> RunView | None:
        """Ask for the run's end to be pushed. Returns its outcome if it has ended or stalled already."""
        return (await self._read("watch_run", _Watched, "Run", run_id, inbox=self.name)).outcome

    async def check_blocking(self, run_id: str, call_id: str) -> None:
        """A running call is waiting for this run. Marks both as stalled if it may be holding the run up."""
        await self.link.send("check_blocking", None, id=run_id, call=call_id)

    async def skip_ahead(self, seconds: float) -> None:
        await self.link.send("skip_ahead", None, delay=milliseconds(seconds))

    # Reading

    async def _read(self, name: str, kind: type[T], subject: Subject, id: str, **arguments: Any) -> T:
        found = await self.link.send(name, kind, id=id, **arguments)
        if found is None:
            raise missing(subject, id)
        return found

    async def run(self, run_id: str) -> RunRecord:
        return RunRecord.of(await self._read("get_run", RunView, "Run", run_id))

    async def has_name(self, tenant: str | None, of: Literal["run", "conversation"], name: str) -> bool:
        """With no tenant, whether anyone has taken the run id."""
        if of == "run" and MADE_BY_TOOLQ.fullmatch(name):  # which leaves no marker
            view = await self.link.send("get_run", RunView, id=name)
            return bool(view and tenant in (None, view.record.tenant))
        return bool(await self.link.send("has_name", bool, tenant=tenant, of=of, id=name))

    async def _follow(
        self, pointer: values.Pointer, run_id: str, key: str, entries: dict[int, bytes]
    ) -> bytes:
        """A long value that the history holds intact is kept only there."""
        if pointer.entry not in entries:
            found = await self._read("get_entry", Payloads, "Run", run_id, history=key, index=pointer.entry)
            entries.clear()  # calls come in order, so only the latest is asked for again
            entries[pointer.entry] = found.items[0]
        return pointer.value_in(entries[pointer.entry])

    async def prompt(self, run_id: str) -> bytes:
        found = await self._read("get_prompt", _Prompt, "Run", run_id)
        pointer = values.Pointer.read(found.value.data)
        return await self._follow(pointer, run_id, found.history, {}) if pointer else found.value.data

    async def call_records(self, views: list[CallView]) -> list[CallRecord]:
        """Of one run. The views are left with their whole results."""
        entries: dict[int, bytes] = {}
        for view in views:
            if view.answer and (pointer := values.Pointer.read(view.answer.value.data)):
                value = await self._follow(pointer, run_id_of(view.id), view.history, entries)
                view.answer.value = Payload(value)
        return list(map(CallRecord.of, views))

    async def call_view(self, call_id: str) -> CallView:
        return await self._read("get_call", CallView, "Call", call_id)

    async def call_record(self, view: CallView) -> CallRecord:
        return (await self.call_records([view]))[0]

    async def call(self, call_id: str) -> CallRecord:
        return await self.call_record(await self.call_view(call_id))

    async def tree(self, run_id: str) -> AsyncIterator[RunView]:
        """Every run below this one's root."""
        page: Page[RunView] = Page(next=0)
        while page.next is not None:
            page = await self._read("get_tree", Page[RunView], "Run", run_id, after=page.next)
            for view in page.items:
                yield view

    async def call_views(self, run_id: str) -> list[CallView]:
        page: Page[CallView] = Page(next=1)
        views = []
        while page.next:
            page = await self._read("get_calls", Page[CallView], "Run", run_id, turn=page.next)
            views += page.items
        return views

    async def calls(self, run_id: str) -> list[CallRecord]:
        return await self.call_records(await self.call_views(run_id))

    async def results(self, run_id: str) -> list[Unread]:
        return told.as_unread(await self._read("get_answers", list[Answer], "Run", run_id))

    async def nonce(self, call_id: str) -> str | None:
        return await self.link.send("get_nonce", str, id=call_id)

    async def stored_events(
        self, run_id: str, after: int, follow: bool
    ) -> tuple[list[tuple[bytes, bytes]], bool, bool]:
        inbox = self.name if follow else None
        page, events = await self._read("get_events", _Events, "Run", run_id, after=after, inbox=inbox), []
        for stored in page.events.data:
            head, _, more = stored.partition(b"\n")
            events.append((head, self.link.border.codec.unpack(more)))
        return events, page.has_more, page.has_ended

    async def events(self, run_id: str, after: int, follow: bool) -> tuple[list[Event], bool, bool]:
        """A page of events, whether more are stored, and whether the run has ended."""
        stored, has_more, has_ended = await self.stored_events(run_id, after, follow)
        return [Event.read(run_id, n, *each) for n, each in enumerate(stored, after + 1)], has_more, has_ended

    async def stored_history(self, of: Literal["Run", "Conversation"], id: str) -> _History:
        return await self._read(f"get_{of.lower()}_history", _History, of, id)

    async def history(self, of: Literal["Run", "Conversation"], id: str) -> History:
        found = await self.stored_history(of, id)
        entries = found.entries.items if found.entries else []
        return History(found.format, found.tenant, entries, told.as_unread(found.answers), found.stints)

    async def runs(
        self, labels: Mapping[str, str], before: int | None, count: int
    ) -> tuple[list[RunRecord], int | None]:
        page = await self.link.send("list_runs", Page[RunView], labels=labels, before=before, count=count)
        assert page
        return list(map(RunRecord.of, page.items)), page.next

    async def search_runs(
        self, labels: Mapping[str, str], before: int | None, count: int, text: str
    ) -> tuple[list[RunRecord], int | None]:
        """Titles are payloads, so only Python can search them. A run that `text` names comes first."""
        page, named = await asyncio.gather(
            self.link.send("list_runs", Page[Titled], labels=labels, before=before),
            self.named_run(text, labels),
        )
        assert page
        matches = matcher(text)
        found = [
            run
            for run in page.items
            if not (named and named.id == run.id) and matches(f"{run.id} {orjson.loads(run.title.data)}")
        ]
        records = [named] if named and before is None else []
        room = count - len(records)
        views = await asyncio.gather(*(self.link.send("get_run", RunView, id=run.id) for run in found[:room]))
        numbers = {run.number for run in found}  # an id may have gone to another run since
        records += [RunRecord.of(view) for view in views if view and view.record.number in numbers]
        return records, found[room].number + 1 if len(found) > room else page.next

    async def named_run(self, text: str, labels: Mapping[str, str]) -> RunRecord | None:
        """The run with these labels, of any age, whose id or whose call's id `text` is."""
        if not (text.isascii() and text.isprintable()):
            return None
        ids = list(dict.fromkeys([text, run_id_of(text)] if _CALL_ID.search(text) else [text]))
        view = await self.link.send("get_labelled_run", RunView, ids=ids, labels=labels)
        return RunRecord.of(view) if view else None

    async def status(self) -> Status:
        fleet = await self.link.send("get_status", Fleet)
        assert fleet
        keyring = self.link.identity.keyring if self.link.identity else None
        encryption = EncryptionStatus(keyring.key, keyring.older, keyring.has_plain) if keyring else None
        return Status.of(fleet, self.settings.lease_seconds * 1000, encryption)

    async def stats(self, minutes: int) -> Stats:
        total, *recent = map(
            Counts.read, await self.link.send("get_stats", list[dict[str, int]], minutes=minutes) or ()
        )
        return Stats(total, recent)
