"""Ties a store and a database to each other, so that neither is mixed up with another."""

from typing import Any

import msgspec
import orjson

from toolq.core.stored import Stored
from toolq.core.views import RunView
from toolq.errors import ConfigurationError
from toolq.store.archive import queries, tables
from toolq.store.archive.access import Access
from toolq.store.archive.cells import as_json
from toolq.store.archive.database import Session, enrol
from toolq.store.archive.kept import Away
from toolq.store.base import milliseconds

_UNREACHED = "?"
_AT_ONCE = 500


class _Attached(Stored):
    archive: str
    label: str
    store: str


async def announce(access: Access, **identity: Any) -> _Attached:
    """From now on nothing expires in Redis. That needs no database."""
    after = milliseconds(access.store.settings.archive_after_seconds)
    attached = await access.link.send(
        "attach_archive", _Attached, label=access.database.label, after=after, **identity
    )
    assert attached
    return attached


def _another(attached: _Attached, access: Access) -> ConfigurationError:
    return ConfigurationError(
        f"The store's archive is at {attached.label}, and {access.database.label} is not that "
        "database; correct TOOLQ_ARCHIVE_URL, or restore the database."
    )


async def attach(access: Access, *, adopt: bool = False) -> str:
    """Returns the archive's identity. With `adopt`, the archive of a store that was lost becomes this
    one's."""
    database, attached = access.database, await announce(access)
    database.expect(None)
    found = await database.read(Session.identity)
    if attached.archive != _UNREACHED and (not found or found.archive != attached.archive):
        raise _another(attached, access)
    found = found or await database.write(enrol, attached.store)
    database.expect(found.archive)
    if found.store != attached.store and not adopt:
        raise ConfigurationError(
            f"The archive at {database.label} has this app's work from another Redis store, or from before "
            "it was detached. Unless another store still uses it, run `toolq archive APP adopt`; otherwise "
            "give this one a database of its own."
        )
    attached = await announce(
        access, archive=found.archive, adopt=adopt, highest=await database.read(queries.highest_ticket)
    )
    if attached.archive != found.archive:
        raise _another(attached, access)
    if adopt:
        await _mark_runs(access)
        await _mark_conversations(access)
        await database.write(lambda session: session.update(tables.apps, store=attached.store))
    return str(found.archive)


async def _mark_runs(access: Access) -> None:
    page: list[Any] = [None]
    while page := await access.database.read(
        queries.page_of, tables.runs, "listed", page[-1], _AT_ONCE, tables.IS_ROOT
    ):
        runs = [access.cells.read_record(row.listed, RunView).record for row in page]
        in_redis = await access.in_redis([run.id for run in runs])
        in_both = {row.run_key: run for row, run in zip(page, runs, strict=True) if run.id in in_redis}
        for key, count in await access.database.read(queries.counts_of_events, list(in_both)):
            await access.link.send(
                "drop_if_outdated", None, run=msgspec.Raw(as_json(in_both[key])), events=count
            )
        await access.link.send("mark_archived", None, runs=msgspec.Raw(as_json(runs)))


async def _mark_conversations(access: Access) -> None:
    table, names = tables.conversations, "name tenant identity stored_revision"
    page: list[Any] = [None]
    while page := await access.database.read(queries.page_of, table, names, page[-1], _AT_ONCE):
        markers = [
            (row.name, Away(orjson.loads(row.identity), row.stored_revision, row.tenant)) for row in page
        ]
        await access.link.send("mark_archived", None, conversations=markers)
