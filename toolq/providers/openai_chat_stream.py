"""Assembling a streamed chat completion, from OpenAI or from the many servers that imitate it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from toolq.core.exact_json import Json, as_written, decode_exact
from toolq.core.provider import Billed, Reply
from toolq.providers.calls import is_whole
from toolq.providers.failures import reported_error
from toolq.providers.openai_common import read_usage
from toolq.providers.sse import EventReader
from toolq.providers.wire import without

_TEXT_FIELDS = ("reasoning", "reasoning_content", "refusal")
_CALL_FIELDS = ("index", "id", "function")
# The field that arrives in pieces, for each of OpenRouter's kinds of reasoning.
_REASONING_TEXT = {"reasoning.text": "text", "reasoning.summary": "summary"}


@dataclass(slots=True)
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    other: Json = field(default_factory=dict)

    def is_followed_by(self, call_id: str, name: str, arguments: str) -> bool:
        """Whether a fragment with a name, at this call's index, starts another call."""
        if not self.name:
            return False
        opens_object = arguments.lstrip().startswith("{")
        if name != self.name:
            return bool(call_id or self.arguments or not self.id)  # otherwise it is the rest of the name
        if call_id and call_id != self.id:
            return opens_object or not arguments
        return opens_object and self._is_whole()

    def is_repeated_by(self, call_id: str, name: str, arguments: str) -> bool:
        """Some servers send a call once more, whole, after its fragments. It must not run twice."""
        same_call = bool(call_id) and (call_id, name) == (self.id, self.name)
        return same_call and arguments.endswith("}") and arguments == "".join(self.arguments)

    def _is_whole(self) -> bool:
        if not self.arguments or not self.arguments[-1].rstrip().endswith("}"):
            return False
        return is_whole("".join(self.arguments))


class ChatReader(EventReader):
    def __init__(self, parse: Callable[[Mapping[str, Any]], Reply]) -> None:
        super().__init__(parse)
        self._content: list[str | Json] = []
        self._texts: dict[str, list[str]] = {}
        self._reasoning_details: list[Json] = []
        self._other: Json = {}
        self._calls: list[tuple[int, _Call]] = []
        self._latest: dict[int | None, _Call] = {}
        self._by_id: dict[tuple[int | None, str], _Call] = {}
        self._finish_reason: str | None = None
        self._usage: Json | None = None

    def _take(self, event: Json, data: bytes) -> str | None:
        if usage := event.get("usage") or ("x_groq" in event and (event["x_groq"] or {}).get("usage")):
            self._usage = usage
        for position, choice in enumerate(event.get("choices") or ()):
            if choice.get("index"):  # one of the alternatives that `n` asks for
                continue
            if choice.get("error"):
                raise reported_error(choice)
            # A later "stop" must not hide that the turn was cut.
            if self._finish_reason in (None, "stop", "tool_calls"):
                self._finish_reason = choice.get("finish_reason") or self._finish_reason
            # Some servers put the whole completion in one event.
            holder = "delta" if "delta" in choice or self._content or self._calls else "message"
            delta = choice.get(holder) or {}
            if (fragments := delta.get("tool_calls")) and any(map(_has_parsed_arguments, fragments)):
                delta = decode_exact(data)["choices"][position][holder]
            return self._apply(delta)
        return None

    def _apply(self, delta: Json) -> str | None:
        text = None
        for name, value in delta.items():
            if value is None:
                continue
            if name == "content":
                if isinstance(value, str):
                    self._content.append(value)
                else:
                    self._content.extend(value)
                text = text_of(value)
            elif name == "tool_calls":
                for fragment in value:
                    self._extend_call(fragment)
            elif name in _TEXT_FIELDS:
                self._texts.setdefault(name, []).append(value)
            elif name == "reasoning_details":
                self._reasoning_details.extend(value)
            else:
                _merge(self._other, {name: value})
        return text

    def _extend_call(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        index, call_id, name = fragment.get("index"), fragment.get("id") or "", function.get("name") or ""
        arguments = function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else as_written(arguments).decode()

        call = self._by_id.get((index, call_id)) or self._latest.get(index)
        if call is not None and call.is_repeated_by(call_id, name, arguments):
            arguments = ""
        elif call is None or (name and call.is_followed_by(call_id, name, arguments)):
            call = _Call()
            self._calls.append((len(self._calls) if index is None else index, call))
        self._latest[index] = self._latest[None] = call
        if call_id and not call.id:
            call.id = call_id
            self._by_id[index, call_id] = call
        if name != call.name:
            call.name += name
        if arguments:
            call.arguments.append(arguments)
        _merge(call.other, without(fragment, _CALL_FIELDS))

    def _billed(self, whole: Json | None) -> list[Billed]:
        return [
            Billed(
                read_usage(whole.get("usage") if whole else self._usage, "prompt_tokens", "completion_tokens")
            )
        ]

    def _response(self) -> Json | None:
        # Some servers send no [DONE], and some no finish reason. Either ends the turn.
        if self._finish_reason is None and not self._ended:
            return None
        message = {**self._other, **{name: "".join(pieces) for name, pieces in self._texts.items()}}
        message["content"] = _joined_content(self._content)
        message["reasoning_details"] = _joined_reasoning(self._reasoning_details)
        message["tool_calls"] = [
            {
                **call.other,
                "id": call.id,
                "function": {"name": call.name, "arguments": "".join(call.arguments)},
            }
            for _, call in sorted(self._calls, key=lambda pair: pair[0])
        ]
        return {"choices": [{"message": message, "finish_reason": self._finish_reason}], "usage": self._usage}


def text_of(content: str | list[Json] | None) -> str:
    """The answer in a message's content, which Mistral gives as a list of thinking and text."""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content or () if part["type"] == "text")


def _has_parsed_arguments(fragment: Json) -> bool:
    return not isinstance((fragment.get("function") or {}).get("arguments"), str | None)


def _merge(fields: Json, news: Json) -> None:
    for name, value in news.items():
        if isinstance(value, dict) and isinstance(fields.get(name), dict):
            _merge(fields[name], value)
        elif value is not None and value != "":
            fields[name] = value


def _joined_content(pieces: list[str | Json]) -> str | list[Json]:
    texts = [piece for piece in pieces if isinstance(piece, str)]
    if len(texts) == len(pieces):
        return "".join(texts)
    parts = [
        {"type": "text", "text": piece} if isinstance(piece, str) else piece for piece in pieces if piece
    ]
    joined: list[Json] = []
    for kind, run in groupby(parts, key=lambda part: part["type"]):
        if kind == "text":
            joined.append({"type": kind, "text": text_of(list(run))})
        elif kind == "thinking":
            joined.append({"type": kind, kind: [thought for part in run for thought in part[kind]]})
        else:
            joined.extend(run)
    return joined


def _joined_reasoning(pieces: list[Json]) -> list[Json]:
    """A signature covers a whole thought, so its pieces go back as one."""
    joined: list[Json] = []
    for (kind, _), group in groupby(pieces, key=lambda piece: (piece.get("type"), piece.get("index"))):
        run = list(group)
        if kind not in _REASONING_TEXT:
            joined.extend(run)
            continue
        name = _REASONING_TEXT[kind]
        whole: Json = {}
        for piece in run:
            _merge(whole, piece)
        joined.append({**whole, name: "".join(piece.get(name) or "" for piece in run)})
    return joined
