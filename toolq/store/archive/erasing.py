"""Takes rows out of the archive: those of a deletion, and those that are past its retention."""

from functools import partial

import orjson

from toolq.core.records import moment
from toolq.errors import Conflict
from toolq.store import erasure
from toolq.store.archive import queries, writing
from toolq.store.archive.access import Access
from toolq.store.archive.database import Session
from toolq.store.archive.tables import key_of
from toolq.store.erasure import Erasure

_AT_ONCE = 200


async def check(access: Access) -> None:
    """A deletion does not begin unless it can reach the database."""
    await access.database.write(lambda session: None)


async def erase(access: Access, wanted: Erasure) -> None:
    """Once Redis has no runs of it. The markers go first, since only the rows say which they are."""
    database, (kind, name) = access.database, (wanted.subject[0], wanted.subject[1:])
    await database.write(writing.bar, wanted.subject, wanted.at)
    if kind == "r":
        await database.write(writing.delete_trees, [key_of(*map(int, name.split()))], wanted.at)
        return
    tenant, labels = name if kind == "t" else None, {"tenant": wanted.tenant}
    of_runs, of_conversations = (
        (labels, labels) if tenant else (labels | {"conversation": name}, labels | {"name": name})
    )
    erase_markers = partial(access.link.send, "erase_markers", None, subject=wanted.subject, tenant=tenant)
    while found := await database.read(queries.roots_to_erase, of_runs, wanted.at, _AT_ONCE):
        runs = [{key: value for key, value in row._asdict().items() if value is not None} for row in found]
        await erase_markers(runs=runs)
        await database.write(writing.delete_trees, [row.run_key for row in found], wanted.at)
    while found := await database.read(queries.conversations_until, of_conversations, wanted.at, _AT_ONCE):
        await erase_markers(conversations=[row.name for row in found])
        await database.write(writing.delete_conversations, [row.conversation_key for row in found])


async def tidy(access: Access) -> bool:
    """Finishes deletions whose callers have died, and applies the retention. Returns whether there is
    more."""
    pending = await erasure.under_way(access.store)
    await access.database.read(Session.identity)  # so that an outage shows even when there is nothing to do
    settings = access.store.settings
    for each in pending.erasures:
        if pending.now - each.at > settings.lease_seconds * 1000:
            try:
                await erasure.finish(access.store, each)
            except Conflict:  # it waits for a person
                continue
    if settings.archive_retention_seconds is None:
        return False
    # An id that is still taken must give its result.
    before = pending.now - round(max(settings.archive_retention_seconds, settings.retention_seconds) * 1000)
    return before > 0 and (
        await _expire_runs(access, before, pending.now)
        or await _expire_conversations(access, before, pending.now)
    )


async def _expire_runs(access: Access, before: int, now: int) -> bool:
    if keys := await access.database.read(queries.roots_ended_before, moment(before), now, _AT_ONCE):
        await access.database.write(writing.delete_trees, keys, now)
    return len(keys) == _AT_ONCE


async def _expire_conversations(access: Access, before: int, now: int) -> bool:
    found = await access.database.read(queries.conversations_until, {}, before, _AT_ONCE)
    if not found:
        return False
    old = [{"name": row.name, "identity": orjson.loads(row.identity)} for row in found]
    places = await access.link.send(
        "forget_archived_conversations", list[int], conversations=old, before=before
    )
    continued = {found[place].conversation_key for place in places or ()}
    await access.database.write(writing.note_in_use, continued, now)
    await access.database.write(
        writing.delete_conversations, {row.conversation_key for row in found} - continued
    )
    return len(found) == _AT_ONCE
