"""What a script can answer."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_json


@dataclass(frozen=True, slots=True)
class ScriptedCall:
    """`arguments` given as a string is sent as it is, broken or not. An `id` of None is made up."""

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    id: str | None = None

    @property
    def json(self) -> str:
        return self.arguments if isinstance(self.arguments, str) else to_json(dict(self.arguments)).decode()


@dataclass(frozen=True, slots=True)
class Usage:
    """`input_tokens` includes the cached ones. Each API reports these in its own way."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Turn:
    """One assistant turn, and any mishap in delivering it.

    Attributes:
        stop: None to suit the content; "max_tokens", "refusal", "context_full", "pause" (Messages only);
            or any other string, sent as it is. OpenAI reports "context_full" as a 400, and a refusal
            that has no text as its content filter.
        thinking: Open with reasoning that must come back unchanged.
        usage: None for an estimate from the sizes of the request and the reply.
        delay: Seconds to wait before answering.
        cut: Drop the connection after the text and calls, before the stop reason.
        gate: Pause after the text until this is set.
        error_after: End with a retryable error event after this many events, or at the latest in place
            of the stop reason. A request that is not streamed gets a 500.
    """

    text: str = ""
    calls: Sequence[ScriptedCall] = ()
    stop: str | None = None
    thinking: bool = False
    usage: Usage | None = None
    delay: float = 0
    cut: bool = False
    gate: threading.Event | None = None
    error_after: int | None = None


@dataclass(frozen=True, slots=True)
class HttpError:
    """A `body` of None is the vendor's usual one; text and bytes go as they are; anything else as JSON."""

    status: int
    headers: Mapping[str, str] = field(default_factory=dict)
    body: Any = None


Reply = Turn | HttpError | ScriptedCall | Sequence[ScriptedCall] | str


def say(text: str) -> Turn:
    """A final answer."""
    return Turn(text)


def call(name: str, /, **arguments: Any) -> ScriptedCall:
    """A tool call. A list of them is one turn of parallel calls."""
    return ScriptedCall(name, arguments)


def settle(reply: object) -> Turn | HttpError:
    """Expand the short ways of writing a turn."""
    if isinstance(reply, Turn | HttpError):
        return reply
    if isinstance(reply, str):
        return say(reply)
    if isinstance(reply, ScriptedCall):
        return Turn(calls=[reply])
    if isinstance(reply, Sequence) and all(isinstance(item, ScriptedCall) for item in reply):
        return Turn(calls=reply)
    raise TypeError(f"A reply is text, a call, a list of calls, a Turn or an HttpError, not {reply!r:.100}.")
