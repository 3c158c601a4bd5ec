"""A tool's `key="{order_id}"` template."""

import hashlib
import string
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from toolq.errors import ConfigurationError


def key_defaults(template: str, tool: str, schema: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that the template names, each with its default. Raises ConfigurationError."""
    properties = schema.get("properties", {})
    try:
        fields = [(name, spec) for _, name, spec, _ in string.Formatter().parse(template) if name is not None]
    except (ValueError, TypeError) as error:
        raise ConfigurationError(f"The key of tool {tool!r} is no template: {error}.") from None
    for name, spec in fields:
        if name not in properties or spec:
            raise ConfigurationError(
                f"The key of tool {tool!r} may hold only plain parameter names, such as "
                f"{{{next(iter(properties), 'name')}}}; {name!r} is not one."
            )
    return {
        name: properties[name].get("default") if properties[name] is not True else None for name, _ in fields
    }


def fill_key(template: str, defaults: Mapping[str, Any], arguments: Mapping[str, Any]) -> str:
    """The same for 7 and "7", and for raw and validated arguments unless validation changes the value."""
    fields = {name: to_jsonable_python(arguments.get(name, default)) for name, default in defaults.items()}
    return hashlib.blake2b(template.format_map(fields).encode(errors="replace"), digest_size=12).hexdigest()
