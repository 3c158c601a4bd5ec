"""A history that outgrows the model's window is summarised, and the work goes on."""

import asyncio
import json
import re

import pytest

from tests.support.files import PNG
from tests.support.waiting import until
from toolq import ConfigurationError, Image, RunFailed
from toolq.core import sizes
from toolq_sandbox.model import HttpError, Turn, Usage, call

WINDOW = 3_000  # tokens, so 12 kB
SLOW = pytest.mark.slow


@pytest.fixture
def pages(app):
    """The numbers of the pages that have been read."""
    pages = []

    @app.tool(effect="read")
    async def page(n: int, size: int = 2_000) -> str:
        """Read a page."""
        pages.append(n)
        return f"<page {n}>".ljust(size, ".")

    return pages


@pytest.fixture(params=["anthropic", *(pytest.param(api, marks=SLOW) for api in ("openai", "openai-chat"))])
def api(request):
    return request.param


@pytest.fixture(autouse=True)
def window(model):
    model.window = WINDOW


def reading(count):
    return [Turn(calls=[call("page", n=n)], thinking=True) for n in range(count)]


async def say(agent, prompt, **options):
    run = await agent.start(prompt, **{"conversation": "c"} | options)
    return (await run.result(timeout=30)).text


async def chat(agent, count):
    for n in range(count):
        await say(agent, f"<message {n}>".ljust(2_000, "."))


def numbers(what, *texts):
    return [int(n) for text in texts for n in re.findall(rf"<{what} (\d+)>", text)]


def summarised(model, what):
    return numbers(what, *(request.prompt for request in model.summaries))


async def test_a_long_run_keeps_its_prompt_and_recent_turns_and_its_whole_record(start, model, pages, api):
    prompt = ["Read them all.", Image(PNG)]
    run = await start(*reading(12), "Done", api=api).start(prompt)
    result = await run.result(timeout=30)

    last = model.requests[-1]
    kept = numbers("page", *(result.text for result in last.all_results))
    assert (result.text, pages, len(model.summaries)) == ("Done", list(range(12)), model.overflows)
    assert summarised(model, "page") + kept == pages and len(kept) > 1 and len(model.summaries) > 1
    assert "scripted summary" in last.prompts[0] and "scripted summary" in model.summaries[-1].prompt
    assert last.prompts[1:] == ["Read them all."] and Image(PNG).base64 in json.dumps(last.body)
    assert all(len(result.text) == 2_000 for result in last.all_results)

    whole = json.dumps(await run.messages())
    assert numbers("page", whole) == pages and "scripted summary" not in whole
    assert [numbers("page", each.result) for each in await run.calls()] == [[n] for n in pages]
    events = [event async for event in run.events()]
    assert sum(event.type == "turn.compacted" for event in events) == len(model.summaries)
    assert [event.data["text"] for event in events if event.type == "text"] == ["Done"]


async def test_a_conversation_goes_on_from_its_summary_and_exports_whole(app, start, model, api):
    model.respond(lambda _: Turn("Noted", thinking=True))
    await chat(start(api=api), 11)

    kept = numbers("message", *model.requests[-1].prompts)
    assert summarised(model, "message") + kept == list(range(11)) and len(kept) > 1
    assert len(model.summaries) == model.overflows > 1
    whole = json.dumps(await app.conversation("c").export())
    assert numbers("message", whole) == list(range(11)) and "scripted summary" not in whole


@pytest.mark.parametrize("conversation", ["c", pytest.param(None, marks=SLOW)])
async def test_a_history_many_windows_long_is_summarised_piece_by_piece(start, model, conversation):
    history = [
        {"role": role, "content": f"<line {n}>".ljust(1_000, ".")}
        for n, role in enumerate(["user", "assistant"] * 25)
    ]
    assert await say(start("Done"), "Go on", history=history, conversation=conversation) == "Done"

    pieces = [re.search(r"<transcript>\n(.*)\n</t", each.prompt, re.DOTALL)[1] for each in model.summaries]
    kept = numbers("line", json.dumps(model.requests[-1].body))
    assert numbers("line", "".join(pieces)) + kept == list(range(50)) and len(pieces) > 4 and kept
    assert all("scripted summary" in each.prompt for each in model.summaries[1:])


async def test_the_next_run_goes_on_from_the_pieces_that_a_failed_one_summarised(start, model):
    history = [{"role": "user", "content": "".join(f"<line {n}>".ljust(1_000, ".") for n in range(40))}]
    agent = start("Done", max_total_tokens=7_000)
    with pytest.raises(RunFailed) as failed:
        await say(agent, "Go on", history=history)
    assert failed.value.reason == "max_total_tokens"

    assert await say(agent, "Please") == "Done"
    assert len(summarised(model, "line")) == len(set(summarised(model, "line"))) > 35


async def test_summaries_count_as_tokens_and_not_as_turns(start, model, pages):
    model.summariser = lambda _: Turn("So far so good.", usage=Usage(1_000, 30))
    turns = [Turn(calls=[call("page", n=n)], usage=Usage(10, 1)) for n in range(7)]
    run = await start(*turns, Turn("Done", usage=Usage(10, 1)), max_turns=8).start("Go")
    usage = (await run.result(timeout=30)).usage

    assert (len(model.summaries), usage.input_tokens, usage.output_tokens) == (1, 1_080, 38)


async def test_compact_at_comes_before_any_refusal_and_holds_across_runs(start, model, api):
    model.respond(lambda _: Turn("Noted", usage=Usage(700 * len(model.requests[-1].prompts), 1)))
    await chat(start(api=api, compact_at=2_000), 8)

    assert (model.overflows, max(len(request.prompts) for request in model.requests)) == (0, 3)
    assert summarised(model, "message") + numbers("message", *model.requests[-1].prompts) == list(range(8))


async def test_compact_at_does_not_summarise_each_turn_when_the_system_prompt_passes_it(start, model):
    model.respond(lambda _: "Noted")
    agent = start(compact_at=2_000, system="x" * 9_000)
    for _ in range(4):
        await say(agent, "Hello")
    assert model.summaries == []


async def test_it_can_be_turned_off(app, start, model, pages):
    with pytest.raises(RunFailed) as failed:
        await say(start(*reading(9), compact_at=False), "Go")
    assert (failed.value.reason, model.summaries) == ("context_full", [])
    with pytest.raises(ConfigurationError, match="compact_at"):
        app.agent("other", model="anthropic:scripted", compact_at=0)


@pytest.mark.parametrize("options", [{}, {"compact_at": 2_000}], ids=["by default", "with compact_at"])
async def test_a_prompt_that_can_never_fit_fails_and_costs_the_conversation_nothing(
    start, model, api, options
):
    agent, first = start("one", "two", api=api, **options), "First".ljust(3_000, ".")
    await say(agent, first)
    with pytest.raises(RunFailed) as failed:
        await say(agent, "x" * 20_000)

    assert (failed.value.reason, await say(agent, "Next")) == ("context_full", "two")
    assert (model.requests[-1].prompts, model.summaries) == ([first, "Next"], [])


async def test_a_prompt_that_fits_only_alone_is_answered(start, model):
    model.respond(lambda _: "Noted")
    agent = start()
    await chat(agent, 2)
    await say(agent, "x" * 10_000)
    assert (summarised(model, "message"), model.requests[-1].prompt) == ([0, 1], "x" * 10_000)


async def test_a_result_that_can_never_fit_fails_its_run_and_no_later_one(app, start, model, pages, api):
    agent = start(call("page", n=0, size=30_000), "Done", api=api)
    run = await agent.start("Go", conversation="c")
    with pytest.raises(RunFailed) as failed:
        await run.result(timeout=30)

    assert (failed.value.reason, await say(agent, "Next")) == ("context_full", "Done")
    note = model.requests[-1].all_results[0].text
    assert "state: succeeded" in note and note in json.dumps(await app.conversation("c").export())
    assert [each.result for each in await run.calls()] == ["<page 0>".ljust(30_000, ".")]
    assert numbers("page", json.dumps(await run.messages())) == [0]


async def test_calls_that_can_never_fit_fail_their_run_and_are_summarised_by_the_next(
    app, start, model, pages, api
):
    agent = start(Turn("x" * 20_000, [call("page", n=7)]), "Done", api=api)
    for prompt in ("Go", "y" * 30_000):
        with pytest.raises(RunFailed, match="context_full"):
            await say(agent, prompt)

    assert await say(agent, "Next") == "Done"
    assert (summarised(model, "page"), model.requests[-1].all_results, pages) == ([7], [], [7])
    assert numbers("page", json.dumps(await app.conversation("c").export())) == [7]


@SLOW
async def test_a_summary_that_a_smaller_window_cannot_hold_is_made_shorter(start, model):
    model.window, model.summariser = 15_000, lambda _: "s" * 20_000
    model.respond(lambda _: "Noted")
    agent = start()
    for _ in range(4):
        await say(agent, "x" * 16_000)
    assert len(model.requests[-1].prompts[0]) > 10_000

    model.window = 2_000
    assert await say(agent, "Next") == "Noted"


async def test_a_reply_that_fills_the_window_is_retracted_and_paid_for(start, model, pages):
    cut = Turn("Half", calls=[call("page", n=99)], stop="context_full", usage=Usage(5_000_000, 1))
    run = await start(*reading(2), cut, "Done").start("Go")
    result = await run.result(timeout=30)

    assert (result.text, pages, len(model.summaries)) == ("Done", [0, 1], 1)
    assert result.usage.input_tokens > 5_000_000 and "Half" not in json.dumps(await run.messages())


async def test_the_size_limit_is_on_what_is_sent(start, model, pages, monkeypatch):
    model.window = None
    monkeypatch.setattr(sizes, "MAX_HISTORY_BYTES", 10_000)
    run = await start(*reading(8), "Done").start("Go")
    assert (await run.result(timeout=30)).text == "Done"
    assert len(json.dumps(await run.messages())) > 16_000


@pytest.mark.parametrize("refusal", [Turn(stop="refusal"), HttpError(400)], ids=["model", "filter"])
async def test_turns_that_the_model_will_not_summarise_become_a_note(start, model, pages, refusal):
    model.summariser = lambda request: refusal if "<page" in request.prompt else "Nothing."
    assert await say(start(*reading(7), "Done"), "Go") == "Done"
    assert "refused to summarise" in model.requests[-1].prompts[0]


@pytest.mark.parametrize(
    "failure", [HttpError(400), pytest.param(Turn(), marks=SLOW)], ids=["any request is refused", "empty"]
)
async def test_nothing_is_lost_when_no_summary_can_be_had(start, model, pages, failure):
    usual, model.summariser = model.summariser, lambda _: failure
    run = await start(*reading(7), "Done").start("Go")
    with pytest.raises(RunFailed) as failed:
        await run.result(timeout=30)
    assert failed.value.reason == "model_error"

    model.summariser = usual
    await run.retry()
    await run.result(timeout=30)
    assert "<page 0>" in model.summaries[-1].prompt and model.requests[-1].prompt == "Go"


async def test_a_summary_that_comes_after_an_interruption_is_not_stored(start, model, pages):
    usual, model.summariser = model.summariser, lambda _: asyncio.sleep(30, "Late")
    agent = start(*reading(4), call("page", n=4, size=4_000), "Done")
    await agent.start("Go", conversation="c")
    await until(lambda: model.summaries)
    model.summariser = usual

    assert await say(agent, "Stop", if_busy="interrupt") == "Done"
    assert "<page 0>" in model.summaries[-1].prompt and "<page 4>" in model.requests[-1].all_results[-1].text


async def test_a_request_for_a_summary_has_no_tools_and_keeps_other_parameters(start, model, pages):
    extra = {"tools": [{"type": "web_search_20250305", "name": "web_search"}], "inference_geo": "us"}
    await say(start(*reading(7), "Done", extra=extra, tool_choice="page", max_tokens=50), "Go")

    body = model.summaries[0].body
    assert (body["inference_geo"], body["max_tokens"]) == ("us", 1_024)
    assert not body.keys() & {"tools", "tool_choice", "cache_control"}


async def test_a_paused_turn_goes_on_after_a_summary(start, model, pages):
    paused = Turn("x" * 4_000, stop="compaction", thinking=True)  # as after the vendor's own summary
    run = await start(*reading(4), paused, "Done").start("Go")
    assert ((await run.result(timeout=30)).text, len(model.summaries)) == ("Done", 1)
    assert model.requests[-1].body["messages"][-1]["content"] == [{"type": "text", "text": paused.text}]


@SLOW
async def test_a_typed_answer_a_search_for_tools_and_a_change_of_prompt_survive_it(start, model, pages, api):
    options = {} if api == "openai-chat" else {"tool_search": True}
    agent = start(*reading(8), call("final_answer", value=8), api=api, output=int, **options)
    assert (await (await agent.start("Count", conversation="c")).result(timeout=30)).output == 8

    model.script(*reading(6), call("final_answer", value=6))
    run = await agent.start("Again", conversation="c", system="Be brief.")
    assert (await run.result(timeout=30)).output == 6 and len(model.summaries) > 2
