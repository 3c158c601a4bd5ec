"""Every change to the tables. Each function is one transaction.

A copy is written only if nothing newer is there and no erasure covers it. So an archiver that was frozen in
the middle of its work does no harm when it wakes.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import orjson
import sqlalchemy as sql

from toolq.store.archive.database import Session
from toolq.store.archive.kept import Identity
from toolq.store.archive.rows import Row, Rows
from toolq.store.archive.tables import (
    calls,
    conversations,
    decisions,
    erasures,
    events,
    key_of,
    messages,
    runs,
)

EVERYTHING = "*"  # a subject for `bar`


@dataclass(slots=True)
class Entry:
    """One subject, ready to be written."""

    subject: str
    tenant: str | None
    conversation: str | None
    identity: Identity | None  # the conversation's
    tree: Rows = field(default_factory=dict)
    state: Row = field(default_factory=dict)  # of a conversation
    own: str | None = None  # the subject of an erasure of just this tree

    @property
    def erasable_as(self) -> list[str]:
        named = (("t", self.tenant), ("c", self.conversation))
        subjects = [EVERYTHING, self.own, *(kind + name for kind, name in named if name)]
        return [_concealed(subject) for subject in subjects if subject]


def _concealed(subject: str) -> str:
    return hashlib.sha256(subject.encode()).hexdigest()[:32]


def _delete_trees(session: Session, keys: Collection[int]) -> None:
    of_trees = runs.c.root_key.in_(keys)
    run_keys = session.select(runs, "run_key", of_trees)
    for table in (calls, decisions, events):
        session.delete(table, table.c.run_key.in_(run_keys))
    session.delete(messages, messages.c.history_key.in_(run_keys))
    session.delete(runs, of_trees)


def delete_trees(session: Session, keys: Collection[int], revision: int) -> None:
    """Unless they have been written since `revision`."""
    found = session.select(runs, "run_key", runs.c.run_key.in_(keys), runs.c.revision <= revision)
    _delete_trees(session, [key for (key,) in session.all(found.order_by(runs.c.run_key).with_for_update())])


def delete_conversations(session: Session, keys: Collection[int]) -> None:
    session.delete(conversations, conversations.c.conversation_key.in_(keys))
    session.delete(messages, messages.c.history_key.in_(keys))


def note_in_use(session: Session, keys: Collection[int], revision: int) -> None:
    is_older = conversations.c.revision < revision
    session.update(conversations, conversations.c.conversation_key.in_(keys), is_older, revision=revision)


def bar(session: Session, subject: str, revision: int) -> None:
    """Waits for the archivers that are writing, and keeps out what any other has read up to `revision`."""
    session.lock(f"app {session.app}")
    name = _concealed(subject)
    session.insert(erasures, [{"subject": name, "revision": revision}], if_absent=True)
    session.update(erasures, erasures.c.subject == name, erasures.c.revision < revision, revision=revision)


def _not_erased(session: Session, entries: Sequence[Entry], revision: int) -> list[Entry]:
    session.lock(f"app {session.app}", is_shared=True)
    names = {name for entry in entries for name in entry.erasable_as}
    found = session.select(
        erasures, "subject", erasures.c.subject.in_(names), erasures.c.revision >= revision
    )
    barred = {name for (name,) in session.all(found)}
    return [entry for entry in entries if barred.isdisjoint(entry.erasable_as)]


def _write_conversations(session: Session, entries: Sequence[Entry], revision: int) -> list[str]:
    by_key = {key_of(*entry.identity): entry for entry in entries if entry.identity}
    if not by_key:
        return []
    rows: list[Row] = [
        {
            "conversation_key": key,
            "name": entry.conversation,
            "tenant": entry.tenant,
            "identity": orjson.dumps(entry.identity).decode(),
            "revision": revision,
            "stored_revision": 0,
        }
        for key, entry in sorted(by_key.items())
    ]
    session.insert(conversations, rows, if_absent=True)
    key = conversations.c.conversation_key
    session.all(session.select(conversations, "revision", key.in_(by_key)).order_by(key).with_for_update())
    note_in_use(session, by_key, revision)
    is_older = conversations.c.stored_revision < revision
    return [
        entry.subject
        for entry in entries
        if entry.state
        and entry.identity
        and session.update(conversations, key == key_of(*entry.identity), is_older, **entry.state)
    ]


def _write_trees(session: Session, entries: Sequence[Entry], revision: int) -> list[str]:
    by_key = {entry.tree[runs][0]["run_key"]: entry for entry in entries if entry.tree}
    found = session.select(runs, "run_key revision", runs.c.run_key.in_(by_key)).order_by(runs.c.run_key)
    earlier: dict[int, int] = dict(session.all(found.with_for_update()))
    if older := [key for key, other in earlier.items() if other < revision]:
        _delete_trees(session, older)
    fresh = [entry for key, entry in sorted(by_key.items()) if earlier.get(key, -1) < revision]
    rows: Rows = defaultdict(list, {runs: []})  # first, so that two writers of a tree clash there
    for entry in fresh:
        for table, more in entry.tree.items():
            rows[table] += more
    for table, all_rows in rows.items():
        session.insert(table, all_rows)
    return [entry.subject for entry in fresh]


def write(
    session: Session, entries: Sequence[Entry], histories: dict[int, list[Row]], revision: int
) -> list[str]:
    """`histories` are conversations' new messages. Returns the subjects that the archive now has as given."""
    entries = _not_erased(session, entries, revision)
    written = _write_conversations(session, entries, revision)
    keys = sorted({key_of(*entry.identity) for entry in entries if entry.identity})
    session.insert(messages, [row for key in keys for row in histories.get(key, ())], if_absent=True)
    return written + _write_trees(session, entries, revision)


def replace_cells(session: Session, table: sql.Table, changes: Sequence[tuple[Row, Row]]) -> None:
    """Each change is a row as it was read, and its new cells. A row that has been written since is left."""
    for row, cells in changes:
        same: list[Any] = [table.c[name] == value for name, value in row.items()]
        session.update(table, *same, **cells)
