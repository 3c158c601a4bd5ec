"""Taskiq on acknowledged Redis streams. The conversation is in the caller's memory, and dies with it."""

import asyncio

import uvloop
from taskiq_redis import RedisAsyncResultBackend, RedisStreamBroker

from benchmarks.contenders.loop import REDIS_URL, Json, ask, converse, work
from benchmarks.driver import drive
from benchmarks.workload import Workload

broker = RedisStreamBroker(REDIS_URL, max_connection_pool_size=64, socket_timeout=None)
broker = broker.with_result_backend(RedisAsyncResultBackend(REDIS_URL, max_connection_pool_size=64))
task = broker.task("work")(work)


async def one_run(workload: Workload) -> str:
    async def run_call(arguments: Json) -> str:
        sent = await task.kiq(**arguments)
        return (await sent.wait_result(check_interval=workload.poll)).return_value

    return await converse(workload.prompt, ask, lambda calls: asyncio.gather(*map(run_call, calls)))


async def main() -> None:
    await broker.startup()
    await drive(one_run)


if __name__ == "__main__":
    uvloop.run(main())
