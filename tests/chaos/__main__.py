"""Starts the fleet, feeds it runs while faults fall, plays the approver and the webhook, and checks."""

import argparse
import asyncio
import contextlib
import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos import checker, sabotage
from tests.chaos.faults import Faults
from tests.chaos.model import ChaosModel
from tests.support.fleet import Fleet
from tests.support.leaks import leaked_keys, wind_up
from tests.support.redis_server import RedisServer
from tests.support.waiting import until
from toolq import ToolqError, logs
from toolq_sandbox.model import ScriptedModel

LEASE, GAP = 3, 1.5


async def play_people_and_webhooks(chaos, ledger, seed):
    """Acts only on what the hooks and tools wrote, so a missed on_attention leaves a run stuck."""
    coin, decided = random.Random(seed), set()

    async def act(line):
        with contextlib.suppress(ToolqError):  # its run may have been cancelled
            if line["kind"] == "waiting" and line["op"] not in decided:
                decided.add(line["op"])
                if coin.random() < 0.2:
                    return await chaos.app.call(line["call"]).deny()
                chaos.note("approved", op=line["op"])
                await chaos.app.call(line["call"]).approve()
            elif "token" in line:
                handle = await chaos.app.call_by_token(line["token"])
                await asyncio.gather(*(handle.complete(f"ok {line['op']}") for _ in range(2)))
        return None

    async with asyncio.TaskGroup() as group:
        with open(ledger) as lines:
            unfinished = ""
            while True:
                *whole, unfinished = (unfinished + lines.read()).split("\n")
                for line in whole:
                    group.create_task(act(json.loads(line)))
                await asyncio.sleep(0.05)


async def feed(chaos, count, seconds, injecting, seed):
    """Spreads the runs over the faults, and goes on until both are done. Returns which were cancelled."""
    coin, cancelled, pace = random.Random(seed), {}, seconds / count

    async def one(id, agent, cancel_after):
        run = await agent.start(id, id=id)
        if cancel_after:
            await asyncio.sleep(cancel_after)
            cancelled[id] = await run.cancel()

    async with asyncio.TaskGroup() as group:
        while len(cancelled) < count or not injecting.done():
            cancelled[id := f"run-{len(cancelled)}"] = False
            cancel_after = coin.uniform(0.01, 1) if coin.random() < 0.03 else None
            group.create_task(one(id, coin.choice(chaos.agents), cancel_after))
            await asyncio.sleep(pace)
    return cancelled


async def collect(app, cancelled):
    runs = {}
    for id, was_cancelled in cancelled.items():
        runs[id] = {"state": "missing", "cancelled": was_cancelled, "calls": []}
        with contextlib.suppress(ToolqError):
            runs[id]["state"] = str((await app.run(id).record()).state)
            runs[id]["calls"] = [
                {
                    "op": call.arguments["op"],
                    "tool": call.tool,
                    "state": str(call.state),
                    "result": call.result,
                }
                for call in await app.run(id).calls()
            ]
    return runs


async def quiesce(app, redis, seconds):
    async def is_quiet():
        status = await app.status()
        is_working = any(p.busy for p in status.processes) or any(q.backlog for q in status.queues)
        return not (status.runs["running"] or is_working or redis.client.zcard("toolq:chaos:leases"))

    with contextlib.suppress(AssertionError):  # the checker counts what is stuck
        await until(is_quiet, seconds)


async def count_leaks(app, redis):
    held = sum(limit.running + limit.waiting for limit in (await app.status()).limits)
    with contextlib.suppress(ToolqError, TimeoutError, AssertionError):
        await asyncio.wait_for(wind_up(app), 20)
        await until(lambda: not leaked_keys(redis.client, app), 10)
    return held + len(leaked_keys(redis.client, app))


async def run(options, directory, exits):
    ledger = directory / "ledger"
    ledger.touch()
    redis = exits.enter_context(
        RedisServer(directory / "redis", "--appendonly", "yes", "--appendfsync", "always")
    )
    responder = ChaosModel(options.seed)
    model = exits.enter_context(ScriptedModel(responder, record=False))
    os.environ.update(
        model.environ | (sabotage.without_fencing(directory) if options.no_fencing else {}),
        CHAOS_LEDGER=str(ledger),
        TOOLQ_REDIS_URL=redis.url,
        TOOLQ_LEASE_SECONDS=str(LEASE),
        TOOLQ_BACKOFF_SECONDS="0.05",
        TOOLQ_MODEL_ATTEMPTS="30",
        TOOLQ_REDIS_PATIENCE_SECONDS="60",
    )
    from tests.chaos import app as chaos

    fleet = Fleet("tests.chaos.app:app", {}, directory)
    exits.callback(lambda: [member.kill() for member in fleet.members])
    faults = Faults(options.seed, fleet, redis, LEASE)
    await asyncio.gather(*map(faults.add, ["worker"] * 3 + ["orchestrator"] * 2))

    people = asyncio.create_task(play_people_and_webhooks(chaos, ledger, options.seed))
    injecting = asyncio.create_task(faults.inject(options.faults, GAP))
    cancelled = await feed(chaos, options.runs, options.faults * GAP, injecting, options.seed)
    await injecting
    await quiesce(chaos.app, redis, 15 if options.no_fencing else 120)
    await asyncio.sleep(LEASE)  # for anything that should not happen any more
    people.cancel()

    runs = await collect(chaos.app, cancelled)
    lines = [json.loads(line) for line in ledger.read_text().splitlines()]
    leaks = await count_leaks(chaos.app, redis)
    wrong, seen = checker.check(lines, runs, responder.told, faults.to_workers, len(model.violations), leaks)
    return wrong, seen | dict(sorted((faults.counts + responder.faults).items()))


def main():
    parser = argparse.ArgumentParser(prog="make chaos ARGS=...")
    parser.add_argument("--seed", type=int, default=1, help="fixes the faults' order; timing still varies")
    parser.add_argument("--runs", type=int, default=1500, help="at least this many, of 12 calls each")
    parser.add_argument(
        "--faults", type=int, default=100, help="to processes and Redis; the model adds its own"
    )
    parser.add_argument(
        "--no-fencing", action="store_true", help="break the store; succeeds if that is caught"
    )
    parser.add_argument("--keep", type=Path, help="a new directory for the logs and the ledger")
    options = parser.parse_args()
    logs.configure("critical")
    print(f"Chaos with seed {options.seed}: {options.faults} faults, about {GAP} s apart.", flush=True)
    began = time.monotonic()
    with contextlib.ExitStack() as exits:
        directory = options.keep or Path(exits.enter_context(tempfile.TemporaryDirectory()))
        directory.mkdir(exist_ok=True)
        wrong, seen = asyncio.run(run(options, directory, exits))
    for title, counts in (("Seen", seen), ("Must be 0", wrong)):
        print(f"\n{title}", *(f"  {name:<50}{count:>7,}" for name, count in counts.items()), sep="\n")
    print(f"\nThe checker {'FAILS' if any(wrong.values()) else 'passes'} ({time.monotonic() - began:.0f} s).")
    sys.exit(any(wrong.values()) != options.no_fencing)


main()
