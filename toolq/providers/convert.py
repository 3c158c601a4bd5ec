"""A history that other models wrote, as entries for the one that reads it next.

Text, files, calls and results carry over, and reasoning does not. What a vendor's own tools did becomes
calls and results like any others, so that a web page is never put in the model's mouth.
"""

import copy
from collections import Counter, deque
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby

from toolq.core import told
from toolq.core.content import Text
from toolq.core.exact_json import encode
from toolq.core.provider import Provider
from toolq.providers.calls import invented_id, portable_name, resendable
from toolq.providers.convert_read import Call, Piece, Prompt, Result, Speech, read
from toolq.providers.convert_write import Writer

_MAX_NAME_CHARS = 64  # OpenAI's limit; Anthropic's is 128
_MAX_CALLS_IN_A_TURN = 128  # on OpenAI's Chat Completions
NO_MESSAGE = b'{"toolq":'  # how toolq's own marks in a history start


@dataclass(slots=True)
class _Turn:
    text: str
    calls: list[Call]
    results: dict[int, Result] = field(default_factory=dict)  # by the position of the call
    ids: list[str] | None = None  # what its calls go by, once it is written


class Conversion:
    """Takes a history's entries in order, and gives one for each, which may be empty.

    What it gives depends only on the entries so far, so a growing history keeps its prompt cache.
    Pass what the target wrote since it last took over through `keep`, and everything else through `add`.
    """

    def __init__(
        self, target: Provider, *, model: str = "", host: str = "", deferred: Container[str] = ()
    ) -> None:
        """`deferred` names the tools that the target has to search for."""
        self.call_ids: set[str] = set()  # of what it has given
        self._target, self._writer = target, Writer(target, model, host, deferred)
        self._uses: Counter[str] = Counter()
        self._open: _Turn | None = None  # the last turn, if its results are still to come
        self._hosted: dict[str, Call] = {}  # calls whose results the vendor has yet to give
        self._needs_a_prompt = True

    def add(self, entry: bytes, source: Provider) -> bytes:
        """An entry in the format of `source`, which may be the target's own."""
        if not entry or entry.startswith(NO_MESSAGE):
            return entry
        steps = self._steps(read(source, entry))
        last = steps[-1] if steps else None
        self._open = last if isinstance(last, _Turn) and len(last.results) < len(last.calls) else None
        return b",".join(written for step in steps for written in self._written(step))

    def keep(self, entry: bytes) -> bytes:
        """An entry of the target's own, with its reasoning. It changes only where it meets converted ones."""
        if not entry or entry.startswith(NO_MESSAGE):
            return entry
        if self._open:
            return self.add(entry, self._target)
        self.call_ids.update(self._target.call_ids(entry))
        if self._needs_a_prompt:
            first = next(iter(read(self._target, entry)), None)
            entry = entry if isinstance(first, Prompt) else self.ending() + b"," + entry
            self._needs_a_prompt = False
        return entry

    def fork(self) -> "Conversion":
        """One that goes on from here, and leaves this one as it is."""
        twin = copy.copy(self)
        twin.call_ids, twin._uses, twin._hosted = self.call_ids.copy(), self._uses.copy(), self._hosted.copy()
        twin._open = self._open and replace(self._open, results=self._open.results.copy())
        return twin

    def follow_a_prompt(self) -> None:
        """Says that a request has a user's message before the first entry."""
        self._needs_a_prompt = False

    def ending(self) -> bytes:
        """What a request must hold after these entries. It is empty unless another model paused mid-turn."""
        return self._writer.prompt([Text(told.CARRY_ON)]) if self._needs_a_prompt else b""

    def _steps(self, pieces: list[Piece]) -> list[Prompt | _Turn]:
        """Prompts and turns, each turn with its results, wherever in the entry they are."""
        steps: list[Prompt | _Turn] = [self._open] if self._open else []
        waiting = _places(self._open) if self._open else {}
        for is_by_model, group in groupby(filter(_says_something, pieces), _is_by_model):
            if is_by_model:
                turns = list(self._turns(group))
                steps += turns
                waiting |= _places(turns[-1]) if turns else {}
                continue
            for piece in group:
                if isinstance(piece, Prompt):
                    steps.append(piece)
                elif isinstance(piece, Result) and waiting.get(piece.id):
                    turn, position = waiting[piece.id].popleft()
                    turn.results[position] = piece
                elif isinstance(piece, Result):
                    steps.append(Prompt([Text(told.STRAY_RESULT), *piece.parts]))
        return steps

    def _turns(self, pieces: Iterable[Piece]) -> Iterator[_Turn]:
        """A turn for each thing that the vendor ran, then one with the calls that are for toolq."""
        texts, calls, started = [], [], []
        for piece in pieces:
            if isinstance(piece, Speech):
                texts.append(piece.text)
            elif isinstance(piece, Call) and piece.is_hosted:
                self._hosted[piece.id] = piece
                started.append(piece)
            elif isinstance(piece, Call):
                calls.append(piece)
            elif isinstance(piece, Result):
                call = self._hosted.pop(piece.id, None) or Call(piece.id, "", b"{}")
                yield _Turn("\n\n".join(texts), [call], {0: piece})
                texts = []
        unfinished = [call for call in started if call.id in self._hosted]
        texts += [told.started_elsewhere(call.name, call.arguments.decode()) for call in unfinished]
        if texts or calls:
            yield _Turn("\n\n".join(texts), calls)

    def _written(self, step: Prompt | _Turn) -> Iterator[bytes]:
        if isinstance(step, Prompt):
            self._needs_a_prompt = False
            yield self._writer.prompt(step.parts)
            return
        if step.ids is None:
            if self._needs_a_prompt:  # some models refuse two turns in a row, or a turn at the top
                yield self.ending()
            step.ids = [self._new_id(call.id) for call in step.calls]
            yield self._calls_from(0, step, step.ids)
            self._needs_a_prompt = not step.calls
        if step is self._open:
            return
        lost = Result("", [Text(told.RESULT_NOT_KEPT)])
        results = [replace(step.results.get(place, lost), id=id) for place, id in enumerate(step.ids)]
        for first in range(0, len(results), _MAX_CALLS_IN_A_TURN):
            if first:
                yield self._calls_from(first, step, step.ids)
            yield self._writer.results(results[first : first + _MAX_CALLS_IN_A_TURN])

    def _calls_from(self, first: int, turn: _Turn, ids: list[str]) -> bytes:
        """A turn that is too wide goes as several."""
        some = slice(first, first + _MAX_CALLS_IN_A_TURN)
        return self._writer.turn(
            "" if first else turn.text, list(map(_acceptable, turn.calls[some], ids[some]))
        )

    def _new_id(self, given: str) -> str:
        """Servers differ in the ids that they take, and nothing says which is behind an address."""
        while True:
            self._uses[given] += 1
            if (call_id := invented_id(f"{given!a}/{self._uses[given]}")) not in self.call_ids:
                self.call_ids.add(call_id)
                return call_id


def _says_something(piece: Piece) -> bool:
    if isinstance(piece, Speech):
        return bool(piece.text.strip())
    return not isinstance(piece, Prompt) or bool(piece.parts)


def _is_by_model(piece: Piece) -> bool:
    return piece.is_hosted if isinstance(piece, Result) else not isinstance(piece, Prompt)


def _places(turn: _Turn) -> dict[str, deque[tuple[_Turn, int]]]:
    """Where the turn's missing results go. Some servers give every call the same id."""
    places: dict[str, deque[tuple[_Turn, int]]] = {}
    for position, call in enumerate(turn.calls):
        if position not in turn.results:
            places.setdefault(call.id, deque()).append((turn, position))
    return places


def _acceptable(call: Call, call_id: str) -> Call:
    arguments = resendable(call.arguments, or_else=b"") or encode({"input": call.arguments.decode()})
    return Call(call_id, portable_name(call.name, _MAX_NAME_CHARS), arguments)
