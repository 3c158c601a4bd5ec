"""With `tool_search=True` the vendor holds back tools until the model has searched for them."""

import json

import pytest

from tests.support.conversions import accepted
from tests.support.sdk_types import assert_valid_request
from tests.support.wire import WEATHER, function_call, messages, read, request, turn
from toolq import App, ConfigurationError
from toolq.core import told
from toolq.core.exact_json import encode_entry
from toolq.core.provider import ToolResult, ToolSchema
from toolq.providers import get_provider
from toolq.providers.convert import Conversion
from toolq_sandbox.model import Turn, call
from toolq_sandbox.model.history import Violation

each_api = pytest.mark.parametrize("api", ["anthropic", "openai"])
DEFERRED = ToolSchema(WEATHER.name, WEATHER.description, WEATHER.parameters, is_deferred=True)


def declare(app, *names):
    ran = []
    for name in names:

        async def tool(name=name):
            ran.append(name)
            return f"{name} is done"

        app.tool(tool, name=name, description=name, schema={"type": "object"})
    return ran


async def ask(agent, **options):
    return await (await agent.start("Go", **options)).result(timeout=30)


@each_api
async def test_the_model_finds_tools_and_its_searches_go_back(app, start, model, api):
    ran = declare(app, "check", "pay", "other")
    script = [
        call("check"),
        Turn(calls=[call("pay")], thinking=True),
        call("pay"),
        call("final_answer", value=1),
    ]
    agent = start(*script, api=api, tool_search=True, tool_choice="check", output=int)

    assert ((await ask(agent)).output, ran) == (1, ["check", "pay", "pay"])
    last = model.requests[-1]
    assert last.deferred == ["pay", "other"]
    assert told.SEARCH_FOR_TOOLS in last.system
    sent = json.dumps(last.body)
    assert sent.count('"tool_search_tool_result"' if api == "anthropic" else '"tool_search_output"') == 1
    assert sent.count('"namespace": "pay"') == (2 if api == "openai" else 0)
    assert_valid_request(api, last.body)


@each_api
async def test_a_conversation_goes_on_as_tools_and_searching_come_and_go(app, start, model, api):
    ran = declare(app, "check", "pay")
    plain = start(*[step for name in ("pay", "pay", "check") for step in (call(name), "Done")], api=api)
    model.script("No tools", call("pay"), "Done")
    searching = app.agent("searching", model=f"{api}:scripted", tools=["check", "pay"], tool_search=True)

    for agent, tools in [
        (plain, None),
        (searching, None),
        (searching, ["check"]),
        (searching, []),
        (plain, None),
    ]:
        await ask(agent, conversation="c", tools=tools)

    assert ran == ["pay", "pay", "check", "pay"]
    assert [result.name for result in model.requests[-1].all_results] == ran
    assert "tool_search" not in json.dumps(model.requests[-1].body)
    assert "namespace" not in json.dumps(model.requests[-1].body)


@each_api
async def test_tools_that_would_fill_the_window_fit_when_they_are_searched_for(app, start, model, api):
    ran = declare(app, *(f"tool_{number}" for number in range(100)))
    model.window = 1_000
    await ask(start(call("tool_77"), "Done", api=api, tool_search=True))
    assert (ran, model.overflows) == (["tool_77"], 0)


def test_another_models_call_of_a_deferred_tool_gets_its_namespace():
    source, target = get_provider("anthropic"), get_provider("openai")
    history = [
        source.user_entry("Hello"),
        read("anthropic", turn("anthropic", "", [("a", "weather", "{}")])).entry,
        source.results_entry([ToolResult("a", "Rain", False)]),
    ]
    found = {"type": "tool_search_output", "tools": request("openai", tools=[DEFERRED])["tools"][:1]}
    later = encode_entry([found, function_call(namespace="weather")])

    def send(deferred):
        conversion = Conversion(target, deferred=deferred)
        entries = [conversion.add(entry, source) for entry in history]
        accepted(
            "openai",
            [*entries, later, target.results_entry([ToolResult("c1", "Sun", False)])],
            tools=[DEFERRED],
        )
        return messages(entries[1])[0]

    assert send({"weather"})["namespace"] == "weather"
    with pytest.raises(Violation, match="Missing namespace"):
        send(())


def test_no_cache_mark_goes_on_a_deferred_tool():
    shown = ToolSchema("shown", "", {"type": "object"})
    tools = request("anthropic", tools=[shown, DEFERRED])["tools"]
    assert ["cache_control" in tool for tool in tools] == [True, False, False]


def test_a_search_tool_in_extra_is_used_instead():
    regex = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    assert request("anthropic", tools=[DEFERRED], extra={"tools": [regex]})["tools"][1:] == [regex]


@pytest.mark.parametrize(
    "name",
    [
        "openai-chat:qwen",
        "openai:gpt-4o",
        "openai:gpt-5-mini",
        "openai:gpt-5.2",
        "anthropic:claude-3-5-haiku",
    ],
)
def test_a_model_with_no_tool_search_is_refused_with_the_way_out(name):
    with pytest.raises(ConfigurationError, match=r"has no tool search\. Use .*, or remove tool_search"):
        App("shop").agent("agent", model=name, tool_search=True)


@pytest.mark.parametrize("name", ["gpt-5.4-mini", "gpt-5.10", "gpt-6-luna", "my-deployment"])
def test_later_and_unknown_models_may_search(name):
    assert App("shop").agent("agent", model=f"openai:{name}", tool_search=True).tool_search


async def test_more_tools_than_the_vendor_takes_are_refused_with_the_way_out(app):
    declare(app, *(f"tool_{number}" for number in range(128)))
    await app.agent("full", model="openai-chat:gpt-5.4", tools=app.tools).start("Go")
    await app.agent("elsewhere", model="openai-chat:qwen", tools=app.tools, output=int).start("Go")
    wide = app.agent("wide", model="openai-chat:gpt-5.4", tools=app.tools, output=int)
    await wide.start("Go", tools=["tool_1"])
    refusal = r"has 129 tools.* takes 128\. Use an openai: model with tool_search"
    with pytest.raises(ConfigurationError, match=refusal):
        await wide.start("Go")
    with pytest.raises(ConfigurationError, match=refusal):
        await anext(wide.batch(["Go"], id="b"))
    with pytest.raises(ConfigurationError, match=refusal):
        wide.as_tool("Does it all.")
    with pytest.raises(ConfigurationError, match=refusal):
        app.schedule("nightly", wide, "Go", cron="0 2 * * *")

    extra = {"tools": [{"name": f"more_{number}"} for number in range(9_873)]}
    with pytest.raises(ConfigurationError, match="takes 128"):  # no run can narrow these
        app.agent("over", model="openai-chat:gpt-5.4", extra=extra)
    with pytest.raises(ConfigurationError, match=r"has 10,001 tools.* sub-agents"):
        app.agent("over", model="anthropic:claude-sonnet-5-6", tools=app.tools, tool_search=True, extra=extra)
