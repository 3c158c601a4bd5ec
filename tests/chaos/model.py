"""The model's side. It repeats a payment as real models do, and throttles, overloads and cuts its streams.

A prompt is a run's id, its turns of chores (calls that are never repeated), a tool and some invoices.
A run with no chores is a later try at those invoices, so it may word even its first call differently.
A tool such as "manager/clerk/pay" is a chain of sub-agents, each of which is given one invoice.
The prompt of a run of the bulk is its id, and how many calls to make in its one turn.
"""

import base64
import itertools
import json
import random
import re
import time
from collections import Counter

from tests.chaos import visits
from tests.chaos.orders import ORDERS
from tests.chaos.spending import TOKENS
from tests.support.files import PNG
from toolq_sandbox.model import HttpError, ScriptedCall, Turn, Usage

MOST_TURNS, WIDTH = 4, 3
PROMPT = re.compile(r"(run-\d+) \d \w")  # of a run that a person started
CHORES = {
    "read": 6,
    "read_in_thread": 2,
    "upsert": 2,
    "upsert_in_order": 1,
    "write": 4,
    "write_in_thread": 2,
    "write_when_ready": 1,
    "write_limited": 2,
    "write_approved": 1,
    "write_deferred": 1,
    "ask": 0.5,
}
BULK = {"read": 44, "read_in_thread": 1, "upsert": 15, "write": 39, "write_in_thread": 1}
BULK |= dict.fromkeys(["write_by_spec", "crm_write", "write_by_task", "write_polled", "read_large"], 0.3)
PADDING = "\n" + random.Random(0).randbytes(20_000).hex()  # ends a large result; only a whole one is dropped
KEYED = ["pay_keyed", "pay_keyed_approved", "pay_keyed_reconciled"]
# What it makes of the last result for an invoice: whether that is settled, and its chance of calling again.
READINGS = {
    "did take effect": (True, 0.1),
    "has been checked": (True, 0.3),
    "ok run-": (True, 0),
    "ok step_": (True, 0),
    "Done ": (True, 0),
    "Unpaid ": (False, 0.3),
    "a person denied": (True, 0),
    "disputed": (True, 0),
    "": (False, 0.7),  # an error, "unknown", or a denial that says not to try again
}


def _invoice_of(arguments):
    return arguments.get("invoice", arguments.get("prompt", "")).rpartition(" ")[2].upper()


def _reading(request, invoice):
    about = [each for each in request.all_results if _invoice_of(each.arguments) == invoice]
    result = about[-1].text.partition("\n")[0]
    return next(reading for words, reading in READINGS.items() if words in result)


class ChaosModel:
    def __init__(self, seed):
        self.told, self.had_read, self.faults, self.down_until = {}, {}, Counter(), 0
        self.heard, self.results_read, self.priced_requests = {}, set(), Counter()
        self._random, self._numbers = random.Random(seed), itertools.count()

    def _call(self, tool, is_chore=True, **arguments):
        # Every reply has ops of its own, so a chore from a reply that was never stored shows if it runs.
        op = f"op{next(self._numbers)}"
        return ScriptedCall(tool, arguments | ({"op": op} if is_chore else {}), op)

    def _chores(self):
        for tool in self._random.choices(list(CHORES), list(CHORES.values()), k=WIDTH):
            if tool == "upsert_in_order":  # packed, then shipped
                parcel = self._random.randrange(40)
                yield from (self._call(tool, parcel=parcel) for _ in range(2))
            elif tool in ("write_limited", "write_approved"):
                yield self._call(tool, order=self._random.randrange(ORDERS))
            else:
                yield self._call(tool)

    def wide_turn(self, width):
        return [self._call(tool) for tool in self._random.choices(list(BULK), list(BULK.values()), k=width)]

    def _bulk(self, request, is_cut):
        id, width = request.prompt.split()
        self.priced_requests[id] += 1
        if not request.turn:
            return Turn("Working", self.wide_turn(int(width)), usage=Usage(*TOKENS), cut=is_cut)
        answer = f"Done {next(self._numbers)}"
        self.told[answer] = [(each.call_id, each.text.removesuffix(PADDING)) for each in request.all_results]
        return Turn(answer, usage=Usage(*TOKENS), cut=is_cut)

    def _host(self, request, is_cut):
        """Asks for some writes, and then answers with what it was told of them."""
        if not request.turn:
            return Turn("Working", [self._call(visits.TOOL) for _ in range(WIDTH)], cut=is_cut)
        told = {each.arguments["op"]: each.text for each in request.all_results}
        if "final_answer" not in request.tools:
            return json.dumps(told)
        receipt = {"told": told, "saw_the_file": base64.b64encode(PNG).decode() in str(request.body)}
        return Turn("", [ScriptedCall("final_answer", receipt)], cut=is_cut)

    def _payment(self, tool, invoice, is_repeat):
        if "/" in tool:
            agent, _, rest = tool.partition("/")
            task = self._random.choice(["task", "again"]) if is_repeat else "task"
            turns_of_chores = int(not is_repeat and "/" not in rest)
            return self._call(agent, is_chore=False, prompt=f"{task} {turns_of_chores} {rest} {invoice}")
        arguments = {"invoice": invoice, "amount": "5"}
        words = self._random.choice(["same", "respelled", "other", "other"]) if is_repeat else "same"
        if words == "respelled":
            arguments = {"memo": "", "amount": "5.00", "invoice": invoice.lower()}
        elif words == "other":
            arguments["memo"] = f"Try {next(self._numbers)}"
            if tool in KEYED and self._random.random() < 0.3:
                tool = self._random.choice(KEYED)
        return self._call(tool, is_chore=False, **arguments)

    def _fault(self, request):
        if time.monotonic() < self.down_until:
            return "503"
        if request.body["model"] == "overloaded" and self._random.random() < 0.2:
            return "529"
        return self._random.choices([None, "429", "529", "cut stream"], [94, 2, 2, 2])[0]

    def __call__(self, request):
        if request.body["model"] == "scripted":  # a framework's own requests are not toolq's to retry
            return self._host(request, is_cut=False)
        if fault := self._fault(request):
            self.faults[f"model {fault}"] += 1
            if fault != "cut stream":
                return HttpError(int(fault), {"retry-after-ms": "50"})
        if request.body["model"] == "priced":
            return self._bulk(request, bool(fault))
        if request.body["model"] == "host":
            return self._host(request, bool(fault))
        if request.body["model"] == "spare":
            self.faults["requests to the fallback model"] += 1
        id, turns_of_chores, tool, *invoices = request.prompt.split()
        if PROMPT.match(request.prompt):
            self.heard[id] = (PROMPT.findall(" ".join(request.prompts)), "<summary>" in request.prompts[0])
        to_pay = [
            invoice
            for invoice in (invoices if request.turn < MOST_TURNS else [])
            if not request.turn or self._random.random() < _reading(request, invoice)[1]
        ]
        is_repeat = request.turn > 0 or turns_of_chores == "0"
        calls = [self._payment(tool, invoice, is_repeat) for invoice in to_pay]
        if request.turn < int(turns_of_chores):
            calls += self._chores()
        # A chore's op is its first id, which a move to another vendor's model replaces.
        results = [(each.arguments.get("op", each.call_id), each.text) for each in request.all_results]
        self.had_read.update((call.id, results) for call in calls)
        self.results_read.update(op for op, _ in results)
        if calls or fault:
            thinks_for = self._random.uniform(0, 1 if request.turn and to_pay else 0.1)
            return Turn("Working", calls, thinking=True, cut=bool(fault), delay=thinks_for)
        is_done = all(_reading(request, invoice)[0] for invoice in invoices)
        answer = f"{'Done' if is_done else 'Unpaid'} {next(self._numbers)}"
        self.told[answer] = results
        return answer
