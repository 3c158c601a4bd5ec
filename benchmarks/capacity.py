"""What operators size by: an idle process's memory, and how many model streams one orchestrator carries.

Each stream takes a slot, so the orchestrator's `--concurrency` is raised until only its CPU is the limit.
"""

import asyncio
import resource
import statistics
import time

import uvloop

from benchmarks import options
from benchmarks.contenders.toolq_app import agent, app
from benchmarks.rig import MODEL, REDIS, Rig, memory_mb
from benchmarks.services import start_toolq
from benchmarks.workload import Workload
from toolq import Run
from toolq.settings import read_settings

PACE, SECONDS = 50, 8  # tokens a second, and how long each stream lasts
STREAMS = (100, 200, 400, 600, 800, 1000, 1500, 2000)
_LISTENERS = 20  # more would take the CPU that is being measured
_RAMP_SECONDS, _WINDOW_SECONDS = 1, 4
_FULL, _TOO_LATE_SECONDS = 0.9, 1


async def _check(run: Run, workload: Workload) -> None:
    if (answer := (await run.result(timeout=120)).text) != workload.answer:
        raise RuntimeError(f"The answer was {answer!r}, not {workload.answer}.")


async def _idle_memory(rig: Rig) -> None:
    await _check(await agent.start(rig.workload.prompt), rig.workload)
    await asyncio.sleep(2)
    families = rig.families()
    sizes = [f"{role} {memory_mb(families[role]):.0f} MB" for role in ("worker", "orchestrator", "serve")]
    print(f"Idle after one run, resident: {', '.join(sizes)}.\n")


async def _delays(run: Run) -> list[float]:
    """From the model to a listener, for each token. A token is the time at which it was sent."""
    delays = []
    async for event in run.events():
        if event.type == "text" and event.data["turn"] == 1:
            delays += [time.time() - float(token) for token in event.data["text"].split()]
    if len(delays) != PACE * SECONDS:
        raise RuntimeError(f"A listener heard {len(delays)} tokens of {PACE * SECONDS}.")
    return delays


async def _carry(rig: Rig, streams: int) -> bool:
    """Returns whether the orchestrator has room for more."""
    workload = Workload(turns=1, calls=1, words=PACE * SECONDS, pace=PACE)

    async def stream(number: int) -> tuple[list[float], float]:
        await asyncio.sleep(_RAMP_SECONDS * number / streams)
        began, run = time.monotonic(), await agent.start(workload.prompt)
        delays = await _delays(run) if number % max(streams // _LISTENERS, 1) == 0 else []
        await _check(run, workload)
        return delays, time.monotonic() - began

    streaming = asyncio.gather(*map(stream, range(streams)))
    await asyncio.sleep(2 * _RAMP_SECONDS)
    began, before = time.monotonic(), rig.cpu_seconds()
    await asyncio.sleep(_WINDOW_SECONDS)
    busy = {
        role: (spent - before[role]) / (time.monotonic() - began) for role, spent in rig.cpu_seconds().items()
    }
    memory = memory_mb(rig.families()["orchestrator"])
    heard, durations = zip(*await streaming, strict=True)
    percentiles = statistics.quantiles([delay for delays in heard for delay in delays], n=100)
    overrun = max(durations) - SECONDS  # a stream that waited for a slot has prompt tokens, but ends late
    print(
        f"{streams:>8,}{busy['orchestrator']:>14.0%}{busy['orchestrator'] / streams / PACE * 1e6:>12.1f}"
        f"{memory:>6.0f}{busy[REDIS]:>7.0%}{busy[MODEL]:>7.0%}"
        f"{percentiles[49] * 1000:>11,.0f}{percentiles[98] * 1000:>9,.0f}{overrun * 1000:>12,.0f}",
        flush=True,
    )
    return busy["orchestrator"] < _FULL and max(percentiles[98], overrun) < _TOO_LATE_SECONDS


async def _measure(rig: Rig) -> None:
    app.settings = read_settings(redis_url=rig.redis.url)
    await _idle_memory(rig)
    print(f"Streams of {PACE} tokens a second, until the orchestrator is {_FULL:.0%} busy or a second late.")
    print(
        f"{'streams':>8}{'orchestrator':>14}{'µs a token':>12}{'MB':>6}{'Redis':>7}{'model':>7}"
        f"{'median ms':>11}{'99% ms':>9}{'overrun ms':>12}"
    )
    for streams in STREAMS:
        if not await _carry(rig, options.scaled(streams)):
            break
    await app.close()


def main() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(2 * max(STREAMS), hard)), hard))
    with Rig([Workload(variant="HTTP API", orchestrator_slots=max(STREAMS))]) as rig:
        start_toolq(rig)
        uvloop.run(_measure(rig))
