"""The edges of a run's budgets."""

import pytest

from toolq import RunFailed
from toolq_sandbox.model import HttpError, Turn, Usage, call


@pytest.fixture
def ran(app):
    ran = []

    @app.tool
    async def pay() -> None:
        """Pay."""
        ran.append(1)

    return ran


async def reason_of_failure(run):
    with pytest.raises(RunFailed) as failed:
        await run.result(timeout=30)
    return failed.value.reason


async def test_a_run_may_use_its_budgets_to_the_full_and_keeps_an_answer_that_is_paid_for(start, ran):
    script = [HttpError(503), Turn(calls=[call("pay")] * 2, usage=Usage(99)), Turn("Done", usage=Usage(500))]
    run = await start(*script, max_turns=2, max_calls=2, max_total_tokens=100).start("Go")

    assert ((await run.result(timeout=30)).text, len(ran)) == ("Done", 2)


async def test_a_turn_that_would_pass_the_call_budget_runs_none_of_its_calls(start, ran):
    run = await start([call("pay")] * 3, max_calls=2).start("Go")

    assert (await reason_of_failure(run), ran) == ("max_calls", [])
    assert [each.state for each in await run.calls()] == ["cancelled"] * 3


async def test_cached_tokens_count_once_on_every_api(start, model, ran, api):
    model.respond(lambda _: Turn(calls=[call("pay")], usage=Usage(90, 10, cache_read_tokens=80)))
    run = await start(api=api, max_total_tokens=300).start("Go")

    assert await reason_of_failure(run) == "max_total_tokens"
    assert ((await run.record()).usage.total_tokens, len(ran)) == (300, 2)


async def test_each_run_and_each_resumption_has_a_budget_of_its_own(start, model, ran, api):
    model.respond(lambda _: Turn(calls=[call("pay")], usage=Usage(10)))
    agent = start(api=api, max_turns=2)
    run = await agent.start("Go", conversation="c")
    await reason_of_failure(run)

    await run.retry()
    await reason_of_failure(run)
    await reason_of_failure(await agent.start("Again", conversation="c"))

    assert (len(model.requests), len(ran), (await run.record()).usage.total_tokens) == (6, 3, 40)


async def test_corrections_of_an_answer_count_as_turns(start, model):
    model.respond(lambda _: call("final_answer", value="many"))
    run = await start(output=int, max_turns=2).start("Go")

    assert (await reason_of_failure(run), len(model.requests)) == ("max_turns", 2)
