"""Writes to the terminal. Markup is off, and `text` and `print_json` spell out control characters."""

import dataclasses
import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.text import Text

from toolq.printable import printable

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def text(value: object, style: str = "", *, multiline: bool = False) -> Text:
    """Anything that a model, a tool or a user wrote, as something that rich shows literally."""
    return Text(printable(str(value), multiline=multiline), style)


def note(sentence: str, style: str = "dim") -> None:
    """A line on stderr, beside a command's real output."""
    err.print(text(sentence, style), soft_wrap=True)


def _as_data(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    return to_jsonable_python(value, bytes_mode="base64", fallback=str)


def as_json(value: Any, *, ascii_only: bool = False) -> str:
    return json.dumps(value, default=_as_data, ensure_ascii=ascii_only)


def print_json(value: Any) -> None:
    """One line of ASCII, which is as safe on a terminal as it is exact in a pipe."""
    print(as_json(value, ascii_only=True), file=out.file, flush=True)
