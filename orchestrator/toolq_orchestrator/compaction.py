"""Summarises a history's older turns, when it is too long to send.

It goes in steps. Each takes the place of a turn, makes one request, and is committed. Each summary is an
entry in the history, so whatever stops a run loses at most one request, and the next run goes on from it.

No window is known. `memo.room` is a guess at the characters that fit: at first those of the request that was
too long, and half as many whenever a request for a summary is too long in its turn.
"""

import dataclasses
import functools
import zlib
from collections.abc import Awaitable, Callable
from itertools import accumulate

import orjson

from toolq.core import summaries, values
from toolq.core.claims import CompactionCommit, TurnClaim
from toolq.core.content import Text
from toolq.core.provider import ModelError, Reply, Stop, Usage
from toolq.core.summaries import Summary
from toolq.logs import log
from toolq.providers import prose
from toolq.store.jobs import JobStore
from toolq_orchestrator.decision import Memo, TryAgain, Unusable, out_of_tokens
from toolq_orchestrator.drafts import drafts
from toolq_orchestrator.pinned import PinnedAgent
from toolq_orchestrator.transcripts import Transcript

# Sends one entry with the summariser's system prompt, no tools, and this cap on the reply.
Ask = Callable[[bytes, int | None], Awaitable[Reply]]

_CHARS_PER_TOKEN = 4
_BYTES_PER_CHAR = 16  # files and reasoning take up much less of a window than of a request
_LEAST_ROOM = 2_000
_LONGEST_SUMMARY = 16_000
_LEAST_MAX_TOKENS, _PROBE_TOKENS = 1_024, 16
_MOST_SQUEEZES = 3


class MustCompact(Exception):
    """The request is too long, and a summary would make it shorter."""


def too_long(cause: object) -> Unusable:
    return Unusable("context_full", f"It cannot be made to fit the model's context window. {cause}")


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


class Compaction:
    """For one claim. A position is an index of `transcript.entries`, where 0 is the summary so far."""

    def __init__(self, agent: PinnedAgent, claim: TurnClaim, transcript: Transcript, memo: Memo) -> None:
        self._agent, self._claim, self._transcript, self._memo = agent, claim, transcript, memo
        self._so_far = transcript.summary
        self._compact_at: int | None = agent.fields.get("compact_at")

    @functools.cached_property
    def _pending(self) -> list[bytes]:
        """What the request holds after the history."""
        versions = drafts(
            self._agent.provider, [], self._claim, without_leftovers=self._memo.blames_leftovers
        )
        return [*next(versions).added, self._memo.paused.encode()]

    @functools.cached_property
    def _passages(self) -> list[prose.Passage]:
        return prose.passages(self._agent.provider, [*self._transcript.entries, *self._pending])

    @functools.cached_property
    def _text(self) -> str:
        return "".join(passage.text for passage in self._passages[1 : len(self._transcript.entries)])

    @functools.cached_property
    def _read(self) -> int:
        """How much of the text the summary covers. It is read again if a change of model has reworded it."""
        read = self._so_far.read
        return read if read and _checksum(self._text[:read]) == self._so_far.checksum else 0

    @functools.cached_property
    def _weights(self) -> list[int]:
        sizes = [*self._transcript.sizes, *map(len, self._pending)]
        return [len(p.text) + size // _BYTES_PER_CHAR for p, size in zip(self._passages, sizes, strict=True)]

    @functools.cached_property
    def _cuts(self) -> dict[int, int]:
        """Each position from which entries could be kept, and the characters of text before it."""
        passages = self._passages[1 : len(self._transcript.entries) + 1]
        starts = accumulate((len(passage.text) for passage in passages), initial=0)
        return {
            position: start
            for position, (passage, start) in enumerate(zip(passages, starts, strict=False), 1)
            if passage.may_begin and start > self._read
        }

    def _target(self, room: int) -> int:
        """The earliest cut after which the recent turns take up a quarter of the room, or else the latest."""
        count = len(self._transcript.entries)
        allowed = min(room // 4, room * 3 // 5 - sum(self._weights[count:]))
        kept = [*accumulate(reversed(self._weights[:count]), initial=0)][::-1]
        return next((cut for cut in self._cuts if kept[cut] <= allowed), max(self._cuts, default=1))

    def is_due(self) -> bool:
        """Whether one is under way, or the request would pass `compact_at`. That is heeded once a turn."""
        memo, limit = self._memo, self._compact_at
        if memo.room or memo.compactions or not limit:
            return bool(memo.room)
        counted = self._claim.run.tokens
        uncounted = prose.passages(self._agent.provider, self._pending) if counted else self._passages
        tokens = counted + sum(len(passage.text) for passage in uncounted) // _CHARS_PER_TOKEN
        if tokens <= limit or len(self._passages[-2].text) // _CHARS_PER_TOKEN > limit:
            return False
        room = max(min(sum(self._weights), limit * _CHARS_PER_TOKEN), _LEAST_ROOM)
        # If it is the tools or the new message that are long, a summary in each turn would gain nothing.
        if self._cuts.get(self._target(room), 0) // _CHARS_PER_TOKEN >= max(limit // 8, 1):
            memo.room, memo.compactions = room, 1
        return bool(memo.room)

    def can_help(self) -> bool:
        """After a request was too long."""
        if self._compact_at is False:
            return False
        is_summary_long = self._weights[0] > max(sum(self._weights) // 4, _LEAST_ROOM)
        return bool(self._cuts) or (is_summary_long and self._memo.compactions <= _MOST_SQUEEZES)

    def take_leftovers(self) -> bool:
        """The last resort, if there is one: an earlier run's last calls are summarised with their results."""
        run, unread = self._claim.run, self._claim.unread
        self._memo.takes_leftovers = (
            self._compact_at is not False and run.turn == 0 and bool(unread[0].vendor_id)
        )
        return self._memo.takes_leftovers

    def begin(self, usage: Usage | None = None) -> CompactionCommit:
        memo, count = self._memo, len(self._transcript.entries)
        memo.room = max(sum(self._weights) >> (0 if self._cuts else memo.compactions), _LEAST_ROOM)
        # A message that can never fit must not cost the conversation its recent turns.
        is_suspect = self._claim.run.turn == 0 and self._weights[-2] > sum(self._weights[:count])
        memo.must_probe, memo.compactions = is_suspect and not memo.compactions, memo.compactions + 1
        return self._commit(usage or Usage())

    async def step(self, store: JobStore, ask: Ask) -> CompactionCommit:
        if self._memo.must_probe:
            return await self._probe(ask)
        if self._memo.takes_leftovers:
            self._memo.takes_leftovers = False
            return dataclasses.replace(self._commit(Usage()), leftovers=self._pending[:-2])
        room = self._memo.room
        most = min(room // 5, _LONGEST_SUMMARY)
        earlier = summaries.clipped(self._so_far.text, room // 2)
        target = self._target(room)
        cut, end = self._piece(target, self._read + room - len(earlier))
        request = summaries.asking_for_a_summary(earlier, self._text[self._read : end], most)
        text, usage = await self._summarise(ask, request)
        if text is None:
            if room <= _LEAST_ROOM:
                raise too_long("Even a request to summarise a few lines was too long.")
            self._memo.room = max(min(room, len(request)) // 2, _LEAST_ROOM)
            return self._commit(usage)
        ledger = await store.ledger(self._claim.run.id)
        keeps, partly_read = self._transcript.first + cut - 1, self._text[self._cuts.get(cut, 0) : end]
        summary = Summary(
            keeps=keeps,
            text=summaries.clipped(text or f"{earlier}\n{summaries.NOT_SUMMARISED}".strip(), most),
            writes=summaries.ledger_in_words(ledger, room // 6, is_cramped=not self._cuts),
            prompt=self._prompt_before(cut, room // 3),
            read=len(partly_read),
            checksum=_checksum(partly_read),
            stints=tuple((each.ends, each.format) for each in self._claim.run.stints if each.ends <= keeps),
        )
        self._memo.room = 0 if cut == target else room
        self._memo.paused = self._agent.provider.after_a_summary(self._memo.paused.encode()).decode()
        commit = self._commit(usage)
        commit.summary, commit.keeps = summary.encode(), summary.keeps
        return commit

    def _piece(self, target: int, reach: int) -> tuple[int, int]:
        """The cut that this step gets to, and where its text ends: past the cut, if one turn is too long."""
        cut = max((cut for cut, start in self._cuts.items() if cut <= target and start <= reach), default=1)
        return cut, self._cuts.get(cut, reach if self._cuts else self._read)

    async def _probe(self, ask: Ask) -> CompactionCommit:
        """Sends the run's prompt alone. A refusal costs nothing, and the reply is not read."""
        self._memo.must_probe = False
        try:
            return self._commit((await ask(self._pending[-2], _PROBE_TOKENS)).usage)
        except ModelError as error:
            if error.is_too_long:
                raise too_long(error) from None
            if not error.is_refusal:
                raise
        return self._commit(Usage())

    async def _summarise(self, ask: Ask, request: str) -> tuple[str | None, Usage]:
        """The summary. It is None if the request was too long, and empty if its text was refused."""
        entry, cap = self._agent.provider.user_entry, self._agent.fields["max_tokens"]
        cap = cap and max(cap, _LEAST_MAX_TOKENS)
        try:
            reply = await ask(entry(request), cap)
        except ModelError as error:
            if error.is_too_long:
                return None, Usage()
            if not (error.is_refusal or error.status == 403):
                raise
            # Text is given up only if it is the cause: if this is refused too, the run fails instead.
            reply = await ask(entry(summaries.asking_for_a_summary("", summaries.NOT_SUMMARISED, 0)), cap)
            reply.stop = Stop.REFUSED
        is_cut_early = reply.stop is Stop.TRUNCATED and 0 < reply.usage.output_tokens < _LEAST_MAX_TOKENS // 2
        if reply.stop is Stop.CONTEXT_FULL or is_cut_early:
            return None, reply.usage
        if reply.stop is Stop.REFUSED:
            log.warning(
                "A model refused to summarise some turns, so they are left out", run=self._claim.run.id
            )
            return "", reply.usage
        if not reply.text.strip():
            self._memo.tokens += reply.usage.total_tokens
            message = "The model gave an empty summary of older turns; is the agent's max_tokens too low?"
            raise TryAgain(message, orjson.dumps(self._memo))
        return reply.text.strip(), reply.usage

    def _prompt_before(self, cut: int, most: int) -> str:
        """A long run goes on from its own message, word for word, unless that is too long to keep."""
        if self._memo.prompt_at is None:
            return ""
        position = self._memo.prompt_at - self._transcript.first + 1
        if position >= cut or (position < 1 and not self._so_far.prompt):
            return ""
        if position < 1:
            blocks = values.as_content(self._so_far.prompt.encode())
        else:
            blocks = prose.prompt_in(self._agent.provider, self._transcript.entries[position])
        encoded = values.encode(blocks)
        weight = sum(len(b.text) for b in blocks if isinstance(b, Text)) + len(encoded) // _BYTES_PER_CHAR
        return encoded.decode() if blocks and weight <= most else ""

    def _commit(self, usage: Usage) -> CompactionCommit:
        self._memo.tokens += usage.total_tokens
        commit = CompactionCommit(orjson.dumps(self._memo))
        if message := out_of_tokens(self._agent, self._memo, self._claim, usage):
            commit.reason, commit.message = "max_total_tokens", message
        return commit
