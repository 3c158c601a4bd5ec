"""JSON as models write it. orjson does the work, except on what it would refuse or round."""

import json
import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, TypeAlias

import orjson

Json: TypeAlias = dict[str, Any]

_quoted = json.JSONEncoder(ensure_ascii=False).encode  # `json.dumps` would build an encoder for each string


class Verbatim(dict[str, Any]):
    """Arguments that were read from JSON text. A Decimal in them stays a number, with all its digits."""


def decode(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        # A lone surrogate or a NaN spoils one call's arguments, and need not spoil the turn.
        return decode_exact(data)


def decode_exact(data: bytes) -> Any:
    """Slower than `decode`, but no number is rounded."""
    return json.loads(data, parse_float=Decimal, parse_int=_integer)


def _integer(digits: str) -> int | Decimal:
    return int(digits) if len(digits) < 100 else Decimal(digits)  # int() refuses thousands of digits


def encode(value: Any) -> bytes:
    """Strict JSON in valid UTF-8: a lone surrogate becomes U+FFFD, and NaN becomes null."""
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return well_formed(_write(value, keep_nan=False)).encode()


def encode_entry(messages: Sequence[Any]) -> bytes:
    return encode(messages)[1:-1]


def decode_entry(entry: bytes) -> list[Json]:
    """The messages of an entry, fit to be changed and encoded again."""
    messages: list[Json] = decode_exact(b"[%b]" % entry)
    return messages


def as_written(arguments: Any) -> bytes:
    """A call's arguments, given as text or as a parsed value, with their faults left in for validation."""
    if arguments is None:
        return b"{}"
    text = arguments if isinstance(arguments, str) else _write(arguments, keep_nan=True)
    # Python's escape for a lone surrogate is also JSON's.
    return text.encode(errors="backslashreplace") if text.strip() else b"{}"


def well_formed(text: str) -> str:
    """Join surrogate pairs that arrived in halves, and replace lone ones."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def _write(value: Any, *, keep_nan: bool) -> str:
    if isinstance(value, str):
        return _quoted(value)
    if type(value) is int:
        return str(Decimal(value))
    if isinstance(value, Mapping):
        pairs = [f"{_quoted(str(key))}:{_write(item, keep_nan=keep_nan)}" for key, item in value.items()]
        return f"{{{','.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join([_write(item, keep_nan=keep_nan) for item in value])}]"
    if isinstance(value, float | Decimal):
        if value.is_finite() if isinstance(value, Decimal) else math.isfinite(value):
            return str(value)
        return json.dumps(float(value)) if keep_nan else "null"
    if hasattr(value, "model_dump"):  # an object of a vendor's SDK, in a history that a user built
        return _write(value.model_dump(mode="json", by_alias=True, exclude_unset=True), keep_nan=keep_nan)
    return orjson.dumps(value).decode()
