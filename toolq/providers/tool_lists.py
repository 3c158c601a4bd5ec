"""Lists of tools that a vendor is known to refuse, found before a run is stored."""

from toolq.core.provider import Provider, RequestShape
from toolq.errors import ConfigurationError
from toolq.providers import quirks

_MOST_ON_CHAT = 128
_MOST_SEARCHED_BY_CLAUDE = 10_000
_SPLIT = "split the tools among sub-agents"


def check_tool_list(
    provider: Provider, shape: RequestShape, agent: str, *, tool_search: bool, may_narrow: bool
) -> None:
    """Raises ConfigurationError. A model that is not known may be anything, so it passes.

    A list that each run `may_narrow` is how an agent on Chat Completions has more tools than a request takes.
    """
    subject = f"Agent {agent!r}"
    in_extra = len(shape.extra.get("tools") or ())
    count = len(shape.tools) + in_extra
    if tool_search and provider.name == "openai-chat":
        raise ConfigurationError(
            f"{subject} has tool_search=True, and Chat Completions has no tool search. "
            f"Use an openai: or anthropic: model, or remove tool_search and {_SPLIT}."
        )
    if tool_search and not quirks.can_search_tools(shape):
        raise ConfigurationError(
            f"{subject} has tool_search=True, and {shape.model} has no tool search. "
            f"Use gpt-5.4, Claude 4.5 or a later model, or remove tool_search and {_SPLIT}."
        )
    if (
        provider.name == "openai-chat"
        and quirks.is_openai(shape)
        and (in_extra if may_narrow else count) > _MOST_ON_CHAT
    ):
        raise ConfigurationError(
            f"{subject} has {count:,} tools, and OpenAI's Chat Completions takes {_MOST_ON_CHAT}. "
            f"Use an openai: model with tool_search=True, give each run fewer with tools=, or {_SPLIT}."
        )
    if tool_search and provider.name == "anthropic" and count > _MOST_SEARCHED_BY_CLAUDE:
        raise ConfigurationError(
            f"{subject} has {count:,} tools, and Anthropic searches {_MOST_SEARCHED_BY_CLAUDE:,}; {_SPLIT}."
        )
