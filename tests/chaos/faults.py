"""Kills, freezes and restarts things, in a seeded order."""

import asyncio
import contextlib
import math
import random
import signal
import time
from collections import Counter

from tests.chaos.ledger import note
from tests.chaos.mishaps import Forgiving, noting_errors
from tests.support.waiting import until

FAULTS = {
    ("kill", "worker"): 5,
    ("freeze", "worker"): 5,
    ("stop", "worker"): 1,
    ("kill", "orchestrator"): 3,
    ("freeze", "orchestrator"): 3,
    ("kill", "redis"): 2,
    ("outage", "model"): 0.5,
}
RECONNECTING = 0.5  # seconds: a worker that is frozen sooner after Redis is back may still be cut off
MOST_STARTS = 20  # of one process
LONG_OUTAGES = 0.25  # the share of a server's, under bulk: nothing gets done while it is down


class Faults:
    kinds = FAULTS

    def __init__(self, seed, fleet, redis, model, lease, postgres=None, bulk=None):
        self.kills, self.last_load, self._bulk = {}, 0, bulk
        self.counts, self.to_workers, self.to_redis = Counter(), [], []
        self._model = model
        self._random, self._fleet, self._redis, self._lease = random.Random(seed), fleet, redis, lease
        self._idle = {"worker": [], "orchestrator": []}
        self._postgres, self._postgres_is_hit = postgres, asyncio.Lock()
        if postgres:
            self.kinds = {("kill", "postgres"): 1 if bulk else 2.5} | self.kinds

    async def add(self, role):
        for _ in range(MOST_STARTS):
            member = self._fleet.launch(role)
            if member.pid in self.kills:  # the checker would excuse it for its namesake's death
                member.kill()
                continue
            with contextlib.suppress(AssertionError):  # it may have started while Redis was down
                self._idle[role].append(await member.ready())
                return
        raise AssertionError(f"No {role} will start: {member.log[-200:]}")

    async def inject(self, count, gap):
        """Faults overlap: each lasts longer than the gap to the next. With bulk, its calls set the pace."""
        kinds = list(self.kinds) + self._random.choices(list(self.kinds), list(self.kinds.values()), k=count)
        async with Forgiving() as group:
            for number, (kind, role) in enumerate(kinds[:count]):
                gaps = self._random.uniform(0.5, 1.5)
                if not self._bulk:
                    await asyncio.sleep(gap * gaps)
                elif not await self._bulk.reach((number + gaps) / (count + 1)):
                    break
                length, pick = self._lease * self._random.uniform(0.2, 2), self._random.random()
                self.counts[f"{role} {kind}"] += 1
                if role == "model":
                    self._model.down_until = time.monotonic() + max(length, self._lease)
                    continue
                if self._bulk and role in ("redis", "postgres") and pick > LONG_OUTAGES:
                    length /= 10
                if role == "redis":
                    with noting_errors():
                        await self._hit_redis(kind, length)
                    continue
                if role == "postgres":
                    group.create_task(self._hit_postgres(length))
                    continue
                await until(lambda role=role: self._idle[role], 180)
                member = self._idle[role].pop(int(pick * len(self._idle[role])))
                group.create_task(self._hit(kind, role, member, length))

    async def _hit_redis(self, kind, length):
        self.to_redis.append(time.time())
        self._redis.kill()
        await asyncio.sleep(length)
        began = time.monotonic()
        await asyncio.to_thread(self._redis.start)
        self.last_load = time.monotonic() - began
        self.to_redis.append(time.time() + RECONNECTING)

    async def _hit_postgres(self, length):
        async with self._postgres_is_hit:
            await asyncio.to_thread(self._postgres.kill)
            await asyncio.sleep(length)
            await asyncio.to_thread(self._postgres.start)
            await asyncio.sleep(2)  # so that the next kill finds the archivers at their backlog

    async def _hit(self, kind, role, member, length):
        began = time.time()
        if kind == "freeze":
            member.signal(signal.SIGSTOP)
            await asyncio.sleep(length)
            member.signal(signal.SIGCONT)
            self.to_workers.append((member.pid, began, time.time()))
            self._idle[role].append(member)
            return
        if kind == "kill":
            member.kill()
            self.to_workers.append((member.pid, began, math.inf))
            self.kills[member.pid] = began
        else:  # a graceful stop is no excuse for an unknown, unless the call is safe to repeat
            note("stopping", pid=member.pid)
            member.signal(signal.SIGTERM)
        await self.add(role)
