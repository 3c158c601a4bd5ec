"""Reads CSV and JSON Lines as people save them. Each reader yields a row's line number and its values."""

import csv
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from types import MappingProxyType
from typing import Any, NamedTuple

import orjson

from toolq import InvalidInput
from toolq_console.present.terminal import note
from toolq_console.present.typed_in import refuse_constant
from toolq_console.rows.template import column_key

Row = dict[str, Any]


class Number(NamedTuple):
    """What is behind the text of a workbook's cell that holds a number."""

    plain: str  # as it is shown, less the currency, the separators and the like
    value: float | None = None  # None if a spreadsheet cannot hold all its digits
    format: str = "General"


class Cells(Row):
    """A row of a CSV file or a sheet, where every value is text whatever it stands for."""

    numbers: Mapping[str, Number] = MappingProxyType({})


@dataclass(frozen=True, slots=True)
class Choices:
    """What the command's options say about how to read the file."""

    encoding: str = "utf-8-sig"
    sheet: str | None = None
    all_rows: bool = False
    skip_hidden: bool = False


_DELIMITERS = ",;\t|"
HEADER_WITHIN_LINES = 100


def read_rows(lines: Iterable[str], needed: Sequence[str], suffix: str) -> Iterator[tuple[int, Row]]:
    """`needed` are the columns that must be there, which is how a header is told from a title."""
    lines = iter(lines)
    head = list(islice(lines, HEADER_WITHIN_LINES))
    first = next((line.strip() for line in head if line.strip()), "")
    if first == "[" or first.replace(" ", "").startswith("[{"):
        raise InvalidInput("it is a JSON array; write one object a line, as `jq -c '.[]'` does.")
    if first.startswith("{") or suffix.lower() in (".jsonl", ".ndjson", ".json"):
        return _read_json_lines(chain(head, lines))
    if not first:
        return iter(())
    header = find_header(
        list(_possible_headers(head)), needed, "Commas, semicolons, tabs or | separate cells. "
    )
    return _read_csv(chain(head, lines), header)


def _unique(pairs: list[tuple[str, Any]]) -> Row:
    if len(row := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} appears twice")
    return row


read_json = json.JSONDecoder(
    parse_float=orjson.Fragment,  # numbers stay as they were typed
    parse_int=orjson.Fragment,
    parse_constant=refuse_constant,
    object_pairs_hook=_unique,
).decode


def _read_json_lines(lines: Iterable[str]) -> Iterator[tuple[int, Row]]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = read_json(line)
            orjson.dumps(row)  # half of a surrogate pair, or nesting too deep to store
        except (ValueError, TypeError, RecursionError) as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else error
            raise InvalidInput(
                f"line {number} is not usable JSON ({cause}); write one object a line."
            ) from None
        if not isinstance(row, dict):
            raise InvalidInput(f"line {number} is not a JSON object; write one object a line.")
        yield number, row


@dataclass(frozen=True, slots=True)
class Header:
    lines_above: int
    delimiter: str
    cells: list[str]

    @property
    def keys(self) -> list[str]:
        return [column_key(cell) for cell in self.cells]

    @property
    def width(self) -> int:
        return sum(map(bool, self.keys))

    def unique_keys(self) -> list[str]:
        if twice := [key for key, count in Counter(self.keys).items() if key and count > 1]:
            raise InvalidInput(f"it has two columns named {twice[0]!r}; rename one.")
        return self.keys

    def tell_of_lines_above(self) -> None:
        note(f"The header is on line {self.lines_above + 1}; what is above it is left out.")


def _possible_headers(head: list[str]) -> Iterator[Header]:
    for above in range(len(head)):
        for delimiter in _DELIMITERS:
            try:
                cells = next(
                    csv.reader(islice(head, above, None), delimiter=delimiter, skipinitialspace=True)
                )
            except csv.Error:
                continue
            yield Header(above, delimiter, cells)


def find_header(possible: list[Header], needed: Sequence[str], hint: str = "") -> Header:
    if matches := [header for header in possible if set(needed) <= set(header.keys)]:
        # A title may be just a column's name, so a line with one cell is the last resort.
        return min(matches, key=lambda header: (header.width == 1, header.lines_above, -header.width))
    nearest = max(
        possible, key=lambda header: (len(set(needed) & set(header.keys)), header.width), default=None
    )
    found = [key for key in nearest.keys if key] if nearest else []
    absent = next(name for name in needed if name not in found)
    raise InvalidInput(
        f"it has no column {absent!r}; the line most like a header has {', '.join(found)[:300]}. "
        + hint
        + "A prompt's own braces are written {{ and }}."
    )


def _read_csv(lines: Iterator[str], header: Header) -> Iterator[tuple[int, Row]]:
    if any(line.strip(f"{_DELIMITERS} \n") for line in list(islice(lines, header.lines_above))):
        header.tell_of_lines_above()
    keys = header.unique_keys()
    first = next(lines)
    # A space after a delimiter is part of the value, unless the header is written that way too.
    is_spaced = header.width > 1 and first.count(f"{header.delimiter} ") >= len(keys) - 1
    reader = csv.reader(
        chain([first], lines), delimiter=header.delimiter, skipinitialspace=is_spaced, strict=True
    )
    named = max(index for index, key in enumerate(keys, 1) if key)
    number = header.lines_above + 1
    try:
        for cells in reader:
            is_header = number == header.lines_above + 1 or _is_header_again(cells, keys)
            if not is_header and any(cell.strip() for cell in cells):
                if len(cells) < named or any(cell.strip() for cell in cells[named:]):
                    raise InvalidInput(
                        f"line {number} has {len(cells)} cell(s) and the header names {named}; "
                        f"quote a value that holds {header.delimiter!r}, or remove a line that is not a row."
                    )
                yield (
                    number,
                    Cells(
                        {
                            key or f"column_{n + 1}": cells[n]
                            for n, key in enumerate(keys)
                            if key or (n < named and cells[n])
                        }
                    ),
                )
            number = header.lines_above + reader.line_num + 1
    except csv.Error as error:
        raise InvalidInput(
            f"the row at line {number} cannot be read ({error}); close its quotes, and double any within."
        ) from None


def _is_header_again(cells: list[str], keys: list[str]) -> bool:
    """As where exports have been joined."""
    return len(cells) == len(keys) and all(
        column_key(cell) == key for cell, key in zip(cells, keys, strict=True)
    )
