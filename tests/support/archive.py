"""An app's archive, with an archiver that works only when a test tells it to."""

import asyncio
import contextlib
import dataclasses

import pytest

from tests.support.waiting import until
from toolq.store.archive.through import ReadThrough, detach, open_archive
from toolq.store.client import ClientStore


def query(url, statement):
    import sqlalchemy

    engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    try:
        with engine.begin() as connection:
            result = connection.exec_driver_sql(statement)
            return [tuple(row) for row in result] if result.returns_rows else None
    finally:
        engine.dispose()


def dump_of(url):
    """Every cell of every table, as text."""
    from toolq.store.archive.tables import metadata

    return repr([query(url, f"SELECT * FROM {name}") for name in metadata.tables])


def take_backup(redis, app):
    """Of one app's keys, so that tests can share the server."""
    keys = redis.keys(f"toolq:{app.name}:*")
    with redis.pipeline() as at_once:
        for key in keys:
            at_once.pexpiretime(key).dump(key)
        found = at_once.execute()
    return {
        key: (expires, value)
        for key, expires, value in zip(keys, found[::2], found[1::2], strict=True)
        if value
    }


def put_back(redis, app, backup):
    with redis.pipeline() as at_once:
        at_once.delete(*redis.keys(f"toolq:{app.name}:*"))
        for key, (expires, value) in backup.items():
            at_once.restore(key, max(expires, 0), value, absttl=True)
        at_once.execute()


class Archive:
    """Only the test's own calls have the setting. So its workers are processes that lack it."""

    def __init__(self, app, url, redis):
        self.app, self.url, self._redis = app, url, redis
        self._stores = []
        self._archiver = None

    def archiver(self):
        from toolq.store.archive.archiver import Archiver

        self._stores.append(store := ClientStore(self.app.name, self.app.settings))
        store.link.read_through = ReadThrough(store, only_erasing=True)
        return Archiver(open_archive(store))

    async def turn_on(self, **settings):
        update = {"archive_url": self.url, "archive_after_seconds": 0, **settings}
        self.app.settings = self.app.settings.model_copy(update=update)
        self._archiver = self.archiver()
        await self._archiver.step()
        return self

    async def catch_up(self):
        async def is_done():
            return not await self._archiver.step() and not (await self.app.status()).archive.backlog

        await until(is_done)

    def keys(self, pattern):
        prefix = self.app._client.store().link.address.prefix
        found = self._redis.scan_iter(prefix.replace("[", "\\[") + pattern, count=5000)
        return sorted(key.decode().removeprefix(prefix) for key in found)

    def sql(self, statement):
        return query(self.url, statement)

    async def close(self):
        """What is left in Redis gets its expiry, so that the check for leaks applies."""
        await detach(self.app._client.store())
        for store in self._stores:
            await store.close()


def paused_before(archiver, name, event, go_on):
    """Stops an archiver as it comes to a write of the database, or to an operation in Redis."""
    access = archiver._access
    target, method = (access.database, "write") if name == "write" else (access.link, "send")
    original = getattr(target, method)

    async def held(*arguments, **options):
        event.set()
        await go_on.wait()
        return await original(*arguments, **options)

    def maybe_held(first, /, *arguments, **options):
        is_it = getattr(first, "__name__", first) == name
        return (held if is_it else original)(first, *arguments, **options)

    setattr(target, method, maybe_held)


async def frozen_before(archive, name):
    """An archiver's step that has come so far, and the event that lets it go on."""
    archiver, has_come, go_on = archive.archiver(), asyncio.Event(), asyncio.Event()
    paused_before(archiver, name, has_come, go_on)

    async def step_until_there_is_work():
        while not has_come.is_set():
            await archiver.step()

    step = asyncio.create_task(step_until_there_is_work())
    await until(lambda: has_come.is_set() or (step.done() and step.result()))
    return step, go_on


async def all_pages(read, items, cursor, **filters):
    found, place = [], None
    while True:
        page = await read(**filters, **{cursor: place})
        found += getattr(page, items)
        if (place := page.next) is None:
            return found


async def everything_about(app):
    """Whatever can be read of an app's work."""
    roots = await all_pages(app.runs, "runs", "before", limit=3)
    seen = {"runs": roots, "decided": await all_pages(app.calls, "calls", "after", decided=True, limit=2)}
    seen["counts"] = await app.count_calls(decided=True), (await app.calls(decided=True)).total
    for root in roots:
        for record in [root, *await app.run(root.id).descendants()]:
            run = app.run(record.id)
            calls = await run.calls()
            seen[record.id] = {
                "record": dataclasses.asdict(await run.record()),
                "below": await run.descendants(),
                "prompt": await run.prompt(),
                "messages": await run.messages(),
                "events": [event async for event in run.events()],
                "later events": [event async for event in run.events(after=2)],
                "calls": calls,
                "singly": [await app.call(call.id).record() for call in calls],
            }
            with contextlib.suppress(Exception):
                seen[record.id]["result"] = await run.result(timeout=30)
            if record.conversation:
                seen[f"conversation {record.conversation}"] = await app.conversation(
                    record.conversation
                ).export()
    return seen


on_both = pytest.mark.parametrize("url", ["sqlite", "postgresql"], indirect=True)
