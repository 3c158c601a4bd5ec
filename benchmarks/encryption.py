"""What encryption costs, and how fast `toolq encrypt` rewrites a store."""

import asyncio
import secrets
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.meters import medians
from benchmarks.peers import WORKLOADS
from benchmarks.workload import Workload
from tests.support.redis_server import RedisServer
from toolq import App
from toolq.settings import read_settings
from toolq.store.rewriting import rewrite

_LOADS = {
    "throughput": WORKLOADS["throughput"],
    "4 kB results": Workload(runs=1000, size=4000),
    "long": WORKLOADS["long"],
}


def cost(loads: dict[str, Workload]) -> None:
    headings = ("calls/s", "encrypted", "cost", "more CPU", "more bytes")
    print(f"{'':<14}" + "".join(f"{heading:>12}" for heading in headings))
    for name, load in loads.items():
        plain, encrypted = both = medians(load, replace(load, store="encrypted"))
        calls, cpu = load.total_calls, [f.cpu_seconds for f in both]
        print(
            f"{name:<14}{calls / plain.seconds:>12,.0f}{calls / encrypted.seconds:>12,.0f}"
            f"{1 - plain.seconds / encrypted.seconds:>12.1%}{cpu[1] / cpu[0] - 1:>12.1%}"
            f"{encrypted.redis_bytes / plain.redis_bytes - 1:>12.1%}",
            flush=True,
        )


async def rewriting(runs: int) -> None:
    with tempfile.TemporaryDirectory() as directory, RedisServer(Path(directory)) as redis:
        app = App("bench", redis_url=redis.url, encryption_keys="")
        agent = app.agent("agent", model="anthropic:m")
        for first in range(0, runs, 500):
            await asyncio.gather(*(agent.start("x" * 1000) for _ in range(min(500, runs - first))))
        await app.close()
        redis.client.config_set("slowlog-log-slower-than", 1000)
        redis.client.slowlog_reset()
        settings = read_settings(redis_url=redis.url, encryption_keys=secrets.token_urlsafe(32) + "=")
        began = time.perf_counter()
        done = await rewrite(app.name, settings)
        rate = done.rewritten / (time.perf_counter() - began)
        longest = max((entry["duration"] for entry in redis.client.slowlog_get(128)), default=1000) / 1000
        print(f"\nRewriting: {rate:,.0f} values a second. Its last steps held Redis up to {longest:.0f} ms.")


def main() -> None:
    cost(_LOADS)
    asyncio.run(rewriting(20_000))
