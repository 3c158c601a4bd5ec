"""Runs in a contender's client: times each workload, and checks each answer."""

import asyncio
import json
import os
import statistics
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import NoReturn

from benchmarks.workload import Workload, from_environment

Converse = Callable[[Workload], Awaitable[str]]
Hook = Callable[[Workload], Awaitable[None]]


async def converse_many(converse: Converse, workload: Workload) -> list[float]:
    remaining, durations = iter(range(workload.runs)), []

    async def lane() -> None:
        for _ in remaining:
            began = time.perf_counter()
            answer = await converse(workload)
            durations.append(time.perf_counter() - began)
            if answer != workload.answer:
                raise AssertionError(f"The answer was {answer[:500]!r}, not {workload.answer}.")

    await asyncio.gather(*(lane() for _ in range(workload.at_once)))
    return durations


async def nothing(workload: Workload) -> None:
    pass


async def drive(converse: Converse, *, prepare: Hook = nothing, finish: Hook = nothing) -> NoReturn:
    """Stops before and after each workload, so that the meters can be read. `prepare` is not timed."""
    for workload in from_environment():
        warm_up = replace(workload, runs=min(workload.runs, 4), at_once=4, seconds=0)
        await prepare(warm_up)
        await converse_many(converse, warm_up)
        await finish(warm_up)
        if workload.stored:
            await converse_many(converse, replace(workload, runs=workload.stored, turns=0))
        await prepare(workload)
        print("go", flush=True)
        input()
        began = time.perf_counter()
        durations = await converse_many(converse, workload)
        await finish(workload)
        timing = {"seconds": time.perf_counter() - began, "median": statistics.median(durations)}
        print(f"done {json.dumps(timing)}", flush=True)
        input()
    os._exit(0)
