"""A batch's record says what its results do."""

import dataclasses
import json

import pytest

from tests.support.waiting import until
from toolq import BatchItem, Conflict, NotFound, ToolError
from toolq_sandbox.model import HttpError, Turn, Usage, call


def follow(request):
    """The prompt lists what each turn's call comes to."""
    turns = json.loads(request.prompt)
    if request.turn == len(turns):
        return Turn("Done", usage=Usage(100, 0))
    hows = turns[request.turn].split()
    return HttpError(400) if hows == ["break"] else [call("work", how=how) for how in hows]


def work(how: str) -> None:
    """Work."""
    if how != "well":
        raise ToolError("No.") if how == "fail" else TimeoutError


async def test_its_ok_count_and_its_problems_are_the_results_and_follow_a_resolution(app, start, model):
    app.tool(work)
    model.respond(follow)
    stories = [["well"], ["fail"], ["fail", "well"], ["well", "fail"], ["lost"], ["break"], [], ["fail well"]]
    agent, batch = start(), app.batch("b")

    async def compare():
        results = [result async for result in agent.batch(list(map(json.dumps, stories)), id="b")]
        listed = {run.id for run in (await app.runs(problems_in="b")).runs}
        assert listed == {result.run.id for result in results if not result.ok}
        assert (await batch.record()).ok == sum(result.ok for result in results)
        return [result.ok for result in results]

    assert await compare() == [True, False, True, False, False, False, True, False]
    await app.call((await app.attention())[0].id).complete()
    assert ((await batch.record()).ok, (await batch.record()).state) == (4, "finished")
    assert sum(await compare()) == 4


async def test_it_says_that_it_is_out_of_budget_or_has_stopped(app, start, model):
    model.respond(follow)
    agent, prompts = start(), ["[]"] * 500

    assert [result async for result in agent.batch(prompts, id="spent", max_total_tokens=150)]
    results = agent.batch(prompts, id="left", concurrency=1)
    await anext(results)
    going = await app.batch("left").record()
    await results.aclose()

    states = {each.id: each.state for each in await app.batches()}
    assert (going.state, states) == ("running", {"spent": "out_of_budget", "left": "stopped"})


async def test_it_is_a_tenants_only_if_all_its_items_are(app, start, model):
    model.respond(follow)
    agent, acme = start(), app.for_tenant("acme")
    for id, tenants in {
        "own": ["acme", "acme"],
        "mixed": ["acme", "bolt", "acme"],
        "part": ["acme", None],
    }.items():
        assert [each async for each in agent.batch([BatchItem("[]", tenant=name) for name in tenants], id=id)]

    assert {each.id: each.tenant for each in await app.batches()} == {
        "own": "acme",
        "mixed": None,
        "part": None,
    }
    assert [each.id for each in await acme.batches()] == ["own"]
    assert (await acme.batch("own").record()).ok == 2
    with pytest.raises(NotFound):
        await acme.batch("mixed").record()


async def test_an_item_that_is_resolved_after_its_batch_expired_lets_no_other_start_again(
    app, start, model, configure, redis_server
):
    configure(retention_seconds=0.5)
    app.tool(work)
    model.respond(follow)
    agent, prompts = start(), ['["well"]', '["lost"]']
    assert [result.ok async for result in agent.batch(prompts, id="b")] == [True, False]
    before = await app.batch("b").record()
    await until(lambda: not redis_server.client.exists(f"toolq:{app.name}:batch-items:b"))

    await app.call((await app.attention())[0].id).complete()

    with pytest.raises(Conflict, match="has expired"):
        await anext(agent.batch(prompts, id="b"))
    assert await app.batch("b").record() == dataclasses.replace(before, ok=2)
