"""Recognises agent frameworks, and what a tool that was written for one brings along. It imports none."""

import inspect
import sys
import traceback
from typing import Any, NoReturn, get_args, get_origin

from toolq.errors import ConfigurationError

# By package and class. Several have a JSON Schema, so the model would be asked to write its own tenant.
_FILLED_IN = {
    ("pydantic_ai", "RunContext"),
    ("agents", "RunContextWrapper"),
    ("langchain_core", "RunnableConfig"),
    ("langchain_core", "InjectedToolArg"),
    ("langgraph", "Runtime"),
    ("langgraph", "ToolRuntime"),
}
_TOOLS = {("pydantic_ai", "Tool"), ("agents", "FunctionTool"), ("langchain_core", "BaseTool")}
# OpenAI's Agents SDK is not among them, since it takes only its own tools and plain functions.
_ADAPTERS = {
    "pydantic_ai": "pydantic_ai.toolset",
    "langchain_core": "langchain.tools",
    "langgraph": "langchain.tools",
}
_GO_BETWEENS = {"toolq", "pydantic", *sys.stdlib_module_names}


def _is_one_of(classes: set[tuple[str, str]], thing: object) -> bool:
    ancestors = (thing if isinstance(thing, type) else type(thing)).__mro__
    return any((each.__module__.partition(".")[0], each.__name__) in classes for each in ancestors)


def is_filled_in_by_a_framework(annotation: Any) -> bool:
    if _is_one_of(_FILLED_IN, get_origin(annotation) or annotation):
        return True
    return any(is_filled_in_by_a_framework(member) for member in get_args(annotation))


def is_a_frameworks_tool(function: object) -> bool:
    return _is_one_of(_TOOLS, function)


class SignatureGuard:
    """A tool's `__signature__`. A framework that is handed a tool reads that, so as to call it by itself.

    For any other reader the attribute is missing, and `inspect` goes on to the function's.
    """

    def __get__(self, tool: Any, owner: type | None = None) -> NoReturn:
        frames = traceback.walk_stack(inspect.currentframe())
        packages = (str(frame.f_globals.get("__name__")).partition(".")[0] for frame, _ in frames)
        reader = next((package for package in packages if package not in _GO_BETWEENS), "")
        if tool is not None and reader in _ADAPTERS:
            raise ConfigurationError(
                f"Tool {tool.name!r} was handed to an agent framework, which would run it in this process, "
                f"with no approval and no guarantee. Pass toolq.integrations.{_ADAPTERS[reader]}(app) "
                "in its place; see docs/guides/frameworks.md."
            )
        raise AttributeError("__signature__")
