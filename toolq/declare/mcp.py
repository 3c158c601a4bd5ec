"""An MCP server as an app declares it.

Only workers connect to it. Each publishes the server's listing to the store when it starts, and every process
makes the same tools from that listing and this declaration.
"""

import asyncio
import json
import math
import time
from collections.abc import Awaitable, Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias, TypeVar
from urllib.parse import urlsplit

from toolq.client.client import Client
from toolq.core.checks import check_type
from toolq.core.schemas.names import suggest, tool_names
from toolq.core.stored import Effect
from toolq.declare.tools.options import ToolOptions
from toolq.declare.tools.parameters import from_schema
from toolq.declare.tools.tool import AnyTool, declare_tool
from toolq.errors import ConfigurationError, Unavailable
from toolq.logs import log

T = TypeVar("T")
OnWorker: TypeAlias = T | Callable[[], T]
"""A value, or a function that a worker calls for it each time that it connects."""
Send: TypeAlias = Callable[[str, dict[str, Any]], Awaitable[Any]]

_FRESH_FOR_LEASES = 0.5
_WAIT_LEASES = 1.5  # for a first worker, which may be starting beside this process
_WAIT_STEP_SECONDS = 0.1


async def _only_on_a_worker(name: str, arguments: dict[str, Any]) -> Any:
    raise ConfigurationError(f"The MCP tool {name!r} can only be run by a worker.")


def _forwarder(send: Send, name: str) -> Callable[..., Any]:
    async def forward(**arguments: Any) -> Any:
        return await send(name, arguments)

    return forward


@dataclass(eq=False, repr=False, kw_only=True)
class MCPServer:
    """Made by `app.mcp`. Put it among an agent's `tools`."""

    _client: Client
    _taken: Container[str]  # the names of the app's own tools
    name: str
    command: Sequence[str | Path] | None
    env: OnWorker[Mapping[str, str]] | None
    url: OnWorker[str] | None
    headers: OnWorker[Mapping[str, str]] | None
    include: Sequence[str] | None
    trust_hints: bool
    overrides: Mapping[str, ToolOptions]
    options: ToolOptions
    _listing: bytes = field(default=b"", init=False)
    _tools: dict[str, AnyTool] | None = field(default=None, init=False)
    _fresh_until: float = field(default=-math.inf, init=False)

    def __post_init__(self) -> None:
        if problem := self._problem():
            raise ConfigurationError(f"MCP server {self.name!r} {problem}.")
        check_type(f"trust_hints of MCP server {self.name!r}", self.trust_hints, bool)
        # The options fail now, and not when a worker has the listing. A key or `editable` needs it.
        for options in ({}, *self.overrides.values()):
            trial = {
                "name": self.name,
                "description": "-",
                **self.options,
                **options,
                "key": None,
                "editable": (),
            }
            declare_tool(self._client, _only_on_a_worker, trial, {})

    def _problem(self) -> str | None:
        if (self.command is None) == (self.url is None):
            return "needs either command= or url="
        if self.url is None and (isinstance(self.command, str | Path) or not self.command):
            return 'takes its command as a list, such as ["python", "server.py"]'
        if isinstance(self.url, str) and urlsplit(self.url).scheme not in ("http", "https"):
            return "needs a url that starts with https:// or http://"
        if self.env if self.url else self.headers:
            return "takes env= only with a command, and headers= only with a url"
        if isinstance(self.include, str):
            return "takes include= as a list of its tools' names"
        if self.options.keys() & {"name", "description"}:
            return "takes a name or a description for one tool at a time, in overrides="
        return None

    def __repr__(self) -> str:
        return f"MCPServer({self.name!r})"

    @property
    def queues(self) -> set[str]:
        """Those whose workers need the server."""
        queue = self.options.get("queue", "default")
        return {queue, *(options.get("queue", queue) for options in self.overrides.values())}

    async def tools(self) -> list[AnyTool]:
        """The tools that a worker last found on the server. Raises Unavailable if none has connected yet."""
        lease, began = self._client.settings.lease_seconds, time.monotonic()
        if self._tools is None or began >= self._fresh_until:
            self._fresh_until = began + _FRESH_FOR_LEASES * lease  # now, so that one read serves a burst
            while not (listing := await self._client.store().listing(self.name)):
                if time.monotonic() - began > _WAIT_LEASES * lease:
                    raise Unavailable(
                        f"No worker has listed the tools of MCP server {self.name!r} yet: "
                        "start one with `toolq worker MODULE:app`."
                    )
                await asyncio.sleep(_WAIT_STEP_SECONDS)
            if listing != self._listing:
                self._tools, self._listing = self._declare(listing), listing
        return list(self._fetched().values())

    def _fetched(self) -> dict[str, AnyTool]:
        if self._tools is None:
            raise ConfigurationError(
                f"This process does not know the tools of MCP server {self.name!r} yet: "
                "`await server.tools()` first."
            )
        return self._tools

    def _effect(self, listed: Mapping[str, Any]) -> Effect:
        return "read" if listed["read_only"] else "idempotent" if listed["idempotent"] else "write"

    def _declare(self, listing: bytes, send: Send | None = None) -> dict[str, AnyTool]:
        """A worker passes `send`, and is strict: a misspelt override could be a missing approval."""
        offered = {listed["name"]: listed for listed in json.loads(listing)}
        named = {*(self.include or ()), *self.overrides}
        for name in sorted(named - offered.keys()) if send else ():
            raise ConfigurationError(
                f"MCP server {self.name!r} has no tool {name!r}: {suggest(name, offered)}"
            )
        names = tool_names({name: f"{self.name}_{name}" for name in offered})
        tools: list[AnyTool] = []
        for name, listed in sorted(offered.items()):
            if self.include is not None and name not in self.include:
                continue
            options = {
                "name": names[name],
                "description": listed["description"].strip() or name,
                **({"effect": self._effect(listed)} if self.trust_hints else {}),
                **self.options,
                **self.overrides.get(name, {}),
            }
            schema, function = listed["schema"], _forwarder(send or _only_on_a_worker, name)
            try:
                closed = bool(from_schema(schema, name=names[name], strict=False).properties)
            except ConfigurationError as error:
                if name in named:
                    raise
                log.warning("An MCP tool is left out", server=self.name, tool=name, reason=str(error))
                continue
            tools.append(
                declare_tool(self._client, function, options, schema, closed=closed, fill_defaults=False)
            )
        return by_name(tools, taken=self._taken)


def by_name(tools: Iterable[AnyTool], taken: Container[str] = ()) -> dict[str, AnyTool]:
    found: dict[str, AnyTool] = {}
    for tool in tools:
        if tool.name in taken or found.setdefault(tool.name, tool) is not tool:
            raise ConfigurationError(
                f"Two tools have the name {tool.name!r}; give the MCP server's another, in overrides=."
            )
    return found


def with_fetched(tools: Mapping[str, AnyTool], servers: Iterable[MCPServer]) -> dict[str, AnyTool]:
    """`tools`, and those that this process last fetched of each server."""
    return by_name([*tools.values(), *(tool for server in servers for tool in server._fetched().values())])
