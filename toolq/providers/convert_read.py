"""A stored entry of any wire format, read into what all of them can say. Reasoning is passed over."""

import base64
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from toolq.core import sizes, told
from toolq.core.content import Block, Document, Image, Text, as_file
from toolq.core.cutting import cut, marked
from toolq.core.exact_json import Json, as_written, decode_entry, encode
from toolq.core.provider import Provider
from toolq.errors import InvalidInput
from toolq.providers.anthropic import is_tool_search
from toolq.providers.wire import without


@dataclass(frozen=True, slots=True)
class Link:
    """A picture or PDF that the vendor fetches."""

    url: str
    is_image: bool


Part: TypeAlias = Block | Link


@dataclass(frozen=True, slots=True)
class Prompt:
    parts: list[Part]


@dataclass(frozen=True, slots=True)
class Speech:
    text: str


@dataclass(frozen=True, slots=True)
class Call:
    id: str
    name: str
    arguments: bytes  # perhaps not JSON
    is_hosted: bool = False  # the vendor runs it


@dataclass(frozen=True, slots=True)
class Result:
    id: str
    parts: list[Part]
    is_error: bool = False
    is_hosted: bool = False


Piece: TypeAlias = Prompt | Speech | Call | Result

_ERROR_LABEL = "Error: "
_FILES_OF_A_CALL = re.compile(r"The files returned by tool call (.*):", re.DOTALL)
_FILE_BELOW = re.compile(r"\[A file \([\w/]+\) follows below\.\]")
_TEXTS = ("text", "input_text", "output_text", "connector_text", "refusal")
# Reasoning, and what only says which tools or model are on offer.
_NOT_DEEDS = {
    *("thinking", "redacted_thinking", "reasoning", "fallback", "tool_addition", "tool_removal"),
    *("tool_search_call", "tool_search_output", "additional_tools"),
    *("mcp_list_tools", "mcp_tool_listing", "compaction_trigger", "item_reference"),
    *("mcp_approval_request", "mcp_approval_response"),  # what was approved and ran is an item of its own
}
_HOSTED_INPUTS = ("arguments", "action", "actions", "operation", "code", "queries", "input", "revised_prompt")
_BOOKKEEPING = ("type", "id", "call_id", "name", "caller", "container_id", "approval_request_id")
_OPAQUE = re.compile(r"encrypted|signature|fingerprint")


def read(source: Provider, entry: bytes) -> list[Piece]:
    return list(_READERS[source.name](decode_entry(entry)))


def _anthropic(messages: list[Json]) -> Iterator[Piece]:
    for message in messages:
        blocks = _listed(message["content"])
        if message["role"] == "assistant":
            yield from _anthropic_turn(blocks)
            continue
        for block in blocks:
            if block["type"] == "tool_result":
                yield Result(block["tool_use_id"], _parts(block.get("content")), bool(block.get("is_error")))
        yield _prompt(message["role"], [block for block in blocks if block["type"] != "tool_result"])


def _anthropic_turn(blocks: list[Json]) -> Iterator[Piece]:
    words = ""  # citations cut a sentence into several blocks
    for block in blocks:
        kind = block["type"]
        if kind in _TEXTS:
            words += block.get("text") or ""
            continue
        if words:
            yield Speech(words)
        words = ""
        is_hosted = kind != "tool_use"
        if kind in _NOT_DEEDS or is_tool_search(block):
            continue
        if kind.endswith("tool_use"):
            yield Call(block["id"], block["name"], as_written(block.get("input")), is_hosted)
        elif "tool_use_id" in block:
            parts = _hosted_output(block.get("content"))
            yield Result(block["tool_use_id"], parts, bool(block.get("is_error")), is_hosted=True)
        elif kind == "compaction" and block.get("content"):
            yield Prompt([Text(told.summary_by_another_model(block["content"]))])
    yield Speech(words)


def _responses(items: list[Json]) -> Iterator[Piece]:
    for item in items:
        kind = item.get("type", "message")
        if kind == "message":
            yield _speech(item) if item["role"] == "assistant" else _prompt(item["role"], item["content"])
        elif kind == "function_call":
            yield Call(item["call_id"], item["name"], as_written(item.get("arguments")))
        elif kind == "function_call_output":
            yield _worded_result(item["call_id"], _parts(item.get("output")))
        elif kind == "compaction":
            yield Prompt([Text(told.SEALED_SUMMARY)])
        elif kind not in _NOT_DEEDS:
            yield from _hosted_item(kind, item)


def _hosted_item(kind: str, item: Json) -> Iterator[Piece]:
    """One with a `call_id` has its output in an item of its own. Any other holds both."""
    call_id = item.get("call_id") or item.get("id") or ""
    if not kind.endswith("_output"):
        given = {name: item[name] for name in _HOSTED_INPUTS if item.get(name)}
        arguments = as_written(given.get("arguments", given))
        yield Call(call_id, item.get("name") or kind.removesuffix("_call"), arguments, is_hosted=True)
        if item.get("call_id"):
            return
    if kind == "image_generation_call" and item.get("result"):
        parts: list[Part] = [_file(item["result"], "image/png")]
    else:
        parts = _hosted_output(without(item, (*_BOOKKEEPING, *_HOSTED_INPUTS)))
    yield Result(call_id, parts, bool(item.get("error")), is_hosted=True)


def _chat(messages: list[Json]) -> Iterator[Piece]:
    results: list[Result] = []  # those just before this message
    for message in messages:
        role = message["role"]
        if role == "tool":
            results.append(_worded_result(message["tool_call_id"], _parts(message.get("content"))))
            continue
        is_files = role == "user" and _attach_files(_listed(message.get("content")), results)
        yield from results
        results = []
        if role == "assistant":
            yield _speech(message)
            for call in message.get("tool_calls") or ():
                asked = call.get("custom") or call["function"]
                arguments = as_written(asked.get("arguments", asked.get("input")))
                yield Call(call["id"], asked.get("name") or "", arguments)
        elif not is_files:
            yield _prompt(role, message.get("content"))
    yield from results


def _attach_files(content: list[Json], results: list[Result]) -> bool:
    """Chat has results' files in the user message after them. If this is one, give them back."""
    by_id, owner = {result.id: result for result in results}, None
    for part in content:
        heading = _FILES_OF_A_CALL.fullmatch(part.get("text") or "")
        if heading and heading[1] in by_id:
            owner = by_id[heading[1]]
            owner.parts[:] = [
                Text(_FILE_BELOW.sub("", each.text).strip()) if isinstance(each, Text) else each
                for each in owner.parts
            ]
        elif owner is None:
            return False
        else:
            owner.parts.extend(_parts([part]))
    return owner is not None


_READERS: Mapping[str, Callable[[list[Json]], Iterator[Piece]]] = {
    "anthropic": _anthropic,
    "openai": _responses,
    "openai-chat": _chat,
}


def _listed(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _text_in(part: Json) -> str:
    return part.get("text") or part.get("refusal") or ""


def _speech(message: Json) -> Speech:
    said = "".join(_text_in(part) for part in _listed(message.get("content")) if part["type"] in _TEXTS)
    return Speech(said or message.get("refusal") or "")


def _prompt(role: str, content: Any) -> Prompt:
    """Many models take a system message only at the top, where the agent's own is."""
    parts = _parts(content)
    return Prompt([Text(told.FROM_THE_SYSTEM), *parts] if parts and role != "user" else parts)


def _worded_result(call_id: str, parts: list[Part]) -> Result:
    match parts:
        case [Text(text)] if text.startswith(_ERROR_LABEL):
            return Result(call_id, [Text(text.removeprefix(_ERROR_LABEL))], is_error=True)
    return Result(call_id, parts)


def _parts(content: Any) -> list[Part]:
    parts = [_part(part) for part in _listed(content) if part["type"] not in _NOT_DEEDS]
    return [part for part in parts if not isinstance(part, Text) or part.text.strip()]


def _part(part: Json) -> Part:
    kind = part["type"]
    if kind in _TEXTS:
        return Text(_text_in(part))
    if kind in ("image", "document"):
        return _anthropic_file(part["source"], part.get("title") or "document", is_image=kind == "image")
    if kind in ("image_url", "input_image"):
        image = part.get("image_url")
        return _file_at(image.get("url") if isinstance(image, dict) else image, "image", is_image=True)
    if kind in ("file", "input_file"):
        file = part.get("file", part)
        return _file_at(file.get("file_data") or file.get("file_url"), file.get("filename") or "document")
    if kind == "input_audio":
        return Text(told.file_left_out("this model is not sent sound"))
    return _file_at(None, "") if "file_id" in part else Text(_in_words(part))


def _anthropic_file(source: Json, name: str, *, is_image: bool) -> Part:
    match source["type"]:
        case "base64":
            return _file(source["data"], source["media_type"], name)
        case "text":
            return Document(source["data"].encode(errors="replace"), "text/plain", name)
        case "content":
            return Text("\n\n".join(filter(None, map(_text_in, _listed(source["content"])))))
    return _file_at(source.get("url"), name, is_image=is_image)


def _file_at(url: str | None, name: str, *, is_image: bool = False) -> Part:
    if not url:
        return Text(told.file_left_out("it was uploaded to another model's API"))
    if url.startswith(("http://", "https://")):
        return Link(url, is_image)
    label, _, data = url.rpartition(",")
    return _file(data, label.removeprefix("data:").partition(";")[0], name)


def _file(encoded: str, media_type: str, name: str = "document") -> Block:
    try:
        data = base64.b64decode(encoded)
        is_image = media_type.startswith("image/")
        return as_file(data, name) or (
            Image(data, media_type) if is_image else Document(data, media_type, name)
        )
    except (ValueError, InvalidInput):
        return Text(told.file_left_out(f"this model cannot read it ({media_type[:100] or 'no type'})"))


def _hosted_output(output: Any) -> list[Part]:
    shown = marked(cut(_in_words(output), sizes.SHOWN_RESULT_CHARS))
    return [Text(shown)] if isinstance(shown, str) else [*shown]


def _in_words(value: Any) -> str:
    return value if isinstance(value, str) else encode(_readable(value)).decode()


def _readable(value: Any) -> Any:
    """Less what only the vendor that wrote it can read."""
    if isinstance(value, list):
        return [_readable(each) for each in value]
    if isinstance(value, str) and value.startswith("data:") and ";base64," in value[:100]:
        return value.partition(",")[0]
    if not isinstance(value, dict):
        return value
    fields = without(value, ("data",)) if value.get("type") == "base64" else value
    return {
        key: _readable(each) for key, each in fields.items() if each is not None and not _OPAQUE.search(key)
    }
