"""`toolq batch` on 5,000 and 50,000 rows: rows a second, and the command's peak memory.

Each row is two model turns and one write. The command, the worker, the orchestrator, Redis and the scripted
model all share this machine. Other sizes: python -m benchmarks.batch 100 1000
"""

import asyncio
import json
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from tests.support.fleet import Fleet
from tests.support.redis_server import RedisServer
from toolq import App
from toolq_sandbox.model import ScriptedModel, call

app = App("batch-benchmark")


@app.tool
async def book(invoice: str) -> str:
    """Book an invoice."""
    return invoice


app.agent("clerk", model="anthropic:scripted", tools=[book])


def _memory(pid: int) -> int:
    """Bytes, or 0 once it has gone. Sampled, as the kernel's own peak starts at the parent's size."""
    try:
        return psutil.Process(pid).memory_info().rss
    except psutil.Error:
        return 0


async def _measure(fleet: Fleet, rows: int) -> None:
    source, results = fleet.directory / f"{rows}.csv", fleet.directory / f"{rows}.jsonl"
    source.write_text("invoice,supplier,amount\n" + "".join(f"{n:08},Acme Ltd,{n}.50\n" for n in range(rows)))
    options = ["--prompt", "{invoice}", "--id", str(rows), "--id-column", "invoice", "--output", str(results)]
    for label in ("first pass", "same id again"):
        began, peak = time.monotonic(), 0
        command = fleet.launch("batch", str(source), *options)
        while command.process.poll() is None:
            peak = max(peak, _memory(command.pid))
            await asyncio.sleep(0.05)
        seconds = time.monotonic() - began
        with results.open() as lines:
            answers = [json.loads(line)["text"] for line in lines]
        if command.process.returncode or answers != [f"{n:08}" for n in range(rows)]:
            raise SystemExit(f"The batch went wrong:\n{command.log[-2000:]}")
        print(f"{rows:>7,} rows, {label:<13}: {rows / seconds:>6,.0f} rows/s, peak {peak / 2**20:.1f} MiB")


async def _run(directory: Path, sizes: Sequence[int]) -> None:
    model = ScriptedModel(
        lambda request: request.results[0].text if request.turn else call("book", invoice=request.prompt),
        record=False,
    )
    with RedisServer(directory / "redis") as redis, model:
        fleet = Fleet("benchmarks.batch:app", {"TOOLQ_REDIS_URL": redis.url, **model.environ}, directory)
        try:
            await asyncio.gather(fleet.worker(), fleet.orchestrator())
            for rows in sizes:
                await _measure(fleet, rows)
        finally:
            for member in fleet.members:
                member.kill()


def main(sizes: Sequence[int] = (5_000, 50_000)) -> None:
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(_run(Path(directory), sizes))


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]]) if sys.argv[1:] else main()
