"""The fleet's state and counters, as operators read them."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

import orjson

from toolq.core.records import moment
from toolq.core.schedules import ScheduleRecord, StoredSchedule
from toolq.core.states import RunState
from toolq.core.stored import Stored


class Rule(Stored):
    """A limit, as code declares it."""

    rate: int | None = None
    window: float | None = None
    concurrency: int | None = None
    per_tenant: bool = False
    breaker: bool = False
    is_model: bool = False  # the breaker is that of a model's endpoint


class LimitState(Stored):
    paused: bool = False
    resumes: float = 0  # after a Retry-After
    outages: int = 0  # in a row
    open: float | None = None  # until when the breaker lets no probe through
    cooldown: int | None = None
    probe: str | None = None
    status: int | None = None  # of a model's last answer


class LimitView(Stored):
    id: str
    rule: Rule
    state: LimitState
    paused_above: bool
    running: int
    waiting: int


@dataclass(frozen=True, slots=True)
class ArchiveStatus:
    database: str  # its address, with no login
    backlog: int  # trees of runs, and conversations, that are due to move there
    lag_seconds: float  # how long the oldest of them has been
    erasures: int  # deletions that are not finished
    error: str | None = None  # why an archiver's last try failed


@dataclass(frozen=True, slots=True)
class EncryptionStatus:
    key: str  # the id of the one that encrypts
    older: tuple[str, ...]  # that some data may still be under
    has_plain: bool  # data from before encryption


class Fleet(Stored):
    """As the store reports it."""

    now: float
    processes: dict[str, str]
    runs: dict[str, int]
    needs_attention: int
    schedules: dict[str, StoredSchedule]
    lanes: list[tuple[str, int, float]] = []  # name, backlog, and the age of the oldest job
    limits: list[LimitView] = []
    archive: ArchiveStatus | None = None


@dataclass(frozen=True, slots=True)
class ProcessStatus:
    name: str
    role: str
    queues: list[str]
    slots: int
    busy: int
    draining: bool
    version: str
    keys: tuple[str, ...] = ()  # the ids of its encryption keys

    @classmethod
    def read(cls, stored: str) -> "ProcessStatus":
        fields = orjson.loads(stored)
        return cls(**fields | {"keys": tuple(fields.get("keys", ()))})  # Lua writes an empty list as {}


@dataclass(frozen=True, slots=True)
class QueueStatus:
    name: str  # the orchestrators' queue is "turns"
    backlog: int
    oldest_seconds: float


@dataclass(frozen=True, slots=True)
class LimitStatus:
    name: str  # service:NAME, tool:NAME or model:NAME
    tenant: str | None
    rate: int | None
    window_seconds: float | None
    concurrency: int | None
    running: int  # counted only under a concurrency limit
    waiting: int
    paused: bool
    paused_above: bool  # the pause is its service's, and not its own
    throttled_until: datetime | None
    breaker: str | None  # closed, open or probing; None if it has none

    @property
    def is_stopped(self) -> bool:
        """Whether something holds its jobs back that `resume` would end."""
        return self.paused or self.throttled_until is not None or self.breaker in ("open", "probing")

    @classmethod
    def of(cls, now: float, limit: LimitView) -> Self:
        (name, _, tenant), rule, state = limit.id.partition("\n"), limit.rule, limit.state
        breaker = "closed" if state.open is None else "open" if state.open > now else "probing"
        return cls(
            name=name,
            tenant=tenant or None,
            rate=rule.rate,
            window_seconds=rule.window and rule.window / 1000,
            concurrency=rule.concurrency,
            running=limit.running,
            waiting=limit.waiting,
            paused=state.paused or limit.paused_above,
            paused_above=limit.paused_above,
            throttled_until=moment(state.resumes) if state.resumes > now else None,
            breaker=breaker if rule.breaker else None,
        )


@dataclass(frozen=True, slots=True)
class Status:
    at: datetime
    processes: list[ProcessStatus]
    queues: list[QueueStatus]
    limits: list[LimitStatus]
    schedules: list[ScheduleRecord]
    runs: dict[str, int]  # those in Redis, by state
    needs_attention: int
    archive: ArchiveStatus | None = None
    encryption: EncryptionStatus | None = None

    @classmethod
    def of(cls, fleet: Fleet, lease_ms: float, encryption: EncryptionStatus | None) -> Self:
        queues: dict[str, QueueStatus] = {}
        for lane, backlog, age in sorted(fleet.lanes):
            name = lane.rsplit(".", 1)[0]
            others = queues.get(name, QueueStatus(name, 0, 0))
            queues[name] = QueueStatus(name, others.backlog + backlog, max(others.oldest_seconds, age / 1000))
        return cls(
            at=moment(fleet.now),
            processes=[ProcessStatus.read(each) for _, each in sorted(fleet.processes.items())],
            queues=list(queues.values()),
            limits=[
                LimitStatus.of(fleet.now, each) for each in sorted(fleet.limits, key=lambda each: each.id)
            ],
            schedules=[
                ScheduleRecord.of(each, fleet.now - lease_ms) for _, each in sorted(fleet.schedules.items())
            ],
            runs={state.value: fleet.runs[state] for state in RunState},
            needs_attention=fleet.needs_attention,
            archive=fleet.archive,
            encryption=encryption,
        )


@dataclass(slots=True)
class Counts:
    """What ended in some period. The tool "-" stands for calls that were never runnable."""

    calls: Counter[tuple[str, str]] = field(default_factory=Counter)  # by tool and state
    runs: Counter[tuple[str, str]] = field(default_factory=Counter)  # by agent and state
    durations: Counter[tuple[str, float]] = field(default_factory=Counter)  # by tool and most seconds
    seconds: dict[str, float] = field(default_factory=dict)  # by tool

    @classmethod
    def read(cls, counters: dict[str, int]) -> Self:
        counts = cls()
        for name, amount in counters.items():
            kind, subject, *rest = name.split(" ")
            if kind == "ms":
                counts.seconds[subject] = amount / 1000
            elif kind == "took":
                counts.durations[subject, float(rest[0]) / 1000] = amount
            else:
                (counts.calls if kind == "call" else counts.runs)[subject, rest[0]] = amount
        return counts


@dataclass(frozen=True, slots=True)
class Stats:
    total: Counts
    minutes: list[Counts]  # this minute first
