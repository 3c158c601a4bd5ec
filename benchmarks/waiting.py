"""What 100,000 waiting calls cost the workers in memory, and the fleet in idle CPU."""

import asyncio
import time

import psutil

from benchmarks.fleet import execute, workers
from toolq import App, Pending

WORKERS, CALLS_PER_TURN = 2, 1000

app = App("waiting")
erp = app.service("erp", rate="1/day")


@app.tool(approval=True)
async def refund() -> None:
    """Waits for a person."""


@app.tool
async def export() -> Pending:
    """Waits for a webhook."""
    return Pending()


@app.tool(poll=lambda state, call: Pending(), poll_interval=3600)
async def report() -> Pending:
    """Waits for its next poll."""
    return Pending()


@app.tool(service=erp)
async def look_up() -> None:
    """Waits for the rate."""


@app.tool
async def ping() -> None:
    """Warms the workers up."""


async def _idle(label: str, processes: list[psutil.Process], redis: psutil.Process, seconds: float) -> None:
    def cpu() -> list[float]:
        return [sum(sum(each.cpu_times()[:2]) for each in group) for group in (processes, [redis])]

    began, before = time.monotonic(), cpu()
    await asyncio.sleep(seconds)
    shares = [
        (after - earlier) / (time.monotonic() - began) for earlier, after in zip(before, cpu(), strict=True)
    ]
    memory = sum(each.memory_info().rss for each in processes) / len(processes)
    print(
        f"{label:>16}: {memory / 2**20:.1f} MB a worker, {redis.memory_info().rss / 2**20:.0f} MB in Redis; "
        f"of one core, {shares[0]:.2%} for {len(processes)} workers and {shares[1]:.2%} for Redis"
    )


async def _park(kind: str, count: int) -> None:
    """The caller then goes away, and the calls stay."""
    before = (await app.status()).runs["running"]
    turn = asyncio.create_task(execute(app, [(kind, {})] * count))
    while True:
        status = await app.status()
        if status.runs["running"] > before and not any(queue.backlog for queue in status.queues):
            break
        await asyncio.sleep(0.01)
    turn.cancel()


async def measure(calls: int, seconds: float) -> None:
    async with workers(app, "benchmarks.waiting:app", WORKERS) as (server, members):
        processes, redis = [psutil.Process(each.pid) for each in members], psutil.Process(server.process.pid)
        await execute(app, [("look_up", {})])  # the day's one permit
        for _ in range(5):
            await execute(app, [("ping", {})] * CALLS_PER_TURN)
        await _idle("none waiting", processes, redis, seconds)

        turns = calls // CALLS_PER_TURN
        for turn in range(turns):
            await _park(("refund", "export", "report", "look_up")[turn % 4], CALLS_PER_TURN)
        await asyncio.sleep(1)
        runs = (await app.runs(state="running", limit=500)).runs
        await _idle(f"{turns * CALLS_PER_TURN:,} waiting", processes, redis, seconds)
        waiting = sum([call.state == "waiting" for run in runs for call in await app.run(run.id).calls()])
        if waiting != turns * CALLS_PER_TURN:
            raise RuntimeError(f"Only {waiting:,} calls were waiting.")


def main(calls: int = 100_000, seconds: float = 20) -> None:
    asyncio.run(measure(calls, seconds))


if __name__ == "__main__":
    main()
