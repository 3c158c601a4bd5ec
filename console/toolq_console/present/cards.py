"""A call with what a person needs in order to decide it: what will happen, and for whom."""

import asyncio
import contextlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import to_jsonable_python

from toolq import App, CallRecord, NotFound, RunRecord, ToolqError
from toolq.client.finder import Finder
from toolq.declare.tools.tool import AnyTool
from toolq.store.callers import Caller, has_made

UNSETTLED = "(chosen when it runs)"


@dataclass(frozen=True, slots=True)
class Card:
    call: CallRecord
    root: RunRecord  # whose request led to it, and whose context it has
    description: str
    arguments: Any  # those that will run
    defaults: frozenset[str]  # the names of those that nobody gave
    is_own: bool  # the viewer made it over MCP, and so cannot approve it


def _as_held(value: Any) -> Any:
    """The tool gets a model's fields themselves, of which its serializers might say something else."""
    if isinstance(value, RootModel):
        return _as_held(value.root)
    if isinstance(value, BaseModel):
        aliases = {name: field.validation_alias for name, field in type(value).model_fields.items()}
        return {
            alias if isinstance(alias := aliases.get(name), str) else name: _as_held(part)
            for name, part in value
        }
    if is_dataclass(value):
        return {field.name: _as_held(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {name: _as_held(part) for name, part in value.items()}
    return list(map(_as_held, value)) if isinstance(value, list | tuple | set | frozenset) else value


def _merged(given: Any, first: Any, second: Any) -> Any:
    """Validation may leave out what was given, and an approver has to see all of that."""
    if all(isinstance(each, dict) for each in (given, first, second)):
        return given | {
            name: _merged(given.get(name, UNSETTLED), value, second.get(name))
            for name, value in first.items()
        }
    if all(isinstance(each, list) and len(each) == len(first) for each in (first, second, given)):
        return list(map(_merged, given, first, second))
    return first if first == second else given


def _as_the_tool_gets(tool: AnyTool, given: dict[str, Any]) -> Any:
    """Checked twice, since a default such as a new id or the time will be another on the worker."""
    raw = json.dumps(given).encode()
    return _merged(
        given, *(to_jsonable_python(_as_held(tool.parameters.validate(raw)), fallback=str) for _ in range(2))
    )


def _card(call: CallRecord, root: RunRecord, tool: AnyTool | None, is_own: bool) -> Card:
    arguments, defaults = call.arguments, frozenset[str]()
    # Today's code says nothing of what a call ran with earlier.
    if tool and call.needs == "approval" and isinstance(arguments, dict):
        with contextlib.suppress(Exception):  # the application's code may raise anything
            arguments = _as_the_tool_gets(tool, call.arguments)
            defaults = frozenset(arguments.keys() - call.arguments.keys())
    return Card(call, root, tool.description if tool else "", arguments, defaults, is_own)


async def _tools(app: App, names: set[str]) -> dict[str, AnyTool]:
    tools = {tool.name: tool for each in app.tools.values() for tool in (each, each.undoer) if tool}
    for server in app.mcp_servers.values():
        if any(name.startswith(server.name) for name in names - tools.keys()):
            # A card does not wait for a worker to list them.
            with contextlib.suppress(ToolqError, TimeoutError):
                tools |= {tool.name: tool for tool in await asyncio.wait_for(server.tools(), 0.5)}
    return tools


async def cards_of(
    app: App, finder: Finder, calls: Iterable[CallRecord], viewer: str | None = None
) -> list[Card]:
    """Leaves out a call whose run has expired since it was read."""
    roots: dict[str, RunRecord] = {}
    own: set[str] = set()

    async def read(id: str) -> None:
        with contextlib.suppress(NotFound):
            root = roots[id] = await finder.run(id).record()
            if (
                viewer
                and root.by_model
                and await has_made(app._client.store(), Caller(viewer, root.tenant), id)
            ):
                own.add(id)

    rooted = [(call, call.root or call.run_id) for call in calls]
    await asyncio.gather(*map(read, {id for _, id in rooted}))
    tools = await _tools(app, {call.tool for call, _ in rooted})
    return await asyncio.to_thread(  # the application's validators may block
        lambda: [
            _card(call, roots[id], tools.get(call.tool), id in own) for call, id in rooted if id in roots
        ]
    )
