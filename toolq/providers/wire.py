"""What the three wire formats have in common."""

from abc import abstractmethod
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from toolq.core.content import Block, Content, Document, Text
from toolq.core.exact_json import Json, decode, decode_entry, encode, encode_entry
from toolq.core.provider import (
    REFUSED_FILE,
    ModelError,
    Provider,
    Reply,
    RequestShape,
    StreamReader,
    ToolResult,
)
from toolq.errors import ConfigurationError, InvalidInput
from toolq.providers import quirks
from toolq.providers.calls import CallList
from toolq.providers.environment import read_url
from toolq.providers.failures import SHAPE_ERRORS, http_error, malformed, reported_error
from toolq.providers.sse import EventReader

TOOL_CHOICE_MODES = ("auto", "required", "none")


class WireFormat(Provider):
    _vendor: ClassVar[str]  # the prefix of its environment variables
    _default_url: ClassVar[str]
    _reader: ClassVar[type[EventReader]]
    _history_field: ClassVar[str]
    _reserved_fields: ClassVar[Sequence[str]] = ()
    _call_marker: ClassVar[bytes]  # found in every entry that makes a call
    _file_parts: ClassVar[Sequence[str]]  # the types of the parts that hold a file
    _search_tool: ClassVar[Json | None] = None  # finds deferred tools

    @abstractmethod
    def _fields(self, shape: RequestShape, tools: list[Json]) -> Json:
        """The request's fields before `shape.extra` is laid over them. None leaves one out."""

    @abstractmethod
    def _part(self, block: Block) -> Json:
        """A block in a user's message."""

    @abstractmethod
    def _read(self, body: Mapping[str, Any], calls: CallList) -> Reply:
        """Read a whole response, leaving it unchanged."""

    @abstractmethod
    def _ids_called(self, message: Json) -> Iterable[str]: ...

    @abstractmethod
    def _imported(self, messages: list[Json]) -> list[Json]:
        """Check a user's history, and return it as it is to be stored."""

    def _preamble(self, shape: RequestShape) -> list[Json]:
        """The messages that come before the history."""
        return []

    def _extra(self, shape: RequestShape) -> Json:
        return {key: value for key, value in shape.extra.items() if key != "tools"}

    def url(self, environ: Mapping[str, str]) -> str:
        return read_url(environ, f"{self._vendor}_BASE_URL", self._default_url, self.path)[0]

    def frame(self, shape: RequestShape) -> tuple[bytes, bytes]:
        for reserved in (self._history_field, "stream", *self._reserved_fields):
            if reserved in shape.extra:
                raise ConfigurationError(
                    f"Remove {reserved!r} from the extra parameters: toolq keeps the history and streams."
                )
        tools = self._tools(shape)
        if shape.tool_choice != "none" and not quirks.can_force_calls(shape):
            shape = replace(shape, tool_choice="auto")  # the orchestrator holds the model to the choice
        fields = self._fields(shape, tools)
        body = {"model": shape.model, "stream": True, **fields, **self._extra(shape)}
        try:
            head = encode({key: value for key, value in body.items() if value is not None})
        except (TypeError, RecursionError) as cause:
            raise ConfigurationError(
                f"The extra parameters and tool schemas must be JSON: {cause}."
            ) from cause
        preamble = b"".join(encode(message) + b"," for message in self._preamble(shape))
        return b'%b,"%b":[%b' % (head[:-1], self._history_field.encode(), preamble), b"]}"

    def _tools(self, shape: RequestShape) -> list[Json]:
        added = shape.extra.get("tools") or []
        if not isinstance(added, list | tuple) or not all(isinstance(tool, Mapping) for tool in added):
            raise ConfigurationError(
                "The extra parameter 'tools' must be a list of the vendor's definitions."
            )
        tools = [*map(self.tool, shape.tools), *map(dict, added)]
        if self._search_tool and any(schema.is_deferred for schema in shape.tools):
            for tool, schema in zip(tools, shape.tools, strict=False):
                tool.update({"defer_loading": True} if schema.is_deferred else {})
            if not any(str(tool.get("type")).startswith("tool_search") for tool in added):
                tools.append(dict(self._search_tool))
        names = [tool.get("function", tool).get("name") for tool in tools]
        if tools and shape.tool_choice not in (*TOOL_CHOICE_MODES, *names):
            raise ConfigurationError(
                f"tool_choice is {shape.tool_choice!r}; use auto, required, none or the name of a tool."
            )
        return tools

    def user_entry(self, content: Content) -> bytes:
        blocks = blocks_of(content)
        if not blocks:
            raise InvalidInput("The message is empty; give it some text, an image or a document.")
        parts = content if isinstance(content, str) else [self._part(block) for block in blocks]
        return encode({"role": "user", "content": parts})

    def without_files(self, entries: Sequence[bytes]) -> list[bytes]:
        return [self._entry_without_files(entry) for entry in entries]

    def _entry_without_files(self, entry: bytes) -> bytes:
        if not any(b'"%b"' % kind.encode() in entry for kind in self._file_parts):
            return entry
        messages = decode_entry(entry)
        replaced = [self._without_file(message) for message in messages]
        return entry if replaced == messages else encode_entry(replaced)

    def _without_file(self, part: Any) -> Any:
        """A message, a result or a part of either."""
        if not isinstance(part, dict) or part.get("role") == "assistant":
            return part
        if part.get("type") in self._file_parts:
            return self._part(Text(REFUSED_FILE))
        holders = [name for name in ("content", "output") if isinstance(part.get(name), list)]
        return part | {name: [self._without_file(inner) for inner in part[name]] for name in holders}

    def import_history(self, messages: Sequence[Any]) -> bytes:
        if not isinstance(messages, list | tuple):
            raise InvalidInput("A history must be a list of messages.")
        try:
            return encode_entry(self._imported(decode_entry(encode_entry(messages))))
        except InvalidInput:
            raise
        except SHAPE_ERRORS as cause:
            raise InvalidInput(
                f"The history is not a list of messages in the {self.name} format "
                f"({type(cause).__name__}: {cause})."
            ) from cause

    def call_ids(self, entry: bytes) -> list[str]:
        if self._call_marker not in entry:
            return []
        return [call_id for message in decode(b"[%b]" % entry) for call_id in self._ids_called(message)]

    def stream(self, salt: str, seen: Container[str] = ()) -> StreamReader:
        return self._reader(partial(self.parse, salt=salt, seen=seen))

    def parse(self, body: Mapping[str, Any], salt: str, seen: Container[str] = ()) -> Reply:
        try:
            if body.get("error"):
                raise reported_error(body)
            return self._read(body, CallList(salt, seen))
        except SHAPE_ERRORS as cause:
            raise malformed(cause) from cause

    def error(
        self, status: int, headers: Mapping[str, str], body: bytes, advice: tuple[str, str] | None = None
    ) -> ModelError:
        return http_error(
            status, headers, body, advice or (f"{self._vendor}_API_KEY", f"{self._vendor}_BASE_URL")
        )


class Pairing:
    """Checks that each call of an imported history has one result, before the conversation moves on."""

    def __init__(self) -> None:
        self._open: dict[str, None] = {}

    def call(self, call_id: object) -> None:
        if not isinstance(call_id, str) or not call_id or call_id in self._open:
            raise InvalidInput(
                f"The history has an empty or repeated call id, {call_id!r}; make each unique."
            )
        self._open[call_id] = None

    def result(self, call_id: str) -> None:
        if call_id not in self._open:
            raise InvalidInput(
                f"The history has a result for {call_id!r} that follows no such call; remove it."
            )
        del self._open[call_id]

    def require_answered(self) -> None:
        if self._open:
            raise InvalidInput(
                f"The history's call {next(iter(self._open))!r} has no result; add one right after it."
            )


def require_role(message: Json, roles: Sequence[str]) -> None:
    if message.get("role") not in roles:
        raise InvalidInput(
            f"The history has a message whose role is {message.get('role')!r}; use {', '.join(roles)}."
        )


def foreign_message(position: int) -> InvalidInput:
    return InvalidInput(
        f"Message {position} of the history is empty or in another format; mend or remove it."
    )


def blocks_of(content: Content) -> list[Block]:
    """The blocks less any blank text, which vendors refuse."""
    blocks = [Text(content)] if isinstance(content, str) else content
    return [block for block in blocks if not isinstance(block, Text) or block.text.strip()]


def result_content(result: ToolResult) -> str | list[Block]:
    """What the model reads of a result. It is never empty."""
    content = result.content
    if isinstance(content, str):
        if content.strip() if result.is_error else content:
            return content
    elif blocks := blocks_of(content):
        return blocks
    return "The tool failed and gave no reason." if result.is_error else "Done. The tool returned nothing."


def plain_text(document: Document) -> str:
    return document.data.decode("utf-8-sig", "replace")


def token_count(usage: Mapping[str, Any] | None, name: str) -> int:
    count = usage.get(name) if isinstance(usage, Mapping) else None
    # More is no count, and would spoil sums.
    return count if isinstance(count, int) and 0 < count < 10**10 else 0


def without(fields: Mapping[str, Any], names: Container[str]) -> Json:
    return {key: value for key, value in fields.items() if key not in names}
