"""Check a request against the official SDKs' parameter types, refusing fields that they do not declare."""

import collections.abc
import functools
import types
import typing

import typing_extensions
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

_REQUESTS = {
    "anthropic": MessageCreateParamsStreaming,
    "openai": ResponseCreateParamsStreaming,
    "openai-chat": CompletionCreateParamsStreaming,
}


def assert_valid_request(prefix, body):
    problem = _problem(body, _REQUESTS[prefix], "body")
    assert problem is None, problem


@functools.cache
def _fields(typed_dict):
    return typing_extensions.get_type_hints(typed_dict, include_extras=True)


def _problem(value, hint, place):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint in (object, typing.Any):
        return None
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return _problem(value, arguments[0], place)
    if origin in (typing.Union, types.UnionType):
        problems = []
        for option in arguments:
            problems.append(_problem(value, option, place))
            if problems[-1] is None:
                return None
        return max(problems, key=lambda problem: len(problem.partition(" ")[0]))  # the deepest
    if origin in (typing.Literal, typing_extensions.Literal):
        return None if value in arguments else f"{place} is not one of {arguments}"
    if typing_extensions.is_typeddict(hint):
        return _object_problem(value, _fields(hint), place)
    if origin is dict:
        return None if isinstance(value, dict) else f"{place} is not an object"
    if origin is not None and issubclass(origin, collections.abc.Iterable):
        if not isinstance(value, list):
            return f"{place} is not a list"
        return _first(_problem(item, arguments[0], f"{place}[{n}]") for n, item in enumerate(value))
    return (
        None
        if isinstance(value, (int | float) if hint is float else origin or hint)
        else f"{place} is no {hint}"
    )


def _object_problem(value, fields, place):
    if not isinstance(value, dict):
        return f"{place} is not an object"
    required = {name for name, hint in fields.items() if typing.get_origin(hint) is typing.Required}
    if wrong := (required - value.keys()) | (value.keys() - fields.keys()):
        return f"{place} lacks or must not have {sorted(wrong)}"
    return _first(_problem(item, fields[name], f"{place}.{name}") for name, item in value.items())


def _first(problems):
    return next(filter(None, problems), None)
