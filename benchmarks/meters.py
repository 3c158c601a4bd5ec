"""Runs workloads through one contender, on servers of its own, and reads the meters."""

import contextlib
import json
import statistics
import subprocess
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchmarks.options import ROUNDS
from benchmarks.rig import MODEL, POSTGRES, PYTHON, REDIS, Rig, memory_mb
from benchmarks.services import CONTENDERS, PACKAGE
from benchmarks.workload import Workload

_LONGEST_SECONDS = 600


@dataclass(frozen=True)
class Figures:
    seconds: float
    median_run_seconds: float
    memory_mb: float  # the peak for the client and the contender's processes, without Redis or PostgreSQL
    redis_bytes: float
    cpu: dict[str, float]  # seconds, for each role but the model

    @property
    def cpu_seconds(self) -> float:
        return sum(self.cpu.values())

    def cpu_for_each(self, items: int) -> str:
        """In µs: the sum, and then each role that has half a percent of it."""
        busy = {role: spent for role, spent in self.cpu.items() if spent > self.cpu_seconds / 200}
        shares = ", ".join(f"{role} {spent / items * 1e6:,.0f}" for role, spent in busy.items())
        return f"{self.cpu_seconds / items * 1e6:>9,.0f}  {shares}"


def median(samples: Sequence[Figures]) -> Figures:
    names = ("seconds", "median_run_seconds", "memory_mb", "redis_bytes")
    return Figures(
        **{name: statistics.median(getattr(sample, name) for sample in samples) for name in names},
        cpu={role: statistics.median(sample.cpu[role] for sample in samples) for role in samples[0].cpu},
    )


def _stored_bytes(rig: Rig) -> int:
    info = rig.redis.client.info("memory")
    return info["used_memory"] - info["mem_clients_normal"] - info["mem_aof_buffer"]


@contextlib.contextmanager
def _memory_samples(rig: Rig) -> Iterator[list[float]]:
    families = rig.families().items()
    own = [process for role, family in families if role not in (MODEL, REDIS, POSTGRES) for process in family]
    samples, done = [memory_mb(own)], threading.Event()

    def watch() -> None:
        while not done.wait(0.25):
            samples.append(memory_mb(own))

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()


def _time_next_workload(rig: Rig, client: subprocess.Popen[str]) -> Figures:
    """The other half of `driver.drive`."""

    def hear(word: str) -> str:
        for line in client.stdout:
            if line.startswith(word):
                return line.removeprefix(word)
        raise RuntimeError(f"{client.args[2]} failed:\n{rig.log()[-3000:]}")

    hear("go\n")
    stored, before = _stored_bytes(rig), rig.cpu_seconds()
    with _memory_samples(rig) as memory:
        print(file=client.stdin, flush=True)
        timing = json.loads(hear("done "))
    cpu = {role: spent - before[role] for role, spent in rig.cpu_seconds().items() if role != MODEL}
    grown = _stored_bytes(rig) - stored
    print(file=client.stdin, flush=True)
    return Figures(timing["seconds"], timing["median"], max(memory), grown, cpu)


def measure(contender: str, *workloads: Workload, fsync: str = "everysec") -> list[Figures]:
    """The workloads share their processes, so they should differ only in size."""
    with Rig(workloads, fsync) as rig:
        CONTENDERS[contender].start(rig)
        command = f"{PACKAGE}.{CONTENDERS[contender].client}".split()
        client = rig.start("client", *PYTHON, *command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        rig.callback((give_up := threading.Timer(_LONGEST_SECONDS, client.kill)).cancel)
        give_up.start()
        return [_time_next_workload(rig, client) for _ in workloads]


def medians(*workloads: Workload, fsync: str = "everysec") -> list[Figures]:
    """Of toolq, with fresh processes for each workload."""
    rounds = [[measure("toolq", workload, fsync=fsync)[0] for workload in workloads] for _ in range(ROUNDS)]
    return [median(samples) for samples in zip(*rounds, strict=True)]
