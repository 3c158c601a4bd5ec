"""Declaring tools and agents, and what is refused at once."""

import functools
import inspect
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import Field

from toolq import App, Call, ConfigurationError, ToolError
from toolq.auth import env
from toolq_sandbox.model import call


def ping() -> str:
    """Ping."""
    return "pong"


def undocumented() -> None:
    pass


def free_form(options: dict[str, str]) -> None:
    """Takes anything."""


def by_order(order_id: str) -> None:
    """Takes an order."""


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (ping, {"name": "a.b"}, r"'a\.b' must be 1 to 64"),
        (ping, {"name": "x" * 65}, "must be 1 to 64"),
        (undocumented, {}, "'undocumented' needs a docstring"),
        (ping, {"effect": "readonly"}, "effect of tool 'ping' must be one of 'read'"),
        (ping, {"efect": "read"}, "'ping' has no option 'efect'"),
        (ping, {"timeout": 0}, "timeout of tool 'ping'"),
        (ping, {"timeout": "10"}, "timeout of tool 'ping'"),
        (ping, {"attempts": 1.5}, "attempts of tool 'ping'"),
        (ping, {"rate": "10"}, "rate of tool:ping must look like"),
        (ping, {"per": "tenant"}, "needs a rate or a concurrency"),
        (ping, {"approval": "yes"}, "approval of tool 'ping' must be a function"),
        (ping, {"approval": lambda arguments: True}, r"that takes \(arguments, call\)"),
        (ping, {"queue": "a b"}, "queue name"),
        (by_order, {"key": "{order}"}, r"key of tool 'by_order'.*\{order_id\}"),
        (by_order, {"key": "{order_id"}, "key of tool 'by_order' is no template"),
        (ping, {"service": "erp"}, r"must be what app.service\(\) gave"),
        (ping, {"effect": "read", "undo": lambda arguments, result, call: None}, "nothing to undo"),
        (ping, {"undo": lambda arguments: None}, r"that takes \(arguments, result, call\)"),
        ("ping", {}, "options go by keyword"),
    ],
)
def test_a_bad_declaration_is_refused_by_name(function, options, cause):
    app = App("shop")
    with pytest.raises(ConfigurationError, match=cause):
        app.tool(function, **options)
    assert app.tools == {}


@pytest.mark.parametrize("hook", ["on_end", "on_attention", "on_start", "on_stop"])
def test_a_hook_that_could_not_be_called_is_refused(hook):
    with pytest.raises(ConfigurationError, match=f"{hook} hook must be a function that takes"):
        getattr(App("shop"), hook)(lambda one, two: None)


def test_an_address_that_would_have_to_be_awaited_is_refused():
    with pytest.raises(ConfigurationError, match="is for credentials"):
        App("shop").service("erp", base_url=env("ERP_URL"))


def test_a_name_is_taken_once():
    app = App("shop")
    assert app.tool(ping)() == "pong"
    with pytest.raises(ConfigurationError, match="'ping' is declared twice"):
        app.tool(ping)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "ollama:qwen"}, "prefix 'ollama' is unknown; use anthropic:"),
        ({"model": "claude"}, "has no prefix"),
        ({"tools": [ping]}, "declare it with @app.tool"),
        ({"tool_choice": "ping"}, "tool_choice of agent 'a'"),
        ({"temperature": 0}, "go in extra="),
        ({"max_turns": 0}, "max_turns of agent 'a'"),
        ({"tool_search": "bm25"}, "tool_search of agent 'a' must be True or False"),
        ({"parallel": "false"}, "parallel of agent 'a' must be True or False"),
        ({"cache": "1h"}, "cache of agent 'a' must be True or False"),
        ({"system": ["Be brief."]}, "system of agent 'a' must be a string"),
        ({"extra": '{"seed": 1}'}, "extra of agent 'a' must be a dict"),
        ({"headers": [("a", "b")]}, "headers of agent 'a' must be a dict"),
        ({"headers": {"a": "b\n"}}, "header 'a' of agent 'a' must be one line"),
        ({"headers": {"a: b": ""}}, "header of agent 'a' has an illegal name"),
        ({"tools": "ping"}, "as a list, and not 'ping' alone"),
        ({"model": "anthropic:a,openai:b"}, "names several; give model= a list"),
        ({"model": ["openai:a; bedrock:b"]}, "names several"),
        ({"model": "openai:a\nb"}, "cannot be printed"),
    ],
)
def test_a_bad_agent_is_refused_by_name(options, cause):
    with pytest.raises(ConfigurationError, match=cause):
        App("shop").agent("a", **{"model": "anthropic:m", **options})


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda app: app.model(["openai:a"]), "model's name must be a string"),
        (lambda app: app.model("openai:a, openai:b"), "names several"),
        (lambda app: app.model("openai:a", extra="seed=1"), "extra of model 'openai:a' must be a dict"),
        (lambda app: app.model("openai:a", headers="a: b"), "headers of model 'openai:a' must be a dict"),
        (lambda app: app.model("openai:a", auth=b"key"), "auth of model 'openai:a' must be from toolq.auth"),
        (lambda app: app.service("erp", breaker="off"), "breaker of service:erp must be True or False"),
        (lambda app: app.tool(ping, strict="no"), "strict of tool 'ping' must be True or False"),
        (lambda app: app.mcp("crm", command=["crm"], trust_hints="no"), "trust_hints of MCP server 'crm'"),
        (
            lambda app: app.schedule("s", app.tool(ping), cron="0 2 * * *", overlap="no"),
            "overlap of schedule",
        ),
    ],
)
def test_an_option_of_the_wrong_type_is_refused_by_name(declare, cause):
    with pytest.raises(ConfigurationError, match=cause):
        declare(App("shop"))


@pytest.mark.parametrize("name", ["ft:gpt-5:acme::7", "router,qwen3:8b", "My Model", "openai:gpt-5"])
def test_a_models_name_may_be_whatever_its_server_calls_it(name):
    assert App("shop").model(f"openai-chat:{name}").vendor_name == name


def test_a_tool_that_cannot_be_strict_is_refused_with_its_agent(api):
    app = App("shop")
    with pytest.raises(ConfigurationError, match="free_form"):
        app.agent("a", model=f"{api}:m", tools=[app.tool(free_form, strict=True)])


def test_a_bad_setting_names_its_variable(monkeypatch):
    monkeypatch.setenv("TOOLQ_LEASE_SECONDS", "ten")
    with pytest.raises(ConfigurationError, match="TOOLQ_LEASE_SECONDS: Input should be a valid number"):
        App("shop").settings  # noqa: B018


def test_a_misspelt_setting_is_refused():
    with pytest.raises(ConfigurationError, match="REDIS_ULR"):
        App("shop", redis_ulr="redis://elsewhere").settings  # noqa: B018


async def test_a_tool_gets_its_annotated_types_and_the_model_its_descriptions(app, start, model):
    @app.tool
    def refund(
        order_id: str,
        call: Call,
        amount: Annotated[Decimal, Field(gt=0)] | None = None,
        reason: Literal["late", "damaged"] = "late",
    ) -> dict[str, object]:
        """Refund part or all of an order.

        Args:
            order_id: Such as ORD-1042.
            amount: Leave it out to refund everything.
        """
        if order_id != "ORD-1042":
            raise ToolError(f"There is no order {order_id}.")
        call.log.info("Refunding")
        return {"refunded": amount, "reason": reason}

    calls = [
        call("refund", order_id="ORD-1042", amount=0.1),
        call("refund", order_id="ORD-1042", amuont=0.1),
        call("refund", order_id="ORD-1"),
    ]
    run = await start(calls, "Done").start("Go")
    await run.result(timeout=30)

    (shown,) = model.requests[0].body["tools"]
    assert shown["description"] == "Refund part or all of an order."
    assert list(shown["input_schema"]["properties"]) == ["order_id", "amount", "reason"]
    assert shown["input_schema"]["properties"]["order_id"]["description"] == "Such as ORD-1042."
    done, misspelt, missing = await run.calls()
    assert done.result == {"refunded": "0.1", "reason": "late"}
    assert (misspelt.state, missing.result) == ("failed", "There is no order ORD-1.")


async def test_a_tool_can_be_declared_from_a_json_schema(app, start):
    schema = {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}

    @app.tool(schema=schema, description="Count what is in stock.", effect="read")
    async def stock(**arguments):
        return {"sku": arguments["sku"], "count": 3}

    run = await start([call("stock", sku="A-1"), call("stock", sku=1)], "Done").start("Go")
    await run.result(timeout=30)

    good, bad = await run.calls()
    assert (good.result, bad.state) == ({"sku": "A-1", "count": 3}, "failed")


@pytest.mark.parametrize("annotation", ["toolq.Call", "Call | None", "'Call'", Annotated[Call, "hidden"]])
async def test_a_schema_tool_gets_its_call_however_that_is_annotated(app, start, annotation):
    async def stock(sku, this):
        return this.id

    stock.__annotations__ = {"sku": "ImportedForTypeCheckers", "this": annotation}
    app.tool(stock, schema={"properties": {"sku": {"type": "string"}}}, description="Count.")
    run = await start(call("stock", sku="A-1"), "Done").start("Go")
    await run.result(timeout=30)

    (record,) = await run.calls()
    assert record.result == record.id


def test_a_tool_looks_like_its_function():
    app = App("shop")
    tool = app.tool(by_order, name="orders_get")
    bound = app.tool(functools.partial(by_order, "A7"), name="get_a7")

    assert (tool.__name__, tool.__doc__, tool.__module__) == ("by_order", "Takes an order.", __name__)
    assert inspect.signature(tool) == inspect.signature(by_order)
    assert (bound.__name__, bound.__doc__) == ("get_a7", "Takes an order.")


async def test_a_workers_start_names_the_tools_that_state_no_effect(app, start, logs):
    app.tool(ping)
    app.tool(by_order)
    app.tool(ping, name="a_read", effect="read")
    app.tool(ping, name="a_write", effect="write")
    start()

    assert [line["tools"] for line in logs if "no effect" in line["event"]] == ["by_order, ping"]
