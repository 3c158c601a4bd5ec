"""Figures about the whole fleet, for the overview and the metrics."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from toolq import App
from toolq.core.status import Counts, QueueStatus, Status

BUCKETS = (
    0.01,
    0.025,
    0.05,
    0.1,
    0.25,
    0.5,
    1.0,
    2.5,
    5.0,
    10.0,
    30.0,
    60.0,
    300.0,
    math.inf,
)  # as in stats.lua
_GONE_WRONG = ("failed", "unknown")


def all_queues(app: App, status: Status) -> list[QueueStatus]:
    """Also the declared ones that have never had a message: to an autoscaler, absent is not zero."""
    names = {"turns", *app.queues}
    queues = {name: QueueStatus(name, 0, 0) for name in names} | {
        queue.name: queue for queue in status.queues
    }
    return [queues[name] for name in sorted(queues)]


def added_up(periods: Iterable[Counts]) -> Counts:
    total = Counts()
    for counts in periods:
        total.calls.update(counts.calls)
        total.runs.update(counts.runs)
        total.durations.update(counts.durations)
    return total


@dataclass(frozen=True, slots=True)
class ToolFigures:
    name: str
    calls: int
    failed: int
    unknown: int
    median: float | None  # these two are a bucket's upper bound, in seconds
    p95: float | None


def _percentile(counts: Counts, tool: str, share: float) -> float | None:
    left = share * sum(counts.durations[tool, bound] for bound in BUCKETS)
    for bound in BUCKETS if left else ():
        left -= counts.durations[tool, bound]
        if left <= 0:
            return bound
    return None


def by_tool(counts: Counts) -> list[ToolFigures]:
    """The busiest first."""
    totals: Counter[str] = Counter()
    for (tool, _), count in sorted(counts.calls.items()):
        totals[tool] += count
    return [
        ToolFigures(
            tool,
            total,
            counts.calls[tool, "failed"],
            counts.calls[tool, "unknown"],
            _percentile(counts, tool, 0.5),
            _percentile(counts, tool, 0.95),
        )
        for tool, total in totals.most_common()
    ]


def throughput(minutes: list[Counts]) -> list[tuple[int, int]]:
    """For each minute, oldest first: the calls that ended, and how many of them went wrong."""
    return [
        (counts.calls.total(), sum(n for (_, state), n in counts.calls.items() if state in _GONE_WRONG))
        for counts in reversed(minutes)
    ]
