"""toolq's client. A workload's `variant` may pick another interface."""

import asyncio
import contextlib
import functools
import os
import secrets
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import aiohttp
import uvloop

from benchmarks.contenders import frameworks
from benchmarks.contenders.loop import Json, ask
from benchmarks.contenders.toolq_app import WORKLOAD, agent, app, successors
from benchmarks.driver import Converse, converse_many, drive, nothing
from benchmarks.workload import Workload
from toolq import Run, blocking

_conversations: list[str] = []


def job(workload: Workload) -> tuple[str, Json] | None:
    """The tool and its arguments, if no model starts the run."""
    if workload.shape == "job":
        return "work", {"n": int(workload.answer), "seconds": workload.seconds, "size": workload.size}
    if workload.shape == "steps":
        return "take_steps", {"count": workload.calls_in_a_run, "size": workload.size}
    return None


def start(workload: Workload) -> Coroutine[Any, Any, Run]:
    if call := job(workload):
        return app.tools[call[0]].start(call[1])
    return agent.start(workload.prompt)


def answer_in(text: str) -> str:
    """A job's text is its call's whole result."""
    return text.partition(" ")[0]


async def by_result(workload: Workload) -> str:
    return answer_in((await (await start(workload)).result()).text)


async def by_events(workload: Workload) -> str:
    run = await agent.start(workload.prompt)
    return "".join([event.data["text"] async for event in run.events() if event.type == "text"])


async def in_conversation(workload: Workload) -> str:
    _conversations.append(conversation := secrets.token_hex(8))
    return (await (await agent.start(workload.prompt, conversation=conversation)).result()).text


async def hold_conversations(workload: Workload) -> None:
    await converse_many(in_conversation, replace(workload, variant=""))


async def follow_up(workload: Workload) -> str:
    run = await successors[workload.turns].start("What was the sum?", conversation=_conversations.pop())
    return (await run.result()).text


async def by_execute(workload: Workload) -> str:
    messages = [{"role": "user", "content": workload.prompt}]
    while (reply := await ask(messages))["stop_reason"] == "tool_use":
        results = await app.execute(reply, id=secrets.token_hex(8))
        messages += [{"role": "assistant", "content": reply["content"]}, *results]
    return reply["content"][0]["text"]


async def by_threads(workload: Workload, threads: ThreadPoolExecutor = ThreadPoolExecutor(200)) -> str:  # noqa: B008
    def converse() -> str:
        return answer_in(blocking(blocking(start(workload)).result()).text)

    return await asyncio.get_running_loop().run_in_executor(threads, converse)


def _authorization() -> dict[str, str]:
    return {"authorization": f"Bearer {os.environ['TOOLQ_TOKENS'].rpartition(':')[2]}"}


@functools.cache
def http_client() -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(os.environ["BENCH_CONSOLE"], headers=_authorization(), connector=connector)


async def by_http(workload: Workload) -> str:
    if call := job(workload):
        path, body = f"/api/tools/{call[0]}/runs", {"arguments": call[1]}
    else:
        path, body = "/api/runs", {"agent": agent.name, "prompt": workload.prompt}
    async with http_client().post(path, json=body) as started:
        id = (await started.json())["id"]
    async with http_client().get(f"/api/runs/{id}?wait=60") as ended:
        return answer_in((await ended.json())["text"])


async def connect_by_mcp(exits: contextlib.AsyncExitStack) -> Converse:
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    http = await exits.enter_async_context(httpx2.AsyncClient(headers=_authorization(), timeout=60))
    transport = streamable_http_client(f"{os.environ['BENCH_CONSOLE']}/mcp", http_client=http)
    client = await exits.enter_async_context(Client(transport))

    async def by_mcp(workload: Workload) -> str:
        meta = {"toolq/idempotency-key": secrets.token_hex(8)}  # or identical calls would be joined
        return answer_in((await client.call_tool(*job(workload), meta=meta)).content[0].text)

    return by_mcp


async def until_archived(workload: Workload) -> None:
    while any((await app.status()).runs.values()):
        await asyncio.sleep(0.1)


INTERFACES = {
    "HTTP API": by_http,
    "events": by_events,
    "conversation": in_conversation,
    "execute": by_execute,
    "blocking": by_threads,
}


async def main() -> None:
    if successors:
        await drive(follow_up, prepare=hold_conversations)
    if WORKLOAD.variant == "MCP client":
        async with contextlib.AsyncExitStack() as exits:
            await drive(await connect_by_mcp(exits))
    if WORKLOAD.variant in frameworks.ADAPTERS:
        await drive(frameworks.ADAPTERS[WORKLOAD.variant]())
    finish = until_archived if WORKLOAD.store == "archived" else nothing
    await drive(INTERFACES.get(WORKLOAD.variant, by_result), finish=finish)


uvloop.run(main())
