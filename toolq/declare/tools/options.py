"""The options of a tool, and which of them go together."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypedDict

from toolq.core.call import Call
from toolq.core.checks import check_choice, check_function, check_name, check_positive, check_type
from toolq.core.stored import Effect
from toolq.declare.limits import Limit, Per
from toolq.errors import ConfigurationError

UNDO_SUFFIX = ".undo"  # of the name that an undo runs under, which no declared tool can have

Undo: TypeAlias = Callable[[dict[str, Any], Any, Call], Any]
Check: TypeAlias = Callable[[dict[str, Any], Call], Any]
Predicate: TypeAlias = Callable[[dict[str, Any], Call], bool | Awaitable[bool]]


class Backend(Protocol):
    """A `Service`, as far as a tool needs one."""

    name: str
    limit: Limit

    @property
    def base_url(self) -> object: ...


class ToolOptions(TypedDict, total=False):
    """The keywords of `@app.tool`. docs/guides/tools.md describes each."""

    name: str
    description: str
    effect: Effect
    timeout: float
    attempts: int
    queue: str
    strict: bool
    service: Backend
    rate: str
    concurrency: int
    per: Per
    key: str
    guard: Check
    approval: bool | Predicate
    approver: str
    editable: Sequence[str]
    approval_timeout: float
    on_unknown: Literal["continue", "hold"]
    reconcile: Check
    poll: Callable[[Any, Call], Any]
    poll_interval: float
    pending_timeout: float
    undo: Undo


def check_options(tool: Any) -> None:
    """`tool` has each option as an attribute. Raises ConfigurationError."""
    if tool.undoes:
        return
    of = f"of tool {check_name('tool', tool.name)!r}"
    if not tool.description.strip():
        raise ConfigurationError(
            f"Tool {tool.name!r} needs a docstring or description= for the model to read."
        )
    check_type(f"strict {of}", tool.strict, bool)
    check_name("queue", tool.queue)
    check_choice(f"The effect {of}", tool.effect, ["read", "idempotent", "write", "steps"])
    check_choice(f"on_unknown {of}", tool.on_unknown, ["continue", "hold"])
    check_positive(f"attempts {of}", tool.attempts, int)
    for option in ("timeout", "approval_timeout", "poll_interval"):
        check_positive(f"{option} {of}", getattr(tool, option) or 0)
    check_positive(f"pending_timeout {of}", tool.pending_timeout)
    for option in ("guard", "reconcile", "poll", "approval"):
        value = getattr(tool, option)
        if value is not None and not (option == "approval" and isinstance(value, bool)):
            check_function(f"{option} {of}", value, "state" if option == "poll" else "arguments", "call")
    if tool.per and tool.rate is None and tool.concurrency is None:
        raise ConfigurationError(f"`per` {of} needs a rate or a concurrency; a service has its own `per`.")

    if tool.service is not None and not hasattr(tool.service, "limit"):
        raise ConfigurationError(f"The service {of} must be what app.service() gave, not {tool.service!r}.")
    if tool.approver is not None:
        check_name("approver role", tool.approver)
    _check_editable(tool, of)
    _check_undo(tool, of)
    # It would hold these while its steps wait for them, or hold them for nothing.
    for option in ("key", "concurrency", "service", "reconcile", "poll") if tool.effect == "steps" else ():
        if getattr(tool, option):
            raise ConfigurationError(
                f"Tool {tool.name!r} only takes steps or delegates, so it can have no {option}=; "
                "that belongs on the tools that do the work."
            )


def _check_editable(tool: Any, of: str) -> None:
    if isinstance(tool.editable, str) or (tool.editable and not tool.approval):
        raise ConfigurationError(
            f"editable {of} must be a list of its parameters' names, and needs approval=."
        )
    for name in tool.editable:
        check_choice(f"Each name in editable {of}", name, tool.parameters.properties)


def _check_undo(tool: Any, of: str) -> None:
    if tool.undo is None:
        return
    if tool.effect == "read":
        raise ConfigurationError(f"Tool {tool.name!r} is a read, so it has nothing to undo.")
    if hasattr(tool.undo, "pinned"):
        raise ConfigurationError(
            f"undo {of} must be a plain function of (arguments, result, call), not a tool."
        )
    if hasattr(tool.undo, "apply_async"):
        raise ConfigurationError(
            f"undo {of} must be a plain function, not a Celery task, which would not be sent."
        )
    check_function(f"undo {of}", tool.undo, "arguments", "result", "call")
