"""The rules of a conversation that all three APIs share."""

import json
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from toolq_sandbox.model.request import Result
from toolq_sandbox.model.seals import reasoning_behind


class Violation(Exception):
    """The vendor would answer 400."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Violation(problem)


@dataclass(slots=True)
class PastCall:
    id: str
    name: str
    arguments: Any

    @classmethod
    def from_text(cls, id: str, name: str, arguments: object) -> "PastCall":
        if not isinstance(arguments, str):
            raise Violation(f"The arguments of call {id!r} must be a string.")
        try:
            return cls(id, name, json.loads(arguments))
        except (ValueError, RecursionError):
            return cls(id, name, arguments)


@dataclass(slots=True)
class PastTurn:
    calls: list[PastCall] = field(default_factory=list)
    reasoning: str | None = None  # the key of the reply whose reasoning it holds, intact


@dataclass(slots=True)
class Answer:
    call_id: str
    text: str
    is_error: bool


Entry = PastTurn | Answer | str  # a string is a user's prompt


class History:
    """Raises Violation unless each call is answered once, in order, directly after its turn."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self.prompts: list[str] = []
        self.turns: list[PastTurn] = []  # since the latest prompt
        self.results: list[Result] = []
        self.all_results: list[Result] = []
        self._unanswered: deque[PastCall] = deque()
        for entry in entries:
            if isinstance(entry, Answer):
                self._add_answer(entry)
                continue
            self._require_all_answered()
            if isinstance(entry, PastTurn):
                self._add_turn(entry)
            else:
                self.prompts.append(entry)
                self.turns = []
        self._require_all_answered()
        require(self.prompts, "The conversation has no user message.")
        for turn in self.turns:
            for call in turn.calls:
                require(
                    reasoning_behind(call.id) in (None, turn.reasoning),
                    f"Call {call.id!r} came back without the reasoning that preceded it.",
                )

    def _add_turn(self, turn: PastTurn) -> None:
        ids = [call.id for call in turn.calls]
        require(all(isinstance(id, str) and id for id in ids), "A call has an empty id.")
        # Per turn only: servers that reuse an id in a later turn expect it back as it was.
        require(len(set(ids)) == len(ids), "The call ids of one turn must be unique.")
        require(all(call.name for call in turn.calls), "A call has an empty name.")
        self.turns.append(turn)
        self.results = []
        self._unanswered.extend(turn.calls)

    def _add_answer(self, answer: Answer) -> None:
        require(
            any(call.id == answer.call_id for call in self._unanswered),
            f"The result for {answer.call_id!r} answers no open call of the turn before it.",
        )
        call = self._unanswered.popleft()
        require(
            call.id == answer.call_id,
            f"Results must be in call order: expected {call.id!r}, not {answer.call_id!r}.",
        )
        result = Result(call.id, call.name, call.arguments, answer.text, answer.is_error)
        self.results.append(result)
        self.all_results.append(result)

    def _require_all_answered(self) -> None:
        if self._unanswered:
            raise Violation(f"Call {self._unanswered[0].id!r} has no result directly after its turn.")
