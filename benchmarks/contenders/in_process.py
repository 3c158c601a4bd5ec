"""The limit: one process, no queue, nothing stored."""

import asyncio

import uvloop

from benchmarks.contenders.loop import Json, ask, converse, work
from benchmarks.driver import drive


async def run_calls(calls: list[Json]) -> list[str]:
    return await asyncio.gather(*(work(**arguments) for arguments in calls))


uvloop.run(drive(lambda workload: converse(workload.prompt, ask, run_calls)))
