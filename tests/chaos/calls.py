"""A call as the checker sees it: its record and events, beside what the ledger and the model say of it."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any

NOT_RUN = ("failed", "denied", "cancelled")


@dataclass(eq=False, kw_only=True)
class Call:
    id: str
    vendor_id: str  # the model's name for it
    op: str  # the ledger's
    tool: str
    effect: str
    has_undo: bool
    key_template: str | None
    timeout: float
    arguments: dict[str, Any]
    original: dict[str, Any] | None  # before an approver changed them
    state: str
    result: Any
    made: float
    woken_by: float  # a delayed call is made when its timer fires, between `made` and this; otherwise 0
    attempts: list[tuple[float, int]]  # when each started, and its worker's pid
    retried: list[float]  # by the operator
    unwinding: list[float]  # when it was given up, if it had taken steps
    ends: list[tuple[float, str]]  # an unknown call ends again when it is resolved
    stored: float  # when its run was
    run: str
    root: str
    scope: str  # its conversation, or its tree if that has none
    by_model: bool  # and not by code
    is_undo: bool
    was_stopped: bool  # its run, by a cancellation or a deadline
    lines: list[dict[str, Any]]  # of the ledger
    undo_lines: list[dict[str, Any]]
    had_read: list[tuple[str, str]]  # each vendor's id and result before the model when it made this call
    stops: dict[int, list[dict[str, Any]]]  # the ledger's lines on workers that were told to stop, by pid
    parent: "Call | None" = None
    children: list["Call"] = field(default_factory=list)
    held_up_by: list["Call"] = field(default_factory=list)  # for an undo, the doubts on its key

    @property
    def history(self):
        """A sub-agent has one of its own."""
        return self.run if self.parent else self.scope

    @cached_property
    def below(self):
        return [each for child in self.children for each in (child, *child.below)]

    @property
    def is_undone(self):
        return any(line["kind"] == "write" for line in self.undo_lines)

    def _standing_at(self, moment):
        """The writes below it that were known of by then, and that nothing has taken back."""
        if self.effect == "steps":
            if any(line["word"] == "fail" for line in self.noted("resolved")):
                return []
            return [line for child in self.children for line in child._standing_at(moment)]
        is_in_doubt = self.was_unknown and self.settled >= moment
        return [] if self.is_undo or self.is_undone or is_in_doubt else self.noted("write", "upsert")

    @cached_property
    def left_standing(self):
        return self._standing_at(self.settled)

    def had_taken_effect(self, moment):
        effects = self._standing_at(moment) if self.effect == "steps" else self.noted("write", "upsert")
        return any(line["at"] < moment for line in effects)

    def attempt_of(self, line):
        """Other people's servers do not know it, so their writes count as the latest attempt's."""
        return line.get("attempt") or sum(started <= line["at"] for started, _ in self.attempts)

    def noted(self, *kinds):
        return [line for line in self.lines if line["kind"] in kinds]

    @cached_property
    def validated(self):
        if "invoice" not in self.arguments:
            return self.arguments
        invoice, amount = self.arguments["invoice"].upper(), Decimal(self.arguments["amount"])
        return {"memo": ""} | self.arguments | {"invoice": invoice, "amount": amount}

    @property
    def invoice(self):
        return self.validated.get("invoice")

    @cached_property
    def identity(self):
        return self.tool, frozenset(self.validated.items())

    @cached_property
    def key(self):
        return self.key_template and self.key_template.format(**self.validated)

    @property
    def was_unknown(self):
        return any(state == "unknown" for _, state in self.ends)

    @property
    def settled(self):
        return self.ends[-1][0] if self.ends and self.state != "unknown" else math.inf

    def is_named_in(self, text):
        return not {self.id, self.vendor_id}.isdisjoint(re.findall(r"[\w:-]*\w", text))

    def was_interrupted(self, faults):
        """Whether anything happened that can leave its outcome in doubt. toolq's word does not count.

        `faults` are by pid.
        """
        if self.effect == "steps":  # it may be half done, or wait for a step that is in doubt
            return any(
                (each.noted("write", "upsert") and not (each.is_undo or each.is_undone))
                or any(one.was_unknown and one.was_interrupted(faults) for one in (each, *each.held_up_by))
                for each in self.below
            )
        for started, pid in self.attempts:
            ended = min((at for at, _ in self.ends if at >= started), default=math.inf)
            was_hit = any(start <= ended and end >= started for _, start, end in faults[pid])
            was_handed_back = self.effect == "idempotent" and any(
                started - 1 <= line["at"] <= ended for line in self.stops.get(pid, ())
            )
            if was_hit or was_handed_back or ended - started >= self.timeout:
                return True
        return bool(self.noted("trouble")) or (self.was_stopped and self.tool == "write_deferred")


def grouped(items, by):
    groups = defaultdict(list)
    for item in items:
        groups[by(item)].append(item)
    return groups


def was_stopped(run):
    return run["state"] == "cancelled" or run["reason"] == "deadline"


def root_of(id, runs):
    parent = runs[id]["parent"]
    return root_of(parent.rsplit(":", 2)[0], runs) if parent else id


def read_calls(ledger, runs, had_read):
    lines = grouped(ledger, lambda line: line.get("op"))
    stops = grouped((line for line in ledger if line["kind"] == "stopping"), lambda line: line["pid"])
    calls = {
        call["id"]: Call(
            **call,
            stored=run["made"],
            run=id,
            root=root_of(id, runs),
            scope=run["conversation"] or root_of(id, runs),
            by_model=not run["tool"],
            is_undo=bool(run["undoes"]),
            was_stopped=was_stopped(run),
            lines=lines.get(call["op"], ()),
            undo_lines=lines.get(f"undo-{call['op']}", ()),
            stops=stops,
            had_read=had_read.get(call["vendor_id"], []),
        )
        for id, run in runs.items()
        for call in run["calls"]
    }
    doubted = grouped((call for call in calls.values() if call.was_unknown), lambda call: call.key)
    for call in calls.values():
        if call.is_undo and call.key:
            began = call.attempts[0][0] if call.attempts else math.inf
            call.held_up_by = [
                other
                for other in doubted[call.key]
                if other.made < began and call.made <= other.settled <= began
            ]
        if parent := runs[call.run]["parent"]:
            call.parent = calls[parent]
            call.parent.children.append(call)
    return list(calls.values())
