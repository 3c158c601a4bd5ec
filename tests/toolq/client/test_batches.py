"""`agent.batch`: order, resuming, budgets and failures."""

import asyncio
from decimal import Decimal

import pytest
from pydantic import BaseModel
from structlog.testing import capture_logs

from tests.support.redis_server import RedisServer
from tests.support.waiting import until
from toolq import App, BatchItem, Call, Conflict, InvalidInput, NotFound, ToolError, blocking
from toolq_sandbox.model import HttpError, Turn, Usage, call
from toolq_sandbox.stack import Stack


def pay_then_answer(request):
    if request.turn == 0:
        return Turn(calls=[call("pay", invoice=request.prompt)], usage=Usage(40, 10))
    return Turn(f"{request.prompt} done", usage=Usage(40, 10))


@pytest.fixture
def paid(app, model):
    paid = []
    model.respond(pay_then_answer)

    @app.tool(approval=lambda arguments, call: arguments["invoice"].startswith("big"))
    async def pay(invoice: str, call: Call) -> dict:
        """Pay an invoice."""
        if invoice == "bad":
            raise ToolError("No such invoice.")
        paid.append(invoice)
        if invoice == "lost":
            raise KeyError("receipt")
        return {"context": call.context, "tenant": call.tenant}

    return paid


async def results(agent, items, id="b", **options):
    return [result async for result in agent.batch(items, id=id, **options)]


def with_ids(*names):
    return [BatchItem(name, id=name) for name in names]


async def stream(items):
    for item in items:
        yield item


@pytest.mark.parametrize("source", [list, iter, stream])
async def test_each_item_is_a_low_priority_run_with_its_own_context(app, start, paid, source):
    items = [BatchItem(f"i{n}", id=f"é/{n}", context={"n": n}, tenant=f"t{n}") for n in range(5)]
    done = await results(start(), source(items), concurrency=2)

    assert [(r.id, r.ok, r.text, r.calls[0].result) for r in done] == [
        (f"é/{n}", True, f"i{n} done", {"context": {"n": n}, "tenant": f"t{n}"}) for n in range(5)
    ]
    assert {(r.run.priority, r.run.batch) for r in done} == {("low", "b")}
    batch = await app.batch("b").record()
    assert (batch.agent, batch.total, batch.started, batch.succeeded, batch.tokens) == ("agent", 5, 5, 5, 500)


def test_sync_code_can_iterate(start, paid):
    assert [result.text for result in blocking(start().batch(["a", "b"], id="b"))] == ["a done", "b done"]


async def test_a_slow_item_holds_back_results_but_not_work_and_concurrency_is_bounded(app, start, model):
    running, most, ended = set(), [], []

    @app.tool
    async def pay(invoice: str) -> None:
        """The first ends only after all the others."""
        running.add(invoice)
        most.append(len(running))
        await until(lambda: invoice != "0" or len(ended) == 19)
        running.remove(invoice)
        ended.append(invoice)

    model.respond(pay_then_answer)
    done = await results(start(), map(str, range(20)), concurrency=3)

    assert [result.text for result in done] == [f"{n} done" for n in range(20)]
    assert (ended[-1], max(most) <= 3) == ("0", True)


async def test_items_that_await_approval_give_up_their_places(app, start, paid):
    batch = asyncio.create_task(results(start(), ["big1", "big2", "a", "b"], concurrency=1))
    await until(lambda: paid == ["a", "b"])
    first, second = await app.attention()
    await app.call(second.id).approve()
    await app.call(first.id).deny()

    assert [(r.text, r.ok) for r in await batch] == [
        ("big1 done", False),
        ("big2 done", True),
        ("a done", True),
        ("b done", True),
    ]


async def test_the_same_id_carries_on_and_a_new_one_starts_afresh(app, start, paid):
    agent, items = start(), [str(n) for n in range(30)]
    abandoned = agent.batch(items, id="b", concurrency=2)
    await anext(abandoned)
    await abandoned.aclose()
    assert (await app.batch("b").record()).started < 30

    assert [result.text for result in await results(agent, items)] == [f"{n} done" for n in items]
    assert sorted(paid) == sorted(items)
    await results(agent, items[:1], id="another")
    assert paid.count("0") == 2


async def test_two_passes_at_once_repeat_nothing(app, start, paid):
    agent, items = start(), [str(n) for n in range(20)]
    one, other = await asyncio.gather(results(agent, items), results(agent, items))

    assert [r.text for r in one] == [r.text for r in other] == [f"{n} done" for n in items]
    assert sorted(paid) == sorted(items)
    assert (await app.batch("b").record()).tokens == 2000


async def test_items_with_ids_may_be_reordered_and_added_to(app, start, paid):
    agent = start()
    await results(agent, with_ids("a", "b"))

    assert [r.text for r in await results(agent, with_ids("c", "b", "a"))] == ["c done", "b done", "a done"]
    assert sorted(paid) == ["a", "b", "c"]
    assert (await app.batch("b").record()).total == 3


@pytest.mark.parametrize(
    ("first", "second", "options", "cause"),
    [
        (["a", "b"], ["new", "a", "b"], {}, "Item 1 .* keep their order"),
        (iter(["a", "b"]), iter(["b", "a", "new"]), {}, "Item 1 .* keep their order"),
        (with_ids("a"), [*with_ids("new"), BatchItem("changed", id="a")], {}, "Item a has another prompt"),
        (with_ids("a"), [BatchItem("a", id="a", context={"x": 1})], {}, "Item a has another"),
        (with_ids("a"), [BatchItem("a", id="a", tenant="t")], {}, "Item a has another"),
        (["a"], with_ids("a"), {}, "knows its items by their position"),
        (["a"], ["a", "new"], {"dry_run": True}, "is a real run"),
    ],
)
async def test_a_changed_batch_is_refused_and_starts_nothing(app, start, paid, first, second, options, cause):
    agent = start()
    started = len(await results(agent, first))
    with pytest.raises(Conflict, match=cause):
        await results(agent, second, **options)
    assert len((await app.runs()).runs) == started


async def test_a_batch_belongs_to_one_agent(app, start, paid):
    await results(start(), ["a"])
    with pytest.raises(Conflict, match="belongs to the agent 'agent'"):
        await results(app.agent("other", model="anthropic:x"), ["a"])


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        (with_ids("a", "b", "a"), "Items 1 and 3 both have the id 'a'"),
        ([BatchItem("a", id=7), BatchItem("b", id="7")], "both have the id '7'"),
        (["a", BatchItem("b", id="b")], "only one has an id"),
        (["a", " "], "Item 2: The prompt is empty"),
        (["a", {"prompt": "b"}], "Item 2: A prompt is a string"),
        ([BatchItem("a", id="")], "Item 1: The id must be"),
        ("abc", "not str"),
        ({"a", "b"}, "A set has no order"),
    ],
)
async def test_a_bad_list_is_refused_before_any_run_starts(app, items, cause):
    with pytest.raises(InvalidInput, match=cause):
        await results(app.agent("agent", model="anthropic:x"), items)
    assert ((await app.runs()).runs, await app.batches()) == ([], [])


async def test_a_stream_gives_its_results_up_to_a_bad_item(start, paid):
    batch = start().batch(iter(with_ids("a", "b", "a", "c")), id="b")
    assert [(await anext(batch)).id, (await anext(batch)).id] == ["a", "b"]
    with pytest.raises(InvalidInput, match="both have the id"):
        await anext(batch)
    assert sorted(paid) == ["a", "b"]


async def test_long_ids_and_ids_that_could_run_together_stay_apart(start, paid):
    agent = start()
    for batch, item in (("a:b", "c"), ("a", "b:c"), ("x" * 200, "é" * 200), ("x" * 200, "é" * 199)):
        assert [result.ok for result in await results(agent, [BatchItem("p", id=item)], id=batch)] == [True]
    assert paid == ["p"] * 4


async def test_a_dry_run_records_writes_and_cannot_pass_for_the_real_one(app, start, paid):
    agent = start()
    (result,) = await results(agent, ["big"], dry_run=True)

    assert [(each.dry_run, each.arguments) for each in result.calls] == [(True, {"invoice": "big"})]
    with pytest.raises(Conflict, match="is a dry run"):
        await results(agent, ["big"])
    assert (paid, (await app.batch("b").record()).dry_run) == ([], True)


async def test_the_budget_holds_across_passes_until_it_is_raised(app, start, paid):
    agent, items = start(), [str(n) for n in range(12)]
    first = await results(agent, items, max_total_tokens=500)

    assert [result.state for result in first] == ["succeeded"] * 5 + ["not_started"] * 7
    assert first[-1].error == "The batch's budget of 500 tokens is spent."
    assert [result.state for result in await results(agent, items)] == [result.state for result in first]
    assert all(result.ok for result in await results(agent, items, max_total_tokens=5000))
    assert sorted(paid) == sorted(items)


async def test_runs_that_await_approval_count_against_the_budget(app, start, paid):
    async def has_counted():
        return (await app.batches()) and (await app.batch("b").record()).tokens == 200

    batch = asyncio.create_task(results(start(), [f"big{n}" for n in range(10)], max_total_tokens=200))
    await until(has_counted)
    for waiting in await app.attention():
        await app.call(waiting.id).approve()

    assert [result.state for result in await batch] == ["succeeded"] * 4 + ["not_started"] * 6
    assert (await app.batch("b").record()).tokens == 400


async def test_failures_are_rerun_alone_and_repeat_no_call(app, start, model, paid):
    model.respond(lambda r: HttpError(400) if (r.prompt, r.turn) == ("b", 1) else pay_then_answer(r))
    agent = start()
    assert [result.state for result in await results(agent, ["a", "b"])] == ["succeeded", "failed"]

    model.respond(pay_then_answer)
    assert [result.state for result in await results(agent, ["a", "b"])] == ["succeeded", "failed"]
    again = await results(agent, ["a", "b", "c"], retry_failed=True)

    assert [result.state for result in again] == ["succeeded", "succeeded", "not_started"]
    assert sorted(paid) == ["a", "b"]
    batch = await app.batch("b").record()
    assert (batch.succeeded, batch.failed, batch.tokens) == (2, 0, 200)
    with pytest.raises(NotFound):
        await results(agent, ["a"], id="mistyped", retry_failed=True)


async def test_an_answer_does_not_hide_a_failed_or_unknown_call(start, paid):
    done = await results(start(), ["a", "bad", "lost"])
    assert [(r.state, r.ok, [each.state for each in r.problems]) for r in done] == [
        ("succeeded", True, []),
        ("succeeded", False, ["failed"]),
        ("succeeded", False, ["unknown"]),
    ]


async def test_a_failed_call_that_the_model_corrected_is_no_problem(start, paid):
    (result,) = await results(start(call("pay", invoice="bad"), call("pay", invoice="a"), "Done"), ["Go"])
    assert (result.ok, [each.state for each in result.calls]) == (True, ["failed", "succeeded"])


async def test_a_cancelled_run_is_reported_and_stays_cancelled(app, start, paid):
    agent = start()
    batch = asyncio.create_task(results(agent, ["big"]))
    (waiting,) = await until(app.attention)
    await app.run(waiting.run_id).cancel()

    assert [(result.state, result.ok) for result in await batch] == [("cancelled", False)]
    assert [result.state for result in await results(agent, ["big"], retry_failed=True)] == ["cancelled"]
    assert (await app.batch("b").record()).cancelled == 1


async def test_typed_answers_keep_every_digit(start):
    class Total(BaseModel):
        amount: Decimal

    agent = start(call("final_answer", amount="12345678901234567.10"), output=Total)
    assert [result.output for result in await results(agent, ["Go"])] == [
        Total(amount="12345678901234567.10")
    ]


async def test_an_expired_run_is_never_started_again(app, start, configure, paid, redis_server):
    configure(retention_seconds=1.5)
    agent, items = start(), ["a", "big"]
    abandoned = agent.batch(items, id="b")
    await anext(abandoned)
    (waiting,) = await until(app.attention)
    await abandoned.aclose()
    await until(lambda: not redis_server.client.exists(f"toolq:{app.name}:run:batch:b:1"))

    resumed = agent.batch(items, id="b")
    expired = await anext(resumed)
    assert (expired.state, expired.run, "expired" in expired.error) == ("succeeded", None, True)
    await app.call(waiting.id).approve()
    assert [result.state async for result in resumed] == ["succeeded"]

    await until(lambda: not redis_server.client.exists(f"toolq:{app.name}:batch-items:b"))
    with pytest.raises(Conflict, match="has expired"):
        await results(agent, items)
    assert paid == ["a", "big"]


async def test_batches_are_listed_newest_first_in_pages(app, start, paid):
    agent = start()
    for id in "xyz":
        await results(agent, ["a"], id=id)
    assert await results(agent, [], id="empty") == []

    assert [batch.id for batch in await app.batches(limit=2)] == ["z", "y"]
    assert [batch.id for batch in await app.batches(before="y")] == ["x"]
    with pytest.raises(NotFound):
        await app.batch("empty").record()


async def test_a_batch_outlasts_a_restart_of_redis(tmp_path, model):
    model.respond(lambda request: request.prompt)
    with RedisServer(tmp_path, "--appendonly", "yes", "--appendfsync", "always") as server:
        app = App("restart", redis_url=server.url, lease_seconds=2, redis_patience_seconds=0.1)
        agent, items = app.agent("agent", model="anthropic:x"), [str(n) for n in range(20)]
        with Stack(app, model.environ), capture_logs() as logs:
            batch = agent.batch(items, id="b", concurrency=2)
            first = await anext(batch)
            server.kill()
            await until(lambda: any("The batch waits. Cannot reach Redis" in line["event"] for line in logs))
            server.start()
            assert [first.text, *[result.text async for result in batch]] == items
        await app.close()
