"""The stand-in's replies in each vendor's format. Only on Messages does it say words before its calls."""

import itertools
from typing import NamedTuple

import orjson

from benchmarks.model.script import Call, Json, decide

_ids = itertools.count()


class Stream(NamedTuple):
    """The server sends the words between the two parts."""

    opening: bytes
    ending: bytes = b""
    words: int = 0
    pace: int = 0


def _frames(*events: Json) -> bytes:
    return b"".join(
        b"event: %s\ndata: %s\n\n" % (each["type"].encode(), orjson.dumps(each)) for each in events
    )


def _delta(index: int, **delta: str) -> Json:
    return {"type": "content_block_delta", "index": index, "delta": delta}


WORD = _frames(_delta(0, type="text_delta", text="%s "))


def _text(content: str | list[Json]) -> str:
    return content if isinstance(content, str) else content[0]["text"]


def _streamed_block(index: int, block: Json) -> list[Json]:
    if block["type"] == "text":
        empty, delta = {"text": ""}, _delta(index, type="text_delta", text=block["text"])
    else:
        arguments = orjson.dumps(block["input"]).decode()
        empty, delta = {"input": {}}, _delta(index, type="input_json_delta", partial_json=arguments)
    opening = {"type": "content_block_start", "index": index, "content_block": block | empty}
    return [opening, delta, {"type": "content_block_stop", "index": index}]


def messages(body: Json, tokens: int) -> Json | Stream:
    first, *rest = body["messages"]
    given = (block for message in rest[1::2] for block in message["content"] if "tool_use_id" in block)
    results = [(block["tool_use_id"], _text(block["content"])) for block in given]
    reply = decide(_text(first["content"]), results, has_tools="tools" in body)
    said = reply.answer or "word " * reply.words
    blocks: list[Json] = [{"type": "text", "text": said}] if said else []
    blocks += [
        {"type": "tool_use", "id": id, "name": name, "input": given} for id, name, given in reply.calls
    ]
    stop = {"stop_reason": "tool_use" if reply.calls else "end_turn"}
    usage = {"input_tokens": tokens, "output_tokens": 9}
    head = {"type": "message", "id": f"msg_{next(_ids)}", "role": "assistant", "usage": usage}
    if not body.get("stream"):
        return {**head, **stop, "content": blocks}
    events = [
        {"type": "message_start", "message": {**head, "content": []}},
        *(event for index, block in enumerate(blocks) for event in _streamed_block(index, block)),
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 9}},
        {"type": "message_stop"},
    ]
    if reply.words:  # they take the place of the first block's delta
        return Stream(_frames(*events[:2]), _frames(*events[3:]), reply.words, reply.pace)
    return Stream(_frames(*events))


def _function(call: Call) -> Json:
    return {"name": call.name, "arguments": orjson.dumps(call.arguments).decode()}


def chat(body: Json, tokens: int) -> Json | Stream:
    first, *rest = body["messages"]
    results = [(each["tool_call_id"], _text(each["content"])) for each in rest if each["role"] == "tool"]
    reply = decide(_text(first["content"]), results, has_tools="tools" in body)
    calls = [{"id": call.id, "type": "function", "function": _function(call)} for call in reply.calls]
    stop = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    if not body.get("stream"):
        message = {"role": "assistant", **({"tool_calls": calls} if calls else {"content": reply.answer})}
        usage = {"prompt_tokens": tokens, "completion_tokens": 9, "total_tokens": tokens + 9}
        head = {"id": f"chat_{next(_ids)}", "object": "chat.completion", "created": 1, "model": body["model"]}
        return {**head, "choices": [{**stop, "message": message}], "usage": usage}
    deltas = [{"tool_calls": [{"index": index, **call}]} for index, call in enumerate(calls)]
    choices = [{"index": 0, "delta": delta} for delta in deltas or [{"content": reply.answer}]]
    chunks = [orjson.dumps({"choices": [choice]}) for choice in (*choices, {**stop, "delta": {}})]
    return Stream(b"".join(b"data: %s\n\n" % chunk for chunk in (*chunks, b"[DONE]")))


def responses(body: Json, tokens: int) -> Stream:
    first, *rest = body["input"]
    # A history that comes from another vendor has new ids.
    numbers = {item["call_id"]: orjson.loads(item["arguments"])["n"] for item in rest if "arguments" in item}
    results = [(f"call_{numbers[item['call_id']]}", item["output"]) for item in rest if "output" in item]
    reply = decide(_text(first["content"]), results, has_tools="tools" in body)
    items = [{"type": "function_call", "call_id": call.id, **_function(call)} for call in reply.calls] or [
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply.answer}]}
    ]
    done = [
        {"type": "response.output_item.done", "output_index": n, "item": item} for n, item in enumerate(items)
    ]
    completed = {"type": "response.completed", "response": {"status": "completed", "output": items}}
    return Stream(_frames(*done, completed))
