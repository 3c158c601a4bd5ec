"""Where a history can be cut, and what is left of the entries after a cut."""

import json

import pytest

from tests.support.wire import messages
from toolq.providers import get_provider, prose

ANTHROPIC = get_provider("anthropic")


def entry(*items):
    return json.dumps(items)[1:-1].encode()


def said(role, *blocks):
    return entry({"role": role, "content": blocks})


def test_no_cut_parts_a_vendors_own_call_from_its_result_or_a_paused_turn_from_its_end():
    text = {"type": "text", "text": "Hm."}
    code = {"type": "server_tool_use", "id": "s", "name": "code_execution", "input": {}}
    output = {"type": "code_execution_tool_result", "tool_use_id": "s", "content": "7"}
    use = {"type": "tool_use", "id": "t", "name": "pay", "input": {}}
    result = said("user", {"type": "tool_result", "tool_use_id": "t", "content": "Paid"})
    may_begin = [
        (said("user", text), True),
        (said("assistant", code, use), True),
        (result, False),
        (said("assistant", use), False),
        (result, False),
        (said("assistant", output, use), False),
        (b"", False),
        (result, False),
        (said("assistant", text), True),
        (said("assistant", text), False),
        (said("user", text), True),
    ]
    passages = prose.passages(ANTHROPIC, [each for each, _ in may_begin])
    assert [passage.may_begin for passage in passages] == [expected for _, expected in may_begin]


def test_an_entry_of_an_unknown_shape_is_summarised_as_it_is():
    [passage] = prose.passages(ANTHROPIC, [said("user", {"type": "image", "note": "odd words"})])
    assert "odd words" in passage.text


def test_a_history_that_is_brought_in_is_split_only_before_its_latest_prompts():
    exchange = [
        {"role": "user", "content": "Go"},
        {"type": "reasoning", "id": "r", "summary": []},
        {"type": "function_call", "call_id": "c", "name": "pay", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "Paid"},
    ]
    entries = prose.by_prompts(get_provider("openai"), entry(*exchange * 103))
    assert list(map(messages, entries)) == [exchange * 3, *[exchange] * 100]


def test_a_vendors_summary_does_not_follow_toolqs_and_only_claudes_reasoning_goes():
    text, hidden = {"type": "text", "text": "Hm."}, {"type": "compaction", "encrypted_content": "e"}
    assert messages(ANTHROPIC.after_a_summary(said("assistant", hidden, text)))[0]["content"] == [text]

    reasoning = {"type": "reasoning", "id": "r", "encrypted_content": "e"}
    assert messages(get_provider("openai").after_a_summary(entry(hidden, reasoning))) == [reasoning]

    for kind, is_kept in (("anthropic-claude-v1", False), ("google-gemini-v1", True)):
        turn = entry({"role": "assistant", "content": "Hm.", "reasoning_details": [{"format": kind}]})
        assert (kind.encode() in get_provider("openai-chat").after_a_summary(turn)) is is_kept


@pytest.mark.parametrize(("name", "other"), [("text", "verbosity"), ("output_config", "effort")])
def test_a_summary_is_not_held_to_the_agents_format(name, other):
    extra = {name: {"format": {"type": "json_schema"}, other: "low"}, "response_format": {}, "store": False}
    assert prose.for_plain_text(extra) == {name: {other: "low"}, "store": False}
