"""The state of a service, a limit or a queue, as operators see it."""

from collections import Counter

from toolq.core.status import LimitStatus, Status


def holds(limit: LimitStatus) -> list[str]:
    """What stops its jobs. If nothing does, it is ok."""
    found = ["paused with its service" if limit.paused_above else "paused"] * limit.paused
    if limit.throttled_until:
        found.append("told to wait")
    if limit.breaker in ("open", "probing"):
        found.append(f"breaker {limit.breaker}")
    return found


def can_resume(limit: LimitStatus) -> bool:
    """Whether resuming this very one would let anything go."""
    return limit.is_stopped and not limit.paused_above


def consumers(status: Status) -> Counter[str]:
    """The number of processes that take from each queue."""
    return Counter(
        queue for process in status.processes if not process.draining for queue in set(process.queues)
    )
