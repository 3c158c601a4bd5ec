"""Turns toolq's records and events into the plain data that the checker reads."""

import asyncio
import contextlib
import functools
import gc
import importlib
import itertools
import os
from concurrent.futures import ProcessPoolExecutor

import orjson

from tests.chaos.calls import grouped
from tests.chaos.forking import FORKS
from tests.chaos.mishaps import forgiven
from tests.chaos.model import PADDING
from tests.chaos.outside import MCP_TOOL
from tests.support import encryption
from toolq import NotFound, logs

AT_ONCE, IN_A_SHARE = 50, 250  # runs; those that are looked up together share a query
_OF_A_TURN = ("turn.started", "turn.ended", "turn.failed", "turn.retracted", "run.ended")
_OF_A_CALL = ("call.started", "call.waiting", "call.ended")


def _pid(data):
    return int(data["worker"].split("-")[-2])


def _take_ups(events, types, kills):
    """For each attempt at one job that a kill cut short: the kill, and when the job began again or ended.

    Third comes whether it was a call's later attempt, after which the call may need a process of its own.
    A job that was freed and then had to wait for a key, a limit or a person counts as taken up by then.
    """
    events = [event for event in events if event.type in types]
    for count, event in enumerate(events[:-1], 1):
        killed = event.type == types[0] and kills.get(_pid(event.data))
        if killed and killed < events[count].at.timestamp():
            later = (
                each
                for each in events[count:]
                if each.type not in ("turn.failed", "turn.retracted") and each.data.get("for") != "retry"
            )
            is_repeat = any(each.type == "call.started" for each in events[: count - 1])
            yield killed, next(later, events[-1]).at.timestamp(), is_repeat


def _requests(events):
    """For each attempt at a turn: when it began, its orchestrator's pid, and when and how it ended."""
    events = [event for event in events if event.type in _OF_A_TURN and event.type != "turn.retracted"]
    return [
        (event.at.timestamp(), _pid(event.data), following.at.timestamp(), following.type)
        for event, following in itertools.pairwise(events)
        if event.type == "turn.started"
    ]


def _describe_call(chaos, call, run, events):
    def times(type):
        return [(event.at.timestamp(), event.data) for event in events if event.type == type]

    due = min(run.due_at, run.ended_at or run.due_at) if run.due_at else call.created_at
    signs_of_life = [event.at for event in events if event.at >= due]
    tool = chaos.app.tools["write" if call.tool == MCP_TOOL else call.tool.removesuffix(".undo")]  # its like
    return {
        "id": call.id,
        "vendor_id": call.vendor_id,
        "op": chaos.op_of(call),
        "tool": call.tool,
        "effect": "write" if call.undoes else tool.effect,
        "has_undo": bool(tool.undo and not call.undoes),
        "key_template": tool.key,
        "timeout": tool.timeout,
        "arguments": call.arguments,
        "original": call.original_arguments,
        "state": str(call.state),
        "result": call.result and call.result.removesuffix(PADDING),
        "made": max(call.created_at, due).timestamp(),
        "woken_by": min(signs_of_life).timestamp() if run.tool and run.due_at and signs_of_life else 0,
        "attempts": [(at, _pid(data)) for at, data in times("call.started")],
        "retried": [at for at, data in times("call.decided") if data["action"] == "retried"],
        "unwinding": [at for at, data in times("call.waiting") if data["for"] == "undo"],
        "ends": [(at, data["state"]) for at, data in times("call.ended")],
    }


def _tokens(record):
    return record.usage.input_tokens, record.usage.output_tokens


async def _describe_run(chaos, record, cancelled, not_before, kills):
    run = chaos.app.run(record.id)
    events = [event async for event in run.events(follow=False)]
    of_call = grouped(events, lambda event: event.call_id)
    return {
        "state": str(record.state),
        "reason": record.reason,
        "cancelled": cancelled.get(record.id, False),
        "is_hasty": record.agent in chaos.HASTY,
        "conversation": record.conversation,
        "tenant": record.tenant,
        "tool": record.tool,
        "parent": record.parent,
        "undoes": record.undoes,
        "schedule": record.schedule,
        "answer": record.text,
        "made": record.created_at.timestamp(),
        "due": not_before.get(record.id) or (record.due_at and record.due_at.timestamp()),
        "turns": [event.at.timestamp() for event in events if event.type == "turn.started"],
        "ends": [event.at.timestamp() for event in events if event.type == "run.ended"],
        "requests": _requests(events),
        "agent": record.agent,
        "is_own_loop": not (record.agent or record.tool),
        "replies": record.turns,
        "spent": [*_tokens(record), None if record.cost is None else str(record.cost)],
        "take_ups": [
            take_up
            for id, own in of_call.items()
            for take_up in _take_ups(own, _OF_A_CALL if id else _OF_A_TURN, kills)
        ],
        "calls": [_describe_call(chaos, call, record, of_call[call.id]) for call in await run.calls()],
    }


async def _tree(app, id):
    try:
        return [await app.run(id).record(), *await app.run(id).descendants()]
    except NotFound:
        return []


async def scheduled_runs(app):
    found = []
    for name in app.schedules:
        page = await app.runs(schedule=name)
        found += page.runs
        while page.next:
            page = await app.runs(schedule=name, before=page.next)
            found += page.runs
    return [run.id for run in found]


async def accounts(app):
    rows = (await app.usage(["agent", "tenant"])).rows
    return [(row.agent, row.tenant, *_tokens(row), str(row.known_cost)) for row in rows]


async def each_of(function, items):
    """Its results in order, from a few calls at a time."""
    items, results = list(items), []
    for first in range(0, len(items), AT_ONCE):
        results += await asyncio.gather(*map(function, items[first : first + AT_ONCE]))
    return results


async def _describe_share(ids, *known):
    """A line of evidence, and each of its runs' conversation. A run that cannot be read counts as lost."""
    chaos = importlib.import_module("tests.chaos.app")

    async def read(function, item):
        """Tries twice."""
        return await forgiven(function(item)) or await forgiven(function(item))

    async def describe(record):
        return record.id, await _describe_run(chaos, record, *known)

    trees = await each_of(functools.partial(read, functools.partial(_tree, chaos.app)), ids)
    records = itertools.chain(*filter(None, trees))
    runs = dict(filter(None, await each_of(functools.partial(read, describe), records)))
    return orjson.dumps(runs) + b"\n", {id: run["conversation"] for id, run in runs.items()}


@functools.cache
def _loop_of_this_process():
    if os.environ.get("TOOLQ_ENCRYPTION_KEYS"):  # so whatever still needs the replaced key counts as lost
        os.environ["TOOLQ_ENCRYPTION_KEYS"] = encryption.NEW
    logs.configure("critical")
    gc.set_threshold(100_000, 20, 20)
    return asyncio.new_event_loop()


def _describe_share_apart(*arguments):
    return _loop_of_this_process().run_until_complete(_describe_share(*arguments))


async def collect(file, ids, people, kills, *, on_all_cores):
    """Writes each of these runs that exists, and all the runs below it. Returns each one's conversation."""
    known, conversations = (people.cancelled, people.not_before, kills), {}
    shares = [ids[first : first + IN_A_SHARE] for first in range(0, len(ids), IN_A_SHARE)]
    with (
        ProcessPoolExecutor(mp_context=FORKS) as pool,
        file.open("wb") as lines,
    ):

        async def write(share):
            line, more = await (
                asyncio.wrap_future(pool.submit(_describe_share_apart, share, *known))
                if on_all_cores
                else _describe_share(share, *known)
            )
            lines.write(line)
            conversations.update(more)

        await asyncio.gather(*map(write, shares))
    return conversations


async def quiesce(app, ids, seconds):
    """Waits until nothing is left to do for any of the runs. The checker counts what is stuck."""

    async def is_over(run):
        if not run.ended_at or run.pending_hooks or run.unresolved_calls:
            return False
        return all(call.ended_at for call in await app.run(run.id).calls())

    async def settle(id):
        with contextlib.suppress(NotFound):
            while not all([await is_over(run) for run in await _tree(app, id)]):
                await asyncio.sleep(0.5)

    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(each_of(settle, ids), seconds)
