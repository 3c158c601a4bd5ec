"""A typed answer. The model gives it by calling a tool, which every API and compatible server supports."""

import json
from typing import Any

from pydantic import TypeAdapter, ValidationError

from toolq.errors import ConfigurationError

ANSWER_TOOL = "final_answer"
_MOST_PROBLEMS = 10


class Output:
    def __init__(self, adapter: TypeAdapter[Any], agent: str) -> None:
        self._adapter = adapter
        try:
            schema = adapter.json_schema()
        except Exception as error:
            raise ConfigurationError(f"The output of agent {agent!r} has no JSON Schema: {error}") from error
        # A tool's parameters are an object, so anything else goes inside one.
        self._wrapped = "properties" not in schema
        if self._wrapped:
            definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            schema = {"type": "object", "properties": {"value": schema}, "required": ["value"], **definitions}
        self.schema = schema

    def check(self, arguments: bytes | str) -> str:
        """The answer's JSON, as `read` takes it. Raises ValueError with a message for the model."""
        try:
            text = arguments if isinstance(arguments, str) else arguments.decode()
            if self._wrapped:
                text = json.dumps(json.loads(text)["value"])
            self.read(text)
        except ValidationError as error:
            problems = error.errors(include_input=False)[:_MOST_PROBLEMS]
            places = [f"{'.'.join(map(str, each['loc'])) or 'answer'}: {each['msg']}" for each in problems]
            raise ValueError("; ".join(places)) from None
        except (KeyError, TypeError, RecursionError):
            raise ValueError('it must be an object with the field "value"') from None
        return text

    def read(self, text: str) -> Any:
        return self._adapter.validate_json(text)
