"""DBOS at its quickest: calls are steps, so they stay in the workflow's process."""

import asyncio
import os

import uvloop
from dbos import DBOS

from benchmarks.contenders import loop
from benchmarks.driver import drive

DBOS(config={"name": "bench", "system_database_url": os.environ["BENCH_POSTGRES_URL"], "log_level": "ERROR"})
ask_step, work_step = DBOS.step()(loop.ask), DBOS.step()(loop.work)


@DBOS.workflow()
async def conversation(prompt: str) -> str:
    return await loop.converse(
        prompt, ask_step, lambda calls: asyncio.gather(*(work_step(**c) for c in calls))
    )


async def main() -> None:
    DBOS.launch()
    await drive(lambda workload: conversation(workload.prompt))


uvloop.run(main())
