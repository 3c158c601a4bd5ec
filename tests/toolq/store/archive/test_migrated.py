"""What an older format stored is archived whole, and goes on from the archive."""

import dataclasses
import json

import pytest

from tests.support.archive import Archive, dump_of, put_back, take_backup
from tests.support.encryption import OLD
from tests.support.leaks import assert_no_leaks, wind_up
from tests.support.waiting import until
from tests.toolq.store import test_formats as formats
from tests.toolq.store.formats import shop
from tests.toolq.store.test_formats import states, without_waits
from toolq.store.archive.through import adopt
from toolq.store.migration import migrate
from toolq.store.rewriting import rewrite
from toolq_sandbox.stack import Stack

pytestmark = pytest.mark.slow
app, dump, keys, office, server = formats.app, formats.dump, formats.keys, formats.office, formats.server


@pytest.fixture
async def archive(app, url, server):
    yield (archive := Archive(app, url, server.client))
    await archive.close()


@pytest.mark.parametrize("keys", ["", OLD], ids=["plain", "encrypted"])
async def test_what_had_ended_moves_reads_the_same_and_goes_on(
    app, archive, dump, office, server, configure, model, exits, keys
):
    configure(lease_seconds=shop.WAIT)
    await migrate(app.name, app.settings)
    before, decided = await shop.read_everything(app), (await app.calls(decided=True, limit=500)).calls
    records = [json.loads(server.client.hget(f"toolq:shop:{key}", "run")) for key in archive.keys("run:*")]
    await archive.turn_on()
    await archive.catch_up()

    moved = {id for (id,) in archive.sql("SELECT id FROM toolq_runs")}
    assert moved == {run["id"] for run in records if "expires" in run} >= {"full", "refused"}
    assert archive.keys("run:full") == archive.keys("conversation:owing") == archive.keys("expiring") == []
    if keys:
        await rewrite(app.name, app.settings)
    assert ("Be brief" in dump_of(archive.url) or "look picture" in dump_of(archive.url)) == (not keys)
    after = await shop.read_everything(app)
    del before["status"], after["status"]  # which counts only what Redis has
    assert without_waits(after) == without_waits(before)
    assert (await app.calls(decided=True, limit=500)).calls == decided

    configure(lease_seconds=2)
    await app.close()
    exits.enter_context(Stack(app, model.environ))
    clerk = app.agents["clerk"]
    assert (await (await clerk.start(**shop.FULL_START)).result(timeout=30)).text == dump.read["record full"][
        "text"
    ]
    await app.run("refused").retry()
    assert await states(app.run("refused")) == "succeeded"
    away = {name.decode() for name in server.client.hkeys("toolq:shop:archive:conversations")}
    assert away >= {"owing", "forced-idle"}
    for name in away:
        last, earlier = (await app.runs(conversation=name)).runs[0], await app.conversation(name).export()
        run = await app.agents[last.agent].start(
            "look b", conversation=name, tenant=last.tenant, must_exist=True
        )
        assert await states(run) == "succeeded"
        assert (await app.conversation(name).export())[: len(earlier) - 1] == earlier[:-1]
    assert await states(await clerk.start("pay a; pay a", conversation="happened")) == "denied succeeded"


async def test_a_backup_with_work_in_every_state_repeats_none_that_is_archived(
    app, archive, server, office, model, exits
):
    await migrate(app.name, app.settings)
    await archive.turn_on()
    backup = take_backup(server.client, app)
    with Stack(app, model.environ):

        async def is_all_archived():
            await wind_up(app)
            await archive.catch_up()
            return len(archive.sql("SELECT id FROM toolq_runs")) == len((await app.runs(limit=500)).runs)

        await states(app.run("never-begun"))
        await until(is_all_archived)
    before, batches = (await app.runs(limit=500)).runs, await app.batches()
    written = office.read("ledger")

    put_back(server.client, app, backup)
    await adopt(app._client.store())
    after = (await app.runs(limit=500)).runs
    assert [dataclasses.replace(run, pending_hooks=0) for run in after] == before  # a hook may run twice
    assert await app.batches() == batches
    status = await app.status()
    assert status.runs["running"] == status.runs["queued"] == status.needs_attention == 0
    assert not any(each.running or each.waiting for each in status.limits)

    async def have_hooks_run():
        return (await app.runs(limit=500)).runs == before

    await app.services["erp"].resume(tenant="acme")
    with Stack(app, model.environ):
        await until(have_hooks_run)
    assert office.read("ledger") == written
    await archive.close()
    await assert_no_leaks(server.client, app)
