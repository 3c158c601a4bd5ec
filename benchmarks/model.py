"""A stand-in model that answers at once and costs little CPU. It also plays a back-office API, at /work.

The prompt is "TURNS CALLS SECONDS SIZE". It numbers its calls, and its answer is the sum of the numbers
that the results start with, so a lost, repeated or crossed result shows.
"""

import asyncio
import sys
from typing import Any
from urllib.parse import parse_qs

import httptools
import orjson
import uvloop

Json = dict[str, Any]
Calls = list[tuple[str, Json]]


def _text(content: str | list[Json]) -> str:
    return content if isinstance(content, str) else content[0]["text"]


def _decide(prompt: str, results: list[tuple[str, str]]) -> tuple[Calls, str]:
    turns, width, seconds, size = prompt.split()
    numbers = [int(text[:12].split()[0]) for _, text in results]
    if [id for id, _ in results] != [f"call_{n}" for n in numbers] or numbers != list(range(len(numbers))):
        raise ValueError("The results are not those of the calls, in order.")
    if len(results) == int(turns) * int(width):
        return [], str(sum(numbers))
    arguments = {"seconds": float(seconds), "size": int(size)}
    return [(f"call_{n}", {"n": n, **arguments}) for n in range(len(results), len(results) + int(width))], ""


def _messages(body: Json) -> Json | list[Json]:
    first, *rest = body["messages"]
    results = [(b["tool_use_id"], _text(b["content"])) for message in rest[1::2] for b in message["content"]]
    calls, answer = _decide(_text(first["content"]), results)
    blocks: list[Json] = [
        {"type": "tool_use", "id": id, "name": "work", "input": given} for id, given in calls
    ]
    ending = {"stop_reason": "tool_use" if calls else "end_turn"}
    head = {
        "type": "message",
        "id": "msg",
        "role": "assistant",
        "usage": {"input_tokens": 9, "output_tokens": 9},
    }
    if not body.get("stream"):
        return {**head, **ending, "content": blocks or [{"type": "text", "text": answer}]}
    parts = [
        (
            {**block, "input": {}},
            {"type": "input_json_delta", "partial_json": orjson.dumps(block["input"]).decode()},
        )
        for block in blocks
    ] or [({"type": "text", "text": ""}, {"type": "text_delta", "text": answer})]
    events: list[Json] = [{"type": "message_start", "message": {**head, "content": []}}]
    for index, (opening, delta) in enumerate(parts):
        events.append({"type": "content_block_start", "index": index, "content_block": opening})
        events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    return [
        *events,
        {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 9}},
        {"type": "message_stop"},
    ]


def _function(arguments: Json) -> Json:
    return {"name": "work", "arguments": orjson.dumps(arguments).decode()}


def _chat(body: Json) -> list[Json]:
    first, *rest = body["messages"]
    results = [(message["tool_call_id"], message["content"]) for message in rest if message["role"] == "tool"]
    calls, answer = _decide(_text(first["content"]), results)
    deltas = [
        {"tool_calls": [{"index": index, "id": id, "type": "function", "function": _function(arguments)}]}
        for index, (id, arguments) in enumerate(calls)
    ] or [{"content": answer}]
    ending = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"}
    return [*({"choices": [{"index": 0, "delta": delta}]} for delta in deltas), {"choices": [ending]}]


def _responses(body: Json) -> list[Json]:
    first, *rest = body["input"]
    results = [(item["call_id"], item["output"]) for item in rest if "output" in item]
    calls, answer = _decide(_text(first["content"]), results)
    items = [{"type": "function_call", "call_id": id, **_function(arguments)} for id, arguments in calls] or [
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": answer}]}
    ]
    done = [
        {"type": "response.output_item.done", "output_index": n, "item": item} for n, item in enumerate(items)
    ]
    return [*done, {"type": "response.completed", "response": {"status": "completed", "output": items}}]


_ROUTES = {b"/v1/messages": _messages, b"/v1/chat/completions": _chat, b"/v1/responses": _responses}


def _respond(target: bytes, body: bytes) -> tuple[bytes, bytes]:
    if target.startswith(b"/work?"):
        query = parse_qs(target[6:])
        return b"text/plain", (query[b"n"][0] + b" ").ljust(int(query[b"size"][0]), b"x")
    reply = _ROUTES[target](orjson.loads(body))
    if isinstance(reply, dict):
        return b"application/json", orjson.dumps(reply)
    end = b"data: [DONE]\n\n" if b"chat" in target else b""
    return b"text/event-stream", b"".join(b"data: %s\n\n" % orjson.dumps(event) for event in reply) + end


class _Connection(asyncio.Protocol):
    def connection_made(self, transport: Any) -> None:
        self._write, self._parser = transport.write, httptools.HttpRequestParser(self)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, target: bytes) -> None:
        self._target, self._body = target, bytearray()

    def on_body(self, chunk: bytes) -> None:
        self._body += chunk

    def on_message_complete(self) -> None:
        try:
            status, (kind, content) = 200, _respond(self._target, bytes(self._body))
        except (ValueError, LookupError) as error:
            status, kind, content = 400, b"text/plain", repr(error).encode()
        head = b"HTTP/1.1 %d -\r\ncontent-type: %s\r\ncontent-length: %d\r\n\r\n" % (
            status,
            kind,
            len(content),
        )
        self._write(head + content)


async def _serve(port: int) -> None:
    await asyncio.get_running_loop().create_server(_Connection, "127.0.0.1", port, backlog=8192)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1])))
