"""Restate, on its SDK's own server, with orjson in place of its JSON.

As `steps`, a call is a step of the conversation's journal, and stays in its process. As `calls`, it is an
invocation of its own, so calls can spread over processes as toolq's do.
"""

import os
import secrets
import sys
from typing import Any

import orjson
import restate
import uvloop
from restate.serde import Serde

from benchmarks.contenders import loop
from benchmarks.contenders.loop import Json
from benchmarks.driver import drive
from benchmarks.workload import Workload, number_of


class _Orjson(Serde[Any]):
    def serialize(self, obj: Any) -> bytes:
        return orjson.dumps(obj)

    def deserialize(self, buf: bytes) -> Any:
        return orjson.loads(buf)


service, serde = restate.Service("Bench"), _Orjson()
handler, AS_JSON = service.handler(input_serde=serde, output_serde=serde), restate.RunOptions(serde=serde)


@service.handler()
async def ping(ctx: restate.Context) -> None:
    pass


@handler
async def work(ctx: restate.Context, arguments: Json) -> str:
    return await loop.work(**arguments)


@handler
async def converse(ctx: restate.Context, request: Json) -> str:
    def begin(arguments: Json) -> restate.RestateDurableFuture[str]:
        if "prompt" in arguments:  # a sub-agent
            return ctx.service_call(converse, request | arguments)
        if request["form"] == "calls":
            return ctx.service_call(work, arguments)
        return ctx.run_typed("work", loop.work, AS_JSON, **arguments)

    async def run_calls(calls: list[Json]) -> list[str]:
        return [await ended for ended in await restate.gather(*map(begin, calls))]

    return await loop.converse(
        request["prompt"], lambda messages: ctx.run_typed("ask", loop.ask, AS_JSON, messages), run_calls
    )


@handler
async def take_steps(ctx: restate.Context, request: Json) -> str:
    total = 0
    for n in range(request["count"]):
        total += number_of(await ctx.run_typed("work", loop.work, AS_JSON, n, 0, request["size"]))
    return str(total)


async def one_run(workload: Workload) -> str:
    if workload.shape == "steps":
        name, request = "take_steps", {"count": workload.calls_in_a_run, "size": workload.size}
    else:
        name, request = "converse", {"prompt": workload.prompt, "form": sys.argv[1]}
    # With a key, a client that has lost its connection can still get the answer, as toolq's can.
    headers = {"content-type": "application/json", "idempotency-key": secrets.token_hex(8)}
    url = f"{os.environ['BENCH_RESTATE']}/Bench/{name}"
    async with loop.session().post(url, data=orjson.dumps(request), headers=headers) as response:
        return orjson.loads(await response.read())


if sys.argv[1] == "service":
    uvloop.run(restate.serve(restate.app([service]), host="127.0.0.1", port=int(sys.argv[2])))
else:
    uvloop.run(drive(one_run))
