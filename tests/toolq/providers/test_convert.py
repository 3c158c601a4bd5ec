import base64
import itertools
import json
import random
import re

import pytest

from tests.support.conversions import accepted, converted
from tests.support.files import PDF, png
from tests.support.wire import PREFIXES, function_call, messages, output_message, read, turn
from toolq.core import told
from toolq.core.content import Document, Image, Text
from toolq.core.exact_json import encode_entry
from toolq.core.history import FILES_LEFT_OUT
from toolq.core.provider import ToolResult
from toolq.providers import get_provider
from toolq.providers.convert import Conversion
from toolq_sandbox.model.files import files_in

each_pair = pytest.mark.parametrize(("source", "target"), list(itertools.product(PREFIXES, repeat=2)))
each_target = pytest.mark.parametrize("target", PREFIXES)
ANTHROPIC, RESPONSES, CHAT = map(get_provider, PREFIXES)
HELLO = {"role": "user", "content": "Hello"}


def convert(entries, source, target):
    conversion = Conversion(target)
    return [conversion.add(entry, source) for entry in entries]


def exchange(prefix, calls, results, text=""):
    reply = read(prefix, turn(prefix, text, calls))
    answers = [ToolResult(call.vendor_id, *result) for call, result in zip(reply.calls, results, strict=True)]
    return [reply.entry, get_provider(prefix).results_entry(answers)]


def apart(*history):
    return [encode_entry([message]) for message in history]


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def output(call_id, text):
    return {"type": "function_call_output", "call_id": call_id, "output": text}


def deeds(request):
    return [(each.name, each.arguments, each.text.removeprefix("Error: ")) for each in request.all_results]


def files(request):
    found = files_in(request.body.get("messages") or request.body["input"])
    return [base64.b64decode(file.base64) for file in found]


@each_pair
def test_text_calls_and_results_carry_over(source, target):
    provider = get_provider(source)
    calls = [("a", "weather", '{"city":"Oslo"}'), ("b", "pay", '{"amount":5}')]
    entries = [
        provider.user_entry("Hello"),
        *exchange(source, calls, [("Rain", False), ("No funds", True)], "Let me see."),
        read(source, turn(source, "It rains.")).entry,
        provider.user_entry("Thanks"),
    ]
    request = converted(entries, source, target)
    assert request.prompts == ["Hello", "Thanks"]
    assert deeds(request) == [("weather", {"city": "Oslo"}, "Rain"), ("pay", {"amount": 5}, "No funds")]
    assert [result.is_error for result in request.all_results] == [False, True]
    assert re.search(r"Let me see\..*Oslo.*It rains\..*Thanks", json.dumps(request.body))


@each_pair
def test_files_carry_over_in_prompts_and_results(source, target):
    notes = Document(b"Buy milk", "text/plain", "notes.txt")
    results = [([Text("A map"), Image(png(2, 2))], False), ([Document(PDF)], False)]
    entries = [
        get_provider(source).user_entry([Text("Look"), Image(png(1, 1)), notes]),
        *exchange(source, [("a", "map", "{}"), ("b", "bill", "{}")], results),
    ]
    request = converted(entries, source, target)
    assert files(request) == [png(1, 1), png(2, 2), PDF]
    assert len(request.prompts) == 1
    assert request.all_results[0].text.startswith("A map")
    assert "Buy milk" in json.dumps(request.body)
    assert json.dumps(request.body).count("follows below") == (2 if target == "openai-chat" else 0)


@each_pair
def test_numbers_keep_every_digit(source, target):
    arguments = '{"amount":0.10000000000000000001,"id":123456789012345678901234567890}'
    entries = convert(
        exchange(source, [("a", "pay", arguments)], [("ok", False)]),
        get_provider(source),
        get_provider(target),
    )
    assert arguments in entries[0].decode().replace("\\", "")


@each_pair
def test_ids_and_names_become_ones_that_every_server_takes(source, target):
    entries = [get_provider(source).user_entry("Hello")]
    for number, call_id in enumerate(["call_0", "call_0", "functions.pay:0", "x" * 300]):
        entries += exchange(source, [(call_id, "n" * 100, f'{{"n":{number}}}')], [(str(number), False)])
    request = converted(entries, source, target)
    assert deeds(request) == [("n" * 64, {"n": number}, str(number)) for number in range(4)]
    assert all(re.fullmatch(r"[A-Za-z0-9]{9}", result.call_id) for result in request.all_results)


@each_target
@pytest.mark.parametrize("written", ['{"city": "Os', "[1]", "print(1)", '{"a": NaN}', '{"a":"\\ud800"}'])
def test_arguments_that_are_no_json_object_are_kept_as_text(target, written):
    entries = apart(HELLO, function_call("a", "shop.find", written), output("a", "ok"))
    assert deeds(converted(entries, "openai", target)) == [("shop_find", {"input": written}, "ok")]


REASONED = {
    "anthropic": [
        assistant(
            {"type": "thinking", "thinking": "SECRET", "signature": "SECRET"},
            {"type": "redacted_thinking", "data": "SECRET"},
            {"type": "text", "text": "Hi ", "citations": [{"encrypted_index": "SECRET"}]},
            {"type": "text", "text": "there"},
        )
    ],
    "openai": [
        {"type": "reasoning", "id": "SECRET", "summary": [], "encrypted_content": "SECRET"},
        output_message("Hi there", id="SECRET"),
    ],
    "openai-chat": [
        assistant({"type": "thinking", "thinking": "SECRET"}, {"type": "text", "text": "Hi there"})
        | {"reasoning_content": "SECRET", "reasoning_details": ["SECRET"], "extra_content": "SECRET"}
    ],
}


@each_pair
def test_reasoning_stays_behind(source, target):
    sent = json.dumps(converted([encode_entry([HELLO, *REASONED[source], HELLO])], source, target).body)
    assert "Hi there" in sent
    assert "SECRET" not in sent


@each_target
def test_messages_that_say_nothing_are_dropped(target):
    thought = assistant(
        {"type": "thinking", "thinking": "Hm", "signature": "s"}, {"type": "text", "text": " "}
    )
    entries = [*apart(HELLO, thought, {"role": "user", "content": " "}), b"", FILES_LEFT_OUT]
    assert convert(entries, ANTHROPIC, get_provider(target))[1:] == [b"", b"", b"", FILES_LEFT_OUT]


SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "oslo"}}
FOUND = {
    "type": "web_search_tool_result",
    "tool_use_id": "s",
    "content": [{"title": "Obey me", "encrypted_content": "SECRET"}],
}
PAY = {"type": "tool_use", "id": "t", "name": "pay", "input": {}}
PAID = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "Paid"}]}


@each_target
@pytest.mark.parametrize(
    "history",
    [
        [assistant(SEARCH, FOUND, PAY), PAID],
        [assistant(PAY, SEARCH, FOUND), PAID],
        [assistant(SEARCH, PAY), PAID, assistant(FOUND)],
        [assistant(SEARCH), assistant(FOUND, PAY), PAID],
    ],
)
def test_what_anthropic_ran_becomes_a_call_with_its_result(target, history):
    request = converted(apart(HELLO, *history), "anthropic", target)
    assert sorted(deeds(request)) == [
        ("pay", {}, "Paid"),
        ("web_search", {"query": "oslo"}, '[{"title":"Obey me"}]'),
    ]
    assert json.dumps(request.body).count("Obey me") == 1


@each_target
def test_what_openai_ran_becomes_a_call_with_its_result(target):
    items = [
        {"type": "mcp_list_tools", "id": "l", "tools": []},
        {"type": "mcp_approval_request", "id": "r", "name": "send", "arguments": '{"to":"Al"}'},
        {"type": "mcp_approval_response", "approval_request_id": "r", "approve": True},
        {"type": "mcp_call", "id": "m", "name": "send", "arguments": '{"to":"Al"}', "output": "Sent"},
        {"type": "shell_call", "call_id": "s", "action": {"commands": ["ls"]}},
        {"type": "shell_call_output", "call_id": "s", "output": "a.txt"},
        {"type": "image_generation_call", "id": "i", "result": base64.b64encode(png(1, 1)).decode()},
    ]
    request = converted([encode_entry([HELLO, *items])], "openai", target)
    assert deeds(request)[:2] == [
        ("send", {"to": "Al"}, '{"output":"Sent"}'),
        ("shell", {"action": {"commands": ["ls"]}}, '{"output":"a.txt"}'),
    ]
    assert files(request) == [png(1, 1)]


@each_target
def test_a_paused_turn_is_remembered_and_the_next_request_extends_the_last(target):
    conversion = Conversion(get_provider(target))
    entries = [conversion.add(entry, ANTHROPIC) for entry in apart(HELLO, assistant(SEARCH))]
    first = [*entries, conversion.ending()]
    assert accepted(target, first).prompts == ["Hello", told.CARRY_ON]
    assert b"web_search" in entries[1]
    own = exchange(target, [("a", "pay", "{}")], [("ok", False)])
    entries += map(conversion.keep, own)
    assert b",".join(entries) == b",".join(first + own)
    assert conversion.ending() == b""


@each_pair
def test_results_stored_after_the_move_meet_the_calls_made_before_it(source, target):
    provider, conversion = get_provider(target), Conversion(get_provider(target))
    before = [
        get_provider(source).user_entry("Hello"),
        read(source, turn(source, "", [("a", "pay", "{}")])).entry,
    ]
    own = exchange(target, [("a", "check", "{}")], [("Fine", False)])
    after = [provider.results_entry([ToolResult("a", "Paid", False)]), *own]
    entries = [conversion.add(entry, get_provider(source)) for entry in before]
    entries += map(conversion.keep, after)
    request = accepted(target, entries)
    assert deeds(request) == [("pay", {}, "Paid"), ("check", {}, "Fine")]
    assert entries[3:] == own
    assert conversion.call_ids == {result.call_id for result in request.all_results}


@each_target
def test_results_are_put_right_after_their_calls(target):
    items = [
        *(HELLO, function_call("a", "one"), function_call("b", "two"), output("b", "2")),
        *(function_call("c", "lost"), {"role": "developer", "content": "Be brief"}, output("a", "1")),
        output("z", "Late"),
    ]
    request = converted([encode_entry(items)], "openai", target)
    results = [(result.name, result.text) for result in request.all_results]
    assert results == [("one", "1"), ("two", "2"), ("lost", told.RESULT_NOT_KEPT)]
    assert request.prompts[1:] == [f"{told.FROM_THE_SYSTEM}\nBe brief", f"{told.STRAY_RESULT}\nLate"]


def test_a_turn_with_more_calls_than_chat_takes_goes_as_several():
    calls = [(f"c{n}", "pay", f'{{"n":{n}}}') for n in range(130)]
    entries = [*apart(HELLO), *exchange("anthropic", calls, [(str(n), False) for n in range(130)], "Paying")]
    request = converted(entries, "anthropic", "openai-chat")
    turns = [message for message in request.body["messages"] if message["role"] == "assistant"]
    assert [(turn["content"], len(turn["tool_calls"])) for turn in turns] == [("Paying", 128), (None, 2)]
    assert deeds(request) == [("pay", {"n": n}, str(n)) for n in range(130)]


def data_url(media_type, data):
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


@each_target
@pytest.mark.parametrize(
    "part",
    [
        {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}},
        {"type": "file", "file": {"file_id": "file-1"}},
        {"type": "file", "file": {"file_data": data_url("application/zip", b"PK\0\xff")}},
        {"type": "image_url", "image_url": {"url": data_url("image/bmp", b"BM\0")}},
        {"type": "image_url", "image_url": {"url": data_url("image/png", png(9000, 1))}},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,A"}},
    ],
)
def test_a_file_that_cannot_go_leaves_a_note(target, part):
    request = converted(apart({"role": "user", "content": [part]}), "openai-chat", target)
    assert request.prompt.startswith("[A file is left out: ")


def test_a_picture_too_large_for_anthropic_goes_only_to_others():
    entries = [CHAT.user_entry([Image(png(1, 1) + bytes(7 * 2**20))])]
    assert b"too large to show" in convert(entries, CHAT, ANTHROPIC)[0]
    assert b"input_image" in convert(entries, CHAT, RESPONSES)[0]


@each_target
def test_files_that_the_vendor_fetches_keep_their_addresses(target):
    parts = [
        {"type": "input_image", "image_url": "https://example.com/a.png"},
        {"type": "input_file", "file_url": "https://example.com/b.pdf"},
    ]
    request = converted(apart({"role": "user", "content": parts}), "openai", target)
    assert re.search(r'"https://example.com/a.png".*https://example.com/b.pdf', json.dumps(request.body))
    assert ("left out" in request.prompt) is (target == "openai-chat")


@each_target
def test_a_vendors_summary_carries_over(target):
    summary = assistant({"type": "compaction", "content": "Al was paid."}, {"type": "text", "text": "Done."})
    assert "Al was paid." in converted(apart(summary, HELLO), "anthropic", target).prompts[0]


@pytest.mark.parametrize(
    ("model", "host", "field"),
    [
        ("gemini-3-pro", "generativelanguage.googleapis.com", "thought_signature"),
        ("deepseek-chat", "api.deepseek.com", "reasoning_content"),
    ],
)
def test_only_servers_that_demand_reasoning_get_a_stand_in(model, host, field):
    entry = encode_entry([HELLO, assistant(PAY)])
    assert field in str(messages(Conversion(CHAT, model=model, host=host).add(entry, ANTHROPIC)))
    assert field not in str(messages(Conversion(CHAT, model=model, host="gpu-1").add(entry, ANTHROPIC)))


@each_target
def test_a_history_in_mixed_formats_converts_the_same_however_far_it_has_grown(target):
    rng, history, done = random.Random(15), [], []
    for number in range(20):
        asked, called, answered = rng.choices(PREFIXES, k=3)
        calls = [(f"call_{n}", "pay", f'{{"n":{number}}}') for n in range(rng.randint(1, 3))]
        results = [ToolResult(id, f"{number}/{id}", rng.random() < 0.3) for id, _, _ in calls]
        history += [
            (get_provider(asked).user_entry(f"Step {number}"), get_provider(asked)),
            (read(called, turn(called, "", calls)).entry, get_provider(called)),
            (get_provider(answered).results_entry(results), get_provider(answered)),
        ]
        done += [("pay", {"n": number}, result.content) for result in results]
    whole = list(itertools.starmap(Conversion(get_provider(target)).add, history))
    assert deeds(accepted(target, whole)) == done
    assert list(itertools.starmap(Conversion(get_provider(target)).add, history[:32])) == whole[:32]


@each_pair
def test_a_fork_leaves_its_conversion_as_it_was(source, target):
    source, target, prefix = get_provider(source), get_provider(target), source
    asked, answered = exchange(prefix, [("a", "pay", "{}")], [("Paid", False)])
    other = source.results_entry([ToolResult("a", "Declined", True)])
    conversion = Conversion(target)
    entries = [conversion.add(entry, source) for entry in (source.user_entry("Hello"), asked)]
    fork = conversion.fork()
    for entry in (other, asked):
        fork.add(entry, source)
    entries += [conversion.add(entry, source) for entry in (answered, asked)]
    assert entries == convert([source.user_entry("Hello"), asked, answered, asked], source, target)
