"""Those who use the app: requesters, an approver, a webhook and an operator."""

import asyncio
import contextlib
import functools
import itertools
import random
import time
import zlib

from tests.chaos import archive, visits
from tests.chaos.ledger import note
from tests.chaos.mishaps import Forgiving, forgiven, noting_errors
from tests.chaos.orders import ORDERS
from tests.support.waiting import until
from toolq import Conflict, NotFound, ToolqError, Unavailable

ENDED = ("succeeded", "failed", "denied", "cancelled")
PAYMENTS = {  # each tool's share of the work, and the chance that two people ask for one payment at once
    "pay": (2, 0.05),
    "pay_directly": (2, 0.05),
    "pay_in_thread": (2, 0.05),
    "pay_approved": (3, 0.8),
    "pay_reconciled": (1, 0.1),
    "pay_keyed": (3, 0.2),
    "pay_keyed_approved": (1, 0.5),
    "pay_keyed_reconciled": (1, 0.2),
}
TREES = {  # the shares of the work that comes on top of that
    "settle": 3,
    "settle_in_thread": 2,
    "settle_at_once": 3,
    "settle_by_agent": 1,
    "clerk/pay": 1,
    "clerk/settle_at_once": 1,
    "hasty_clerk/pay_keyed_approved": 1,
    "hasty_clerk/settle": 1,
    "manager/clerk/pay_keyed": 1,
    "manager/hasty_clerk/pay_in_thread": 1,
}
TREES_PER_PAYMENT = 0.3
MOST_TRIES = 3
MOST_LIVE_RUNS = 100  # so that a slow machine gets no backlog
TENANTS = ["acme", "acme", "globex", "initech", None]
REGULARS = 5  # people who keep one conversation going


async def patiently(request, *arguments, **options):
    """What needs the archive is refused while that is down, so they ask again."""
    was_refused = False
    while True:
        try:
            return await request(*arguments, **options)
        except Unavailable as error:
            if "archive" not in str(error):
                raise
            if not was_refused:
                note("unavailable")
            was_refused = True
        await asyncio.sleep(0.2)


class People:
    def __init__(self, chaos, ledger, seed):
        self.cancelled = {}  # for each run that was started, whether it was cancelled
        self.not_before = {}  # for each that was delayed
        self._chaos, self._app, self._ledger, self._coin = chaos, chaos.app, ledger, random.Random(seed)
        self._numbers, self._is_open = itertools.count(), True
        self._requests, self._live, self._first_asked, self._cases = {}, set(), {}, set()
        self._has_archive, self._starts, self._visits = bool(self._app.settings.archive_url), {}, []

    async def work(self):
        """Only the operator reads the inbox, so a missed on_attention leaves a run stuck at its approval."""
        reactions = {
            "waiting": self._approve,
            "asked": self._answer,
            "unknown": self._try_elsewhere,
            "end": self._follow_up,
        }
        done, heard = 0, set()
        async with Forgiving() as group:
            group.create_task(self._watch_the_inbox(group))
            while True:
                for line in self._ledger.read()[done:]:
                    done += 1
                    news = (line["kind"], line.get("op"), line.get("run"))  # a hook may run twice
                    if line["kind"] in reactions and news not in heard:
                        heard.add(news)
                        group.create_task(reactions[line["kind"]](line))
                    elif "token" in line:
                        group.create_task(self._send_webhook(line))
                await asyncio.sleep(0.05)

    async def feed(self, count, pause, injecting):
        """Goes on until the faults are done, and at least `count` runs have been asked for."""
        async with Forgiving() as group:
            for schedule in self._app.schedules.values():
                group.create_task(self._tend(schedule, injecting))
            for number in range(REGULARS if self._has_archive else 0):
                group.create_task(self._keep_talking(f"regular-{number}", TENANTS[number], injecting))
            for number in itertools.count():
                if len(self._requests) >= count and injecting.done():
                    break
                (tool,) = self._coin.choices(list(PAYMENTS), [share for share, _ in PAYMENTS.values()])
                words = f"{tool} INV-{number}" + (f" INV-B{number}" if self._coin.random() < 0.2 else "")
                group.create_task(self._ask(words, turns_of_chores=2))
                if self._coin.random() < PAYMENTS[tool][1]:
                    group.create_task(self._ask(words, turns_of_chores=1))
                if self._coin.random() < TREES_PER_PAYMENT:
                    (tool,) = self._coin.choices(list(TREES), list(TREES.values()))
                    invoices = [f"INV-{letter}{number}" for letter in ("CD" if "/" in tool else "C")]
                    group.create_task(self._ask(" ".join([tool, *invoices])))
                await asyncio.sleep(pause)
                with contextlib.suppress(AssertionError):  # they may be stuck
                    await until(lambda: len(self._live) < MOST_LIVE_RUNS, 0.5)
        self._is_open = False

    async def leave(self):
        await asyncio.gather(*self._visits)

    async def _start(self, target, input, *, id, conversation, tenant, delay=None):
        self.cancelled[id] = False
        self._live.add(id)
        note("asking", run=id, tenant=tenant)
        if self._has_archive and conversation and await archive.has_left_redis(self._app, conversation):
            note("continuing", run=id)
        options = {"id": id, "conversation": conversation, "tenant": tenant, "delay": delay}
        start = self._starts[id] = functools.partial(patiently, target.start, input, **options)
        for _ in range(2 if delay else 1):  # it is the same run
            run = await start()
        return run

    async def _keep_talking(self, conversation, tenant, injecting):
        """Some pauses are long enough for the conversation to be archived, and some end as it moves."""
        while not injecting.done():
            id = f"run-{next(self._numbers)}"
            prompt = f"{id} {self._coin.choice([0, 0, 1])} {'nothing' * 100}"
            await self._start(self._chaos.secretary, prompt, id=id, conversation=conversation, tenant=tenant)
            while id in self._live and not injecting.done():
                await asyncio.sleep(0.05)
            await asyncio.sleep(self._coin.uniform(0, 2.5))

    async def _come_back(self, id):
        """Starts an ended run again, cancels it and reads it: before, while or after it moves."""
        await asyncio.sleep(self._coin.uniform(0, 4))
        if self._coin.random() < 0.5:  # for a busy machine, on which archivers fall behind
            for _ in range(30):
                if not (self._is_open and await archive.in_redis(self._app, [id])):
                    break
                await asyncio.sleep(1)
        had_left = not await archive.in_redis(self._app, [id])
        try:
            run = await self._starts[id]()
            was_cancelled, record = await patiently(run.cancel), await patiently(run.record)
        except (NotFound, Conflict):
            note("came back", run=id, had_left=had_left, made=None)
        else:
            seen = {"state": record.state.value, "answer": record.text, "made": record.created_at.timestamp()}
            note("came back", run=id, had_left=had_left, was_cancelled=was_cancelled, **seen)
            if had_left and record.conversation == f"about-{id}" and record.text.startswith("Done"):
                await self._thank(record)

    async def _thank(self, record):
        """Goes on with a conversation that was over."""
        id, agent = f"run-{next(self._numbers)}", self._app.agents[record.agent]
        await self._start(
            agent, f"{id} 0 nothing", id=id, conversation=record.conversation, tenant=record.tenant
        )

    async def _ask(self, words, turns_of_chores=0, tries=1, place=None):
        if tries > MOST_TRIES or not self._is_open:
            return
        id = f"run-{next(self._numbers)}"
        tool, invoice, *_ = words.split()
        agent, conversation = place or (self._choose_agent(tool), self._coin.choice([None, f"about-{id}"]))
        self._requests[id] = (words, tries, (agent, conversation) if conversation else None)
        target, input = agent, f"{id} {turns_of_chores} {words}"
        if "/" not in tool and self._coin.random() < (0.25 if tool in TREES else 0.08):
            target, input = self._app.tools[tool], {"invoice": invoice, "amount": "5"}
        delay = self._coin.uniform(0.1, 2) if self._coin.random() < 0.1 else None
        if delay:
            self.not_before[id] = time.time() + delay
        tenant = TENANTS[zlib.crc32(invoice.encode()) % len(TENANTS)]
        run = await self._start(target, input, id=id, conversation=conversation, tenant=tenant, delay=delay)
        if self._coin.random() < (0.25 if tool in TREES else 0.03):
            await asyncio.sleep(self._coin.uniform(0.01, 3 if tool in TREES else 1))
            self.cancelled[id] = await patiently(run.cancel)
            if self.cancelled[id]:
                note("cancelled", run=id)

    def _choose_agent(self, tool):
        is_hasty = self._coin.random() < (0.25 if tool in TREES else 0.02)
        return self._chaos.hasty if is_hasty else self._coin.choice(self._chaos.agents)

    async def _tend(self, schedule, injecting):
        """Now and then fires it by hand or pauses it, and leaves it paused."""
        while True:
            await asyncio.wait([injecting], timeout=self._coin.uniform(4, 12))
            with contextlib.suppress(Conflict):  # the last one runs
                await patiently(schedule.fire)
            await schedule.pause()
            note("paused", schedule=schedule.name)
            await asyncio.wait([injecting], timeout=self._coin.uniform(0, 3))
            if injecting.done():
                return
            note("resuming", schedule=schedule.name)
            await schedule.resume()

    async def _try_elsewhere(self, line):
        """A job that knows nothing of the doubt finds the invoice still open."""
        words, tries, _ = self._requests.get(line["run"], ("", 0, None))  # or it is a schedule's
        if line["invoice"] and tries == 1 and self._coin.random() < 0.7:
            await self._ask(words, tries=tries + 1)

    async def _follow_up(self, line):
        """The requester asks again about an invoice that was not reported as paid."""
        if line["run"] not in self._live:
            return
        self._live.remove(line["run"])
        if self._has_archive and self._is_open and self._coin.random() < 0.5:
            self._visits.append(asyncio.create_task(forgiven(self._come_back(line["run"]))))
        if line["run"] not in self._requests:  # it asked for no payment
            return
        words, tries, place = self._requests[line["run"]]
        if not line["answer"].startswith(("Done", "ok")) and self._coin.random() < (0.8 if place else 0.2):
            await asyncio.sleep(self._coin.uniform(0, 2))
            await self._ask(words, tries=tries + 1, place=place)

    async def _approve(self, line):
        """A second request for one invoice is put aside until the first has been settled."""
        first = self._first_asked.setdefault(line["invoice"] or line["op"], line["call"])
        with contextlib.suppress(ToolqError):  # its run may have been cancelled
            while (
                first != line["call"] and (await patiently(self._app.call(first).record)).state not in ENDED
            ):
                await asyncio.sleep(0.3)
            if self._coin.random() < 0.1:
                note("refused", op=line["op"])
                await self._app.call(line["call"]).deny()
            else:
                is_edited = line["editable"] and self._coin.random() < 0.3
                changes = {"order": (line["order"] + 1) % ORDERS} if is_edited else None
                note("approved", op=line["op"], changes=changes)
                await self._app.call(line["call"]).approve(arguments=changes)

    async def _answer(self, line):
        if self._coin.random() < 0.85:
            await asyncio.sleep(self._coin.uniform(0, 0.5))
            note("answering", op=line["op"])
            with contextlib.suppress(Conflict):  # it has expired, or been withdrawn
                if await patiently(self._app.call(line["call"]).complete, f"ok {line['op']}"):
                    note("answered", op=line["op"])

    async def _send_webhook(self, line):
        with contextlib.suppress(ToolqError):
            handle = await self._app.call_by_token(line["token"])
            await asyncio.gather(*(handle.complete(f"ok {line['op']}") for _ in range(2)))

    async def _watch_the_inbox(self, group):
        while True:
            with noting_errors():
                for call in await self._app.attention(limit=500):
                    if call.state == "unknown" and call.id not in self._cases and call.tool != visits.TOOL:
                        self._cases.add(call.id)
                        group.create_task(self._resolve(call))
            await asyncio.sleep(0.3)

    async def _resolve(self, call):
        """Says what the ledger says. It is for toolq to know whether the attempt may still be running."""
        op, handle = self._chaos.op_of(call), self._app.call(call.id)
        await asyncio.sleep(self._coin.uniform(0, 3 if self._is_open else 0.2))
        record = await patiently(handle.record)
        if record.state in ("queued", "waiting", "running"):  # the list was read before their own retry
            self._cases.remove(call.id)
            return
        attempt = record.attempts
        note("looked", op=op)
        word = "complete" if self._ledger.shows(op) else self._coin.choice(["fail", "retry"])
        if call.effect == "steps":  # half done: they finish it by hand, or take it back by hand
            word = self._coin.choice(["complete", "fail"])
            if "does not take the steps" in (call.last_error or ""):
                note("diverged", op=op)
        arguments = {"complete": [f"ok {op}"], "fail": ["It is not in the ledger."], "retry": []}[word]
        try:
            if await patiently(getattr(handle, word), *arguments):
                note("resolved", op=op, word=word, attempt=attempt)
        except Conflict as error:  # or else a late result has resolved it
            if "may still be running" in str(error):
                note("put off", op=op)
        self._cases.remove(call.id)
