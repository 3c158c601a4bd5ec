"""What really happened: one file outside Redis, to which the tools, the back office and the people append."""

import json
import os
import time
from collections import Counter

VARIABLE = "CHAOS_LEDGER"
QUIET_FOR = 40  # seconds


def note(kind, **fields):
    descriptor = os.open(os.environ[VARIABLE], os.O_WRONLY | os.O_APPEND)
    os.write(descriptor, json.dumps({"kind": kind, "at": time.time(), **fields}).encode() + b"\n")
    os.close(descriptor)


class Ledger:
    def __init__(self, file):
        self._file, self._unfinished = file, ""
        self._lines, self._effects = [], set()
        self.counts, self.ended, self.last_heard = Counter(), set(), {}  # of kinds; of runs

    def read(self):
        """Every line so far."""
        *whole, self._unfinished = (self._unfinished + self._file.read()).split("\n")
        for line in map(json.loads, whole):
            self._lines.append(line)
            self.counts[line["kind"]] += 1
            if line["kind"] in ("write", "upsert"):
                self._effects.add(line["op"])
            if line["kind"] in ("end", "executed", "batch"):
                self.ended.add(line["run"])
            if "run" in line:
                self.last_heard[line["run"]] = line["at"]
        return self._lines

    def is_long_over(self, run):
        return run in self.ended and self.last_heard[run] < time.time() - QUIET_FOR

    def shows(self, op):
        self.read()
        return op in self._effects
