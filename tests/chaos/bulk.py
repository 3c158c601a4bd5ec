"""Plain traffic that brings a long run up to its number of calls: wide turns of reads, upserts and writes."""

import asyncio
import itertools
import random
import time

from tests.chaos.ledger import note
from tests.chaos.mishaps import Forgiving
from tests.chaos.model import PADDING
from tests.chaos.people import TENANTS, patiently
from toolq import BatchItem

WIDTHS = range(40, 161)
OWN_LOOPS, THRIFTY = 0.1, 0.01  # the shares of the runs that go through `execute`, and that have no budget
BATCHES, ITEMS = 0.05, 4  # the share whose calls are spread over a batch's items
OVER_HTTP = 0.1  # the share that the HTTP API starts
MOST_LIVE_RUNS = 30
CATCHING_UP = 1.6  # times the rate, after an outage
PATIENCE = 150  # seconds, of those who wait for results
GIVEN_UP_AFTER = 60  # seconds, so that stuck runs do not stop the others


class Bulk:
    def __init__(self, chaos, ledger, model, outside, seed, calls, rate):
        self.roots, self.has_stopped, self._outside = [], False, outside
        self._chaos, self._ledger, self._model, self._coin = chaos, ledger, model, random.Random(seed)
        self._calls, self._rate, self._asked, self._live = calls, rate, 0, {}

    @property
    def made(self):
        """At least this many calls, with those of the other traffic."""
        return self._asked + len(self._model.results_read)

    def stop(self):
        self.has_stopped = True

    async def reach(self, share):
        """Waits until that share of the calls has been made. Returns whether the run goes on."""
        while self.made < share * self._calls and not self.has_stopped:
            await asyncio.sleep(0.05)
        return not self.has_stopped

    async def feed(self, injecting):
        began = earliest = time.monotonic()
        async with Forgiving() as group:
            for number in itertools.count():
                if self.has_stopped or (self.made >= self._calls and injecting.done()):
                    return
                id, width = f"bulk-{number}", self._coin.choice(WIDTHS)
                self._live[id] = time.monotonic()
                group.create_task(self._ask(id, width))
                earliest = max(earliest, time.monotonic() - 0.2) + width / (CATCHING_UP * self._rate)
                await asyncio.sleep(max(earliest, began + self.made / self._rate) - time.monotonic())
                while self._count_live() >= MOST_LIVE_RUNS:
                    await asyncio.sleep(0.05)

    def _count_live(self):
        since = time.monotonic() - GIVEN_UP_AFTER
        self._live = {id: at for id, at in self._live.items() if at > since and id not in self._ledger.ended}
        return len(self._live)

    async def _ask(self, id, width):
        tenant, luck = self._coin.choice(TENANTS), self._coin.random()
        if luck > 1 - BATCHES:
            await self._batch(id, width // ITEMS, tenant)
            return
        self._announce(id, tenant)
        if luck < THRIFTY:  # its calls never run, so they do not count
            await patiently(self._chaos.thrifty.start, f"{id} 3", id=id, tenant=tenant)
            return
        self._asked += width
        porter, prompt = self._coin.choice(self._chaos.porters), f"{id} {width}"
        if luck < THRIFTY + OWN_LOOPS:
            await self._execute(id, width, tenant)
        elif luck < THRIFTY + OWN_LOOPS + OVER_HTTP:
            await self._outside.start_run(agent=porter.name, prompt=prompt, id=id, tenant=tenant)
            note("over HTTP")
        else:
            await patiently(porter.start, prompt, id=id, tenant=tenant)

    def _announce(self, id, tenant):
        self.roots.append(id)
        note("asking", run=id, tenant=tenant)

    async def _batch(self, id, width, tenant):
        """Two passes at once, which must start nothing twice."""
        agent, runs = self._coin.choice(self._chaos.porters), [f"batch:{id}:{n + 1}" for n in range(ITEMS)]
        for run in runs:
            self._announce(run, tenant)
            self._asked += width

        async def one_pass():
            items = [BatchItem(f"{run} {width}", tenant=tenant) for run in runs]
            return [(each.state, each.text) async for each in agent.batch(items, id=id, concurrency=2)]

        passes = await asyncio.wait_for(asyncio.gather(patiently(one_pass), patiently(one_pass)), PATIENCE)
        record = await patiently(self._chaos.app.batch(id).record)
        counts = [record.total, record.started, record.succeeded]
        note("batch", run=id, items=runs, passes=passes, counts=counts)

    async def _execute(self, id, width, tenant):
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.json}}
            for call in self._model.wide_turn(width)
        ]
        message = {"role": "assistant", "content": None, "tool_calls": calls}
        reply = {"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]}
        results = await patiently(self._chaos.app.execute, reply, id=id, tenant=tenant, timeout=PATIENCE)
        self._model.told[id] = [
            (each["tool_call_id"], each["content"].removesuffix(PADDING)) for each in results
        ]
        note("executed", run=id)
