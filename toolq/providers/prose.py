"""A history as plain text for a model to summarise, and the places at which it can be cut."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from toolq.core.content import Block, Document, Text
from toolq.core.exact_json import decode_entry, encode
from toolq.core.provider import Provider
from toolq.providers.convert_read import Call, Link, Part, Piece, Prompt, Result, Speech, read
from toolq.providers.failures import SHAPE_ERRORS
from toolq.providers.wire import plain_text, without

_WORTH_SPLITTING_BYTES, _MOST_SPLITS = 4 * 2**10, 100
_BLANKS = Speech(""), Prompt([])
_SHAPING = {
    *("tools", "tool_choice", "parallel_tool_calls", "mcp_servers", "container", "web_search_options"),
    *("context_management", "compaction", "response_format", "output_format", "stop", "stop_sequences"),
}


@dataclass(slots=True)
class Passage:
    """One entry."""

    text: str
    may_begin: bool  # a request may leave out all that comes before it


def _part(part: Part) -> str:
    if isinstance(part, Text):
        return part.text
    if isinstance(part, Link):
        return f"[A file at {part.url}]"
    if not isinstance(part, Document):
        return "[A picture]"
    return f"[The file {part.name}]" + (f"\n{plain_text(part)}" if part.media_type == "text/plain" else "")


def _words(piece: Piece, numbers: dict[str, int]) -> str:
    """Calls go by numbers, since their ids change when another model takes over."""
    if isinstance(piece, Speech):
        return f"Assistant: {piece.text}\n\n"
    speaker = "User"
    if not isinstance(piece, Prompt):
        number = numbers.setdefault(piece.id, len(numbers) + 1)
        if isinstance(piece, Call):
            return f"Assistant calls {piece.name} ({number}): {piece.arguments.decode(errors='replace')}\n\n"
        speaker = f"{'Error' if piece.is_error else 'Result'} ({number})"
    return f"{speaker}: " + "\n".join(map(_part, piece.parts)) + "\n\n"


def _pieces(provider: Provider, entry: bytes) -> list[Piece]:
    try:
        pieces = read(provider, entry) if entry else []
    except SHAPE_ERRORS:  # a history that was brought in may hold anything
        return [Speech(entry.decode())]
    return [piece for piece in pieces if piece not in _BLANKS]


def passages(provider: Provider, entries: Sequence[bytes]) -> list[Passage]:
    found: list[Passage] = []
    open_calls: set[str] = set()  # the vendor's own too, which may be answered some turns later
    numbers: dict[str, int] = {}
    is_models_turn = True
    for entry in entries:
        pieces = _pieces(provider, entry)
        is_prompt = bool(pieces) and isinstance(pieces[0], Prompt)
        # Two entries of the model's in a row are one turn that was paused.
        may_begin = is_prompt or (bool(pieces) and is_models_turn and not open_calls)
        found.append(Passage("".join(_words(piece, numbers) for piece in pieces), may_begin))
        for piece in pieces:
            if isinstance(piece, Call):
                open_calls.add(piece.id)
            elif isinstance(piece, Result):
                open_calls.discard(piece.id)
            elif isinstance(piece, Prompt) and is_prompt and piece is pieces[0]:
                open_calls.clear()
            is_models_turn = isinstance(piece, Prompt) or (isinstance(piece, Result) and not piece.is_hosted)
    return found


def by_prompts(provider: Provider, entry: bytes) -> list[bytes]:
    """A history that is brought in, with an entry for each of its latest prompts, which a cut can keep."""
    if len(entry) < _WORTH_SPLITTING_BYTES:
        return [entry] if entry else []
    messages = list(map(encode, decode_entry(entry)))
    starts = [len(messages)]
    for position in range(len(messages) - 1, 0, -1):
        if len(starts) > _MOST_SPLITS:
            break
        if isinstance(next(iter(_pieces(provider, messages[position])), None), Prompt):
            starts.append(position)
    return [b",".join(messages[start:end]) for start, end in pairwise([0, *reversed(starts)])]


def prompt_in(provider: Provider, entry: bytes) -> list[Block]:
    """What a user's message holds."""
    parts = [part for piece in _pieces(provider, entry) if isinstance(piece, Prompt) for part in piece.parts]
    return [part for part in parts if not isinstance(part, Link)]


def for_plain_text(extra: Mapping[str, Any]) -> dict[str, Any]:
    """An agent's extra parameters, less those that would make a reply anything but free text."""
    kept = without(extra, _SHAPING)
    for name in ("text", "output_config"):
        if isinstance(kept.get(name), Mapping):
            kept[name] = without(kept[name], ("format",)) or None
    return kept
