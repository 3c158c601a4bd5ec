"""The archive of a chaos run, its keys, and what is read from both stores behind toolq's back."""

import asyncio
import contextlib
import functools
import json
import os
import re
import signal

from tests.chaos.evidence import each_of
from tests.chaos.ledger import note
from tests.chaos.model import PROMPT
from tests.support import encryption
from tests.support.archive import query
from tests.support.fleet import TOOLQ, Member
from tests.support.waiting import until
from toolq import NotFound
from toolq.store.archive.kept import Away
from toolq.store.archive.tables import metadata
from toolq.store.archive.through import detach

AFTER = 0.5  # seconds, so that a run moves while people still come back to it
# Apart, since a pattern that starts with fixed bytes is found many times faster.
_WRITTEN = list(map(re.compile, [rb"INV-[A-D]?\d\d", rb"ok op\d", b"not in the ledger", b"scripted summary"]))
_PIECE = 2**24


def environ(postgres, keys):
    return {
        "TOOLQ_ARCHIVE_URL": postgres.url(),
        "TOOLQ_ARCHIVE_AFTER_SECONDS": str(AFTER),
        "TOOLQ_ENCRYPTION_KEYS": ",".join(keys),
    }


async def replace_key(fleet, bulk):
    """Early in a long run, while the faults fall. An outage may stop the command, which is then run again."""
    await bulk.reach(0.05)
    keys = {"TOOLQ_ENCRYPTION_KEYS": f"{encryption.NEW},{encryption.OLD}"}
    for number in range(50):
        log_path = fleet.directory / f"encrypt-{number}.log"
        command = Member([TOOLQ, "encrypt", fleet.target], os.environ | keys, log_path)
        try:
            if await command.exited(1800) == 0:
                return note("key replaced")
        finally:
            command.kill()
    raise AssertionError(f"The key was never replaced: {command.log[-200:]}")


async def in_redis(app, run_ids):
    return await app._client.store().link.send("find_in_redis", list[str], ids=run_ids) or []


async def has_left_redis(app, conversation):
    return bool(await app._client.store().link.send("find_archived_conversation", Away, id=conversation))


async def catch_up(app):
    """The checker counts what has not moved by then."""

    async def is_done():
        await asyncio.sleep(0.2)
        return not (await app.status()).archive.backlog

    await asyncio.sleep(AFTER)
    with contextlib.suppress(AssertionError):
        await until(is_done, 90)


async def _exported(app, conversation):
    try:
        return PROMPT.findall(json.dumps(await app.conversation(conversation).export()))
    except NotFound:
        return []


async def _listed(app):
    page = await app.runs(limit=100)
    found = list(page.runs)
    while page.next:
        page = await app.runs(limit=100, before=page.next)
        found += page.runs
    return [run.id for run in found]


def _tables(url):
    """Every cell of every table, in pieces of whole rows."""
    import psycopg

    with psycopg.connect(url) as connection:
        for name in metadata.tables:
            piece = bytearray()
            with connection.cursor().copy(f"COPY {name} TO STDOUT (FORMAT binary)") as rows:
                for row in rows:
                    piece += row
                    if len(piece) > _PIECE:
                        yield bytes(piece)
                        piece.clear()
            yield bytes(piece)


def _clear_text(pieces):
    for piece in map(encryption.decompressed, pieces):
        for pattern in _WRITTEN:
            if found := pattern.search(piece):
                return found[0].decode()
    return None


async def collect(app, conversations, postgres, redis):
    """Most of what keeping.py takes. `conversations` has that of each run."""
    await catch_up(app)
    url = postgres.url()
    places = {
        "Redis": [encryption.dump(redis.client)],
        "the append-only file": [encryption.append_only_file(redis)],
        "PostgreSQL": _tables(url),
    }
    names, ids = list(filter(None, set(conversations.values()))), list(conversations)
    exports = await each_of(functools.partial(_exported, app), names)
    return {
        "run_rows": query(url, "SELECT id, state, tenant FROM toolq_runs"),
        "call_rows": query(url, "SELECT id, state FROM toolq_calls"),
        "resolution_rows": query(url, "SELECT call_id FROM toolq_decisions WHERE kind = 'resolution'"),
        "in_redis": [
            id for at in range(0, len(ids), 1000) for id in await in_redis(app, ids[at : at + 1000])
        ],
        "listed": await _listed(app),
        "exported": dict(zip(names, exports, strict=True)),
        "readable": [f"{found} in {place}" for place, data in places.items() if (found := _clear_text(data))],
    }


async def give_up(app, fleet):
    """With an archive nothing expires. Without it, what is left must, and a leak shows."""
    live = [member for member in fleet.members if member.process.poll() is None]
    for member in live:
        member.signal(signal.SIGTERM)
    await asyncio.gather(*(member.exited(90) for member in live))
    await detach(app._client.store())
