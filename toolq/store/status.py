"""The fleet's state and counters, as operators read them."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

import orjson

from toolq.store.records import moment


def _pairs(flat: list[bytes]) -> list[tuple[str, bytes]]:
    return [(flat[i].decode(), flat[i + 1]) for i in range(0, len(flat), 2)]


@dataclass(frozen=True, slots=True)
class ProcessStatus:
    name: str
    role: str
    queues: list[str]
    slots: int
    busy: int
    draining: bool
    version: str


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
    throttled_until: datetime | None
    breaker: str | None  # closed, open or probing; None if it has none

    @property
    def is_stopped(self) -> bool:
        """Whether something holds its jobs back that `resume` would end."""
        return self.paused or self.throttled_until is not None or self.breaker in ("open", "probing")

    @classmethod
    def read(cls, now: int, id: bytes, rule: bytes, state: bytes, running: int, waiting: int) -> Self:
        name, _, tenant = id.decode().partition("\n")
        config, current = orjson.loads(rule), orjson.loads(state)
        breaker = "closed" if "open" not in current else "open" if current["open"] > now else "probing"
        return cls(
            name=name,
            tenant=tenant or None,
            rate=config.get("rate"),
            window_seconds=config["window"] / 1000 if "rate" in config else None,
            concurrency=config.get("concurrency"),
            running=running,
            waiting=waiting,
            paused=current.get("paused", False),
            throttled_until=moment(current["resumes"]) if current.get("resumes", 0) > now else None,
            breaker=breaker if config.get("breaker") else None,
        )


@dataclass(frozen=True, slots=True)
class Status:
    at: datetime
    processes: list[ProcessStatus]
    queues: list[QueueStatus]
    limits: list[LimitStatus]
    runs: dict[str, int]  # stored runs by state
    needs_attention: int

    @classmethod
    def read(cls, reply: list[Any]) -> Self:
        now, processes, lists, limits, states, attention = reply
        alive = []
        for name, raw in sorted(_pairs(processes)):
            expires, _, status = raw.partition(b" ")
            if int(expires) > now:
                alive.append(ProcessStatus(name, **orjson.loads(status)))
        queues: dict[str, QueueStatus] = {}
        for lane, backlog, age in sorted(lists):
            name = lane.decode().rsplit(".", 1)[0]
            others = queues.get(name, QueueStatus(name, 0, 0))
            queues[name] = QueueStatus(name, others.backlog + backlog, max(others.oldest_seconds, age / 1000))
        return cls(
            at=moment(now),
            processes=alive,
            queues=list(queues.values()),
            limits=[LimitStatus.read(now, *limit) for limit in sorted(limits)],
            runs={state.decode(): count for state, count in states},
            needs_attention=attention,
        )


@dataclass(slots=True)
class Counts:
    """What ended in some period. The tool "-" stands for calls that were never runnable."""

    calls: Counter[tuple[str, str]] = field(default_factory=Counter)  # by tool and state
    runs: Counter[tuple[str, str]] = field(default_factory=Counter)  # by agent and state
    durations: Counter[tuple[str, float]] = field(
        default_factory=Counter
    )  # by tool and upper bound in seconds
    seconds: dict[str, float] = field(default_factory=dict)  # by tool

    @classmethod
    def read(cls, flat: list[bytes]) -> Self:
        counts = cls()
        for name, amount in _pairs(flat):
            kind, subject, *rest = name.split(" ")
            if kind == "ms":
                counts.seconds[subject] = int(amount) / 1000
            elif kind == "took":
                counts.durations[subject, float(rest[0]) / 1000] = int(amount)
            else:
                (counts.calls if kind == "call" else counts.runs)[subject, rest[0]] = int(amount)
        return counts


@dataclass(frozen=True, slots=True)
class Stats:
    total: Counts
    minutes: list[Counts]  # this minute first
