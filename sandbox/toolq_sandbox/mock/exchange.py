"""What the mock API receives and what it answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Request:
    """A request as it arrived. The rest of the fields are filled in as the mock deals with it."""

    method: str
    path: str  # still percent-encoded
    query: list[tuple[str, str]]
    headers: Mapping[str, str]  # looked up in any case
    arrived: float  # time.monotonic()
    body: bytes = b""
    operation: str | None = None  # its id, if the method and path match one
    parameters: dict[str, Any] = field(default_factory=dict)  # decoded, by their names in the spec
    data: Any = None  # the decoded JSON or form body
    problem: str | None = None  # why it was refused, or what the handler raised
    fault: str | None = None
    committed: bool = False  # the operation was carried out, whatever the client then saw
    status: int | None = None  # None until it is answered


@dataclass(frozen=True)
class Reply:
    """`body` is sent as JSON, unless it is bytes or None."""

    body: Any = None
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


def error_reply(status: int, message: str, headers: Mapping[str, str] | None = None) -> Reply:
    return Reply({"message": message}, status, headers or {})
