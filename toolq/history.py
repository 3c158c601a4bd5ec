"""Turns what the model has yet to read (results, prompts) into history entries."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from toolq import limits, values
from toolq.content import Block, Content, Text
from toolq.providers import Provider, ToolResult
from toolq.store.claims import Unread

_SHOWN_FILE_BYTES = 7 * 2**20  # 10 MB once encoded, the most that Anthropic takes in an image
_SHOWN_TURN_FILE_BYTES = 12 * 2**20
_LEAST_SHOWN_CHARS = 200


def _length(content: Content) -> int:
    if isinstance(content, str):
        return len(content)
    return sum(len(block.text) for block in content if isinstance(block, Text))


def _allowance(lengths: list[int]) -> int:
    """The most characters for any one result, such that short ones stay whole and the turn fits."""
    left, count = limits.SHOWN_TURN_CHARS, len(lengths)
    if sum(lengths) > left:
        for index, length in enumerate(sorted(lengths)):
            share = left // (count - index)
            if length > share:
                return max(min(share, limits.SHOWN_RESULT_CHARS), _LEAST_SHOWN_CHARS)
            left -= length
    return limits.SHOWN_RESULT_CHARS


def _cut(text: str, allowance: int) -> str:
    if len(text) <= allowance:
        return text
    return f"{text[:allowance]}\n[Cut: this is the first {allowance:,} of {len(text):,} characters.]"


def _bounded(contents: list[Content]) -> Iterator[Content]:
    allowance, file_bytes = _allowance([_length(content) for content in contents]), _SHOWN_TURN_FILE_BYTES
    for content in contents:
        if isinstance(content, str):
            yield _cut(content, allowance)
            continue
        blocks: list[Block] = []
        left = allowance
        for block in content:
            if isinstance(block, Text):
                blocks.append(Text(_cut(block.text, left)))
                left = max(left - len(block.text), 0)
            elif len(block.data) <= min(_SHOWN_FILE_BYTES, file_bytes):
                blocks.append(block)
                file_bytes -= len(block.data)
            else:
                blocks.append(Text(f"[Cut: {block!r} is too large to show.]"))
        yield blocks


def entries_for(provider: Provider, unread: Sequence[Unread]) -> list[bytes]:
    entries = []
    for is_prompt, group in groupby(unread, key=lambda item: item.state == "prompt"):
        items = list(group)
        contents = [values.as_content(item.value) for item in items]
        if is_prompt:
            entries += [provider.user_entry(content) for content in contents]
        else:
            results = [
                ToolResult(item.vendor_id, content, item.state != "succeeded")
                for item, content in zip(items, _bounded(contents), strict=True)
            ]
            entries.append(provider.results_entry(results))
    return entries
