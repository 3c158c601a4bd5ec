"""What passes between the store and those who start runs and carry out their jobs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple

import orjson

from toolq.core.payloads import EMPTY, Digest, Payload, payload_of
from toolq.core.provider import Usage
from toolq.core.stored import Effect, Stint, Stored, StoredCall, StoredRun
from toolq.core.views import ResultSource


class PlannedCall(Stored):
    record: StoredCall
    arguments: Payload
    value: Payload | None = None  # its result, if that is decided already


class Start(Stored):
    """A new run, as starts.lua takes it."""

    record: StoredRun
    title: Payload
    pin: Payload | None = None
    prompt: Payload | None = None
    context: Payload | None = None
    system: Payload | None = None
    history: Sequence[Payload] | None = None
    calls: Sequence[PlannedCall] | None = None
    must_exist: bool = False
    delay: int | None = None
    at: int | None = None


@dataclass(slots=True)
class NewRun:
    record: StoredRun
    pin: bytes = b""
    prompt: bytes = b""
    title: str = ""
    context: bytes = b""
    system: bytes = b""
    history: Sequence[bytes] = ()
    calls: Sequence[PlannedCall] = ()
    must_exist: bool = False
    delay: int | None = None  # in milliseconds, like `at`
    at: int | None = None

    def as_start(self, *, with_pin: bool) -> Start:
        """The store has most pins already, and asks for one that it lacks."""
        texts = (self.pin if with_pin else b"", self.prompt, self.context, self.system)
        pin, prompt, context, system = map(payload_of, texts)
        history = list(map(Payload, self.history)) if self.history else None
        title, calls = Payload(orjson.dumps(self.title)), self.calls or None
        return Start(
            self.record,
            title,
            pin,
            prompt,
            context,
            system,
            history,
            calls,
            self.must_exist,
            self.delay,
            self.at,
        )


class Unread(NamedTuple):
    """A result, or (as "prompt" or "unanswered") a user's message, that is not in the history yet."""

    state: str
    vendor_id: str
    value: bytes
    note: str = ""  # toolq's own addition, which is never cut
    source: ResultSource | None = None  # if the model can read it whole

    @property
    def name(self) -> str | None:
        return self.source.name if self.source else None


class KeptResult(Stored):
    """A result that a turn has cut, and offered to `read_result`."""

    name: str
    line: Payload  # in the list of them
    value: Payload | None = None  # unless the store has it


@dataclass(frozen=True, slots=True)
class History:
    format: str | None  # None if only `app.execute` has used its conversation
    tenant: str | None
    entries: list[bytes]
    unread: list[Unread]
    stints: Sequence[Stint] = ()


class Rated(NamedTuple):
    """A rate that a permit has been counted against."""

    limit_id: str  # the limit's name, and for a per-tenant one a line break and the tenant
    window_ms: float

    @property
    def limit(self) -> str:
        return self.limit_id.partition("\n")[0]


Liberty = Literal["start_over", "give_up"]


class RequestTurn(Stored):
    """The answer to a running call that asks to make a request."""

    rated: Rated
    wait_ms: float  # before asking again, or 0 to go ahead
    instead: Liberty | None = None


@dataclass(slots=True)
class TurnClaim:
    run: StoredRun
    memo: bytes  # the orchestrator's own notes from the run's last turn
    system: str  # what `start` added to the system prompt
    first_entry: int  # the index of entries[0] in the history
    entries: list[bytes]
    unread: list[Unread]
    rated: list[Rated]
    is_last_try: bool  # of an outage
    allowance: int | None = None  # what is left of the tightest token budget over it
    funds: int | None = field(default=None, kw_only=True)  # and of the tightest `max_cost`, in nanodollars
    failures: int = field(default=0, kw_only=True)  # of this turn, that were no outage
    passed_over: Sequence[int] = field(default=(), kw_only=True)  # models that have just failed it


class ModelChoice(Stored):
    model: str
    format: str
    author: Digest | None = None  # of what its reasoning is good for
    endpoint: Digest | None = None  # of its address and credentials. A usual model has neither digest
    choice: int | None = None  # its position, if there are several
    is_fallback: bool = False  # the run has another that comes before it
    limit: str | None = None  # its rate and concurrency


class ModelUse(Stored):
    outcome: Literal["go", "down", "later"]
    run: StoredRun | None = None


class Bill(Stored):
    """For the requests of one attempt at a turn. Money is in nanodollars."""

    model: str
    usage: Usage
    requests: int = 0
    cost: int | None = None  # None if it is unknown
    budget: int | None = None  # its agent's `max_cost`


@dataclass(slots=True)
class TurnCommit:
    entries: list[bytes]
    memo: bytes = b""
    bill: Bill | None = None
    pointers: dict[int | None, bytes] = field(default_factory=dict)  # for results by position, or the prompt
    kept: Sequence[KeptResult] = ()
    calls: list[PlannedCall] = field(default_factory=list)
    ending: Literal["succeeded", "failed"] | None = None
    answer: bytes = b""
    value: bytes = b""  # the answer as the result of the call that delegated
    allowance: int | None = None  # what is left of its agent's token budget
    reason: str | None = None
    message: str = ""
    tokens: int | None = None  # in the history with this turn, if they are kept count of


@dataclass(slots=True)
class CompactionCommit:
    """A step of compaction. Without a summary, it only notes that one is due."""

    memo: bytes
    bill: Bill | None = None
    summary: bytes = b""  # a history entry
    keeps: int | None = None  # the first entry that requests hold after it
    leftovers: Sequence[bytes] = ()  # entries for all that earlier runs left unread, to be summarised next
    reason: str | None = None  # for which the run then fails
    message: str = ""


class LedgerEntry(Stored):
    id: str
    tool: str
    state: str  # succeeded, undone, failed (after a doubt), recorded (in a dry run) or unknown
    arguments: Payload | None = None  # if they are short
    result: Payload | None = None


class LedgerView(Stored):
    counts: dict[str, int] = {}
    writes: list[LedgerEntry] = []  # the latest, newest first
    doubts: list[LedgerEntry] = []
    next: str | None = None  # there are more doubts, after this one


class Setback(StrEnum):
    """Why an attempt gave no turn."""

    HANDBACK = "handback"  # stopped for a shutdown
    RETRY = "retry"  # the next may do better
    OUTAGE = "outage"
    THROTTLED = "throttled"
    SPENT = "spent"  # the model's quota
    NO_MODEL = "no_model"  # all of the agent's are down
    FAIL = "fail"
    REFUSED = "refused"  # it fails, and the run's message may be the cause


class Unidentified(Stored):
    """A call in doubt that has no fingerprints yet."""

    entry: str
    arguments: Payload = EMPTY
    original: Payload = EMPTY
    context: Payload = EMPTY


class Identified(Stored):
    entry: str
    prints: list[Digest]


class CallClaim(Stored):
    effect: Effect
    nonce: str
    step: Literal["compare", "screen", "run", "poll", "reconcile"] = "run"
    attempt: int = 0
    dry_run: bool = False  # the call is only to be recorded
    in_dry_run: bool = False
    steps: int = 0  # that it has taken so far
    screens: str = ""  # the checks that the call pinned, by their initials: guard, approval, key
    agent: str | None = None
    tenant: str | None = None
    conversation: str | None = None
    trace: str = ""
    arguments: Payload = EMPTY
    original: Payload = EMPTY  # the arguments before an edit
    context: Payload = EMPTY
    result: Payload = EMPTY  # of the step that it undoes
    pending: Payload = EMPTY  # what the tool left for its polls
    unidentified: tuple[Unidentified, ...] = ()
    rated: tuple[Rated, ...] = ()


class Verdict(StrEnum):
    """What a worker saw of an attempt. What follows is decided in the store, in outcomes.lua."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"  # the tool's own word
    RETRY = "retry"  # surely nothing has happened, and it may work later
    UNAVAILABLE = "unavailable"  # nothing was seen to happen, and it may work later
    REFUSED = "refused"  # nothing was seen to happen, and it will not work
    DENIED = "denied"  # by the guard
    INTERRUPTED = "interrupted"  # anything may have happened
    PENDING = "pending"
    BROKE_OFF = "broke_off"  # the job that was pending has ended with no result, and may have acted
    ASKED = "asked"
    SUSPENDED = "suspended"  # it waits for its steps
    ABSENT = "absent"  # `reconcile` found that the write did not happen
    SCREENED = "screened"
    COMPARED = "compared"
    POSTPONED = "postponed"  # it has to wait for a limit first
    HANDBACK = "handback"  # stopped for a shutdown
    UNSTARTED = "unstarted"


@dataclass(slots=True)
class Outcome:
    verdict: Verdict
    value: bytes = b""  # what the model reads
    why: str = ""  # what went wrong, as a clause that the model may read
    detail: str = ""  # what follows that in the record, for the operator alone
    delay: float | None = None  # before a retry; or how long a pending job or an approval may take
    interval: float | None = None  # between polls
    state: bytes = b""  # for the next poll; or the question
    keeps_places: bool = False  # the pending job is what the tool's limits are about, and its polls are not
    key: str | None = None  # as the validated arguments give it
    limit: str | None = None  # that it was postponed for
    health: dict[str, bool] | None = None  # whether each service answered, by its limit's name
    prints: list[Digest] | None = None  # the call's fingerprints, where a doubt may need them
    identified: list[Identified] | None = None
    awaited: int = 0  # open steps
    diverged: bool = False
    may_be_running: bool = False
    may_have_acted: bool = False  # it failed, but that is nobody's word that nothing happened
    has_crashed: bool = False  # its process died
