"""What a response, whole or not, says that it is billed for."""

from collections.abc import Mapping
from typing import Any

from toolq.core.provider import Billed, Usage
from toolq.providers.wire import token_count

_BY_OTHER_MODELS = ("advisor_message", "fallback_message")


def messages_passes(usage: Mapping[str, Any] | None) -> list[Billed]:
    """The top-level counts leave out compaction, advisors and models that declined. `iterations` has all."""
    parts = list((usage or {}).get("iterations") or ())
    if not any(part.get("type") in ("message", "fallback_message") for part in parts):
        parts.append(usage or {})
    passes = [_messages_pass(part) for part in parts]
    passes[-1].searches = token_count((usage or {}).get("server_tool_use"), "web_search_requests")
    return passes


def _messages_pass(part: Mapping[str, Any]) -> Billed:
    """Its `input_tokens` leave out the cached ones."""
    read = token_count(part, "cache_read_input_tokens")
    written = token_count(part, "cache_creation_input_tokens")
    return Billed(
        Usage(
            token_count(part, "input_tokens") + read + written,
            token_count(part, "output_tokens"),
            read,
            written,
        ),
        token_count(part.get("cache_creation"), "ephemeral_1h_input_tokens"),
        other_model=str(part.get("model") or "") if part.get("type") in _BY_OTHER_MODELS else "",
    )
