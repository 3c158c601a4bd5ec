"""What a running tool knows of its call, and how it says that the answer comes later."""

import base64
import hmac
import json
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Protocol, TypeAlias, TypeVar, overload

import structlog
from structlog.typing import FilteringBoundLogger

from toolq.core.claims import CallClaim
from toolq.core.ids import run_id_of

T = TypeVar("T")
Delay: TypeAlias = float | timedelta


class Runtime(Protocol):
    """What the worker lends to a call."""

    def report_progress(self, progress: dict[str, Any]) -> None: ...

    def step(
        self, name: str, target: Any, input: Any, delay: Delay | None, at: datetime | None
    ) -> Coroutine[Any, Any, Any]: ...

    async def delegate(self, agent: Any, prompt: str) -> None: ...


def completion_token(call_id: str, nonce: str) -> str:
    """The call's id, signed with its run's random nonce."""
    parts = (call_id.encode(), hmac.digest(nonce.encode(), call_id.encode(), "sha256")[:24])
    return ".".join(base64.urlsafe_b64encode(part).rstrip(b"=").decode() for part in parts)


def call_id_in(token: str) -> str:
    """Which call a token claims to be for. Empty if it is no token."""
    try:
        return base64.urlsafe_b64decode(token.partition(".")[0] + "==").decode("ascii")
    except ValueError:
        return ""


class Call:
    """Annotate a tool's parameter with this type to receive it. The model sees none of it."""

    def __init__(self, id: str, tool: str, claim: CallClaim, runtime: Runtime) -> None:
        self.id = id
        """Unique, and the same on every attempt: use it as an idempotency key."""
        self.tool = tool
        self.attempt = claim.attempt
        """Counts from 1. It is 0 in a guard or an approval predicate that runs before the first."""
        self._claim, self._runtime = claim, runtime

    def __repr__(self) -> str:
        return f"Call({self.id!r}, tool={self.tool!r}, attempt={self.attempt})"

    @property
    def run_id(self) -> str:
        return run_id_of(self.id)

    @property
    def tenant(self) -> str | None:
        return self._claim.tenant

    @property
    def conversation(self) -> str | None:
        return self._claim.conversation

    @cached_property
    def context(self) -> dict[str, Any]:
        """What the run was started with."""
        return dict(json.loads(self._claim.context.data or b"{}"))

    @cached_property
    def log(self) -> FilteringBoundLogger:
        logger: FilteringBoundLogger = structlog.get_logger()
        return logger.bind(run=self.run_id, call=self.id, tool=self.tool, attempt=self.attempt)

    @property
    def token(self) -> str:
        """An unguessable, URL-safe token that can complete this call and no other. Give it to a webhook."""
        return completion_token(self.id, self._claim.nonce)

    def progress(self, message: str, fraction: float | None = None) -> None:
        """Tell listeners and operators how far the tool has got. Never blocks; rapid reports are merged."""
        text = str(message)[:500].encode(errors="backslashreplace").decode()
        self._runtime.report_progress(
            {"message": text, "fraction": None if fraction is None else float(fraction)}
        )

    @overload
    def step(
        self,
        name: str,
        target: Callable[..., Awaitable[T]],
        input: Mapping[str, Any] | None = None,
        /,
        *,
        delay: Delay | None = None,
        at: datetime | None = None,
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def step(
        self,
        name: str,
        target: Callable[..., T],
        input: Mapping[str, Any] | None = None,
        /,
        *,
        delay: Delay | None = None,
        at: datetime | None = None,
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def step(
        self, name: str, target: Any, input: Any, /, *, delay: Delay | None = None, at: datetime | None = None
    ) -> Coroutine[Any, Any, Any]: ...
    def step(
        self,
        name: str,
        target: Any,
        input: Any = None,
        /,
        *,
        delay: Delay | None = None,
        at: datetime | None = None,
    ) -> Coroutine[Any, Any, Any]:
        """Run a tool on its arguments, or an agent on a prompt, once, and give its result. Raises StepFailed.

        It is for a tool with effect="steps", whose function may be run again from its top: a step that has
        been taken then gives its stored result. So `name` and `input` must come out the same each time.
        """
        return self._runtime.step(name, target, input, delay, at)


current_call: ContextVar[Call] = ContextVar("toolq_call")
# Gives a service's client. A client refers to its call, so the call cannot hold it without a cycle.
current_clients: ContextVar[Callable[[Any], Any]] = ContextVar("toolq_clients")


@dataclass(frozen=True, slots=True)
class Pending:
    """Return it from a tool that has started a job elsewhere. The call then waits without a worker.

    It ends when someone completes it, when the tool's `poll` function returns a result, or after the tool's
    `pending_timeout`. `state` is JSON data for the next poll, and `poll_after` the seconds until then.
    """

    state: Any = None
    poll_after: float | None = None


@dataclass(frozen=True, slots=True)
class Ask:
    """Return it from a tool to put a question to a person. The call waits in the inbox, with no worker.

    The answer, given to `app.call(id).complete`, is its result. With none in `pending_timeout`, it fails.
    """

    question: str
