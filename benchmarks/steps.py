"""What a step costs in a function of 200 quick steps, and in one of 20."""

import asyncio
import statistics
import time

from benchmarks.fleet import cpu_seconds, workers
from benchmarks.options import ROUNDS
from toolq import App, Call, Tool, blocking

FEW, MANY = 20, 200

app = App("steps")


@app.tool
async def add_one(number: int) -> int:
    """A quick step."""
    return number + 1


@app.tool(effect="steps")
async def count(steps: int, call: Call) -> int:
    """Each step needs the result of the one before."""
    number = 0
    for step in range(steps):
        number = await call.step(str(step), add_one, {"number": number})
    return number


@app.tool(effect="steps")
def count_in_a_thread(steps: int, call: Call) -> int:
    """The same, as a `def`."""
    number = 0
    for step in range(steps):
        number = blocking(call.step(str(step), add_one, {"number": number}))
    return number


async def _count_to(tool: Tool, steps: int) -> None:
    if (counted := (await (await tool.start({"steps": steps})).result(timeout=600)).output) != steps:
        raise RuntimeError(f"{steps} steps counted to {counted}.")


async def measure(name: str, tool: Tool, *options: str, total: int, rounds: int = ROUNDS) -> None:
    """Takes `total` steps at each length in each round, one function at a time."""
    seconds, cpu = {FEW: [], MANY: []}, {FEW: [], MANY: []}
    async with workers(app, f"{__name__}:app", 1, *options) as fleet:
        await _count_to(tool, FEW)
        for steps in (FEW, MANY) * rounds:
            began, before = time.perf_counter(), cpu_seconds(*fleet)
            for _ in range(total // steps):
                await _count_to(tool, steps)
            seconds[steps].append(time.perf_counter() - began)
            cpu[steps].append(cpu_seconds(*fleet) - before)
    row = f"{name:<9}"
    for samples in (seconds, cpu):
        few, many = (statistics.median(samples[steps]) / total * 1e6 for steps in (FEW, MANY))
        row += f"{few:>19,.0f}{many:>9,.0f}{many / few:>7.2f}"
    print(row, flush=True)


def main(total: int = 1000) -> None:
    print(
        " " * 9
        + "".join(f"{f'{unit}, of {FEW}':>19}{f'of {MANY}':>9}{'ratio':>7}" for unit in ("µs", "CPU µs"))
    )
    prefork = ("--pool", "prefork", "--concurrency")
    asyncio.run(measure("async", count, total=total))
    asyncio.run(measure("def", count_in_a_thread, total=total))
    asyncio.run(measure("prefork", count_in_a_thread, *prefork, "2", total=total))
    # With no process to spare, the function has to stop for each step, and is then run again.
    asyncio.run(measure("full pool", count_in_a_thread, *prefork, "1", total=MANY, rounds=1))
