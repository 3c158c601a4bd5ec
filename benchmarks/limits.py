"""Whether four workers keep to a service's rate, how much of it they use, and what that costs other tools."""

import asyncio
import bisect
import gc
import itertools
import os
import random
import statistics
import time

from benchmarks.fleet import execute, workers
from tests.support.fleet import ROOT
from toolq import App
from toolq_sandbox.mock import MockAPI

RATE, WORKERS, CALLS_PER_TURN = 100, 4, 20

app = App("limits")
erp = app.service("erp", base_url=os.environ.get("ERP_URL"), rate=f"{RATE}/s")


@app.tool(service=erp, effect="read")
async def list_invoices(pages: int) -> None:
    """One request a page."""
    for _ in range(pages):
        (await erp.http.get("/invoices")).raise_for_status()


@app.tool(effect="read")
async def ping() -> None:
    """Has no limit."""


async def _ping_seconds() -> float:
    await asyncio.sleep(0.047)  # out of step with the window
    began = time.perf_counter()
    await execute(app, [("ping", {})])
    return time.perf_counter() - began


def busiest_window(arrivals: list[float]) -> int:
    return max(bisect.bisect_left(arrivals, at + 1) - number for number, at in enumerate(arrivals))


def share_of_the_limit(arrivals: list[float]) -> float:
    """A request and the one RATE places later are one window apart if all of the limit is used."""
    return 1 / statistics.mean(later - at for at, later in zip(arrivals, arrivals[RATE:], strict=False))


async def measure(calls: int, quickest: float, slowest: float, stall: float) -> None:
    wanted = [("list_invoices", {"pages": 3 if number % 4 == 0 else 1}) for number in range(calls)]
    chance = random.Random(1)
    numbers = itertools.count(1)

    async def answer(request: object) -> list[object]:
        if stall and next(numbers) % (5 * RATE) == 1:
            time.sleep(stall)  # the whole server, so the requests behind this one reach it late
        return await asyncio.sleep(chance.uniform(quickest, slowest), [])

    with MockAPI(ROOT / "tests/support/erp.yaml") as mock:
        mock.respond("listInvoices", answer)
        async with workers(app, "benchmarks.limits:app", WORKERS, ERP_URL=mock.url):
            idle = [await _ping_seconds() for _ in range(40)]
            turns = (wanted[first : first + CALLS_PER_TURN] for first in range(0, calls, CALLS_PER_TURN))
            backlog, busy = asyncio.gather(*(execute(app, turn) for turn in turns)), []
            while not backlog.done():
                busy.append(await _ping_seconds())
            await backlog
    arrivals = sorted(request.arrived for request in mock.requests)
    at_idle, meanwhile = statistics.median(idle), statistics.median(busy)
    print(f"{calls:,} calls, {len(arrivals):,} requests, answered in {quickest:g} to {slowest:g} s", end="")
    print(f", by a server that stalls for {stall:g} s every 5 s" if stall else "")
    print(f"  most in any second   {busiest_window(arrivals)} (limit {RATE})")
    print(f"  share of the limit   {share_of_the_limit(arrivals):.1%} (target 95%)")
    print(
        f"  an unlimited tool    median {meanwhile * 1000:.1f} ms, against {at_idle * 1000:.1f} ms idle: "
        f"{meanwhile / at_idle:.2f}x (target 2x)"
    )


def main(calls: int = 2000) -> None:
    gc.disable()  # the mock shares this process, and should stall only where it is meant to
    for seconds in ((0, 0, 0), (0, 0, 0.12), (0.2, 0.2, 0), (0.05, 0.5, 0)):  # quick, stalling, slow, erratic
        asyncio.run(measure(calls, *seconds))
    gc.enable()


if __name__ == "__main__":
    main()
