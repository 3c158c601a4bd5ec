"""An agent with several models moves on from one that is down, and its history goes with it."""

import json
import re

import pytest

from tests.support.files import PNG
from tests.support.gates import Gate
from tests.support.models import answer, at, everything_stored
from tests.support.waiting import until
from toolq import App, Image, RunFailed
from toolq.auth import Bearer, env
from toolq_sandbox.model import HttpError, Turn, call
from toolq_sandbox.model.seals import THOUGHT
from toolq_sandbox.stack import Stack

DOWN = HttpError(529)
SPENT = HttpError(429, body={"error": {"type": "insufficient_quota", "message": "Pay up."}})


@pytest.fixture
def paid(app):
    paid = []

    @app.tool
    async def pay(invoice: int) -> str:
        """Pay."""
        paid.append(invoice)
        return f"Paid {invoice}."

    return paid


def pays(invoice):
    return Turn(calls=[call("pay", invoice=invoice)], thinking=True)


async def why_it_waits(run):
    async def stalled():
        return (await run.record()).stalled

    return await until(stalled)


def thoughts(request):
    """How many signed pieces of reasoning it holds."""
    text = json.dumps(request.body)
    return text.count('"signature"') + text.count('"encrypted_content"') + text.count('"reasoning_content"')


@pytest.mark.parametrize(
    "second", ["anthropic", *(pytest.param(api, marks=pytest.mark.slow) for api in ("openai", "openai-chat"))]
)
async def test_a_run_moves_mid_way_and_stays_and_the_next_returns(
    app, start, model, other, paid, api, second
):
    agent = start(pays(1), DOWN, "Back", model=[f"{api}:first", at(app, other, second)])
    other.script(pays(2), pays(3), "Moved")

    assert await answer(agent, ["Pay", Image(PNG)], conversation="c") == "Moved"
    assert await answer(agent, "Again", conversation="c") == "Back"

    results = ["Paid 1.", "Paid 2.", "Paid 3."]
    assert (paid, [thoughts(request) for request in other.requests]) == ([1, 2, 3], [0, 1, 2])
    assert [result.text for result in other.requests[-1].all_results] == results
    last = model.requests[-1]
    assert ([result.text for result in last.all_results], last.prompts) == (results, ["Pay", "Again"])
    assert thoughts(last) == 0 and THOUGHT[:20] not in str(last.body)
    assert all(Image(PNG).base64 in str(request.body) for request in (last, other.requests[-1]))

    exported = await app.conversation("c").export()
    model.script("Imported")
    assert await answer(agent, history=exported) == "Imported"
    assert [result.text for result in model.requests[-1].all_results] == results


async def test_a_fallback_that_reads_no_pictures_costs_the_first_model_none(app, start, model, other):
    agent = start("Seen", DOWN, "Back", model=["anthropic:first", at(app, other, "openai-chat")])
    other.respond(lambda request: HttpError(400) if "image_url" in str(request.body) else "Blind")

    prompts = [Image(PNG), "Well?", "And now?"]
    assert [await answer(agent, each, conversation="c") for each in prompts] == ["Seen", "Blind", "Back"]
    assert Image(PNG).base64 in str(model.requests[-1].body)


async def test_a_blip_on_both_models_costs_the_first_none_of_its_reasoning(app, start, model, other, paid):
    agent = start(pays(1), DOWN, "Done", model=["anthropic:first", at(app, other, "openai")])
    other.script(DOWN)

    assert await answer(agent) == "Done"
    assert (model.requests[2].body, len(other.requests)) == (model.requests[1].body, 1)


@pytest.mark.parametrize(
    ("failure", "requests"),
    [(DOWN, 5), (SPENT, 1), (HttpError(402), 1), (HttpError(429, {"retry-after": "600"}), 1)],
    ids=["outage", "quota", "credit", "retry-after"],
)
async def test_the_fleet_learns_once(app, configure, start, model, other, exits, failure, requests):
    configure(backoff_seconds=60)
    agent = start(model=["anthropic:first", at(app, other)])
    exits.enter_context(Stack(app, model.environ))
    model.respond(lambda _: failure)
    other.respond(lambda _: "Second")

    assert {await answer(agent) for _ in range(8)} == {"Second"}
    assert len(model.requests) == requests


async def test_new_runs_return_once_a_probe_is_answered(app, start, model, other):
    agent, recovered = start(model=["anthropic:first", at(app, other)]), Gate()
    model.respond(lambda _: "First" if recovered.is_set() else SPENT)
    other.respond(lambda _: "Second")
    assert await answer(agent) == "Second"

    async def is_back():
        return await answer(agent) == "First"

    recovered.set()
    await until(is_back)
    assert [await answer(agent) for _ in range(3)] == ["First"] * 3
    assert not any(limit.is_stopped for limit in (await app.status()).limits)


async def test_a_spent_key_is_passed_over_and_other_keys_are_not(
    app, configure, start, model, other, redis_server
):
    configure(backoff_seconds=60)
    own = at(app, other, auth=Bearer(lambda call: f"sk-key-of-{call.tenant}"), headers={"x-own": "sk-header"})
    agent = start(model=[own, app.model("anthropic:own", extra={"metadata": {"user_id": "ours"}})])
    other.respond(lambda request: SPENT if "poor" in request.headers["authorization"] else "Theirs")
    model.respond(lambda _: "Ours")

    answers = [await answer(agent, tenant=tenant) for tenant in ("poor", "rich", "poor")]
    assert (answers, len(other.requests)) == (["Ours", "Theirs", "Ours"], 2)
    assert "sk-" not in str(model.requests[0].headers) and "metadata" not in other.requests[0].body
    assert "sk-" not in everything_stored(redis_server.client, app)


@pytest.mark.slow
async def test_with_every_model_down_a_run_waits_for_any(app, start, model, other):
    agent, recovered = start(model=["anthropic:first", at(app, other)]), Gate()
    model.respond(lambda _: DOWN)
    other.respond(lambda _: "Second" if recovered.is_set() else SPENT)
    runs = [await agent.start("Go") for _ in range(6)]

    async def all_say_why():
        return all(["answered" in ((await run.record()).stalled or "") for run in runs])

    await until(all_say_why)
    recovered.set()
    assert {(await run.result(timeout=30)).text for run in runs} == {"Second"}


async def test_it_fails_when_its_patience_ends_and_can_resume(app, configure, start, model, other):
    configure(model_patience_seconds=0)
    other.script(HttpError(503))
    run = await start(DOWN, "Back", model=["anthropic:first", at(app, other)]).start("Go")
    with pytest.raises(RunFailed, match="answered 503"):
        await run.result(timeout=30)

    await run.retry()
    assert (await run.result(timeout=30)).text == "Back"


@pytest.mark.parametrize("failure", [HttpError(400), HttpError(401)], ids=["refused", "key"])
async def test_a_mistake_on_the_first_model_is_not_hidden(app, start, other, failure):
    with pytest.raises(RunFailed, match=f"answered {failure.status}"):
        await answer(start(failure, model=["anthropic:first", at(app, other)]))
    assert other.requests == []


@pytest.mark.parametrize("key", ["wrong", env("UNSET_KEY")], ids=["wrong", "unset"])
async def test_a_fallback_with_a_bad_key_fails_no_run_that_can_wait(app, start, other, key):
    other.respond(lambda _: HttpError(401))
    assert (
        await answer(start(DOWN, "Back", model=["anthropic:first", at(app, other, auth=Bearer(key))]))
        == "Back"
    )


@pytest.mark.parametrize("window", [None, 100], ids=["refused", "too-long"])
async def test_what_only_a_fallback_refuses_fails_no_run_that_can_wait(app, start, other, window):
    other.window = window
    other.respond(lambda _: HttpError(400))

    assert await answer(start(DOWN, "Back", model=["anthropic:first", at(app, other)]), "Go " * 500) == "Back"


async def test_the_first_model_does_not_finish_a_summary_that_only_a_fallback_needed(
    app, start, model, other
):
    agent = start("Hello", "Yes", DOWN, "Back", model=["anthropic:first", at(app, other)])
    other.window = 100

    for prompt in ("Hi " * 300, "Well?", "Go " * 900):
        last = await answer(agent, prompt, conversation="c")

    assert (last, model.summaries, len(model.requests[-1].prompts)) == ("Back", [], 3)


@pytest.mark.parametrize("status", [403, 404])
async def test_one_request_that_a_fallback_turns_away_does_not_shut_it(app, configure, start, other, status):
    configure(backoff_seconds=60)
    other.script(HttpError(status))
    run = await start(DOWN, model=["anthropic:first", at(app, other)]).start("Go")

    assert str(status) in await why_it_waits(run)
    assert not any(limit.is_stopped for limit in (await app.status()).limits)


async def test_a_run_that_may_not_use_a_fallback_shuts_it_for_no_other(app, configure, start, model):
    configure(backoff_seconds=60)
    models = ["anthropic:claude-haiku-4-5", "openai-chat:gpt-5"]  # at this server, the second has no price
    free = app.agent("free", model=models)
    model.respond(lambda request: DOWN if request.format == "anthropic" else "Second")
    bounded = await start(model=models, max_cost=1).start("Go")

    assert "price" in await why_it_waits(bounded)
    assert not any(limit.is_stopped for limit in (await app.status()).limits)
    assert await answer(free) == "Second"


async def test_a_mistake_is_not_hidden_on_the_model_that_a_deploy_put_first(
    app, configure, model, other, exits
):
    configure(model_attempts=1)
    run = await app.agent("agent", model=at(app, other, name="old")).start("Go")
    deployed = App(app.name, **app.settings.model_dump())
    deployed.agent("agent", model="anthropic:new")
    model.respond(lambda _: HttpError(401))
    exits.enter_context(Stack(deployed, model.environ))

    with pytest.raises(RunFailed, match="answered 401"):
        await run.result(timeout=10)


async def test_replies_that_keep_breaking_off_move_a_run_and_run_nothing(app, start, model, other, paid):
    model.respond(lambda _: Turn("Paying", calls=[call("pay", invoice=1)], cut=True))
    other.script("Second")

    assert await answer(start(model=["anthropic:first", at(app, other)])) == "Second"
    assert (len(model.requests), paid) == (3, [])


async def test_a_paused_turn_stays_with_the_model_that_paused(app, start, other):
    other.script("Second")
    agent = start(Turn("Searching", stop="pause"), DOWN, model=["anthropic:first", at(app, other, "openai")])

    assert await answer(agent) == "Second"
    assert "Searching" not in str(other.requests[0].body)


async def test_a_fallback_keeps_to_its_own_rate(app, start, model, other):
    agent = start(model=["anthropic:first", at(app, other, rate="1/h")])
    model.respond(lambda _: DOWN)
    other.respond(lambda _: "Second")
    await answer(agent)
    run = await agent.start("Go")

    async def waits_for_the_rate():
        return (waiting := (await run.record()).waiting) and waiting.reason == "rate"

    await until(waits_for_the_rate)
    assert len(other.requests) == 1


@pytest.mark.slow
async def test_a_fallback_with_a_smaller_window_summarises_and_the_first_goes_on_from_that(
    app, start, model, other, paid, api
):
    wordy = [
        Turn(f"Step {number}. " * 250, [call("pay", invoice=number)], thinking=True) for number in range(6)
    ]
    agent = start(*wordy, DOWN, "Back", model=["anthropic:first", at(app, other, api)])
    other.window, other.summariser = 2_000, lambda _: "Invoices are being paid."
    other.script(pays(6), pays(7), pays(8), "Moved")

    assert await answer(agent, "Pay them all", conversation="c") == "Moved"
    assert await answer(agent, "Again", conversation="c") == "Back"

    last = model.requests[-1]
    assert "Invoices are being paid." in last.prompts[0]
    assert last.prompts[1:] == ["Pay them all", "Again"]
    assert (paid, last.all_results[-1].text, "Step 0." in str(last.body)) == (
        list(range(9)),
        "Paid 8.",
        False,
    )
    assert str(await app.conversation("c").export()).count("Paid ") == 9


async def test_a_conversation_that_keeps_changing_api_carries_few_stints_and_exports_whole(
    app, start, model, paid
):
    agents = [
        app.agent(api, model=f"{api}:m", tools=app.tools.values(), compact_at=1_500)
        for api in ("anthropic", "openai", "openai-chat")
    ]
    start()
    model.summariser, runs = lambda _: "Invoices are being paid.", []
    for number in range(12):
        model.script(pays(number), f"Done {number}. " * 200)
        runs.append(await agents[number % 3].start(f"Pay {number}", conversation="c"))
        await runs[-1].result(timeout=30)

    assert len((await app._client.store().history("Conversation", "c")).stints) <= 4
    for messages, count in ((await app.conversation("c").export(), 12), (await runs[8].messages(), 9)):
        assert [each["role"] for each in messages] == ["user", "assistant", "tool", "assistant"] * count
        assert [each["content"] for each in messages[2::4]] == [f"Paid {n}." for n in range(count)]


async def test_a_deploy_changes_the_vendor_of_a_living_conversation(app, model, exits, paid):
    old = app.agent("agent", model="anthropic:old", tools=app.tools.values(), max_turns=1)
    model.script(pays(1))
    with Stack(app, model.environ):
        with pytest.raises(RunFailed, match="max_turns"):
            await answer(old, "Pay", conversation="c")
        first = (await app.runs()).runs[0].id
    later = await old.start("Later", conversation="c", delay=0.01)
    deployed = App(app.name, **app.settings.model_dump())
    deployed.agent("agent", model="openai:new")
    model.script("Noted")
    exits.enter_context(Stack(deployed, model.environ))

    assert (await later.result(timeout=30)).text == "Noted"
    last = model.requests[-1]
    assert (last.format, last.prompts, last.all_results[0].name) == ("openai", ["Pay", "Later"], "pay")
    assert "function_call_output" in str(await app.conversation("c").export())
    assert "tool_result" in str(await app.run(first).messages())


@pytest.mark.parametrize("is_reworded", [False, True])
async def test_a_move_while_one_turn_is_summarised_skips_none_of_it(app, start, model, other, is_reworded):
    lines = [f"<{number}>" for number in range(2_000)]
    ids = [f"toolu_{number:024}" for number in range(10)]
    name = "look" * (20 if is_reworded else 1)  # a conversion shortens a long one
    calls = [{"type": "tool_use", "id": id, "name": name, "input": {}} for id in ids]
    results = [{"type": "tool_result", "tool_use_id": id, "content": "Seen."} for id in ids]
    results[-1]["content"] = "".join(lines)
    history = [
        {"role": "user", "content": "Look"},
        {"role": "assistant", "content": calls},
        {"role": "user", "content": results},
    ]
    agent = start(model=["anthropic:first", at(app, other, "openai-chat")])
    model.window = other.window = 1_500
    pieces = []

    def summarise(request):
        if request.format == "anthropic" and "<0>" in "".join(pieces):
            return DOWN
        pieces.append(re.search(r"<transcript>\n(.*)\n</t", request.prompt, re.DOTALL)[1])
        return "Looking."

    model.summariser = other.summariser = summarise
    other.script("Moved")

    assert await answer(agent, "Go on", history=history) == "Moved"
    read = re.findall(r"<\d+>", "".join(pieces))
    assert set(read) == set(lines)
    assert is_reworded or read == lines
