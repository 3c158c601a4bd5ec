"""Says how a long run is getting on."""

import asyncio
import time

import psutil

from tests.chaos import mishaps

_began = time.monotonic()


def say(words):
    minutes, seconds = divmod(int(time.monotonic() - _began), 60)
    print(f"{minutes:2}:{seconds:02} {words}", flush=True)


async def each_minute(app, bulk, faults, ledger):
    psutil.cpu_percent()
    while True:
        await asyncio.sleep(60)
        with mishaps.noting_errors():
            status = await app.status()
            say(
                f"{bulk.made:,} calls, {faults.counts.total()} faults, {ledger.counts['unknown']:,} unknown, "
                f"{status.needs_attention} in the inbox, {sum(status.runs.values()):,} runs in Redis, "
                f"{status.archive.backlog if status.archive else 0} to archive; "
                f"Redis last loaded in {faults.last_load:.1f} s; CPU {psutil.cpu_percent():.0f}%, "
                f"memory {psutil.virtual_memory().percent:.0f}%; {len(mishaps.errors)} errors"
            )
