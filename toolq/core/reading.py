"""What `read_result` shows of a whole result, and which results a turn must keep for it."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from toolq.core import told, values
from toolq.core.claims import KeptResult, Unread
from toolq.core.content import Text
from toolq.core.cutting import is_cut, length_of
from toolq.core.payloads import Payload

_MOST_MATCHES = 20
_AROUND_A_MATCH = 200  # characters on each side
_OFFER = re.compile(rf"{told.READING_TOOL}\(name='([\w-]+)'".encode())


def to_keep(unread: Sequence[Unread], entries: Sequence[bytes]) -> list[KeptResult]:
    """The results that these new entries tell the model that it can read."""
    offered = {name.decode() for entry in entries for name in _OFFER.findall(entry)}
    kept = []
    for item in unread:
        if (source := item.source) and source.name in offered:
            content = values.as_content(item.value)
            arguments = source.arguments.data.decode(errors="replace")
            line = told.kept_result(source.name, source.tool, arguments, length_of(content))
            whole = None if is_cut(content) or not source.needs_a_copy else Payload(item.value)
            kept.append(KeptResult(source.name, Payload(line.encode()), whole))
    return kept


class WholeResult:
    """Its text. Each method takes time in proportion to that at most, whatever it is given."""

    def __init__(self, value: bytes) -> None:
        content = values.as_content(value)
        self._texts = (
            [content] if isinstance(content, str) else [b.text for b in content if isinstance(b, Text)]
        )
        self._starts = [0, *accumulate(map(len, self._texts))]
        self._length = self._starts[-1]

    def page(self, offset: int, length: int) -> str:
        if offset >= self._length:
            return told.past_the_end(self._length)
        end = min(offset + length, self._length)
        return f"{self._between(offset, end)}\n{told.page_of(offset, end, self._length)}"

    def matches(self, wanted: str, offset: int) -> str:
        """Plain text, never a pattern: a model could write one that takes for ever."""
        text, wanted = _caseless("".join(self._texts)), _caseless(wanted)
        found, count = text.find(wanted, offset), text.count(wanted, offset)
        shown: list[str] = []
        while found >= 0 and len(shown) < _MOST_MATCHES:
            start, end = max(found - _AROUND_A_MATCH, 0), found + len(wanted) + _AROUND_A_MATCH
            shown.append(f"{told.at_offset(start)}\n{self._between(start, end)}")
            found = text.find(wanted, max(end - len(wanted) + 1, found + 1))  # past those shown whole
        return "\n".join([*shown, told.matches_found(count, None if found < 0 else found)])

    def _between(self, start: int, end: int) -> str:
        """A line break parts two blocks, and counts for nothing in an offset."""
        first, last = bisect_right(self._starts, start) - 1, bisect_right(self._starts, end - 1)
        parts = zip(self._texts[first:last], self._starts[first:last], strict=False)
        return "\n".join(text[max(start - at, 0) : end - at] for text, at in parts if text)


def _caseless(text: str) -> str:
    """Of the same length, so that offsets hold. Only one letter would grow, and one has two small forms."""
    return text.replace("\u0130", "i").lower().replace("\u03c2", "\u03c3")
