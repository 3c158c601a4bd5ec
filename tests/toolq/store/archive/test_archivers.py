"""Nothing is lost or brought back, wherever an archiver stops and whatever happens meanwhile."""

import asyncio
import threading

import pytest

from tests.support.archive import Archive, dump_of, everything_about, frozen_before, on_both
from tests.support.archived_shop import Shop
from tests.support.redis_server import RedisServer
from tests.support.waiting import until
from tests.toolq.store.formats.shop import own_reply
from toolq import App, Call, ConfigurationError, Conflict, NotFound, ToolqError
from toolq.core.claims import Bill, Setback
from toolq.core.provider import Usage
from toolq.store import erasure
from toolq.store.archive.through import adopt
from toolq.store.jobs import JobStore

pytestmark = pytest.mark.slow


async def let_claims_lapse(app, redis_server):
    key = f"{app._client.store().link.address.prefix}archive:claims"
    for subject, claim in redis_server.client.hgetall(key).items():
        redis_server.client.hset(key, subject, b"0 " + claim.split()[1])


@pytest.mark.parametrize("point", ["describe_run", "write", "let_go_of_archived"])
async def test_another_archiver_takes_over_from_one_that_died(app, shop, archive, redis_server, point):
    await shop.done(shop.ask(("settle", {"invoices": ["A", "B"]}), conversation="ticket"))
    await shop.refunded(5)
    before = await everything_about(app)
    step, _ = await frozen_before(archive, point)
    step.cancel()

    assert (await app.runs()).runs == before["runs"]
    assert len(archive.keys("run:*")) == 4
    await let_claims_lapse(app, redis_server)
    await archive.catch_up()
    assert archive.keys("run:*") == []
    assert await everything_about(app) == before


@on_both
@pytest.mark.parametrize("point", ["write", "let_go_of_archived"])
@pytest.mark.parametrize("is_overtaken", [False, True])
async def test_what_changes_after_it_was_copied_is_not_lost(app, shop, archive, point, is_overtaken):
    run = await shop.done(shop.look.start({"what": "broken"}))
    step, go_on = await frozen_before(archive, point)
    shop.is_broken = False
    await run.retry()
    await run.result(timeout=30)
    if is_overtaken:
        await archive.catch_up()

    go_on.set()
    await step
    assert (await run.record()).state == "succeeded"
    await archive.catch_up()
    assert archive.sql("SELECT state FROM toolq_calls ORDER BY turn") == [("failed",), ("succeeded",)]


@pytest.mark.parametrize("point", ["describe_run", "get_events", "get_calls", "get_entries"])
@pytest.mark.parametrize("conversation", ["ticket", None])
@pytest.mark.parametrize("how", ["erased", "moved by another"])
async def test_what_leaves_redis_while_it_is_read_holds_up_no_archiver(
    app, shop, archive, redis_server, point, conversation, how
):
    await shop.done(shop.agent.start("Hi", conversation=conversation, tenant="acme"))
    await shop.done(shop.agent.start("Hi", tenant="zeta"))
    step, go_on = await frozen_before(archive, point)
    if how == "erased":
        await app.delete_tenant("acme")
    else:
        await let_claims_lapse(app, redis_server)
        await archive.catch_up()

    go_on.set()
    await asyncio.wait_for(step, 10)
    assert archive.keys("run:*") == []
    tenants = archive.sql("SELECT tenant FROM toolq_runs ORDER BY tenant")
    assert tenants == ([("zeta",)] if how == "erased" else [("acme",), ("zeta",)])


async def test_a_conversation_that_goes_on_while_it_is_copied_stays(app, shop, archive):
    await shop.done(shop.agent.start("first", conversation="ticket"))
    await archive.archiver().step()  # its run
    step, go_on = await frozen_before(archive, "let_go_of_archived")
    await shop.done(shop.agent.start("second", conversation="ticket"))
    go_on.set()
    await step
    await archive.catch_up()
    assert len(await app.conversation("ticket").export()) == 4


async def test_a_late_result_finds_its_call_and_reaches_the_tables(app, archive, start):

    gate = threading.Event()

    @app.tool(effect="idempotent", timeout=0.2)
    def slow_at_first(call: Call) -> str:
        """Its first attempt is given up."""
        return "late" if call.attempt == 1 and gate.wait(30) else "prompt"

    start()
    await archive.turn_on()
    run = await slow_at_first.start({})
    assert (await run.result(timeout=30)).output == "prompt"
    await archive.catch_up()
    gate.set()

    async def is_there():
        await archive.catch_up()
        return archive.sql("SELECT result, late_result FROM toolq_calls") == [('"prompt"', '"late"')]

    await until(is_there)
    assert archive.keys("run:*") == []


@pytest.mark.parametrize("is_billed", [True, False])
async def test_a_late_bill_finds_its_run_and_reaches_the_tables(app, archive, is_billed):
    await archive.turn_on()
    store = JobStore(app.name, app.settings, "frozen")
    run = await app.agent("agent", model="anthropic:scripted").start("Go", id="job", tenant="acme")
    assert await store.claim_turn("job:turn:0", "token", "", 0)
    await run.cancel()
    await archive.catch_up()

    bill = Bill("anthropic:scripted", Usage(100, 10), requests=1, cost=7) if is_billed else None
    for _ in range(2):  # as when a reply is lost
        await store.release_turn("job:turn:0", "token", Setback.HANDBACK, bill=bill)
    await store.close()
    await archive.catch_up()
    assert archive.keys("run:*") == []
    assert archive.sql("SELECT input_tokens, cost_nanodollars FROM toolq_runs") == [
        (100, 7) if bill else (0, 0)
    ]
    assert (await app.usage(tenant="acme")).total.requests == is_billed


async def test_a_delayed_run_that_was_only_being_given_its_agent_awaits_no_bill(app, archive):
    await archive.turn_on()
    store = JobStore(app.name, app.settings, "killed")
    run = await app.agent("agent", model="anthropic:scripted").start("Go", id="job", delay=0.01)

    async def claim():
        await store.upkeep()
        return await store.claim_turn("job:turn:0", "token", "", 0)

    assert (await until(claim)).run.pin is None
    await store.close()
    await run.cancel()
    await archive.catch_up()
    assert archive.keys("run:*") == []


async def test_tenants_that_delete_conversations_of_one_name_each_erase_their_own(app, shop, archive):
    await shop.done(shop.agent.start("secret of acme", conversation="ticket", tenant="acme"))
    await archive.catch_up()
    await app._client.store().decide("delete_conversation", "Conversation", "ticket")  # and its caller dies
    await shop.done(shop.agent.start("secret of zeta", conversation="ticket", tenant="zeta"))

    await app.conversation("ticket", tenant="zeta").delete()
    assert (await app.status()).archive.erasures == 0
    assert "secret" not in dump_of(archive.url)


@on_both
@pytest.mark.parametrize("what", ["conversation", "tenant"])
async def test_an_archiver_in_flight_brings_back_nothing_that_is_deleted(app, shop, archive, what):
    whose = {"conversation": "ticket", "tenant": "acme"}
    await shop.done(shop.agent.start("secret one", id="archived", **whose))
    await archive.catch_up()
    await shop.done(shop.agent.start("secret two", id="in-flight", **whose))
    step, go_on = await frozen_before(archive, "write")

    await (app.conversation("ticket").delete() if what == "conversation" else app.delete_tenant("acme"))
    go_on.set()
    await step

    assert not any(word in dump_of(archive.url) for word in ("secret", "ticket", "acme"))
    assert archive.keys("taken:*") == archive.keys("archive:*") == archive.keys("erasures") == []
    with pytest.raises(NotFound):
        await app.conversation("ticket").export()
    await shop.done(shop.agent.start("anew", id="archived", **whose))
    await archive.catch_up()
    assert len(await app.conversation("ticket").export()) == 2


@pytest.mark.parametrize("what", ["conversation", "tenant"])
async def test_an_archiver_finishes_a_deletion_whose_caller_died(app, shop, archive, what):
    await shop.done(shop.agent.start("secret", conversation="ticket", tenant="acme"))
    await shop.done(shop.agent.start("kept", conversation="other", tenant="zeta"))
    await archive.catch_up()
    store = app._client.store()
    if what == "conversation":
        await store.decide("delete_conversation", "Conversation", "ticket")
    else:
        await store.link.send("begin_erasing_tenant", None, id="acme")
    assert (await app.status()).archive.erasures == 1

    await store.skip_ahead(2 * app.settings.lease_seconds)
    await archive.archiver().step()
    assert (await app.status()).archive.erasures == 0
    assert "secret" not in dump_of(archive.url)
    assert len(await app.conversation("other").export()) == 2


async def test_one_that_comes_late_to_a_deletion_leaves_the_tenants_new_work(app, shop, archive):
    store = app._client.store()
    await store.link.send("begin_erasing_tenant", None, id="acme")
    [begun] = (await erasure.under_way(store)).erasures
    await erasure.finish(store, begun)
    await shop.done(shop.agent.start("anew", conversation="ticket", tenant="acme", id="new"))

    await erasure.finish(store, begun)
    assert (await app.usage(tenant="acme")).total.requests == 1
    await store.link.send("survey_runs", None, label="tenant", id="acme", after=0)  # which may yet be refused
    await erasure.finish(store, begun)
    await store.link.send("release_tenant", None, id="acme")
    assert len(await app.run("new").messages()) == 2


async def test_an_archived_run_does_not_read_the_conversation_that_has_taken_its_name(app, shop, archive):
    await app.execute(own_reply("look a"), id="own", conversation="ticket", tenant="acme", timeout=30)
    await archive.catch_up()
    await app._client.store().decide("delete_conversation", "Conversation", "ticket")  # and its caller dies
    await shop.done(shop.agent.start("secret of zeta", conversation="ticket", tenant="zeta"))

    with pytest.raises(NotFound):
        await app.run("own", tenant="acme").messages()
    await app.conversation("ticket").delete()


async def test_nothing_expires_unarchived_though_the_workers_lack_the_setting(
    app, archive, configure, start, model, redis_server
):
    configure(retention_seconds=3600)
    shop = Shop(app, start, model)
    await shop.done(shop.ask(("settle", {"invoices": ["A"]}), conversation="before"))
    await archive.turn_on(archive_after_seconds=10**6)
    await shop.done(shop.ask(("settle", {"invoices": ["B"]}), conversation="after"))

    names = [
        name
        for kind in ("run", "events", "history", "conversation", "tree", "ledger")
        for name in archive.keys(f"{kind}:*")
    ]
    prefix = app._client.store().link.address.prefix
    assert {redis_server.client.pttl(prefix + name) for name in names} == {-1}
    await app._client.store().skip_ahead(7200)
    await app._client.store().upkeep()
    assert len((await app.runs()).runs) == 2


@on_both
async def test_the_archive_has_a_retention_of_its_own(app, shop, archive):
    await archive.turn_on(archive_retention_seconds=30 * 86_400)
    for conversation in ("old", "continued"):
        await shop.done(shop.ask(("settle", {"invoices": [conversation]}), conversation=conversation))
    await archive.catch_up()
    await app._client.store().skip_ahead(20 * 86_400)
    await shop.done(shop.agent.start("more", conversation="continued", id="recent"))
    await archive.catch_up()

    await app._client.store().skip_ahead(11 * 86_400)
    await archive.archiver().step()
    assert archive.sql("SELECT id FROM toolq_runs") == [("recent",)]
    assert archive.sql("SELECT count(*) FROM toolq_calls") == [(0,)]
    assert archive.sql("SELECT name FROM toolq_conversations") == [("continued",)]
    assert len(await app.conversation("continued").export()) == 6
    with pytest.raises(NotFound):
        await app.conversation("old").export()


async def test_a_run_that_is_resolved_past_that_retention_is_kept_while_its_id_is_taken(app, shop, archive):
    await archive.turn_on(archive_retention_seconds=30 * 86_400)
    run = await shop.done(shop.pay.start({"invoice": "lost"}, id="job"))
    await app._client.store().skip_ahead(31 * 86_400)
    await app.call("job:1:0").fail("Not in the bank.", by="omar")
    await archive.catch_up()
    await archive.archiver().step()
    assert archive.keys("taken:*") == ["taken:job"]
    assert (await run.calls())[0].resolution.by == "omar"

    await app._client.store().skip_ahead(app.settings.retention_seconds + 1)
    await archive.archiver().step()
    assert archive.sql("SELECT id FROM toolq_runs") == []


@on_both
async def test_whatever_a_model_calls_a_tool_is_archived(app, shop, archive):
    run = await shop.done(shop.ask(("no\0such", {"a": "\0"}), ("look", {"what": 10**30}), ("", {})))
    before = await everything_about(app)
    await archive.catch_up()
    assert archive.keys("run:*") == []
    assert await everything_about(app) == before
    assert (await run.calls())[0].tool == "no\0such"


async def test_a_damaged_run_holds_up_no_other(app, shop, archive, redis_server):
    for id in ("damaged", "sound"):
        await shop.done(shop.look.start({"what": id}, id=id))
    redis_server.client.hset(
        f"{app._client.store().link.address.prefix}run:damaged", "title", b"\xffnonsense"
    )
    with pytest.raises(ToolqError, match="run 'damaged' cannot be archived"):
        await archive.archiver().step()
    assert archive.keys("run:*") == ["run:damaged"]


async def test_a_new_store_takes_over_an_archive_only_when_told_to(app, shop, archive, tmp_path):
    await shop.done(shop.agent.start("first", conversation="ticket", id="job"))
    await archive.catch_up()
    with RedisServer(tmp_path / "new") as redis:
        new = App(app.name, **app.settings.model_dump() | {"redis_url": redis.url})
        other = Archive(new, archive.url, redis.client)
        with pytest.raises(ConfigurationError, match="toolq archive APP adopt"):
            await other.turn_on()

        await adopt(new._client.store())
        assert len(await new.conversation("ticket").export()) == 2
        agent = new.agent("agent", model="anthropic:scripted")
        with pytest.raises(Conflict, match="adopted"):  # the secret of its digests was lost with the store
            await agent.start("first", conversation="ticket", id="job")
        await agent.start("second", conversation="ticket", id="next")
        assert [(run.id, run.state) for run in (await new.runs()).runs] == [
            ("next", "running"),
            ("job", "succeeded"),
        ]
        await other.close()
        await new.close()


async def test_a_newer_schema_and_another_database_are_refused(app, shop, archive, tmp_path):
    archive.sql("UPDATE toolq_schema SET version = 2")
    with pytest.raises(ConfigurationError, match="schema version 2"):
        await archive.archiver().step()
    app.settings = app.settings.model_copy(update={"archive_url": f"sqlite:///{tmp_path}/other.db"})
    with pytest.raises(ConfigurationError, match=r"archive\.db, and .*other\.db is not that database"):
        await archive.archiver().step()
