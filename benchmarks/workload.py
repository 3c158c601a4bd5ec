"""What a contender is asked to do."""

import asyncio
import functools
import json
import os
import random
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal

VARIABLE = "BENCH_WORKLOADS"
SUMMARISED = "I was given a summary."
_STRIDE, _PLACES = 307, 500  # so that results differ from call to call


@dataclass(frozen=True)
class Workload:
    runs: int = 1000
    at_once: int = 200
    # A job is one call with no model, and so are `steps`, which make the calls one after another. With
    # `sub-agents`, each call goes to an agent, which makes one call of its own.
    shape: Literal["conversation", "job", "steps", "sub-agents"] = "conversation"
    turns: int = 3
    calls: int = 4  # in each turn
    seconds: float = 0  # that a call takes
    size: int = 0  # of a result
    fetches: bool = False  # a call gets its result over HTTP
    words: int = 0  # that the model says before each turn's calls
    pace: int = 0  # in words a second, or all at once
    poll: float = 0.1  # for peers that poll for results: short where they wait alone, long under load
    # The rest vary toolq alone.
    variant: str = ""
    api: str = "anthropic"
    tools: int = 1
    stored: int = 0  # finished runs in Redis beforehand
    workers: int = 1
    slots: int = 10_000  # of a worker
    orchestrator_slots: int = 0  # or its default
    store: Literal["plain", "encrypted", "archived", "cluster"] = "plain"

    @property
    def calls_in_a_run(self) -> int:
        return 1 if self.shape == "job" else self.turns * self.calls

    @property
    def total_calls(self) -> int:
        return self.runs * self.calls_in_a_run

    @property
    def prompt(self) -> str:
        """The stand-in model reads its script from it."""
        names = ("shape", "turns", "calls", "seconds", "size", "words", "pace")
        return json.dumps({name: getattr(self, name) for name in names})

    @property
    def answer(self) -> str:
        return SUMMARISED if self.variant == "compaction" else str(sum(range(self.turns * self.calls)))


def as_environ(workloads: Sequence[Workload]) -> dict[str, str]:
    return {VARIABLE: json.dumps([asdict(workload) for workload in workloads])}


def from_environment() -> list[Workload]:
    """The same processes serve them all, and are set up for the first."""
    return [Workload(**fields) for fields in json.loads(os.environ.get(VARIABLE, "[{}]"))]


@functools.cache
def _ledger() -> str:
    chance, kinds = random.Random(1), ("order", "refund", "credit", "shipped", "customer", "open")
    return " ".join(f"{chance.choice(kinds)} {chance.randrange(16**6):06x}" for _ in range(20_000))


def result(n: int, size: int) -> str:
    """It starts with its call's number, and compresses about as business data does."""
    start = n % _PLACES * _STRIDE
    return f"{n} {_ledger()[start : start + size]}"


def number_of(result: str) -> int:
    return int(result[:12].split()[0])


async def work(n: int, seconds: float, size: int) -> str:
    """Do some work."""
    if seconds:
        await asyncio.sleep(seconds)
    return result(n, size)
