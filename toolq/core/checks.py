"""Checks on the names, ids and options that users give."""

import inspect
import re
from collections.abc import Collection
from typing import Any

from toolq.core.sizes import MAX_ID_CHARS
from toolq.errors import ConfigurationError, InvalidInput, ToolqError

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
TOKEN = re.compile(rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+")  # an HTTP method, or a header's name


def is_header_name(name: object) -> bool:
    return isinstance(name, str) and bool(TOKEN.fullmatch(name.encode(errors="replace")))


def check_name(what: str, name: object) -> str:
    """For what code declares. Every model API accepts such a name for a tool."""
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise ConfigurationError(f"The {what} name {name!r} must be 1 to 64 letters, digits, _ or -.")
    return name


def check_label(what: str, label: object) -> str:
    """For a tenant or a conversation."""
    if not (isinstance(label, str) and 0 < len(label) <= MAX_ID_CHARS and label.isprintable()):
        raise InvalidInput(
            f"The {what} must be a string of 1 to {MAX_ID_CHARS} printable characters: {label!r:.60}"
        )
    return label


def check_run_id(id: object) -> str:
    """A call's id starts with its run's, and has to fit an Idempotency-Key header."""
    label = check_label("run id", id)
    if not label.isascii() or label != label.strip():
        raise InvalidInput(f"The run id must be ASCII with no space at either end: {label!r:.60}")
    if label in (".", ".."):
        raise InvalidInput(f"The run id cannot be {label!r}, which no URL can hold.")
    return label


def check_choice(
    what: str, value: object, choices: Collection[str], error: type[ToolqError] = ConfigurationError
) -> None:
    if value not in choices:
        raise error(f"{what} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_type(what: str, value: object, kind: type) -> None:
    """It names the value's type alone, since a value may be a credential."""
    if not isinstance(value, kind):
        wanted = {bool: "True or False", str: "a string"}.get(kind, "a dict")
        raise ConfigurationError(f"{what} must be {wanted}, not of type {type(value).__name__}.")


def check_positive(what: str, value: object, kind: type = float) -> None:
    is_number = isinstance(value, int | kind) and not isinstance(value, bool)
    if value is not None and not (is_number and 0 < value < 1e9):  # type: ignore[operator]
        raise ConfigurationError(
            f"{what} must be a positive {'whole ' if kind is int else ''}number, not {value!r}."
        )


def check_function(what: str, function: Any, *parameters: str) -> None:
    try:
        inspect.signature(function).bind(*parameters)
    except ValueError:  # a builtin with no signature to read
        pass
    except TypeError:
        raise ConfigurationError(f"{what} must be a function that takes ({', '.join(parameters)}).") from None
