"""The parts that need no framework."""

import importlib
import inspect
import sys
from types import SimpleNamespace
from typing import Annotated
from uuid import UUID

import pytest

from toolq import ConfigurationError
from toolq.core.checks import check_label
from toolq.integrations.calls import checked, conversation_of
from toolq.integrations.scope import read_scope


@pytest.mark.parametrize(
    ("adapter", "package"),
    [("pydantic_ai", "pydantic_ai"), ("langchain", "langchain_core.messages"), ("openai_agents", "agents")],
)
def test_a_missing_framework_gives_the_command_that_installs_it(adapter, package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"toolq.integrations.{adapter}", raising=False)
    with pytest.raises(ImportError, match=rf"pip install 'toolq\[{adapter.replace('_', '-')}\]'"):
        importlib.import_module(f"toolq.integrations.{adapter}")


def test_each_tenants_thread_is_a_conversation_of_its_own():
    threads = [
        ("1", None),
        ("1", "a"),
        ("b/1", "a"),
        ("1", "a/b"),
        ("1" * 300, "a"),
        ("1" * 300, "b"),
        ("\n", None),
    ]
    assert len({check_label("conversation", conversation_of(*each)) for each in threads}) == len(threads)


def test_a_context_is_stored_only_if_the_scope_asks_for_it():
    deps = SimpleNamespace(tenant="acme", context={"token": "secret"}, priority="urgent")
    assert read_scope(deps, None) == {"tenant": "acme"}
    assert read_scope(deps, lambda _: {"tenant": "bolt", "context": {}}) == {"tenant": "bolt", "context": {}}
    with pytest.raises(ConfigurationError, match="dry_run"):
        read_scope(deps, lambda _: {"dryrun": True})


@pytest.mark.parametrize("key", [7, UUID(int=7)])
def test_a_tenant_may_be_a_databases_key(key):
    assert read_scope({"tenant": key}, None) == read_scope({"tenant_id": key}, None) == {"tenant": str(key)}
    assert read_scope(key, lambda org: {"tenant": org}) == {"tenant": str(key)}


def test_an_adapters_arguments_of_the_wrong_shape_are_explained(app, ran):
    refund = app.tools["refund"]
    with pytest.raises(ConfigurationError, match="your App first"):
        checked([refund])
    for alone in (refund, "refund"):
        with pytest.raises(ConfigurationError, match="as a list"):
            app.select(alone)
    with pytest.raises(ConfigurationError, match="takes a function"):
        read_scope(None, {"tenant": "acme"})


@pytest.mark.slow
def test_a_parameter_that_a_framework_fills_in_is_never_offered_to_the_model(app):
    from agents import RunContextWrapper
    from agents.tool_context import ToolContext
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import InjectedToolCallId
    from langgraph.prebuilt import InjectedState, ToolRuntime
    from langgraph.runtime import Runtime
    from pydantic_ai import RunContext

    for annotation in (
        RunContext[str],
        RunContextWrapper[str],
        ToolContext,
        RunnableConfig | None,
        Annotated[str, InjectedState("tenant")],
        Annotated[str, InjectedToolCallId],
        ToolRuntime,
        Runtime[str],
    ):

        def pay(invoice: str, whose: annotation) -> None:
            """Pay."""

        with pytest.raises(ConfigurationError, match=r"'whose' of tool 'pay' .* toolq\.Call"):
            app.tool(pay)


@pytest.mark.slow
def test_a_frameworks_own_tool_is_refused_with_the_way_to_declare_it(app):
    from agents import function_tool
    from langchain_core.tools import tool
    from pydantic_ai import Tool

    def pay(invoice: str) -> None:
        """Pay."""

    for decorator in (function_tool, tool, Tool):
        with pytest.raises(ConfigurationError, match="in place of the framework's decorator"):
            app.tool(decorator(pay))


@pytest.mark.slow
def test_a_tool_that_is_left_among_a_frameworks_own_is_refused_and_can_still_be_called(app):
    import agents
    import pydantic_ai
    from langchain_core.tools import tool
    from langgraph.prebuilt import ToolNode

    @app.tool(approval=True)
    def pay(invoice: str) -> str:
        """Pay."""
        return f"Paid {invoice}."

    with pytest.raises(ConfigurationError, match=r"'pay' .* no approval .*pydantic_ai\.toolset\(app\)"):
        pydantic_ai.Agent("test", tools=[pay])
    for take in (tool, lambda each: ToolNode([each])):
        with pytest.raises(ConfigurationError, match=r"'pay' .* no approval .*langchain\.tools\(app\)"):
            take(pay)
    with pytest.raises(agents.UserError, match="Unsupported callable"):
        agents.function_tool(pay)
    with pytest.raises(agents.UserError, match="Unknown tool type"):
        agents.models.openai_responses.Converter.convert_tools([pay], [])
    assert (pay("A7"), str(inspect.signature(pay))) == ("Paid A7.", "(invoice: str) -> str")
