"""Made-up evidence, for the tests of the checker."""

from tests.chaos.checker import check

LOCKED = "This call did not run: an identical call (a) may have taken effect."
UNTRIED = ("kinds of repeat that were never attempted", "answers that the operator never gave or got")
UNUSED = "features that were never used"


class Story:
    """The evidence of a chaos run. Unless a call names a run, it has one of its own."""

    def __init__(self):
        self.ledger, self.runs, self.told, self.had_read = [], {}, {}, {}
        self.faults, self.redis_kills, self.invalid_requests, self.leaks, self.missing = [], [], [], [], []

    def note(self, kind, op, at=0, **fields):
        self.ledger.append({"kind": kind, "op": op, "at": at, "attempt": 1, "key": op, **fields})

    def call(self, id, made=1, started=None, *, run=None, conversation=None, had_read=(), **fields):
        """By default it pays INV-1 and succeeds."""
        run, started = run or f"run-{id}", started or made
        record = {"id": id, "vendor_id": f"v-{id}", "op": id, "tool": "pay", "effect": "write"}
        record |= {"key_template": None, "timeout": 1000, "arguments": {"invoice": "INV-1", "amount": "5"}}
        record |= {"state": "succeeded", "result": f"ok {id}", "made": made, "attempts": [(started, 7)]}
        record |= {"has_undo": False, "woken_by": 0, "original": None, "unwinding": []}
        record |= {"retried": [], "ends": [(started + 1, "succeeded")]} | fields
        if run not in self.runs:
            self.runs[run] = dict.fromkeys(
                ["reason", "tool", "parent", "undoes", "schedule", "due", "tenant", "agent", "is_own_loop"]
            )
            self.runs[run] |= {"state": "succeeded", "cancelled": False, "is_hasty": False, "answer": ""}
            self.runs[run] |= {
                "conversation": conversation,
                "made": made,
                "turns": [],
                "ends": [],
                "requests": [],
                "take_ups": [],
                "calls": [],
            }
            self.ledger.append({"kind": "end", "run": run})
        self.runs[run]["calls"].append(record)
        self.told.setdefault(run, []).append((f"v-{id}", record["result"]))
        self.had_read[f"v-{id}"] = had_read
        if record["state"] == "succeeded" and record["effect"] in ("write", "idempotent"):
            self.note("write" if record["effect"] == "write" else "upsert", id, started + 0.5)
        return record

    def doubt(self, outcome="succeeded", **fields):
        """Call "a", which is unknown from 10 until 20."""
        self.note("trouble", "a")
        self.note("unknown", "a")
        return self.call("a", state=outcome, ends=[(10, "unknown"), (20, outcome)], **fields)

    def denial(self, id, made, ended=None, result=LOCKED, **fields):
        ends = [(ended or made, "denied")]
        return self.call(id, made, state="denied", result=result, attempts=[], ends=ends, **fields)

    def verdict(self):
        wrong, self.seen = check(**{name: data for name, data in vars(self).items() if name != "seen"})
        return wrong

    def counted(self):
        return [name for name, found in self.verdict().items() if found and name not in (*UNTRIED, UNUSED)]
