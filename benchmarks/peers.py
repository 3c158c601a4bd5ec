"""toolq beside its peers. Contenders take turns within each round, so that noise falls on all alike."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from benchmarks import chart, options
from benchmarks.meters import Figures, measure, median
from benchmarks.rig import NotInstalled
from benchmarks.services import CONTENDERS
from benchmarks.workload import Workload
from tests.support.fleet import ROOT

WORKLOADS = {
    "office": Workload(runs=500, size=2000, fetches=True, words=100),
    "large": Workload(runs=400, at_once=100, turns=2, size=40_000, poll=0.05),
    "throughput": Workload(runs=1000),
    "latency": Workload(runs=100, at_once=1, poll=0.001),
    "long": Workload(runs=20, at_once=10, turns=50, calls=2, size=4000, poll=0.003),
    "slow": Workload(runs=1000, at_once=1000, turns=1, calls=10, seconds=5, poll=0.2),
    "steps": Workload(runs=600, shape="steps", turns=10, calls=1),
    "sub-agents": Workload(runs=400, shape="sub-agents", turns=1, calls=3),
}
# To keep the whole within minutes, a peer runs only where it says something. BENCH_ONLY overrides this.
_RIVALS = {
    "office": ["restate-steps", "restate-calls", "taskiq", "dbos", "chord", "temporal", "in-process"],
    "large": ["restate-steps", "taskiq"],
    "throughput": ["restate-steps", "restate-calls", "taskiq"],
    "latency": ["restate-steps", "restate-calls", "taskiq"],
    "long": ["restate-steps", "taskiq", "in-process"],
    "slow": ["restate-steps"],
    "steps": ["restate-steps"],
    "sub-agents": ["restate-steps"],
}
_SHARE_OF_RUNS = {"dbos": 0.2, "chord": 0.2, "temporal": 0.2}  # they take many times as long


def _can_run(contender: str, workload: Workload) -> bool:
    if workload.shape != "conversation":
        return contender in ("toolq", "restate-steps")
    return not (contender == "chord" and workload.seconds)  # it would need a process for each call


def compare(name: str) -> dict[str, tuple[Workload, Figures]]:
    workload, samples = WORKLOADS[name], defaultdict(list)
    loads = {
        who: replace(workload, runs=options.scaled(workload.runs * _SHARE_OF_RUNS.get(who, 1)))
        for who in options.ONLY or ["toolq", *_RIVALS[name]]
        if _can_run(who, workload)
    }
    for _ in range(options.ROUNDS):
        for who in list(loads):
            try:
                samples[who] += measure(who, loads[who])
            except NotInstalled as missing:
                print(f"{who} is left out: {missing}.")
                del loads[who]
    return {who: (load, median(samples[who])) for who, load in loads.items()}


def _speed(load: Workload, figures: Figures) -> float:
    """In runs a second. One at a time, that is by the median run."""
    return 1 / figures.median_run_seconds if load.at_once == 1 else load.runs / figures.seconds


def report(name: str) -> dict[str, float]:
    """Returns each contender's speed."""
    results = compare(name)
    speeds = {who: _speed(*result) for who, result in results.items()}
    print(f"{name:<14}{'calls/s':>9}{'ms a run':>10}{'seconds':>9}{'MB':>7}{'toolq is':>10}  CPU µs a call")
    for who, (load, figures) in results.items():
        ratio = f"{speeds['toolq'] / speeds[who]:.2f}x" if "toolq" in speeds and who != "toolq" else ""
        print(
            f"{who:<14}{speeds[who] * load.calls_in_a_run:>9,.0f}{figures.median_run_seconds * 1000:>10,.1f}"
            f"{figures.seconds:>9.2f}{figures.memory_mb:>7,.0f}{ratio:>10}"
            f"{figures.cpu_for_each(load.total_calls)}"
        )
    print(flush=True)
    return speeds


def _summarise(speeds: dict[str, dict[str, float]]) -> None:
    for name, speed in speeds.items():
        durable = [who for who in speed if CONTENDERS[who].is_durable and who != "toolq"]
        if durable and "toolq" in speed:
            fastest = max(durable, key=speed.__getitem__)
            print(f"{name:<14}{speed['toolq'] / speed[fastest]:.2f}x the fastest durable peer, {fastest}")


def main(workloads: Sequence[str] = ()) -> None:
    if unknown := [who for who in options.ONLY if who not in CONTENDERS]:
        sys.exit(f"There is no contender {unknown[0]!r}. Choose from: {', '.join(CONTENDERS)}.")
    speeds = {name: report(name) for name in workloads or WORKLOADS}
    _summarise(speeds)
    if not workloads and options.ARE_USUAL:
        (ROOT / "docs" / "internals" / "performance.svg").write_text(chart.draw(speeds))
