"""The model's side: three turns of four calls, with throttling, overload and cut streams."""

import itertools
import random
from collections import Counter

from toolq_sandbox.model import HttpError, Turn, call

TURNS, WIDTH = 3, 4
TOOLS = {
    "read": 6,
    "read_in_thread": 2,
    "upsert": 2,
    "write": 4,
    "write_in_thread": 2,
    "write_when_ready": 1,
    "write_limited": 2,
    "write_approved": 1,
    "write_deferred": 1,
}


class ChaosModel:
    def __init__(self, seed):
        self.told, self.faults = {}, Counter()
        self._random, self._numbers = random.Random(seed), itertools.count()

    def _call(self):
        # Every reply has ops of its own, so a call from a reply that was never stored shows if it runs.
        (tool,) = self._random.choices(list(TOOLS), list(TOOLS.values()))
        keyed = {"order": self._random.randrange(12)} if tool in ("write_limited", "write_approved") else {}
        return call(tool, op=f"op{next(self._numbers)}", **keyed)

    def __call__(self, request):
        fault = self._random.choices([None, "429", "529", "cut stream"], [94, 2, 2, 2])[0]
        if fault:
            self.faults[f"model {fault}"] += 1
        if fault in ("429", "529"):
            return HttpError(int(fault), {"retry-after-ms": "50"})
        if request.turn >= TURNS and not fault:
            self.told[request.prompt] = [
                (result.arguments["op"], result.text) for result in request.all_results
            ]
            return "Done"
        calls = [self._call() for _ in range(WIDTH)]
        return Turn("Working", calls, thinking=True, cut=bool(fault), delay=self._random.uniform(0, 0.1))
