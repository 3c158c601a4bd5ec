"""The records that the store keeps, field by field. views.py has the forms in which it sends them.

Lua reads and writes these fields by name; a test holds it to these declarations. A field that has its
default is not stored. Times are milliseconds on the store's clock, and a ticket is a place in line.
"""

from typing import Generic, Literal, TypeVar

import msgspec

from toolq.core.payloads import Digest
from toolq.core.states import CallState, RunState, WaitReason

T = TypeVar("T")
Effect = Literal["read", "idempotent", "write", "steps"]
IfBusy = Literal["wait", "refuse", "interrupt"]
Need = Literal["approval", "answer", "resolution"]
Step = Literal["compare", "screen", "poll", "reconcile"]


class Stored(msgspec.Struct, omit_defaults=True, gc=False):
    pass


class Page(Stored, Generic[T]):
    items: list[T] = []
    next: int | None = None


class GaveUp(Stored):
    attempts: int = 0
    patience: float = 0


class LedgerHeader(Stored):
    entries: int = 0
    counts: dict[str, int] = {}  # by state and tool, with a space between


class Stint(Stored):
    """An earlier model wrote the history up to this entry."""

    ends: int
    format: str
    author: Digest | None = None


class StoredRun(Stored):
    # What it was started with.
    id: str
    nonce: str  # random: it tells this start from a replay, and signs the calls' tokens
    request: Digest  # of whatever must be the same for a second start to be this run
    priority: int
    time_allowed: float
    tenant: str | None = None
    conversation: str | None = None
    batch: str | None = None
    agent: str | None = None
    model: str | None = None
    pin: Digest | None = None  # of its pinned agent
    format: str | None = None  # of its history
    prefix: Digest | None = None  # of what signed reasoning is bound to
    only: str | None = None  # the names of its tools, if they are narrowed and it is not pinned yet
    external: bool = False  # it has no turns: it is one tool's run, or the calls of an `app.execute`
    tool: str | None = None
    reply: Digest | None = None  # of a tool's run that a model asked for; the call's siblings have the same
    caller: Digest | None = None  # who made the call from outside, and so may not approve it
    twin: Digest | None = None  # of the identical calls that would join it
    is_given_back: bool = False  # its caller gave it an id such as toolq makes
    schedule: str | None = None
    due: float | None = None
    if_busy: IfBusy = "wait"
    dry: bool = False
    trace: str | None = None
    has_context: bool = False
    has_system: bool = False
    reads_results: bool = False  # `read_result` is among its tools
    on_end: bool = False  # whether its starter's code has such hooks
    on_attention: bool = False
    # Its place in a tree.
    root: str | None = None
    parent: str | None = None  # the call that started it
    depth: int = 0
    undo: "StoredCall | None" = None  # how the call that would undo it starts
    undoes: str | None = None  # a call's id
    is_open: bool = False  # its parent cannot act on its end yet
    is_paused: bool = False  # and it waits for a person, or is not yet due
    seen: int = 0  # how many results its parent's function had been given when it took this step
    place: int = 0  # in the order that its parent's steps settled
    doubts: int = 0  # in its calls and below them
    is_stacked: bool = False  # to be undone
    holds_root: bool = False
    descendants: int = 0  # of a root
    pins: tuple[str, ...] = ()  # theirs
    # Where it has got to.
    state: RunState = RunState.QUEUED
    number: int = 0  # its ticket
    created: float = 0
    in_line: bool = False  # behind another run of its conversation
    turn: int = 0
    asked: int = 0  # the ticket of that turn's calls
    width: int = 0  # how many they are
    open: int = 0  # how many lack their result
    usage: tuple[int, int, int, int] = (0, 0, 0, 0)
    allowance: int | None = None  # the tokens that it and its descendants have left
    cost: str = "0"  # in nanodollars, with its descendants'
    unpriced: bool = False  # some of its cost is unknown
    funds: str | None = None  # what is left of its `max_cost`
    rebased: int = 0  # history entries before this one are sent without their reasoning
    sent_from: int = 0  # a summary stands for the history entries before this one
    tokens: int = 0  # in its history as it is sent, if its agent has `compact_at`
    ledger: LedgerHeader | None = None  # of its writes, unless its conversation keeps that
    imported: int = 0  # history entries that it was started with
    author: Digest | None = None  # the model that writes its history, unless that is a vendor's usual one
    stints: tuple[Stint, ...] = ()
    moved_in: int | None = None  # the turn in which it last changed authors
    reread: int | None = None  # an orchestrator's copy of its history is stale, unless it is longer than this
    choice: int = 0  # the position of the model that last answered it
    resumed: int = 0
    unbilled: int = 0  # attempts in its tree that were taken away, and may yet say what they used
    deadline: float | None = None
    people: int = 0  # calls that wait for a person
    time_left: float | None = None  # meanwhile, of its deadline
    stalled: str | None = None  # what is missing: "lane:NAME", "tool:NAME", "slot:CALL" or "model"
    watchers: dict[str, str] = {}
    heard: float | None = None  # when a listener was last woken
    hearing: dict[str, int] = {}  # the turn in which it is told that each of these writes happened
    wonders: dict[str, bool | int] = {}  # writes that its model, in a tree, has yet to hear of
    has_notices: bool = False
    last_turns: dict[str, tuple[int, int]] = {}  # in a batch, by tool: of a success, and of a failure
    verdict: Literal["flawed", "unsuccessful"] | None = None  # as its batch counts it, if it is not ok
    has_large: bool = False  # payloads
    # How it ended.
    ended: float | None = None
    reason: str | None = None
    cause: str | None = None
    status: int | None = None
    gave_up: GaveUp | None = None
    stopped: str | None = None  # why a tool's run was ended before its call
    is_deleted: bool = False
    was_refused: bool = False  # its message may be the cause
    closed: bool = False  # its last running write has reported too
    owes: bool = False  # it has left items in the unread list
    owes_prompt: bool = False
    history_end: int | None = None
    last_width: int = 0
    # What keeps it from expiring.
    unresolved: int = 0
    hooks: int = 0
    hooks_queued: int = 0
    held: int = 0  # by descendants
    expires: float | None = None


class StoredJob(Stored, tag_field="kind"):
    lane: str = ""
    list: str | None = None  # while its message is queued: the lane's list for its priority
    position: str | None = None  # its place there, where tenants take turns
    wait: WaitReason | None = None
    since: float | None = None
    held: float | None = None  # since when it has got nowhere, through retries and limits
    started: float | None = None  # its latest attempt
    wakes: float | None = None
    unserved: float | None = None  # since when no process could take it
    token: str | None = None  # of its latest attempt
    worker: str | None = None
    tries: int = 0  # failures that count toward its backoff
    losses: int = 0  # of its process
    cause: str | None = None  # of the latest failure: see told.py
    ticket: int | None = None  # its place at keys and limits
    parked: str | None = None  # the limit that it waits for
    reserved: tuple[str, ...] = ()
    permits: tuple[str, ...] = ()
    saw_outage: bool = False
    gives_up: float | None = None  # on a pending job, or on the model


class StoredTurn(StoredJob, tag="turn"):
    state: str = "queued"
    said: int = 0  # pieces of text in this attempt
    failures: int = 0  # those that were no outage
    is_last_try: bool = False  # its patience had run out when it was claimed
    endpoint: str | None = None  # the breaker of the model that an orchestrator has chosen
    limits: tuple[str, ...] = ()  # those that it passes, for that model, before it is claimed
    choice: int | None = None  # that model's position, if there are several
    is_fallback: bool = False  # the run has another that comes before it
    passed_over: tuple[int, ...] = ()  # the models that have failed since it last waited
    counted: dict[str, bool] = {}  # the breakers that have had its failure
    status: int | None = None


class StoredHook(StoredJob, tag="hook"):
    state: str = "queued"
    hook: str = ""


class Decided(Stored):
    action: str
    at: float
    edit: Digest | None = None  # of the arguments, if an approver changed them
    request: Digest | None = None  # of all of it, if it named a version of the call


class Counted(Stored):
    state: CallState
    at: float


class Reason(Stored):
    """Why the store gave a call its result. told.py has the words."""

    code: str
    relation: str = ""  # to the earlier call that it would repeat
    earlier: str | None = None


class Doubt(Stored):
    token: str  # of the attempt in question
    quiet: float  # when no request of it can still land
    running: bool = False  # it has not reported
    started_a_job: bool = False
    checked: float | None = None  # when `reconcile` was last asked
    overlapped: bool = False  # the attempt may have been running then


class StoredCall(StoredJob, tag="call", kw_only=True):
    # As it was planned.
    tool: str
    vendor_id: str
    effect: Effect | None = None  # None if it was never runnable
    max_attempts: int | None = None
    hold: bool = False
    reconcile: bool = False
    screens: str = ""  # its checks, by their initials: guard, approval, key
    approver: str | None = None  # a role
    editable: tuple[str, ...] = ()
    undoes: str | None = None  # a call's id
    dry: bool = False
    key: Digest | None = None
    follows: bool = False  # an earlier call of its turn goes first
    follower: int | None = None
    # Where it has got to.
    state: CallState = CallState.QUEUED
    created: float = 0
    step: Step | None = None
    step_after: Step | None = None  # comparing
    screening: str = ""
    screened: str = ""
    approval_timeout: float | None = None
    approval: Decided | None = None
    needs: Need | None = None  # it is listed as needing that from a person
    place: int | None = None  # its ticket when it was last put in that list
    decided: int | None = None  # its ticket in the list of decided calls
    decided_as: Need | None = None  # what it needed then
    in_line: bool = False  # for its key
    borrows: dict[str, bool] = {}  # the limits of services that it turned out to need
    attempts: int = 0
    probes: int = 0
    times_out: float | None = None  # its running attempt
    progressed: bool = False
    interval: float | None = None  # between polls
    places: tuple[str, ...] = ()  # the limits that its Celery task has passed, and that its polls skip
    asked: bool = False  # a question
    early: str | None = None  # the state that someone gave it while it ran
    overruled: bool = False  # that was a failure, which did not stand
    # How it ended.
    ended: float | None = None
    reason: Reason | None = None
    has_excerpt: bool = False
    is_kept: bool = False  # its conversation has a copy of the whole result
    joined: bool = False
    entered: str | None = None  # its state in the ledgers
    counted: Counted | None = None  # how the statistics have it, unless as a plain success
    # Doubt.
    may_have_run: bool = False
    doubt: Doubt | None = None
    doubted: bool = False  # it is filed as in doubt
    is_remembered: bool = False  # it was, and did happen, so other calls are still compared with it
    doubted_key: Digest | None = None  # and its key then
    prints: tuple[Digest, ...] = ()
    checks: int = 0
    unresolved: bool = False
    resolution: Decided | None = None
    superseded: tuple[Decided, ...] = ()  # earlier resolutions
    cleared: bool = False  # it was taken not to have happened, and run again
    made: int | None = None  # the ticket of an operator's retry, or of a delayed start during a doubt
    stragglers: dict[str, str] = {}  # attempts that may be running, and their workers
    given_up: dict[str, bool] = {}  # attempts that may yet report
    contradicted: bool = False
    late: str | None = None  # what one of them reported
    # Its steps.
    steps: int = 0
    settled_steps: int = 0
    open_steps: int = 0
    paused_steps: int = 0
    delegates: bool = False  # its one step is an agent, whose answer is its result
    woken: bool = False  # its next claim is no new attempt
    diverged: bool = False  # its function no longer takes the steps that are stored
    undoable: int = 0  # the height of its stack of steps to undo
    ending: CallState | None = None  # what it will be once they are undone
    has_failure: bool = False
    swept: int = 0  # steps that have been withdrawn
    is_unwound: bool = False
    writes: int = 0  # that stand, below it
    doubts: int = 0
    listed: tuple[str, ...] = ()  # the first of those calls
    unlisted: int = 0
    # As the calls above it know it.
    counted_writes: int = 0
    counted_doubts: int = 0
    is_listed: bool = False
    undone: bool = False
