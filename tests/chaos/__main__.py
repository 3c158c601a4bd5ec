"""Starts the fleet, lets people use it while faults fall, and hands what happened to the checker."""

import argparse
import asyncio
import contextlib
import gc
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos import archive, checker, dossier, evidence, ledger, mishaps, office, progress, sabotage
from tests.chaos.bulk import Bulk
from tests.chaos.cluster_faults import ClusterFaults
from tests.chaos.faults import Faults
from tests.chaos.forking import ForkedFleet
from tests.chaos.guests import Guests
from tests.chaos.model import ChaosModel
from tests.chaos.outside import Outside
from tests.chaos.people import People, patiently
from tests.support import encryption
from tests.support.fleet import Fleet
from tests.support.leaks import leaked_keys, wind_up
from tests.support.postgres import PostgresServer
from tests.support.redis_cluster import RedisCluster
from tests.support.redis_server import RedisServer
from tests.support.waiting import until
from toolq import ToolqError, logs
from toolq_sandbox.model import ScriptedModel

LEASE, GAP = 3, 1.3
RUNS, RUNS_A_SECOND = 1500, 6  # without bulk, and beside it
NOTICED_BY = {
    "fencing": ["writes executed twice", "runs lost or stuck", "calls without exactly one result"],
    "doubt": ["repeats that toolq could have seen"],
    "withdrawal": ["orphans still running"],
    "undo": ["undos missed"],
    "half-done": ["half-done work repeated by the model"],
    "markers": ["ended runs that changed, or were started anew"],
    "copy": ["runs lost or stuck"],
    "encryption": ["places with clear text"],
}


async def find_leaks(app, redis, fleet):
    held = [limit.name for limit in (await app.status()).limits if limit.running or limit.waiting]
    if app.settings.archive_url:
        await archive.give_up(app, fleet)
    with contextlib.suppress(ToolqError, TimeoutError, AssertionError):
        await asyncio.wait_for(wind_up(app), 20)
        await until(lambda: not leaked_keys(redis.client, app), 10)
    return held + leaked_keys(redis.client, app)


async def run(options, directory, exits):
    """Leaves the evidence in the directory."""
    lines = ledger.Ledger(exits.enter_context((directory / "ledger").open("w+")))
    if options.cluster:  # six servers that wait for one disk would stall each other
        redis = exits.enter_context(RedisCluster(directory / "redis", node_timeout=LEASE))
    else:
        redis = exits.enter_context(
            RedisServer(directory / "redis", "--appendfsync", "always", "--rdbcompression", "no")
        )
    postgres = exits.enter_context(PostgresServer()) if options.archive else None
    if postgres:
        keys = [encryption.OLD, encryption.NEW] if options.calls else [encryption.NEW]
        os.environ.update(archive.environ(postgres, [] if "encryption" in options.without else keys))
    outside = options.calls and Outside(directory, exits)
    if outside:
        os.environ.update(outside.environ)
    responder = ChaosModel(options.seed)
    model = exits.enter_context(ScriptedModel(responder, record=False))
    back_office = exits.enter_context(office.Office(options.seed))
    os.environ.update(
        model.environ | (sabotage.without(options.without, directory) if options.without else {}),
        TOOLQ_REDIS_URL=redis.url,
        TOOLQ_LEASE_SECONDS=str(LEASE),
        TOOLQ_BACKOFF_SECONDS="0.05",
        TOOLQ_REDIS_PATIENCE_SECONDS="60",
        **{ledger.VARIABLE: str(directory / "ledger"), office.VARIABLE: back_office.url},
    )
    from tests.chaos import app as chaos

    fleet = (ForkedFleet if options.calls else Fleet)("tests.chaos.app:app", {}, directory)
    exits.callback(lambda: [member.kill() for member in fleet.members if member.process.poll() is None])
    if outside:
        await outside.start(fleet.target)
    bulk = options.calls and Bulk(chaos, lines, responder, outside, options.seed, options.calls, options.rate)
    targets = (options.seed, fleet, redis, responder, LEASE, postgres, bulk)
    faults = ClusterFaults(chaos.app.name, *targets) if options.cluster else Faults(*targets)
    await asyncio.gather(*map(faults.add, ["worker"] * 3 + ["orchestrator"] * 2))

    people = People(chaos, lines, options.seed)
    guests = bulk and Guests(chaos)
    roots = await live_through(options, chaos.app, lines, people, guests, bulk, faults, fleet)
    injected = dict(sorted((faults.counts + responder.faults + back_office.faults).items()))
    dossier.add(
        directory,
        "seen",
        roots=roots,
        told=responder.told,
        had_read=responder.had_read,
        faults=faults.to_workers,
        redis_kills=faults.to_redis,
        invalid_requests=model.violations,
        injected={"all but the model's and the back office's own": faults.counts.total()} | injected,
    )
    if postgres:
        await archive.catch_up(chaos.app)
    progress.say(f"Reading {len(roots):,} runs.")
    conversations = await evidence.collect(
        directory / dossier.RUNS, roots, people, faults.kills, on_all_cores=bool(bulk)
    )
    primary = redis.primary(chaos.app.name) if options.cluster else redis
    if bulk:
        with mishaps.noting_errors():
            spending = {"requests": responder.priced_requests, "accounts": await evidence.accounts(chaos.app)}
            dossier.add(directory, "spending", spending=spending)
    if postgres:
        progress.say("Reading the archive's tables.")
        with mishaps.noting_errors():
            kept = await archive.collect(chaos.app, conversations, postgres, primary)
            dossier.add(directory, "kept", kept=kept | {"heard": responder.heard})
    progress.say("Looking for leaks.")
    with mishaps.noting_errors():
        dossier.add(directory, "leaks", leaks=await find_leaks(chaos.app, primary, fleet))


async def live_through(options, app, lines, people, guests, bulk, faults, fleet):
    """Returns the runs that were started, once they have come to rest."""

    async def roots():
        scheduled = await patiently(evidence.scheduled_runs, app)
        return [*people.cancelled, *(bulk.roots if bulk else []), *scheduled]

    async with mishaps.Forgiving() as group:
        chores = [group.create_task(people.work())]
        injecting = group.create_task(faults.inject(options.faults, GAP))
        # A request leads to two runs or so.
        if bulk:
            loop = asyncio.get_running_loop()
            loop.add_signal_handler(signal.SIGUSR1, bulk.stop)
            loop.call_later(60 * options.stop_after, bulk.stop)
            chores.append(group.create_task(progress.each_minute(app, bulk, faults, lines)))
            work = [
                people.feed(0, 2 / RUNS_A_SECOND, injecting),
                bulk.feed(injecting),
                guests.feed(injecting),
            ]
            if app.settings.keys_by_id:
                work.append(group.create_task(archive.replace_key(fleet, bulk)))
            await asyncio.gather(*work)
        else:
            await people.feed(options.runs, 2 * options.faults * GAP / options.runs, injecting)
        progress.say("The faults are over. Waiting for the runs to come to rest.")
        await people.leave()
        with mishaps.noting_errors():
            unsettled = [id for id in await roots() if not (bulk and lines.is_long_over(id))]
            await evidence.quiesce(app, unsettled, 30 if options.without else 120)
        await asyncio.sleep(LEASE)  # for anything that should not happen any more
        for chore in chores:
            chore.cancel()
    return await roots()


def parse_options():
    parser = argparse.ArgumentParser(prog="make chaos ARGS=...")
    parser.add_argument("--seed", type=int, default=1, help="fixes the faults' order; timing still varies")
    parser.add_argument("--runs", type=int, default=RUNS, help="at least this many, without --calls")
    parser.add_argument("--calls", type=int, help="add bulk traffic, up to at least this many calls in all")
    parser.add_argument("--rate", type=float, default=800, help="with --calls, how many a second")
    parser.add_argument(
        "--stop-after",
        type=float,
        default=24 * 60,
        metavar="MINUTES",
        help="with --calls, stop the traffic then at the latest and check what there is, as SIGUSR1 does",
    )
    parser.add_argument(
        "--faults", type=int, default=100, help="the model and the back office add smaller ones of their own"
    )
    parser.add_argument(
        "--cluster",
        action="store_true",
        help="on a Redis Cluster of three primaries with replicas, with failovers and resharding",
    )
    parser.add_argument(
        "--archive",
        action="store_true",
        help="with encryption, and an archive on a PostgreSQL that is killed too",
    )
    for safeguard in NOTICED_BY:
        parser.add_argument(
            f"--no-{safeguard}",
            dest="without",
            action="append_const",
            default=[],
            const=safeguard,
            help="take that out of the store; succeeds if the checker notices",
        )
    parser.add_argument("--keep", type=Path, help="a new directory for the logs and the checker's evidence")
    parser.add_argument("--check", type=Path, help="run only the checker, on the evidence in this directory")
    return parser.parse_args()


def gather_evidence(options, directory):
    progress.say(f"Chaos with seed {options.seed} and {options.faults} faults, as process {os.getpid()}.")
    directory.mkdir(exist_ok=True)
    for stale in directory.glob("evidence-*.json"):
        stale.unlink()
    gc.set_threshold(50_000, 20, 1000)  # a full collection would stall the model and the people
    with mishaps.noting_errors(), contextlib.ExitStack() as exits:
        asyncio.run(run(options, directory, exits))
    dossier.add(directory, "harness", errors=mishaps.errors, calls_wanted=options.calls or 0)


def judge(directory):
    progress.say("Checking.")
    found, injected = dossier.read(directory)
    errors, calls_wanted = found.pop("errors", ["It did not finish."]), found.pop("calls_wanted", 0)
    wrong, seen = checker.check(**found)
    wrong["errors in the harness"] = errors
    wrong["targets missed"] = [f"{calls_wanted:,} calls"] * (seen["calls"] < calls_wanted)
    return wrong, seen, injected


def main():
    options = parse_options()
    logs.configure("critical")
    began = time.monotonic()
    directory = options.check or options.keep or Path(tempfile.mkdtemp(prefix="toolq-chaos-"))
    is_worth_keeping = True
    try:
        if not options.check:
            gather_evidence(options, directory)
        wrong, seen, injected = judge(directory)
        is_worth_keeping = options.calls or (any(wrong.values()) and not options.without)
    finally:
        if is_worth_keeping or options.check or options.keep:
            print(f"The logs and the evidence are in {directory}.")
        else:
            shutil.rmtree(directory)
    counts = {name: len(offenders) for name, offenders in wrong.items()}
    for title, table in (("Faults", injected), ("Seen", seen), ("Must be 0", counts)):
        print(f"\n{title}", *(f"  {name:<66}{count:>10,}" for name, count in table.items()), sep="\n")
    for name, offenders in wrong.items():
        if offenders:
            print(f"\nSome {name}: {', '.join(sorted(map(str, offenders))[:5])}", end="")
    has_failed = any(counts.values())
    print(f"\nThe checker {'FAILS' if has_failed else 'passes'} ({time.monotonic() - began:.0f} s).")
    is_noticed = all(any(counts.get(name) for name in NOTICED_BY[each]) for each in options.without)
    sys.exit(not is_noticed if options.without else has_failed)


if __name__ == "__main__":
    main()
