"""Reads a `tools=` argument: an app's tools, their names, and MCP servers."""

from collections.abc import Iterable, Mapping
from typing import Protocol, TypeAlias

from toolq.declare.mcp import MCPServer, with_fetched
from toolq.declare.tools.tool import AnyTool, Tool
from toolq.errors import ConfigurationError

Choice: TypeAlias = AnyTool | MCPServer | str


class Declared(Protocol):
    name: str
    tools: dict[str, AnyTool]
    mcp_servers: dict[str, MCPServer]


def name_of(tool: object) -> str:
    return str(tool) if isinstance(tool, str) else tool.name if isinstance(tool, Tool) else repr(tool)


def _is_among(choice: object, tools: Mapping[str, AnyTool]) -> bool:
    return choice in tools if isinstance(choice, str) else tools.get(name_of(choice)) is choice


def _not_ours(app: Declared, choice: object) -> ConfigurationError:
    return ConfigurationError(f"{choice!r} is not a tool of app {app.name!r}; declare it with @app.tool.")


def as_list(choices: Iterable[Choice]) -> list[Choice]:
    if isinstance(choices, str | Tool | MCPServer):
        raise ConfigurationError(f"Give the tools as a list, and not {choices!r} alone.")
    return list(choices)


def split(
    app: Declared, choices: Iterable[Choice]
) -> tuple[dict[str, AnyTool], list[MCPServer], list[Choice]]:
    """The app's own tools, its servers, and whatever is neither."""
    tools, servers, others = {}, {}, []
    for choice in as_list(choices):
        if isinstance(choice, MCPServer) and app.mcp_servers.get(choice.name) is choice:
            servers[choice.name] = choice
        elif _is_among(choice, app.tools):
            tools[name_of(choice)] = app.tools[name_of(choice)]
        else:
            others.append(choice)
    return tools, list(servers.values()), others


def for_agent(app: Declared, choices: Iterable[Choice]) -> tuple[dict[str, AnyTool], list[MCPServer]]:
    tools, servers, others = split(app, choices)
    if others:
        raise _not_ours(app, others[0])
    return tools, servers


class Selection:
    """Tools for the application's own model loop. With no `choices`, all of the app's."""

    def __init__(self, app: Declared, choices: Iterable[Choice] | None) -> None:
        everything = list(app.mcp_servers.values())
        self._app = app
        self._own, self._servers, self._others = (
            (app.tools, everything, []) if choices is None else split(app, choices)
        )
        self._needed = everything if self._others else self._servers  # the others may be single MCP tools

    async def fetch(self) -> Mapping[str, AnyTool]:
        for server in self._needed:
            await server.tools()
        return self.as_last_fetched()

    def as_last_fetched(self) -> Mapping[str, AnyTool]:
        if not (self._servers or self._others):
            return self._own
        remote, tools = with_fetched({}, self._needed), with_fetched(self._own, self._servers)
        for choice in self._others:
            if name_of(choice) not in remote:
                raise _not_ours(self._app, choice)
            tools[name_of(choice)] = remote[name_of(choice)]
        return tools
