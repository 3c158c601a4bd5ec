"""An agent: a named model, system prompt and set of tools."""

import functools
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, Literal, TypedDict, Unpack

from toolq.client.batch.items import BatchResult
from toolq.client.batch.preparing import Items
from toolq.client.batch.runner import DEFAULT_CONCURRENCY, Runner
from toolq.client.client import Client
from toolq.client.runs import Out, Run, start
from toolq.client.starting import Priority, Prompt, encode_prompt, new_run
from toolq.core import exact_json, sizes
from toolq.core.call import Call, Delay
from toolq.core.checks import check_choice, check_positive, check_type
from toolq.core.claims import NewRun
from toolq.core.money import Amount, budget_of
from toolq.core.offering import offered
from toolq.core.payloads import Digest, digest
from toolq.core.provider import RequestShape
from toolq.core.sizes import check_size
from toolq.core.stored import IfBusy, StoredRun
from toolq.core.told import ANSWER_TOOL, READING_TOOL
from toolq.declare.choosing import Choice, name_of
from toolq.declare.mcp import MCPServer, with_fetched
from toolq.declare.models import Model
from toolq.declare.output import Output
from toolq.declare.pricing import pricing_of, why_it_is_refused
from toolq.declare.reading import is_reader
from toolq.declare.services import check_credentials
from toolq.declare.tools.options import ToolOptions
from toolq.declare.tools.tool import AnyTool, Tool, declare_tool
from toolq.errors import ConfigurationError, InvalidInput, ToolqError
from toolq.providers.prose import by_prompts
from toolq.providers.tool_lists import check_tool_list


class AgentOptions(TypedDict, total=False):
    """The further keywords of `app.agent`. docs/guides/agents.md describes each."""

    system: str
    tool_choice: str
    parallel: bool
    max_tokens: int
    cache: bool
    tool_search: bool
    extra: Mapping[str, Any]
    headers: Mapping[str, str]
    max_turns: int
    max_calls: int
    max_total_tokens: int
    max_cost: Amount
    compact_at: int | Literal[False]
    deadline: float


_TYPES: dict[str, type] = {
    **dict.fromkeys(("system", "tool_choice"), str),
    **dict.fromkeys(("parallel", "cache", "tool_search"), bool),
    "extra": Mapping,
}


def no_such_option(agent: str, option: str) -> ConfigurationError:
    hint = "a vendor's own go in extra="
    if option in ("price", "base_url", "auth"):
        hint = f"give it to app.model(..., {option}=...), and that to model="
    elif option.startswith("fallback"):
        hint = "give model= a list of the models to try, in order"
    return ConfigurationError(f"Agent {agent!r} has no option {option!r}; {hint}.")


@dataclass(eq=False, repr=False, kw_only=True)
class Agent(Generic[Out]):
    """Made by `app.agent`."""

    _client: Client
    _register: Callable[[AnyTool], AnyTool]
    name: str
    models: Sequence[Model]  # in the order in which they are tried
    tools: dict[str, AnyTool]
    mcp_servers: Sequence[MCPServer] = ()
    system: str = ""
    output: Any = None
    tool_choice: str = "auto"
    parallel: bool = True
    max_tokens: int | None = None
    cache: bool = True
    tool_search: bool = False
    # These two may hold credentials, so a run does not pin them: the orchestrator reads its own.
    extra: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    max_turns: int = 50
    max_calls: int | None = None
    max_total_tokens: int | None = None
    max_cost: Amount | None = None
    compact_at: int | Literal[False] | None = None
    deadline: float | None = None

    def __post_init__(self) -> None:
        of = f"of agent {self.name!r}"
        for option, kind in _TYPES.items():
            check_type(f"{option} {of}", getattr(self, option), kind)
        check_credentials(f"agent {self.name!r}", None, self.headers)
        first = self.models[0]
        self.model, self.provider = first.name, first.provider
        self.has_usual_model = len(self.models) == 1 and first.is_usual
        if len(self.models) > 1 and (self.extra or self.headers):
            raise ConfigurationError(
                f"Agent {self.name!r} has several models, so give extra= and headers= to each, in app.model."
            )
        for option in ("max_tokens", "max_turns", "max_calls", "max_total_tokens"):
            check_positive(f"{option} {of}", getattr(self, option), int)
        if self.compact_at is not False:
            check_positive(f"compact_at {of}", self.compact_at, int)
        check_positive(f"The deadline {of}", self.deadline)
        self._max_cost = budget_of(f"max_cost {of}", self.max_cost)
        if self._max_cost:
            self._check_priced(ConfigurationError)
        self.answer = None if self.output is None else Output(self.output, self.name)
        if self.answer:
            self._client.output_readers[self.name] = self.answer.read
        self._check_tools(self.tools, are_all=not self.mcp_servers)
        self._has_reader = is_reader(self.tools.get(READING_TOOL))
        self._pin = functools.lru_cache(maxsize=256)(self._make_pin)

    def _check_tools(self, tools: Mapping[str, AnyTool], *, are_all: bool) -> None:
        of = f"of agent {self.name!r}"
        if are_all:
            check_choice(f"tool_choice {of}", self.tool_choice, ["auto", "required", "none", *tools])
        if self.answer and (ANSWER_TOOL in tools or self.tool_choice == "none"):
            raise ConfigurationError(
                f"The output {of} comes by a tool named {ANSWER_TOOL}: keep that name free, and allow calls."
            )
        self._check_request(tools, may_narrow=True)

    def _check_request(self, tools: Mapping[str, AnyTool], *, may_narrow: bool = False) -> None:
        """Fails now, rather than in a run, for a schema or a parameter that the vendor would refuse."""
        own, answer = [tool.schema for tool in tools.values()], self.answer.schema if self.answer else None
        schemas = offered(own, answer, tool_search=self.tool_search, tool_choice=self.tool_choice)
        for model in self.models:
            shape = RequestShape(model.vendor_name, tools=schemas, extra={**model.extra, **self.extra})
            model.provider.frame(shape)
            check_tool_list(
                model.provider, shape, self.name, tool_search=self.tool_search, may_narrow=may_narrow
            )

    def __repr__(self) -> str:
        return f"Agent({self.name!r}, model={self.model!r})"

    async def _fetch_tools(self) -> None:
        """Comes before `_new_run`."""
        for server in self.mcp_servers:
            await server.tools()

    def _check_priced(self, error: type[ToolqError] = InvalidInput) -> None:
        """An agent that a step starts is known only then, and is checked then."""
        for model in self.models:
            if pricing_of(model, {**model.extra, **self.extra}).tariff() is None:
                raise error(why_it_is_refused(model.name, self.name))
        for tool in self.tools.values():
            if tool.sub_agent:
                tool.sub_agent._check_priced(error)

    def _encode_input(self, input: Any) -> bytes:
        """For a schedule, whose runs have all the tools."""
        self._check_request(self.tools)
        return encode_prompt(input)[0]

    def _names(self, choices: Iterable[Choice]) -> frozenset[str]:
        return frozenset(
            name
            for choice in choices
            for name in (
                choice._fetched()
                if isinstance(choice, MCPServer) and choice in self.mcp_servers
                else [name_of(choice)]
            )
        )

    def _make_pin(self, names: frozenset[str] | None, *listings: bytes) -> tuple[str, bytes]:
        """What a run keeps of its agent, and the hash that it is stored under. `listings` key the cache."""
        known = with_fetched(self.tools, self.mcp_servers)
        if listings:
            self._check_tools(known, are_all=True)
        if names is not None and (unknown := names - known.keys()):
            raise InvalidInput(
                f"Agent {self.name!r} has no tool {min(unknown)!r}; `tools` can only narrow its set."
            )
        tools = {name: tool for name, tool in known.items() if names is None or name in names}
        if self.tool_choice in known and self.tool_choice not in tools:
            raise InvalidInput(
                f"Agent {self.name!r} must call {self.tool_choice!r}, so `tools` must include it."
            )
        self._check_request(tools)
        options = ("model", "system", "tool_choice", "parallel", "max_tokens", "cache")
        budgets = ("max_turns", "max_calls", "max_total_tokens")
        has_additions = any(model.has_additions for model in self.models)
        is_named = self.has_usual_model and not has_additions
        body = exact_json.encode(
            {
                **{name: getattr(self, name) for name in (*options, *budgets)},
                **({} if self.compact_at is None else {"compact_at": self.compact_at}),
                "tools": {name: tool.pinned() for name, tool in tools.items()},
                **({"max_cost": self._max_cost} if self._max_cost else {}),
                **({"tool_search": True} if self.tool_search else {}),
                "output": self.answer and self.answer.schema,
                "needs_code": bool(self.extra or self.headers or self.answer or has_additions),
                **({} if is_named else {"models": [model.pinned() for model in self.models]}),
            }
        )
        return digest(body), body

    def _new_run(
        self,
        prompt: Prompt,
        *,
        id: str | None = None,
        conversation: str | None = None,
        tenant: str | None = None,
        context: Mapping[str, Any] | None = None,
        priority: Priority = "normal",
        tools: Iterable[Choice] | None = None,
        system: str = "",
        history: Sequence[Any] | None = None,
        dry_run: bool = False,
        batch: str | None = None,
    ) -> NewRun:
        encoded, title = encode_prompt(prompt)
        addition = system.encode(errors="replace")
        check_size("addition to the system prompt", len(addition), sizes.MAX_PROMPT_BYTES)
        earlier = self.provider.import_history(history) if history else b""
        check_size("history", len(earlier), sizes.MAX_HISTORY_BYTES)
        names = None if tools is None else self._names(tools)
        run = new_run(
            self._client,
            id=id,
            request=(self.name.encode(), encoded, earlier, b"dry" if dry_run else b""),
            tenant=tenant,
            conversation=conversation,
            context=context,
            priority=priority,
            deadline=self.deadline,
        )
        run.prompt, run.title, run.system = encoded, title, addition
        run.history = by_prompts(self.provider, earlier)
        record = run.record
        record.agent, record.batch = self.name, batch
        record.has_system, record.dry = bool(addition), bool(dry_run)
        record.only = None if names is None else ",".join(sorted(names))
        record.imported = len(run.history)
        record.rebased = 0 if conversation else record.imported
        run.pin = self._pin_run(record, addition)
        return run

    def _pin_run(self, record: StoredRun, added_system: bytes) -> bytes:
        """Ties a run to the agent as it is now. Returns the pin."""
        names = None if record.only is None else frozenset(filter(None, record.only.split(",")))
        pin_hash, pin = self._pin(names, *(server._listing for server in self.mcp_servers))
        record.pin = Digest(pin_hash)
        record.model, record.format = self.model, self.provider.name
        record.reads_results = self._has_reader and (names is None or READING_TOOL in names)
        record.prefix = Digest(digest(pin_hash.encode(), added_system)) if record.conversation else None
        return pin

    async def start(
        self,
        prompt: Prompt,
        *,
        id: str | None = None,
        conversation: str | None = None,
        tenant: str | None = None,
        context: Mapping[str, Any] | None = None,
        priority: Priority = "normal",
        if_busy: IfBusy = "wait",
        must_exist: bool = False,
        tools: Iterable[Choice] | None = None,
        system: str = "",
        history: Sequence[Any] | None = None,
        dry_run: bool = False,
        delay: Delay | None = None,
        at: datetime | None = None,
    ) -> Run[Out]:
        """Store a run and queue it. Once this returns, the run survives any process's death.

        Starting again with the same `id` gives the same run, or Conflict if the prompt or context differs.
        `context` goes to the tools and never to the model. `tools` narrows the agent's tools, `system` adds
        to its system prompt, and `history` is earlier messages in the vendor's format. In a `dry_run` only
        reads are executed; other calls are recorded. With `delay` or `at`, it begins then.
        """
        check_choice("if_busy", if_busy, ["wait", "refuse", "interrupt"], InvalidInput)
        await self._fetch_tools()
        run = self._new_run(
            prompt,
            id=id,
            conversation=conversation,
            tenant=tenant,
            context=context,
            priority=priority,
            tools=tools,
            system=system,
            history=history,
            dry_run=dry_run,
        )
        run.record.if_busy = if_busy
        return await start(self._client, run, must_exist=must_exist, delay=delay, at=at)

    def as_tool(self, description: str, /, **options: Unpack[ToolOptions]) -> Tool[..., Any]:
        """A tool that takes a `prompt`, runs this agent on it, and gives its answer. It has the agent's name.

        The call holds no worker meanwhile. `options` are those of `@app.tool`, such as `name` and `approval`.
        """

        async def delegate(prompt: str, call: Call) -> None:
            """
            Args:
                prompt: The whole task. The agent sees nothing of this conversation.
            """
            await call._runtime.delegate(self, prompt)

        if "effect" in options:
            raise ConfigurationError(
                f"Agent {self.name!r} as a tool has no effect= of its own; its tools have."
            )
        self._check_request(self.tools)
        stated = {"name": self.name, "description": description, "effect": "steps", **options}
        tool = declare_tool(self._client, delegate, stated, returns=self.output or str)
        tool.sub_agent = self
        return self._register(tool)

    def batch(
        self,
        items: Items,
        *,
        id: str,
        concurrency: int = DEFAULT_CONCURRENCY,
        max_total_tokens: int | None = None,
        max_cost: Amount | None = None,
        dry_run: bool = False,
        retry_failed: bool = False,
    ) -> AsyncGenerator[BatchResult[Out], None]:
        """Run every prompt or `BatchItem` at low priority, `concurrency` at a time. Iterate for the results.

        They come in the items' order. With the same `id` again, no item is started twice, and one that has
        changed raises Conflict. No item starts once the batch has used `max_total_tokens` or `max_cost`.
        `retry_failed` resumes the failed runs, repeating no finished call, and starts nothing else.
        """
        return Runner(
            agent=self,
            items=items,
            id=id,
            concurrency=concurrency,
            max_total_tokens=max_total_tokens,
            max_cost=max_cost,
            dry_run=dry_run,
            retry_failed=retry_failed,
        ).results()
