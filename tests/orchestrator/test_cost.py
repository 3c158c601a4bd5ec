"""What a run costs, however its requests end, and the `max_cost` that bounds it."""

import threading
from decimal import Decimal

import pytest

from tests.support.proxy import Proxy
from tests.support.waiting import until
from toolq import App, Call, ConfigurationError, Conflict, InvalidInput, Price, RunFailed
from toolq.store import link
from toolq_sandbox.model import HttpError, Turn, Usage, call
from toolq_sandbox.stack import Stack

DIME = Usage(100_000)  # at PRICE
PRICE = Price(input=1, output=10, cache_read=0.1, cache_write=2)


@pytest.fixture
def priced(app):
    return app.model("anthropic:scripted", price=PRICE)


@pytest.fixture
def ran(app):
    ran = []
    app.tool(lambda: ran.append(1), name="pay", description="Pay.")
    return ran


async def failure_of(run):
    with pytest.raises(RunFailed) as failed:
        await run.result(timeout=30)
    return failed.value


async def bills(run, kind):
    return [event.data async for event in run.events() if event.type == kind]


async def test_each_turn_records_its_model_tokens_and_cost_on_every_api(app, start, ran, api):
    script = Turn(calls=[call("pay")], usage=Usage(1000, 10, 600, 300)), Turn("Done", usage=Usage(2000, 5))
    run = await start(*script, model=app.model(f"{api}:scripted", price=PRICE)).start("Go")

    assert (await run.result(timeout=30)).cost == (await run.record()).cost == Decimal("0.00291")
    first, second = await bills(run, "turn.ended")
    assert (first["model"], first["cost"], second["cost"]) == (f"{api}:scripted", "0.00086", "0.00205")
    assert list(first["usage"].values()) == [1000, 10, 600, 300]


@pytest.mark.parametrize(
    ("name", "cost"),
    [
        ("anthropic:claude-haiku-4-5", Decimal("0.1")),
        ("anthropic:scripted", None),
        ("openai-chat:gpt-5", None),
    ],
)
async def test_a_listed_price_is_used_but_not_for_a_compatible_server_and_unknown_is_not_zero(
    start, name, cost
):
    run = await start(Turn("Done", usage=DIME), model=name).start("Go")

    assert (await run.result(timeout=30)).cost == cost


async def test_a_reply_with_no_usage_has_an_unknown_cost_which_ends_a_run_under_a_budget(start, priced, ran):
    run = await start(Turn(calls=[call("pay")], usage=Usage()), model=priced, max_cost=1).start("Go")

    failure = await failure_of(run)
    assert (failure.reason, ran, (await run.record()).cost) == ("max_cost", [], None)
    assert "unknown" in failure.message


async def test_requests_that_are_cut_off_or_refused_count_as_far_as_they_reported(app, start, priced):
    script = HttpError(503), Turn("Wel", usage=DIME, cut=True), Turn("No", stop="refusal", usage=DIME)
    run = await start(*script, model=priced).start("Go")

    assert (await failure_of(run)).reason == "refusal"
    # A stream's first event reports its input, and one token of output.
    assert [each.get("cost") for each in await bills(run, "turn.failed")] == [None, "0.10001", "0.10"]
    total = (await app.usage()).total
    assert (total.requests, total.cost, (await run.record()).cost) == (2, *[Decimal("0.20001")] * 2)


async def test_a_request_that_is_billed_and_fails_is_not_repeated_past_the_budget(start, model, priced):
    model.respond(lambda _: Turn("Wel", usage=DIME, cut=True))
    run = await start(model=priced, max_cost=0.15).start("Go")

    assert ((await failure_of(run)).reason, len(model.requests)) == ("max_cost", 2)


async def test_a_request_that_a_cancellation_breaks_off_counts(app, start, priced):
    gate = threading.Event()
    run = await start(Turn("Wel", usage=DIME, gate=gate), model=priced).start("Go")
    async for event in run.events():
        if event.type == "text":
            await run.cancel()

    async def cost():
        return (await run.record()).cost

    assert await until(cost) == (await app.usage()).total.cost == Decimal("0.10001")
    gate.set()


async def test_a_commit_whose_reply_is_lost_counts_once(app, model, redis_server, exits, priced, monkeypatch):
    proxy, lost = exits.enter_context(Proxy(redis_server)), []
    proxy.lose_reply = lambda request: b'"op":"commit_turn"' in request and not lost and not lost.append(1)
    behind = App(app.name, **app.settings.model_dump() | {"redis_url": proxy.url})
    behind.agent("agent", model=priced)
    model.script(Turn("Done", usage=DIME))
    evaluate, commits = link.call_or_evaluate, []

    async def watched(*arguments):
        reply = await evaluate(*arguments)
        commits.extend(
            each for each in arguments if isinstance(each, bytes) and b'"op":"commit_turn"' in each
        )
        return reply

    monkeypatch.setattr(link, "call_or_evaluate", watched)
    exits.enter_context(Stack(behind, model.environ))
    run = await app.agent("agent", model=priced).start("Go")

    await until(lambda: lost and commits)
    assert (await run.record()).cost == (await app.usage()).total.cost == Decimal("0.1")


@pytest.mark.slow
async def test_a_reply_that_comes_after_its_lease_is_lost_counts_once(
    app, model, redis_server, exits, priced, ran
):
    proxy, gate = exits.enter_context(Proxy(redis_server)), threading.Event()
    behind = App(app.name, **app.settings.model_dump() | {"redis_url": proxy.url})
    behind.agent("agent", model=priced)
    model.script(Turn(calls=[call("pay")], usage=DIME, gate=gate), Turn("Done", usage=DIME))
    exits.enter_context(Stack(behind, model.environ))
    run = await app.agent("agent", model=priced, tools=app.tools).start("Go")
    await until(lambda: model.requests)
    proxy.cut()
    gate.set()
    exits.enter_context(Stack(app, model.environ))
    assert (await run.result(timeout=30)).cost == Decimal("0.1")

    proxy.mend()

    async def has_both():
        return (await run.record()).cost == Decimal("0.2")

    await until(has_both)
    assert ((await app.usage()).total.cost, ran) == (Decimal("0.2"), [])


async def test_summaries_count_and_can_spend_the_budget(app, start, model, priced):
    model.respond(lambda _: Turn("A long answer. " * 400, usage=DIME))
    frugal = app.agent("frugal", model=priced, compact_at=1000, max_cost=1e-6)
    agent = start(model=priced, compact_at=1000)
    await (await agent.start("One", conversation="c")).result(timeout=30)
    run = await agent.start("Two", conversation="c")

    cost = (await run.result(timeout=30)).cost
    summaries = sum(Decimal(each["cost"]) for each in await bills(run, "turn.compacted"))
    assert cost == Decimal("0.1") + summaries > Decimal("0.1")
    stopped = await frugal.start("Three", conversation="c")
    assert (await failure_of(stopped)).reason == "max_cost"
    assert (len(await bills(stopped, "turn.compacted")), (await stopped.record()).turns) == (1, 0)


async def test_max_cost_stops_a_run_exactly_and_a_retry_renews_it(start, model, priced, ran):
    model.respond(lambda _: Turn(calls=[call("pay")], usage=DIME))
    run = await start(model=priced, max_cost=0.8).start("Go")  # eight floats of 0.1 come to less

    failure = await failure_of(run)
    assert (failure.reason, failure.message) == ("max_cost", "It reached the agent's max_cost of $0.80.")
    assert (len(model.requests), len(ran)) == (8, 7)
    await run.retry()
    await failure_of(run)
    assert (await run.record()).cost == Decimal("1.6")


async def test_an_answer_that_is_paid_for_is_kept(start, priced):
    run = await start(Turn("Done", usage=DIME), model=priced, max_cost=0.01).start("Go")

    assert (await run.result(timeout=30)).text == "Done"


async def test_children_spend_their_parents_budget_and_are_counted_once(app, start, model, priced, ran):
    child = app.agent("child", model=priced, tools=[app.tools["pay"]]).as_tool("Works.")
    model.respond(
        lambda r: Turn(
            calls=[call("pay") if r.prompt == "Work" else call("child", prompt="Work")], usage=DIME
        )
    )
    run = await start(model=priced, tools=[child], max_cost=0.3).start("Go")

    assert (await failure_of(run)).reason == "max_cost"
    (below,) = await run.descendants()
    assert (below.reason, below.cost, (await run.record()).cost) == (
        "max_cost",
        Decimal("0.2"),
        Decimal("0.4"),
    )
    assert [(row.agent, row.requests) for row in (await app.usage("agent")).rows] == [
        ("agent", 2),
        ("child", 2),
    ]


@pytest.mark.parametrize("max_cost", [None, 5])
async def test_a_step_on_an_unpriced_model_makes_the_total_unknown_or_is_refused_under_a_budget(
    app, start, model, priced, max_cost
):
    child = app.agent("child", model="anthropic:unlisted")

    @app.tool(effect="steps")
    async def delegate(call: Call) -> str:
        """Delegate."""
        return await call.step("ask", child, "Work")

    model.respond(lambda r: Turn("Done", usage=DIME) if r.turn or r.prompt == "Work" else call("delegate"))
    run = await start(model=priced, max_cost=max_cost).start("Go")

    cost, (below,) = (await run.result(timeout=30)).cost, await run.descendants()
    if max_cost:
        assert (below.reason, len(model.requests)) == ("configuration", 2)
        assert cost > 0 and "'anthropic:unlisted'" in below.error
    else:
        assert (cost, below.cost) == (None, None)


async def test_a_fallback_is_billed_at_its_own_price(app, start, priced):
    spare = app.model("openai:spare", price=Price(input=3, output=0))
    run = await start(HttpError(529), Turn("Done", usage=DIME), model=[priced, spare]).start("Go")

    assert (await run.result(timeout=30)).cost == Decimal("0.3")
    assert [row.model for row in (await app.usage("model")).rows] == ["openai:spare"]


async def test_max_cost_is_refused_if_any_model_under_it_has_no_price(app, priced):
    unpriced = app.agent("unpriced", model="openai:unlisted")
    middle = app.agent("middle", model=priced, tools=[unpriced.as_tool("Works.")])
    for options in (
        {"model": [priced, "openai:unlisted"]},
        {"model": priced, "tools": [middle.as_tool("Asks.")]},
    ):
        with pytest.raises(ConfigurationError, match=r"price of 'openai:unlisted'.*price=Price"):
            app.agent("boss", max_cost=1, **options)
    for startable in (middle, app.tools["middle"]):
        with pytest.raises(InvalidInput, match="price of 'openai:unlisted'"):
            await anext(startable.batch(["Go"], id="b", max_cost=1))
    assert await app.batches() == []


@pytest.mark.parametrize("bad", [0, -1, float("nan"), float("inf"), "$2", True, 1e9])
def test_a_budget_that_is_no_amount_is_refused(bad):
    app = App("shop")
    with pytest.raises(ConfigurationError, match="max_cost of agent 'a' must be a number of dollars"):
        app.agent("a", model="anthropic:x", max_cost=bad)
    with pytest.raises(InvalidInput, match="max_cost must be a number of dollars"):
        app.agent("a", model="anthropic:x").batch(["Go"], id="b", max_cost=bad)


async def test_a_batch_starts_nothing_past_its_max_cost_which_later_passes_keep(app, start, model, priced):
    model.respond(lambda _: Turn("Done", usage=DIME))
    agent = start(model=priced)

    async def results(**options):
        return [each async for each in agent.batch(list("abcdef"), id="b", **options)]

    for options in ({"max_cost": 0.4}, {}):
        *_, last = await results(**options)
        record = await app.batch("b").record()
        assert (record.state, record.cost, record.started) == ("out_of_budget", Decimal("0.4"), 4)
        assert last.error == "The batch's budget of $0.40 is spent."
    assert [each.run.cost for each in await results(max_cost=1)] == [Decimal("0.1")] * 6


async def test_a_batch_whose_cost_becomes_unknown_stops(app, start, model, priced):
    model.respond(lambda _: Turn("Done", usage=Usage()))
    agent = start(model=priced)

    *_, last = [each async for each in agent.batch(list("abc"), id="b", max_cost=9, concurrency=1)]

    assert (len(model.requests), (await app.batch("b").record()).cost) == (1, None)
    assert "unknown" in last.error
    with pytest.raises(Conflict, match="so far is unknown"):
        await anext(agent.batch(list("abc"), id="b", max_cost=99))
