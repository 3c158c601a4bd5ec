"""The app under test. Every effect is a line appended to the ledger."""

import asyncio
import json
import os
import time
import zlib

from tests.chaos import sabotage
from toolq import App, Call, Pending, Retry

sabotage.apply_if_asked()

app = App("chaos")
erp = app.service("erp", rate="200/s", concurrency=6)


def note(kind, **fields):
    descriptor = os.open(os.environ["CHAOS_LEDGER"], os.O_WRONLY | os.O_APPEND)
    os.write(descriptor, json.dumps({"kind": kind, "pid": os.getpid(), **fields}).encode() + b"\n")
    os.close(descriptor)


def pause(op):
    return zlib.crc32(op.encode()) % 60 / 1000


async def commit(op):
    """Takes time on both sides of the effect, so that a fault can fall on either."""
    await asyncio.sleep(pause(op))
    note("write", op=op)
    await asyncio.sleep(pause(op))
    return f"ok {op}"


@app.tool(effect="read", attempts=20)
async def read(op: str) -> str:
    """A read."""
    await asyncio.sleep(pause(op))
    return f"ok {op}"


@app.tool(effect="read", attempts=20)
def read_in_thread(op: str) -> str:
    """A blocking read."""
    time.sleep(pause(op))
    return f"ok {op}"


@app.tool(effect="idempotent", attempts=20)
async def upsert(op: str, call: Call) -> str:
    """Safe to repeat under the same key."""
    note("upsert", op=op, key=call.id)
    await asyncio.sleep(pause(op))
    return f"ok {op}"


@app.tool
async def write(op: str) -> str:
    """A write."""
    return await commit(op)


@app.tool
def write_in_thread(op: str) -> str:
    """A blocking write."""
    time.sleep(pause(op))
    note("write", op=op)
    time.sleep(pause(op))
    return f"ok {op}"


@app.tool
async def write_when_ready(op: str, call: Call) -> str:
    """A write that is turned away once."""
    if call.attempt == 1:
        raise Retry(after=0.05)
    return await commit(op)


@app.tool(service=erp, key="{order}")
async def write_limited(op: str, order: int) -> str:
    """A write under a rate, a concurrency limit and a key."""
    return await commit(op)


@app.tool(approval=True, key="{order}")
async def write_approved(op: str, order: int) -> str:
    """A write that a person must approve."""
    return await commit(op)


@app.tool(service=erp)
async def write_deferred(op: str, call: Call) -> Pending:
    """A write that ends by webhook, which may come before this returns."""
    note("write", op=op, token=call.token)
    await asyncio.sleep(pause(op))
    return Pending()


@app.on_end
async def record_end(run):
    note("end", run=run.id)


@app.on_attention
async def record_attention(call):
    started, ended = (moment and moment.timestamp() for moment in (call.started_at, call.ended_at))
    note(
        call.state.value,
        op=call.arguments["op"],
        call=call.id,
        worker=call.worker,
        started=started,
        ended=ended,
    )


agents = [
    app.agent(api, model=f"{api}:chaos", tools=app.tools.values())
    for api in ("anthropic", "openai", "openai-chat")
]
