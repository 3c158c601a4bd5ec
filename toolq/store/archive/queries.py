"""Every read of the tables. Each returns rows, whose cells the caller opens on its own thread."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

import sqlalchemy as sql

from toolq.store.archive.database import Session
from toolq.store.archive.tables import IS_DECIDED, IS_ROOT, calls, conversations, events, messages, runs

_MOST_EXAMINED = 5000
# The first of these that a list has is the index that it is read by.
_BY_SELECTIVITY = ("conversation", "problems", "batch", "schedule", "tenant", "tool", "agent", "state")
_LATER = runs.alias("later")
# An id can be used again after the retention period. Only SQL finds the earlier run then.
_IS_LATEST = ~sql.exists().where(
    _LATER.c.app == runs.c.app, _LATER.c.id == runs.c.id, _LATER.c.run_key > runs.c.run_key
)


def run(session: Session, id: str, names: str) -> Any:
    return session.first(session.select(runs, names, runs.c.id == id).order_by(runs.c.run_key.desc()))


def latest_runs(session: Session, ids: Collection[str]) -> dict[str, Any]:
    query = session.select(runs, "id run_key root_key history_key details", runs.c.id.in_(ids))
    return {row.id: row for row in session.all(query.order_by(runs.c.run_key))}


def call(session: Session, run_key: int, turn: int, position: int) -> Any:
    place = calls.c.run_key == run_key, calls.c.turn == turn, calls.c.position == position
    return session.first(session.select(calls, "details", *place))


def calls_from(session: Session, run_key: int, turn: int, count: int) -> tuple[list[Any], int | None]:
    """Whole turns, and the turn to go on from."""
    after = calls.c.run_key == run_key, calls.c.turn >= turn
    last = session.first(session.select(calls, "turn", *after).order_by(calls.c.turn).offset(count))
    query = session.select(calls, "details", *after, *([calls.c.turn <= last.turn] if last else []))
    return session.all(query.order_by(calls.c.turn, calls.c.position)), last and last.turn + 1


def tree(session: Session, root_key: int, names: str, first: int, count: int) -> list[Any]:
    query = session.select(runs, names, runs.c.root_key == root_key, runs.c.position >= first)
    return session.all(query.order_by(runs.c.position).limit(count))


def history(session: Session, key: int, first: int, end: int) -> list[str]:
    span = messages.c.history_key == key, messages.c.position >= first, messages.c.position < end
    query = session.select(messages, "content", *span).order_by(messages.c.position)
    return [content for (content,) in session.all(query)]


def lengths_of_histories(session: Session, keys: Collection[int]) -> dict[int, int]:
    of_conversation = messages.c.history_key == conversations.c.conversation_key
    last = session.select(messages, "position", of_conversation).order_by(messages.c.position.desc()).limit(1)
    query = session.select(conversations, "conversation_key", conversations.c.conversation_key.in_(keys))
    found = session.all(query.add_columns(last.scalar_subquery()))
    return {key: position + 1 for key, position in found if position is not None}


def counts_of_events(session: Session, run_keys: Collection[int]) -> list[Any]:
    query = session.select(events, "run_key", events.c.run_key.in_(run_keys)).add_columns(sql.func.count())
    return session.all(query.group_by(events.c.run_key).order_by(events.c.run_key))


def conversation(session: Session, key: int, names: str) -> Any:
    return session.first(session.select(conversations, names, conversations.c.conversation_key == key))


def conversation_named(session: Session, name: str, labels: Mapping[str, str]) -> Any:
    whose = [conversations.c[label] == value for label, value in {"name": name, **labels}.items()]
    return session.first(session.select(conversations, "tenant", *whose))


def _has(label: str, value: str) -> Any:
    if label == "problems":
        return (runs.c.batch == value) & runs.c.verdict.in_(["flawed", "unsuccessful"])
    return runs.c[label] == value


def list_runs(
    session: Session, labels: Mapping[str, str], before: int | None, count: int, name: str
) -> tuple[list[Any], int | None]:
    """Roots, newest first, and the number to go on from. Filters that no index covers make a page short."""
    within, floor = [IS_ROOT, *([] if before is None else [runs.c.number < before])], None
    indexed = {*[label for label in _BY_SELECTIVITY if label in labels][:1], "tenant"}
    if "tenant" in labels and len(indexed) == 1:
        indexed.add("state")
    if labels.keys() - indexed:  # the tenant is always among them, or the cursor would tell of another's runs
        examined = session.select(
            runs, "number", *within, *(_has(k, labels[k]) for k in indexed & labels.keys())
        )
        if floor := session.first(examined.order_by(runs.c.number.desc()).offset(_MOST_EXAMINED)):
            within.append(runs.c.number >= floor.number)
    query = session.select(
        runs, f"id number {name}", *within, _IS_LATEST, *map(_has, labels, labels.values())
    )
    found = session.all(query.order_by(runs.c.number.desc()).limit(count + 1))
    return (found[:count], found[count - 1].number) if len(found) > count else (found, floor and floor.number)


def _decided(selection: Mapping[str, Any]) -> list[Any]:
    columns = {"kind": calls.c.decided_kind, "tool": calls.c.tool, "tenant": calls.c.tenant}
    return [IS_DECIDED, *(column == selection[name] for name, column in columns.items() if name in selection)]


def count_decided(session: Session, selection: Mapping[str, Any]) -> dict[str, int]:
    query = session.select(calls, "tool", *_decided(selection)).add_columns(sql.func.count())
    return dict(session.all(query.group_by(calls.c.tool)))


def list_decided(
    session: Session, selection: Mapping[str, Any], count: int, name: str
) -> tuple[list[Any], int | None, int]:
    """Newest first, the place to go on from, and how many there are in all."""
    filters, place = _decided(selection), calls.c.decided_place
    query = session.select(calls, f"id run_id decided_place {name}", *filters)
    if "after" in selection:
        query = query.where(place < selection["after"])
    found = session.all(query.order_by(place.desc()).limit(count + 1))
    total = session.first(sql.select(sql.func.count()).where(calls.c.app == session.app, *filters))[0]
    return found[:count], found[count - 1].decided_place if len(found) > count else None, total


def highest_ticket(session: Session) -> int:
    tickets = ((runs, runs.c.number, IS_ROOT), (calls, calls.c.decided_place, IS_DECIDED))
    found = (
        session.first(session.select(table, ticket.name, condition).order_by(ticket.desc()))
        for table, ticket, condition in tickets
    )
    return max((row[0] for row in found if row), default=0)


def roots_to_erase(
    session: Session, labels: Mapping[str, str | None], revision: int, count: int
) -> list[Any]:
    whose = [runs.c[label] == value for label, value in labels.items()]
    query = session.select(
        runs, "run_key id tenant batch request", IS_ROOT, runs.c.revision <= revision, *whose
    )
    return session.all(query.limit(count))


def conversations_until(
    session: Session, labels: Mapping[str, str | None], revision: int, count: int
) -> list[Any]:
    whose = [conversations.c[label] == value for label, value in labels.items()]
    is_older = conversations.c.revision <= revision
    return session.all(
        session.select(conversations, "conversation_key name identity", is_older, *whose).limit(count)
    )


def roots_ended_before(session: Session, moment: datetime, now: int, count: int) -> list[int]:
    """Less those whose ids are still taken, as when a doubt was resolved long after the end."""
    is_old = runs.c.ended_at < moment, runs.c.taken_until < now
    query = session.select(runs, "run_key", IS_ROOT, *is_old).order_by(runs.c.ended_at)
    return [key for (key,) in session.all(query.limit(count))]


def page_of(
    session: Session, table: sql.Table, names: str, after: Any, count: int, *conditions: Any
) -> list[Any]:
    """In the order of the primary key, after the row `after`. Rows have that key too."""
    key = [column for column in table.primary_key if column.name != "app"]
    query = session.select(table, " ".join([*(column.name for column in key), names]), *conditions)
    if after:
        query = query.where(
            sql.tuple_(*key) > sql.tuple_(*(sql.literal(each, sql.BigInteger) for each in after[: len(key)]))
        )
    return session.all(query.order_by(*key).limit(count))
