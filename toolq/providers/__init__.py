"""The model APIs' wire formats. Nothing outside this package knows a vendor's JSON."""

import re
from collections.abc import Mapping
from typing import Any

from toolq.core.checks import check_choice
from toolq.core.provider import Provider
from toolq.errors import ConfigurationError, InvalidInput
from toolq.providers.anthropic import Anthropic
from toolq.providers.gemini import Gemini
from toolq.providers.openai_chat import OpenAIChat
from toolq.providers.openai_responses import OpenAIResponses

_PROVIDERS = {provider.name: provider for provider in (Anthropic(), OpenAIResponses(), OpenAIChat())}
_PREFIXES = "anthropic: (Messages), openai: (Responses) or openai-chat: (Chat Completions)"
_GEMINI = Gemini()
# Each cloud's format for a model that is neither Claude nor a GPT. On Azure, most names are a GPT's.
CLOUDS = {"bedrock": "openai-chat", "vertex": "openai-chat", "azure": "openai", "gemini": "openai-chat"}
_ANOTHER_MODEL = re.compile(rf"[,;|\s]\s*({'|'.join([*_PROVIDERS, *CLOUDS])}):")
_ALL_PREFIXES = f"{_PREFIXES}; or bedrock:, vertex:, azure: or gemini:"


def get_provider(name: str) -> Provider:
    """The wire format for a model prefix. Raises ConfigurationError."""
    if name not in _PROVIDERS:
        raise ConfigurationError(f"The model prefix {name!r} is unknown; use {_PREFIXES}.")
    return _PROVIDERS[name]


def split_model(model: str, api: str | None = None) -> tuple[Provider, str]:
    """Split `prefix:name` at its first colon. `api` is a cloud's format. Raises ConfigurationError."""
    prefix, colon, name = (part.strip() for part in model.partition(":"))
    if not colon:
        raise ConfigurationError(f"The model {model!r} has no prefix; start it with {_ALL_PREFIXES}.")
    if prefix not in _PROVIDERS and prefix not in CLOUDS:
        raise ConfigurationError(f"The model prefix {prefix!r} is unknown; use {_ALL_PREFIXES}.")
    if not name:
        raise ConfigurationError(f"The model {model!r} has no name; write the name after the colon.")
    if _ANOTHER_MODEL.search(name):
        raise ConfigurationError(f"The model {model!r} names several; give model= a list of them, in order.")
    if not name.isprintable():
        raise ConfigurationError(f"The model {model!r} has a character that cannot be printed.")
    if api is not None:
        if prefix in _PROVIDERS or prefix == "gemini":
            raise ConfigurationError(f"The prefix of {model!r} says which API it has, so leave out api=.")
        check_choice(f"The api of {model!r}", api, list(_PROVIDERS))
    if prefix in _PROVIDERS:
        return _PROVIDERS[prefix], name
    format = api or _format_on(prefix, name.lower())
    is_gemini = prefix == "gemini" or (format == OpenAIChat.name and "gemini" in name.lower())
    return _GEMINI if is_gemini else _PROVIDERS[format], name


def _format_on(cloud: str, name: str) -> str:
    if "claude" in name:
        return Anthropic.name
    return OpenAIResponses.name if re.search(r"gpt-\d", name) else CLOUDS[cloud]


def detect_provider(body: Mapping[str, Any]) -> Provider:
    """The wire format of a whole, unstreamed response. Raises InvalidInput for anything else."""
    if isinstance(body, Mapping):
        if isinstance(body.get("choices"), list) and body.get("object") != "chat.completion.chunk":
            return _PROVIDERS[OpenAIChat.name]
        if isinstance(body.get("output"), list):
            return _PROVIDERS[OpenAIResponses.name]
        if isinstance(body.get("content"), list) and body.get("stop_reason"):
            return _PROVIDERS[Anthropic.name]
        if body.keys() & {"role", "message", "tool_calls", "call_id"}:
            raise InvalidInput(
                "This message has no stop reason, so its calls may be cut short; pass the whole response."
            )
    raise InvalidInput(
        "This is no reply of the Messages, Responses or Chat Completions API; pass the whole response."
    )
