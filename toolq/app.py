"""The app: everything that is declared, and the way in to what is stored."""

import ssl
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from types import FunctionType
from typing import Any, Literal, ParamSpec, TypeVar, Unpack, overload

from toolq.auth import Auth, Secret
from toolq.client import own_loop
from toolq.client.client import Client
from toolq.client.finder import Finder
from toolq.client.schedules import Labels, Schedule
from toolq.client.starting import Priority, Prompt
from toolq.core.call import Call
from toolq.core.checks import check_name
from toolq.core.prices import Price
from toolq.core.tasks import Task
from toolq.declare import choosing
from toolq.declare.agents import Agent, AgentOptions, no_such_option
from toolq.declare.choosing import Choice, Selection
from toolq.declare.hooks import HookDecorators, Hooks
from toolq.declare.limits import Limit, Per
from toolq.declare.mcp import MCPServer, OnWorker
from toolq.declare.models import Api, Model, Models, models_of
from toolq.declare.reading import BuiltIn, declare_reader, is_reader, read_result
from toolq.declare.services import Service
from toolq.declare.tools.options import ToolOptions
from toolq.declare.tools.tasks import declare_task
from toolq.declare.tools.tool import AnyTool, Tool, declare_tool
from toolq.errors import ConfigurationError
from toolq.providers import get_provider
from toolq.settings import Settings

P = ParamSpec("P")
R = TypeVar("R")
Tools = Iterable[AnyTool | MCPServer | BuiltIn]


def _as_task(function: Any) -> Task | None:
    if type(function) is FunctionType or "celery" not in sys.modules:  # which a client need not import
        return None
    from toolq.queue import task_reading, their_tasks

    return their_tasks.CeleryTask(function) if task_reading.is_task(function) else None


class App(Finder, HookDecorators):
    """`name` prefixes every key, so that apps can share a Redis. Keywords override `TOOLQ_*` variables."""

    def __init__(self, name: str, **settings: Any) -> None:
        self.name = check_name("app", name)
        self.tools: dict[str, AnyTool] = {}
        self.agents: dict[str, Agent] = {}
        self.services: dict[str, Service] = {}
        self.mcp_servers: dict[str, MCPServer] = {}
        self.schedules: dict[str, Schedule] = {}
        self.exposed: list[Choice] = []
        self.hooks = Hooks()
        self._own_models = Counter[str]()
        super().__init__(Client(self.name, settings))

    def __repr__(self) -> str:
        return f"App({self.name!r})"

    @property
    def settings(self) -> Settings:
        return self._client.settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        self._client.given_settings = settings

    @property
    def queues(self) -> list[str]:
        """Every queue that needs a worker."""
        of_servers = (queue for server in self.mcp_servers.values() for queue in sorted(server.queues))
        return list(dict.fromkeys(["default", *(tool.queue for tool in self.tools.values()), *of_servers]))

    async def close(self) -> None:
        """Close this event loop's connections now. Otherwise they close with the loop."""
        await self._client.close()

    # Declaring

    def _check_new(self, kind: str, name: str, declared: Mapping[str, Any]) -> None:
        if check_name(kind, name) in declared:
            raise ConfigurationError(f"The {kind} {name!r} is declared twice; give one of them another name.")

    def _register(self, tool: Tool[P, R]) -> Tool[P, R]:
        self._check_new("tool", tool.name, self.tools)
        self.tools[tool.name] = self._client.tools[tool.name] = tool
        return tool

    @overload
    def tool(
        self,
        function: Callable[P, R],
        /,
        *,
        schema: Mapping[str, Any] | None = None,
        **options: Unpack[ToolOptions],
    ) -> Tool[P, R]: ...
    @overload
    def tool(
        self, /, *, schema: Mapping[str, Any] | None = None, **options: Unpack[ToolOptions]
    ) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
    def tool(
        self,
        function: Any = None,
        /,
        *,
        schema: Mapping[str, Any] | None = None,
        **options: Unpack[ToolOptions],
    ) -> Any:
        """Declare a typed function with a docstring as a tool; or any function, with a JSON `schema`.

        Unless `effect` says otherwise it is a write, which toolq never runs twice on a guess.
        A Celery task is sent to its own workers.
        """

        def declare(function: Callable[P, R]) -> Tool[P, R]:
            if task := _as_task(function):
                return self._register(declare_task(self._client, task, options, schema))
            return self._register(declare_tool(self._client, function, options, schema))

        return declare if function is None else declare(function)

    @overload
    def agent(
        self,
        name: str,
        *,
        model: Models,
        tools: Tools = ...,
        output: None = ...,
        **options: Unpack[AgentOptions],
    ) -> Agent[None]: ...
    @overload
    def agent(
        self,
        name: str,
        *,
        model: Models,
        tools: Tools = ...,
        output: type[R],
        **options: Unpack[AgentOptions],
    ) -> Agent[R]: ...
    @overload
    def agent(
        self,
        name: str,
        *,
        model: Models,
        tools: Tools = ...,
        output: object,
        **options: Unpack[AgentOptions],
    ) -> Agent[Any]: ...
    def agent(
        self,
        name: str,
        *,
        model: Models,
        tools: Tools = (),
        output: object = None,
        **options: Unpack[AgentOptions],
    ) -> Agent[Any]:
        """`model` is `anthropic:NAME`, `openai:NAME` (Responses), `openai-chat:NAME`, or from `app.model`.

        A list of them is tried in order, through outages. docs/guides/models.md has the clouds' prefixes.
        """
        self._check_new("agent", name, self.agents)
        if unknown := options.keys() - AgentOptions.__annotations__.keys():
            raise no_such_option(name, min(unknown))
        chosen = choosing.as_list(tools)
        if any(tool is read_result for tool in chosen) and not is_reader(self.tools.get(read_result)):
            self._register(declare_reader(self._client))
        own, servers = choosing.for_agent(self, chosen)
        agent = Agent[Any](
            _client=self._client,
            _register=self._register,
            output=output,
            name=name,
            models=models_of(name, model),
            tools=own,
            mcp_servers=servers,
            **options,
        )
        self.agents[name] = agent
        return agent

    def model(
        self,
        name: str,
        *,
        base_url: Secret | None = None,
        auth: "Auth | None" = None,
        headers: Mapping[str, Secret] | None = None,
        extra: Mapping[str, Any] | None = None,
        api: Api | None = None,
        price: Price | str | None = None,
        rate: str | None = None,
        concurrency: int | None = None,
        per: Per = None,
    ) -> Model:
        """A model with its own address, credentials, price or limits. A Retry-After pauses its requests.

        `base_url`, `auth` and `headers` are resolved for each request, on the orchestrator, and never stored.
        """
        model = Model(
            name=name,
            api=api,
            price=price,
            base_url=base_url,
            auth=auth,
            headers=headers or {},
            extra=extra or {},
        )
        self._own_models[name] += model.has_own_access  # two servers may have a model of one name
        label = f"{name}#{self._own_models[name]}" if model.has_own_access else name
        model.limit = Limit.declare(f"model:{label}", rate, concurrency, per)
        return model

    def service(
        self,
        name: str,
        *,
        base_url: str | Callable[[Call], str] | None = None,
        auth: "Auth | None" = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
        tls: ssl.SSLContext | None = None,
        rate: str | None = None,
        concurrency: int | None = None,
        per: Per = None,
        breaker: bool = True,
    ) -> Service:
        """A back-office system. `rate` counts requests and `concurrency` counts calls, across the fleet.

        `timeout` bounds each wait for the server's next bytes; without it, only the tool's timeout does.
        """
        self._check_new("service", name, self.services)
        limit = Limit.declare(f"service:{name}", rate, concurrency, per, breaker=breaker)
        self.services[name] = Service(
            _client=self._client,
            _register=self._register,
            name=name,
            base_url=base_url,
            auth=auth,
            headers=headers or {},
            timeout=timeout,
            tls=tls,
            limit=limit,
        )
        return self.services[name]

    def mcp(
        self,
        name: str,
        /,
        *,
        command: Sequence[str | Path] | None = None,
        env: OnWorker[Mapping[str, str]] | None = None,
        url: OnWorker[str] | None = None,
        headers: OnWorker[Mapping[str, str]] | None = None,
        include: Sequence[str] | None = None,
        trust_hints: bool = False,
        overrides: Mapping[str, ToolOptions] | None = None,
        **options: Unpack[ToolOptions],
    ) -> MCPServer:
        """The tools of an MCP server, which each worker starts with `command` or reaches at `url`.

        They are named NAME_TOOL, and are writes unless `effect` or `trust_hints` says otherwise. `options`
        apply to every tool, and `overrides` to those that it names. Nothing connects until a worker starts.
        """
        self._check_new("MCP server", name, self.mcp_servers)
        self.mcp_servers[name] = MCPServer(
            _client=self._client,
            _taken=self.tools,
            name=name,
            command=command,
            env=env,
            url=url,
            headers=headers,
            include=include,
            trust_hints=trust_hints,
            overrides=overrides or {},
            options=options,
        )
        self._client.tool_sources.append(self.mcp_servers[name].tools)
        return self.mcp_servers[name]

    def expose(self, *tools: AnyTool | MCPServer) -> None:
        """Offer these tools to MCP clients, at `/mcp` and by `toolq mcp`. For an agent, give `as_tool(…)`."""
        if agents := [each for each in tools if isinstance(each, Agent)]:
            raise ConfigurationError(
                f'Expose {agents[0]!r} with a description: agent.as_tool("What it does.")'
            )
        own, servers = choosing.for_agent(self, tools)
        self.exposed += [*own.values(), *servers]

    def schedule(
        self,
        name: str,
        target: Agent[Any] | AnyTool,
        input: Prompt | Mapping[str, Any] | None = None,
        *,
        cron: str,
        timezone: str = "UTC",
        overlap: bool = False,
        catch_up: bool = True,
        **labels: Unpack[Labels],
    ) -> Schedule:
        """Start an agent on a prompt, or a tool on its arguments, once at each tick of `cron`.

        Without `overlap`, a tick is skipped while the last run has not ended. With `catch_up`, the ticks of
        an outage are made up by one run.
        """
        self._check_new("schedule", name, self.schedules)
        if getattr(target, "_client", None) is not self._client:
            raise ConfigurationError(
                f"Schedule {name!r} needs an agent or a tool of this app, not {target!r}."
            )
        self.schedules[name] = Schedule(
            name=name,
            target=target,
            input=input,
            cron=cron,
            timezone=timezone,
            overlap=overlap,
            catch_up=catch_up,
            labels=labels,
        )
        return self.schedules[name]

    # Running calls for your own model loop

    def select(self, tools: Iterable[Choice] | None = None) -> Selection:
        """All tools, or these. `await selection.fetch()` gives them by name, with those of MCP servers."""
        return Selection(self, tools)

    def schemas(
        self,
        format: Literal["anthropic", "openai", "openai-chat"],
        tools: Iterable[Choice] | None = None,
    ) -> list[Any]:
        """The definitions of all tools, or of these, for a request's `tools`.

        An MCP server's are those that `await server.tools()` last fetched.
        """
        provider = get_provider(format)
        return [provider.tool(tool.schema) for tool in Selection(self, tools).as_last_fetched().values()]

    async def execute(
        self,
        reply: Any,
        *,
        id: str,
        conversation: str | None = None,
        tenant: str | None = None,
        context: Mapping[str, Any] | None = None,
        priority: Priority = "normal",
        tools: Iterable[Choice] | None = None,
        timeout: float | None = None,
    ) -> list[Any]:
        """Run the calls in a vendor's whole reply on the workers. Returns the messages that answer them.

        With the same `id` again it runs nothing twice; with the same id and other calls it raises Conflict.
        A tool with an unknown outcome is locked in `conversation`. Only `tools` may run, if they are given.
        """
        labels = {"conversation": conversation, "tenant": tenant, "context": context, "priority": priority}
        chosen = await Selection(self, tools).fetch()
        return await own_loop.execute(self._client, reply, chosen, id, timeout, **labels)
