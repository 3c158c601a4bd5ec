"""What a reply means for its run: calls to publish, an answer, a correction, or a named failure."""

import contextlib
from dataclasses import dataclass, field
from typing import Any, Self

import orjson

from toolq.core import sizes, told, values
from toolq.core.claims import TurnClaim, TurnCommit
from toolq.core.planning import not_runnable, plan_calls
from toolq.core.provider import Reply, Stop, ToolResult, Usage
from toolq.core.states import CallState
from toolq.core.told import ANSWER_TOOL
from toolq.declare.output import Output
from toolq.declare.tools.arguments import InvalidArguments
from toolq_orchestrator.meter import Meter
from toolq_orchestrator.pinned import PinnedAgent

_MOST_IN_A_ROW = {"cut": 2, "paused": 10, "invalid": 3, "unforced": 3}
_FAILURES = {
    Stop.TRUNCATED: "The model's reply was cut off at its token limit; raise the agent's max_tokens.",
    Stop.CONTEXT_FULL: "The conversation no longer fits the model's context window.",
    Stop.REFUSED: "The model refused.",
    Stop.OTHER: "The model stopped for a reason that toolq does not know.",
}


class Unusable(Exception):
    """The run fails, and this turn stays out of its history."""

    def __init__(self, reason: str, message: str) -> None:
        self.reason, self.message = reason, message


class TryAgain(Exception):
    """The reply is paid for and is no use. The turn is taken again, with this memo."""

    def __init__(self, message: str, memo: bytes) -> None:
        self.message, self.memo = message, memo


TREE_IS_SPENT = "It reached a max_total_tokens that its tree of runs shares."


@dataclass(slots=True)
class Memo:
    """What the orchestrator remembers of a run between turns."""

    # Budgets count from the start, or from the last `run.retry()`.
    resumed: int = 0
    turns: int = 0
    calls: int = 0
    tokens: int = 0
    setback: str = ""  # the kind of turn that has just been repeated, and how often
    setbacks: int = 0
    has_called: bool = False  # a forced tool_choice has been satisfied
    blames_leftovers: bool = False  # a first turn that had some was refused
    carry: dict[str, Any] = field(default_factory=dict)
    paused: str = ""  # the entries of a paused turn, which are sent but are not history yet
    prompt_at: int | None = None  # the index of the run's own message in the history
    # Of this turn: see compaction.py.
    compactions: int = 0
    room: int = 0
    must_probe: bool = False
    takes_leftovers: bool = False

    @classmethod
    def read(cls, stored: bytes, resumed: int) -> Self:
        fields = orjson.loads(stored) if stored else {}
        known = fields.keys() & cls.__slots__  # newer code may add some
        memo = cls(**{name: fields[name] for name in known})
        if memo.resumed != resumed:
            return cls(
                resumed,
                **{name: getattr(memo, name) for name in ("has_called", "carry", "paused", "prompt_at")},
            )
        return memo

    def count(self, reply: Reply) -> None:
        self.turns += 1
        self.tokens += reply.usage.total_tokens
        self.carry, self.compactions = reply.carry, 0


def _reached(name: str, budget: int) -> str:
    return f"It reached the agent's {name} of {budget:,}."


def out_of_tokens(agent: PinnedAgent, memo: Memo, claim: TurnClaim, used: Usage) -> str:
    """Why the run may make no further request, if so. The memo has counted `used`, and the claim has not."""
    budget = agent.fields["max_total_tokens"]
    if budget is not None and memo.tokens >= budget:
        return _reached("max_total_tokens", budget)
    return TREE_IS_SPENT if claim.allowance is not None and used.total_tokens >= claim.allowance else ""


class Decision:
    def __init__(self, agent: PinnedAgent, memo: Memo, reply: Reply, claim: TurnClaim, meter: Meter) -> None:
        self._agent, self._memo, self._reply, self._claim = agent, memo, reply, claim
        self._commit = TurnCommit([reply.entry] if reply.entry else [])
        if agent.fields.get("compact_at") and reply.usage.input_tokens:
            self._commit.tokens = reply.context_tokens or reply.usage.total_tokens
        self._setback, self._meter = "", meter

    def commit(self) -> TurnCommit:
        reply, memo = self._reply, self._memo
        memo.count(reply)
        if (count := len(reply.calls)) > sizes.MAX_CALLS_PER_TURN:
            reply.calls = []  # they get no records, and the turn stays out of the history
            self._fail(
                "too_many_calls",
                f"The model made {count:,} calls in a turn; the limit is {sizes.MAX_CALLS_PER_TURN:,}.",
            )
        elif reply.stop is Stop.CALLS:
            self._on_calls()
        elif reply.stop is Stop.FINISHED:
            self._on_finished()
        elif reply.stop is Stop.PAUSED:
            self._try_again("paused", "paused", "The model paused its turn again and again.")
            self._refuse_calls(told.PAUSED)
        elif reply.stop is Stop.TRUNCATED and reply.calls:
            self._refuse_calls(told.CUT_OFF)
            self._try_again("cut", reply.stop, _FAILURES[reply.stop])
        else:
            self._fail(reply.stop, f"{_FAILURES[reply.stop]} {reply.detail}".strip())
        if not self._commit.ending:
            self._check_budgets()
        self._hold_if_paused()
        if not self._setback:
            memo.setback, memo.setbacks = "", 0
        self._commit.memo = orjson.dumps(memo)
        return self._commit

    def _hold_if_paused(self) -> None:
        """A paused turn may end in a server's call with no result, which no later message could follow.

        So it enters the history only with its continuation, and never if the run ends before that.
        """
        reply, memo, commit = self._reply, self._memo, self._commit
        held, memo.paused = [memo.paused.encode()] if memo.paused else [], ""
        if reply.stop is Stop.PAUSED and not reply.calls and not commit.ending:
            memo.paused, commit.entries = b",".join(held + commit.entries).decode(), []
        elif reply.entry and commit.entries:
            commit.entries[:0] = held

    def _refuse_calls(self, why: str, state: CallState = CallState.FAILED) -> None:
        self._commit.calls = [not_runnable(call, state, why) for call in self._reply.calls]

    def _fail(self, reason: str, message: str) -> None:
        commit = self._commit
        commit.ending, commit.reason, commit.message = "failed", str(reason), message
        commit.answer = orjson.dumps([self._reply.text, None])
        if reason != Stop.TRUNCATED or not commit.calls:
            self._refuse_calls(told.run_stopped(reason), CallState.CANCELLED)
        if not self._reply.calls and len(commit.entries) == 1:
            commit.entries = []  # `run.retry()` could not send a history that ends on the model's own turn

    def _succeed(self, output: str | None) -> None:
        self._commit.ending, self._commit.answer = "succeeded", orjson.dumps([self._reply.text, output])
        if self._claim.run.parent:
            self._commit.value = (
                values.encode_text(self._reply.text) if output is None else values.encode_json(output)
            )

    def _try_again(self, setback: str, reason: str, message: str) -> None:
        memo, self._setback = self._memo, setback
        memo.setback, memo.setbacks = setback, memo.setbacks + 1 if memo.setback == setback else 1
        if memo.setbacks > _MOST_IN_A_ROW[setback]:
            self._fail(reason, message)

    @property
    def _owes_a_call(self) -> bool:
        """Some models cannot be forced to call a tool, and some servers ignore `tool_choice`."""
        return bool(self._agent.must_call) and not self._memo.has_called

    def _insist(self) -> None:
        self._try_again("unforced", "tool_choice", f"The model would not call {self._agent.must_call}.")

    def _on_calls(self) -> None:
        agent, calls = self._agent, self._reply.calls
        choice = agent.fields["tool_choice"]
        is_satisfying = any(choice in ("required", call.name) for call in calls)
        if self._owes_a_call and not is_satisfying:
            self._memo.calls += len(calls)
            self._refuse_calls(told.not_run_before(agent.must_call))
            return self._insist()
        if agent.answer and len(calls) == 1 and calls[0].name == ANSWER_TOOL:
            return self._on_answer_call(agent.answer)
        self._memo.has_called = self._memo.has_called or is_satisfying
        self._memo.calls += len(calls)
        refusals = {ANSWER_TOOL: told.ANSWER_ALONE} if agent.answer else {}
        if choice == "none":  # some servers ignore it
            refusals = {call.name: told.NO_TOOLS for call in calls}
        self._commit.calls = plan_calls(
            self._claim.run,
            calls,
            agent.tools,
            one_by_one=not agent.fields["parallel"],
            refusals=refusals,
        )
        return None

    def _on_answer_call(self, answer: Output) -> None:
        call = self._reply.calls[0]
        try:
            output = answer.check(call.arguments)
        except InvalidArguments as problem:
            result = ToolResult(call.vendor_id, told.answer_again(str(problem)), True)
            self._reply.calls = []  # it is answered here, not by a call record
            self._commit.entries.append(self._agent.provider.results_entry([result]))
            self._try_again("invalid", "invalid_output", f"The model's answer stayed invalid. {problem}")
        else:
            self._commit.entries.append(
                self._agent.provider.results_entry([ToolResult(call.vendor_id, told.ANSWER_RECEIVED, False)])
            )
            self._succeed(output)

    def _on_finished(self) -> None:
        agent, answer = self._agent, self._agent.answer
        if self._owes_a_call:
            self._commit.entries.append(agent.provider.user_entry(told.call_first(agent.must_call)))
            return self._insist()
        if answer is None:
            return self._succeed(None)
        if self._reply.text.strip():  # small models write the arguments as their text
            with contextlib.suppress(InvalidArguments):
                return self._succeed(answer.check(self._reply.text.encode()))
        self._commit.entries.append(agent.provider.user_entry(told.ANSWER_BY_CALLING))
        return self._try_again("invalid", "invalid_output", f"The model never called {ANSWER_TOOL}.")

    def _check_budgets(self) -> None:
        """The run would go on. Calls whose results the model could not read are not run."""
        memo, budgets = self._memo, self._agent.fields
        for name, used, may_equal in (
            ("max_turns", memo.turns, False),
            ("max_calls", memo.calls, True),
        ):
            budget = budgets[name]
            if budget is not None and (used > budget or (used == budget and not may_equal)):
                return self._fail(name, _reached(name, budget))
        if message := out_of_tokens(self._agent, memo, self._claim, self._reply.usage):
            return self._fail("max_total_tokens", message)
        if message := self._meter.why_it_must_stop():
            return self._fail("max_cost", message)
        if budgets["max_total_tokens"] is not None:
            self._commit.allowance = budgets["max_total_tokens"] - memo.tokens
        return None
