"""Whether cost follows the job: more workers, and ten times the usual size in each direction."""

from dataclasses import replace

from benchmarks.meters import medians
from benchmarks.workload import Workload

_SLOTS, _CALL_SECONDS = 20, 0.25
# The usual workload, what ten times it changes, and the items that cost is counted by.
_TENFOLD = {
    "runs stored": (Workload(stored=5000), {"stored": 50_000}, "call"),
    "backlog": (Workload(runs=1000, at_once=1000, turns=1), {"runs": 10_000, "at_once": 10_000}, "call"),
    "calls in a turn": (
        Workload(runs=100, at_once=10, turns=2, calls=100),
        {"runs": 10, "calls": 1000},
        "call",
    ),
    "result size": (Workload(runs=400, at_once=50, size=4000), {"size": 40_000}, "kB"),
    "tools": (Workload(tools=20), {"tools": 200}, "call"),
}


def scale_out() -> None:
    counts = (1, 2, 4, 8)
    loads = [
        Workload(runs=80 * n, at_once=20 * n, turns=1, seconds=_CALL_SECONDS, slots=_SLOTS, workers=n)
        for n in counts
    ]
    rates = [
        load.runs * load.calls / figures.seconds for load, figures in zip(loads, medians(*loads), strict=True)
    ]
    print(f"{'workers':<10}{'calls/s':>9}{'of linear':>11}")
    for count, rate in zip(counts, rates, strict=True):
        print(f"{count:<10}{rate:>9.0f}{rate / count / rates[0]:>11.0%}")


def tenfold() -> None:
    print(f"{'ten times the':<18}{'CPU µs, usual':>15}{'tenfold':>9}{'ratio':>7}  per")
    for name, (usual, changes, item) in _TENFOLD.items():
        loads, costs = (usual, replace(usual, **changes)), []
        for load, figures in zip(loads, medians(*loads), strict=True):
            items = load.total_calls * (load.size / 1000 if item == "kB" else 1)
            costs.append(figures.cpu_seconds / items * 1e6)
        print(f"{name:<18}{costs[0]:>15.0f}{costs[1]:>9.0f}{costs[1] / costs[0]:>7.2f}  {item}", flush=True)


def main() -> None:
    scale_out()
    print()
    tenfold()
