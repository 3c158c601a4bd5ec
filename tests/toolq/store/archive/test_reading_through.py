"""What has moved to the archive reads as it did in Redis."""

import json

import pytest

from tests.support.archive import all_pages, everything_about, on_both
from tests.support.archived_shop import LONG, Shop
from toolq import App, ConfigurationError, Conflict, ModelCall, NotFound
from toolq.store import callers

slow = pytest.mark.slow


@pytest.fixture
def shop(app, start, model):
    return Shop(app, start, model)


@pytest.mark.parametrize("url", ["sqlite", pytest.param("postgresql", marks=slow)], indirect=True)
async def test_existing_work_moves_whole_and_reads_the_same(app, shop, archive):
    await shop.do_everything()
    before = await everything_about(app)

    await (await archive.turn_on()).catch_up()

    kinds = {key.partition(":")[0] for key in archive.keys("*")}
    assert not kinds & {
        "run",
        "events",
        "history",
        "conversation",
        "tree",
        "runs",
        "pins",
        "decided",
        "ledger",
    }
    assert len(archive.keys("taken:*")) == len(before["runs"]) - 1  # toolq made one of the ids
    assert await everything_about(app) == before

    [paid] = archive.sql("SELECT arguments, result FROM toolq_calls WHERE id = 'second:1:1'")
    assert list(map(json.loads, paid)) == [{"invoice": "A"}, {"receipt": "R-A"}]
    [(prompt, result)] = archive.sql(
        "SELECT prompt, result FROM toolq_runs, toolq_calls "
        "WHERE toolq_runs.id = 'first' AND toolq_calls.id = 'second:1:0'"
    )
    assert json.loads(prompt) == json.loads(result) == LONG
    assert archive.sql(
        "SELECT call_id, kind, action, decided_by, reason FROM toolq_decisions ORDER BY 1"
    ) == [
        ("edited:1:0", "approval", "approved", "eve", "Less."),
        ("lost:1:0", "resolution", "failed", "omar", "Not in the bank."),
        ("refund:1:0", "approval", "approved", "dana", "Checked №5"),
    ]


@slow
@on_both
async def test_pages_filters_and_searches_span_both_places(app, shop, archive):
    await archive.turn_on()
    for number in range(12):
        run = await shop.look.start({"what": f"item{number}"}, id=f"r{number}", tenant="ab"[number % 2])
        await run.result(timeout=30)
        if number == 3:
            await shop.look.start({"what": "later"}, id="waits", tenant="a", delay=3600)
        if number in (2, 5, 9):
            await shop.refunded(number * 111, id=f"d{number}", tenant="a")
        if number == 7:
            await archive.catch_up()
    everyone = [
        "r11",
        "r10",
        "d9",
        "r9",
        "r8",
        "r7",
        "r6",
        "d5",
        "r5",
        "r4",
        "waits",
        "r3",
        "d2",
        "r2",
        "r1",
        "r0",
    ]

    async def ids(finder=app, **filters):
        return [run.id for run in await all_pages(finder.runs, "runs", "before", **filters)]

    async def decided(finder=app, **filters):
        return [
            call.run_id for call in await all_pages(finder.calls, "calls", "after", decided=True, **filters)
        ]

    for limit in (1, 2, 5, 50):
        assert await ids(limit=limit) == everyone
        assert await decided(limit=limit) == ["d9", "d5", "d2"]
    assert await ids(tenant="b", tool="look", state="succeeded", limit=2) == [
        f"r{n}" for n in range(11, 0, -2)
    ]
    assert await ids(search="item1", limit=1) == ["r11", "r10", "r1"]
    assert await ids(search="r3:1:0") == ["r3"]
    assert await decided(search="dana 555") == ["d5"]
    assert await decided(kind="resolution") == []
    assert await app.count_calls(decided=True, tenant="a") == {"refund": 3}

    other = app.for_tenant("b")
    assert await ids(other, search="r2") == await decided(other) == []
    assert (await other.calls(decided=True)).total == 0
    for read in (other.run("r2").record, other.run("r2").calls, other.call("r2:1:0").record):
        with pytest.raises(NotFound):
            await read()

    first = await app.runs(limit=2)
    await archive.catch_up()  # between two pages
    assert [run.id for run in (await app.runs(before=first.next)).runs] == everyone[2:]


@slow
async def test_an_archived_id_starts_nothing_twice_and_gives_its_result(app, shop, archive):
    await archive.turn_on()
    named, unnamed = [await shop.done(shop.pay.start({"invoice": str(id)}, id=id)) for id in ("job", None)]
    await archive.catch_up()
    assert archive.keys("taken:*") == ["taken:job"]

    for run, invoice in ((named, "job"), (unnamed, "None")):
        again = await shop.pay.start({"invoice": invoice}, id=run.id)
        assert (await again.result()).output == {"receipt": f"R-{invoice}"}
        with pytest.raises(Conflict, match="another prompt"):
            await shop.pay.start({"invoice": "other"}, id=run.id)
        with pytest.raises(Conflict, match="another tenant"):
            await shop.pay.start({"invoice": invoice}, id=run.id, tenant="zeta")
    await shop.done(shop.pay.start({"invoice": "new"}, id="run_" + "0" * 20))
    assert shop.paid == ["job", "None", "new"]


@slow
async def test_a_start_whose_reply_was_lost_is_not_made_again_once_it_is_archived(app, shop, archive):
    await archive.turn_on()
    run = shop.pay._new_run({"invoice": "A"})
    store, start = app._client.store(), run.as_start(with_pin=False)
    assert await store.link.send("start_run", str, start=start) == "started"
    await app.run(run.record.id).result(timeout=30)
    await archive.catch_up()

    for is_new in (None, True):  # the reply may also be lost after the database has said that it is new
        assert (
            await store.link.send("start_run", str, start=start, is_resent=True, is_new=is_new) == "started"
        )
        assert archive.keys("run:*") == []


@slow
async def test_a_start_that_is_sent_again_under_a_callers_id_goes_by_its_marker_alone(
    app, shop, archive, redis_server
):
    await archive.turn_on()
    await shop.done(shop.pay.start({"invoice": "A"}, id="job"))
    await archive.catch_up()
    link, start = (
        app._client.store().link,
        shop.pay._new_run({"invoice": "A"}, id="job").as_start(with_pin=False),
    )
    assert await link.send("start_run", str, start=start, is_resent=True) == "exists"

    redis_server.client.delete(f"{link.address.prefix}taken:job")  # as after the retention period
    assert await link.send("start_run", str, start=start, is_resent=True) == "started"
    await app.run("job").result(timeout=30)
    assert shop.paid == ["A", "A"]


@slow
async def test_an_id_that_is_used_again_hides_the_earlier_run_from_all_but_sql(
    app, shop, archive, redis_server
):
    await archive.turn_on()
    await shop.done(shop.ask(("look", {"what": "a"}), ("look", {"what": "b"}), id="job", tenant="acme"))
    await archive.catch_up()
    redis_server.client.delete(
        f"{app._client.store().link.address.prefix}taken:job"
    )  # as after the retention period
    await shop.done(shop.look.start({"what": "c"}, id="job", tenant="zeta"))

    for _ in ("in Redis", "archived"):
        assert [run.tenant for run in (await app.runs()).runs] == ["zeta"]
        assert (await app.runs(tenant="acme", search="job")).runs == []
        with pytest.raises(NotFound):
            await app.call("job:1:1").record()
        await archive.catch_up()
    assert archive.sql("SELECT tenant FROM toolq_runs ORDER BY run_key") == [("acme",), ("zeta",)]


@slow
async def test_decisions_on_archived_work_are_answered_as_before(app, shop, archive):
    await archive.turn_on()
    run = await shop.refunded(5)
    await archive.catch_up()
    call = app.call(f"{run.id}:1:0")

    assert [await run.cancel(), await call.approve(), await call.complete("again")] == [False] * 3
    with pytest.raises(Conflict, match="dana"):
        await call.deny()
    with pytest.raises(Conflict, match="has not failed"):
        await run.retry()
    for id in (f"{run.id}:1:7", f"{run.id}:x:0", "nothing:1:0", "nonsense"):
        with pytest.raises(NotFound):
            await app.call(id).approve()
    assert archive.keys("run:*") == []


@slow
async def test_a_client_without_the_setting_or_with_another_database_says_so(app, shop, archive, tmp_path):
    await archive.turn_on()
    run = await shop.done(shop.look.start({"what": "a"}))
    await archive.catch_up()

    for url, words in (
        (None, "TOOLQ_ARCHIVE_URL is not set"),
        (f"sqlite:///{tmp_path}/b", "not this store's"),
    ):
        other = App(app.name, **app.settings.model_dump() | {"archive_url": url})
        for read in (other.run(run.id).record, other.runs, lambda other=other: other.delete_tenant("acme")):
            with pytest.raises(ConfigurationError, match=words):
                await read()
        assert (await other.runs(state="running")).runs == await other.attention() == []
        await other.close()


@slow
async def test_a_batch_is_run_again_from_the_archive(app, shop, archive):
    await archive.turn_on()
    items = [json.dumps([["pay", {"invoice": "A"}]]), json.dumps([["look", {"what": "broken"}]])]

    async def results():
        return sorted([(each.run.id, each.ok, each.text) async for each in shop.agent.batch(items, id="b")])

    first = await results()
    await archive.catch_up()

    assert await results() == first
    assert shop.paid == ["A"]
    assert [run.id for run in (await app.runs(problems_in="b")).runs] == [first[1][0]]
    assert len((await app.runs(batch="b")).runs) == 2


@slow
async def test_an_adapters_resume_and_an_mcp_callers_task_find_their_results(app, shop, archive):
    await archive.turn_on()
    options = {
        "id": "thread:call-1",
        "conversation": "thread",
        "by_model": ModelCall(id="call-1", reply="one"),
    }
    told = await (await shop.pay.start({"invoice": "A"}, **options)).result_for_model(timeout=30)
    store, caller, task = (
        app._client.store(),
        callers.Caller("desk"),
        shop.pay._new_run({"invoice": "B"}, id="mcp_1"),
    )
    task.record.caller = callers.as_stored(caller.name)
    await store.start(task)
    await app.run("mcp_1").result(timeout=30)
    await archive.catch_up()
    assert archive.keys("run:*") == []

    assert await (await shop.pay.start({"invoice": "A"}, **options)).result_for_model(timeout=30) == told
    own = await callers.own_call(store, caller, "mcp_1")
    assert (own.is_over, (await store.call_record(own.call)).result) == (True, {"receipt": "R-B"})
    for other in (callers.Caller("other"), callers.Caller("desk", "zeta")):
        with pytest.raises(NotFound):
            await callers.own_call(store, other, "mcp_1")
    assert shop.paid == ["A", "B"]


async def test_an_own_loops_last_reply_needs_no_database(app, shop, archive, tmp_path):
    def reply(stop, **message):
        return {"choices": [{"finish_reason": stop, "message": {"role": "assistant", **message}}]}

    await archive.turn_on()
    pay = {"id": "a", "type": "function", "function": {"name": "pay", "arguments": '{"invoice": "A"}'}}
    await app.execute(reply("tool_calls", tool_calls=[pay]), id="t/1", tenant="acme")
    await archive.catch_up()
    assert archive.keys("run:*") == []
    app.settings = app.settings.model_copy(update={"archive_url": f"sqlite:///{tmp_path}/gone/archive.db"})

    assert await app.execute(reply("stop", content="Paid."), id="t/2") == []
    with pytest.raises(Conflict, match="none of its calls"):
        await app.execute(reply("stop", content="Paid."), id="t/1")
