"""Arguments that a person has typed, in a cell, a form or an option, as the values that a tool takes."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from toolq import App, CallRecord, InvalidInput
from toolq.core.exact_json import Verbatim, decode_exact
from toolq.declare.tools.tool import AnyTool

THOUSANDS_OR_FRACTION = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
HOW_TO_WRITE = "numbers as 1200.50, and dates as 2027-01-31"


def _forms(schema: Any, definitions: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The plain schemas that one stands for, through its references and choices."""
    if not isinstance(schema, dict):
        yield {}
    elif name := schema.get("$ref", "").rpartition("/")[2]:
        yield from _forms(definitions.get(name), {k: v for k, v in definitions.items() if k != name})
    elif options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        for option in options:
            yield from _forms(option, definitions)
    else:
        yield schema


def _forms_of(tool: AnyTool, name: str) -> Iterator[dict[str, Any]]:
    return _forms(tool.parameters.properties.get(name), tool.parameters.schema.get("$defs", {}))


def takes_text(tool: AnyTool, name: str) -> bool:
    return any(
        any(isinstance(choice, str) for choice in form["enum"])
        if "enum" in form
        else "string" in form.get("type", "string")
        for form in _forms_of(tool, name)
    )


def takes_number(tool: AnyTool, name: str) -> bool:
    return any(
        kind in form.get("type", "") for form in _forms_of(tool, name) for kind in ("number", "integer")
    )


def refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


def as_value(typed: str) -> Any:
    """What is not JSON stays text, for the tool's own check to refuse by name."""
    word = typed.strip().lower()
    if word in ("true", "false"):  # a spreadsheet writes them in capitals
        return word == "true"
    try:
        return typed if word.lstrip("-") in ("nan", "infinity") else decode_exact(typed.encode())
    except (ValueError, RecursionError):
        return typed


def read_arguments(text: bytes) -> Verbatim:
    """From valid JSON, with no number rounded."""
    if not isinstance(arguments := decode_exact(text), dict):
        raise InvalidInput("The arguments must be a JSON object, with a name for each.")
    return Verbatim(arguments)


def read_edits(app: App, call: CallRecord, typed: Mapping[str, str]) -> Verbatim:
    """Text stays text where the call has text; elsewhere it is read as JSON."""
    present, tool = call.arguments if isinstance(call.arguments, dict) else {}, app.tools.get(call.tool)

    def is_text(name: str) -> bool:
        if present.get(name) is None:
            return tool is not None and takes_text(tool, name)
        return isinstance(present[name], str)

    for name, text in typed.items():  # much of the world writes four thousand as 4.000
        if tool and takes_number(tool, name) and THOUSANDS_OR_FRACTION.fullmatch(text):
            raise InvalidInput(
                f"{text} could mean two things. Write {text.replace('.', '')}, "
                f"or {text}0 if the point is a decimal one."
            )
    return Verbatim({name: text if is_text(name) else as_value(text) for name, text in typed.items()})


def in_plain_words(refusal: InvalidInput) -> InvalidInput:
    """A tool's refusal of its arguments is written for a model. A person needs only what is wrong."""
    problems = re.findall(r"^- (.+?)\.?$", str(refusal), re.MULTILINE)
    if not problems:
        return refusal
    words = " ".join(f"{problem}." for problem in problems)
    hint = f" Write {HOW_TO_WRITE}." if re.search("valid (decimal|number|integer|date)", words) else ""
    return InvalidInput(f"That change cannot be made. {words}{hint}")
