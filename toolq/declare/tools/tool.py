"""A declared tool and its options."""

import functools
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import (
    Any,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypeVar,
    Unpack,
    overload,
)

from toolq.client.batch.items import BatchResult
from toolq.client.batch.preparing import Items
from toolq.client.batch.runner import DEFAULT_CONCURRENCY, Runner
from toolq.client.client import Client
from toolq.client.runs import Run, start
from toolq.client.starting import ModelCall, StartOptions, encode_arguments, encode_as_written, new_tool_run
from toolq.core.call import Call
from toolq.core.claims import NewRun
from toolq.core.keys import Scope, fill_key, key_defaults
from toolq.core.money import Amount
from toolq.core.provider import ToolSchema
from toolq.core.schemas.reading import with_null_requests
from toolq.core.stored import Effect, StoredCall
from toolq.core.tasks import Task
from toolq.declare.limits import Limit, Per
from toolq.declare.tools.frameworks import SignatureGuard, is_a_frameworks_tool
from toolq.declare.tools.options import (
    UNDO_SUFFIX,
    Backend,
    Check,
    Predicate,
    ToolOptions,
    Undo,
    check_options,
)
from toolq.declare.tools.parameters import (
    InvalidArguments,
    Parameters,
    from_function,
    from_schema,
    injected_parameter,
    return_annotation,
)
from toolq.declare.tools.results import Results
from toolq.errors import ConfigurationError, InvalidInput

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
T = TypeVar("T")


def is_async(function: Any) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


class Caller(Protocol):
    """The running attempt, which has a say when its code calls a tool directly."""

    def call_tool(self, tool: "AnyTool", function: Callable[[], R]) -> R: ...


current_caller: ContextVar[Caller | None] = ContextVar("toolq_caller", default=None)


@dataclass(eq=False, repr=False, kw_only=True)
class Tool(Generic[P, R]):
    """Calling it calls the function, here and now, with none of toolq's guarantees.

    Inside a running call that is an error, if it would skip a guard, an approval, a key or a limit.
    """

    function: Callable[P, R]
    parameters: Parameters
    call_parameter: str | None = None
    has_stated_effect: bool = True
    results: Results
    sub_agent: Any = None  # the Agent, if it is one's `as_tool`
    undoes: "AnyTool | None" = None
    task: Task | None = None  # which workers send, in place of calling the function
    _client: Client
    name: str
    description: str
    effect: Effect = "write"
    timeout: float = 300
    attempts: int | None = None
    queue: str = "default"
    strict: bool = False
    service: Backend | None = None
    rate: str | None = None
    concurrency: int | None = None
    per: Per = None
    key: str | None = None
    guard: Check | None = None
    approval: bool | Predicate = False
    approver: str | None = None
    editable: Sequence[str] = ()
    approval_timeout: float = 3 * 86_400
    on_unknown: Literal["continue", "hold"] = "continue"
    reconcile: Check | None = None
    poll: Callable[[Any, Call], Any] | None = None
    poll_interval: float = 5
    pending_timeout: float | None = None
    undo: Undo | None = None

    __signature__ = SignatureGuard()

    def __post_init__(self) -> None:
        self.approval = self.approval or False
        check_options(self)
        self.__name__ = self.__qualname__ = self.name  # unless the function has its own
        functools.update_wrapper(self, self.function, updated=())
        if not inspect.isroutine(self.function) or not self.__doc__:
            self.__doc__ = self.description
        self.is_async = is_async(self.function)
        self.lane = f"{self.queue}.{'async' if self.is_async else 'threads'}"
        self.screens = "".join(check[0] for check in ("guard", "approval", "key") if getattr(self, check))
        self.key_defaults = key_defaults(self.key, self.name, self.parameters.properties) if self.key else {}
        self.limits = [self.service.limit] if self.service else []
        if self.rate is not None or self.concurrency is not None:
            self.limits.append(Limit.declare(f"tool:{self.name}", self.rate, self.concurrency, self.per))
        self.undoer = self._as_undoer(self.undo) if self.undo else None

    def _as_undoer(self, undo: Undo) -> "AnyTool":
        """What workers run for it: a write with this tool's limits, and none of its checks."""
        undoer = Tool(
            function=undo,
            parameters=self.parameters,
            results=Results(self.name, lambda: Any),
            undoes=self,
            _client=self._client,
            name=f"{self.name}{UNDO_SUFFIX}",
            description=f"Undoes {self.name}.",
            timeout=self.timeout,
            attempts=self.attempts,
            queue=self.queue,
            service=self.service,
        )
        undoer.limits = self.limits
        return undoer

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        function, caller = functools.partial(self.function, *args, **kwargs), current_caller.get()
        return caller.call_tool(self, function) if caller else function()

    def __repr__(self) -> str:
        return f"Tool({self.name!r}, effect={self.effect!r})"

    @property
    def schema(self) -> ToolSchema:
        return ToolSchema(self.name, self.description, self.parameters.schema, self.strict)

    def key_of(self, arguments: bytes, scope: Scope) -> str | None:
        """None if it has no key, or cannot take these arguments."""
        try:
            validated = self.parameters.validate(arguments)
        except Exception:  # a validator may raise anything
            return None
        return fill_key(self.key, self.key_defaults, validated, scope) if self.key else None

    def pinned(self) -> dict[str, Any]:
        """What a run keeps of the tool: its schema, and how each call's record starts."""
        policy = {
            "max_attempts": self.attempts,
            "hold": self.on_unknown == "hold",
            "reconcile": bool(self.reconcile or self.task),
            "approver": self.approver,
            "editable": list(self.editable),
        }
        call = {
            "tool": self.name,
            "effect": self.effect,
            "lane": self.lane,
            "step": self.screens and "screen",
            "screens": self.screens,
        }
        return {
            "description": self.description,
            **self.parameters.offer,
            "key": self.key and [self.key, self.key_defaults],
            "call": {name: value for name, value in (call | policy).items() if value},
        }

    # Running it with no model

    def _checked(self, arguments: bytes) -> bytes:
        """Arguments that code wrote, as a call's record holds them. Raises InvalidInput."""
        arguments = with_null_requests(arguments, self.parameters.offer)
        try:
            self.parameters.validate(arguments)
        except InvalidArguments as problem:
            raise InvalidInput(f"Tool {self.name!r} cannot take that. {problem}") from None
        return arguments

    def _encode_input(self, input: Any) -> bytes:
        return self._checked(encode_arguments(input))

    def _read_result(self, value: bytes, *, must_fit: bool = False) -> Any:
        return self.results.read(value, must_fit=must_fit)

    async def _fetch_tools(self) -> None:
        pass

    def _new_run(
        self,
        arguments: Any,
        *,
        by_model: ModelCall | None = None,
        dry_run: bool = False,
        batch: str | None = None,
        is_step: bool = False,
        **labels: Any,
    ) -> NewRun:
        """A step's arguments are checked where it runs: a validator's answer may change between replays."""
        if by_model:
            encoded = encode_as_written(arguments)
        elif is_step:
            encoded = with_null_requests(encode_arguments(arguments), self.parameters.offer)
        else:
            encoded = self._encode_input(arguments)
        run = new_tool_run(self._client, self.name, self.pinned(), encoded, dry_run, by_model, **labels)
        run.record.batch = batch
        if is_step and self.undoer:
            run.record.undo = StoredCall(vendor_id="", **self.undoer.pinned()["call"])
        return run

    @overload
    async def start(
        self: "Tool[P, Awaitable[T]]",
        arguments: Mapping[str, Any] | str | None = None,
        **options: Unpack[StartOptions],
    ) -> Run[T]: ...
    @overload
    async def start(
        self, arguments: Mapping[str, Any] | str | None = None, **options: Unpack[StartOptions]
    ) -> Run[R]: ...
    async def start(
        self, arguments: Mapping[str, Any] | str | None = None, **options: Unpack[StartOptions]
    ) -> Run[Any]:
        """Run it on a worker as a background job, under all its rules and with no model.

        The keywords are those of `agent.start`. The result's `output` is the tool's value.
        With `by_model` the call is held to a model's rules, and `arguments` may be the JSON that it wrote.
        """
        if unknown := options.keys() - StartOptions.__annotations__.keys():
            hint = "; a tool's run never waits for its conversation" if "if_busy" in unknown else ""
            raise InvalidInput(f"A tool's run has no option {min(unknown)!r}{hint}.")
        delay, at = options.pop("delay", None), options.pop("at", None)
        must_exist = options.pop("must_exist", False)
        run = self._new_run(arguments, **options)
        return await start(self._client, run, must_exist=must_exist, delay=delay, at=at)

    def _check_priced(self) -> None:
        if self.sub_agent:
            self.sub_agent._check_priced()

    def batch(
        self,
        items: Items,
        *,
        id: str,
        concurrency: int = DEFAULT_CONCURRENCY,
        max_cost: Amount | None = None,
        dry_run: bool = False,
        retry_failed: bool = False,
    ) -> AsyncGenerator[BatchResult[Any], None]:
        """As `agent.batch`, with a dict of arguments where that has a prompt."""
        return Runner(
            agent=self,
            items=items,
            id=id,
            concurrency=concurrency,
            max_cost=max_cost,
            dry_run=dry_run,
            retry_failed=retry_failed,
        ).results()


AnyTool: TypeAlias = Tool[..., Any]


def declare_tool(
    client: Client,
    function: Callable[P, R],
    options: Mapping[str, Any],
    schema: Mapping[str, Any] | None = None,
    *,
    closed: bool = True,
    fill_defaults: bool = True,
    returns: Any = None,
) -> Tool[P, R]:
    """With a `schema`, the function takes the arguments as keywords, and a `Call` if it annotates one."""
    if is_a_frameworks_tool(function):
        raise ConfigurationError(
            f"This {type(function).__name__} is an agent framework's tool: declare the plain function, "
            "with @app.tool in place of the framework's decorator."
        )
    if not callable(function):
        raise ConfigurationError(f"A tool must be a function, not {function!r}; options go by keyword.")
    name = options.get("name") or getattr(function, "__name__", "")
    if unknown := options.keys() - ToolOptions.__annotations__.keys():
        raise ConfigurationError(f"Tool {name!r} has no option {min(unknown)!r}; see docs/guides/tools.md.")
    strict = options.get("strict", False)
    if schema is None:
        signature = from_function(function, name=name, injected=Call, strict=strict)
        parameters, description = signature.parameters, signature.description
        injected = signature.call_parameter
    else:
        parameters = from_schema(schema, name=name, strict=strict, closed=closed, fill_defaults=fill_defaults)
        description = inspect.getdoc(function) or ""
        injected = injected_parameter(function, Call)
    settings = {"description": description, **options, "name": name, "has_stated_effect": "effect" in options}
    results = Results(name, lambda: returns or return_annotation(function))
    return Tool(
        function=function,
        parameters=parameters,
        results=results,
        call_parameter=injected,
        _client=client,
        **settings,
    )
