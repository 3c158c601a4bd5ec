"""The model loop that the peers lack. They get the quickest client, and no streaming or validation."""

import functools
import os
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import aiohttp
import orjson

from benchmarks import workload

Json = dict[str, Any]
HOST = os.environ["ANTHROPIC_BASE_URL"]
URL = f"{HOST}/v1/messages"
FETCHES = workload.from_environment()[0].fetches
REDIS_URL = os.environ["TOOLQ_REDIS_URL"]
_TOOL = {"name": "work", "description": "Do some work.", "input_schema": {"type": "object"}}


def request(messages: list[Json]) -> bytes:
    return orjson.dumps({"model": "m", "max_tokens": 1000, "tools": [_TOOL], "messages": messages})


def calls_in(reply: Json) -> list[Json]:
    return [block for block in reply["content"] if block["type"] == "tool_use"]


def exchange(reply: Json, results: Sequence[str]) -> list[Json]:
    answers = [
        {"type": "tool_result", "tool_use_id": call["id"], "content": result}
        for call, result in zip(calls_in(reply), results, strict=True)
    ]
    return [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": answers}]


@functools.cache
def session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True)


async def ask(messages: list[Json]) -> Json:
    async with session().post(URL, data=request(messages)) as response:
        return dict(orjson.loads(await response.read()))


async def fetch(n: int, seconds: float, size: int) -> str:
    async with session().get(f"{HOST}/work/{n}/{size}") as response:
        return (await response.read()).decode()


work = fetch if FETCHES else workload.work


async def converse(
    prompt: str,
    ask: Callable[[list[Json]], Awaitable[Json]],
    run_calls: Callable[[list[Json]], Awaitable[Sequence[str]]],
) -> str:
    messages: list[Json] = [{"role": "user", "content": prompt}]
    while True:
        reply = await ask(messages)
        if reply["stop_reason"] == "end_turn":
            return str(reply["content"][0]["text"])
        messages = [
            *messages,
            *exchange(reply, await run_calls([call["input"] for call in calls_in(reply)])),
        ]
