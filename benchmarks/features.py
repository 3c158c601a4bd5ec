"""Each feature through each interface, on a small and a large input, beside what it should be compared with.

One round, since CPU is steadier than time. The parts that are named for a feature go deeper.
"""

from dataclasses import replace
from typing import NamedTuple

from benchmarks import options
from benchmarks.meters import measure
from benchmarks.rig import NotInstalled
from benchmarks.workload import Workload

SMALL, LARGE = 200, 40_000  # bytes in a result


class Row(NamedTuple):
    name: str
    loads: tuple[Workload, Workload]
    against: str = ""  # an earlier row
    unit: str = "call"  # or "run"


def _sizes(small_runs: int, large_runs: int, **fields: object) -> tuple[Workload, Workload]:
    small = Workload(runs=small_runs, at_once=20, size=SMALL, **fields)
    return small, replace(small, runs=large_runs, size=LARGE)


def _histories(variant: str) -> tuple[Workload, Workload]:
    """One more turn, after 12 kB of results and after 2 MB."""
    short = Workload(runs=200, at_once=4, size=1000, variant=variant)
    return short, replace(short, runs=16, turns=20, calls=25, size=4000)


def _framework(name: str) -> list[Row]:
    local, on_toolq = f"{name}, local", f"{name}, on toolq"
    return [
        Row(local, _sizes(60, 50, variant=local)),
        Row(on_toolq, _sizes(60, 50, variant=on_toolq), local),
    ]


_STEPS, _SUB_AGENTS = (
    {"shape": "steps", "turns": 10, "calls": 1},
    {"shape": "sub-agents", "turns": 1, "calls": 3},
)
ROWS = [
    Row("agent", _sizes(400, 100)),
    Row("archive", _sizes(200, 50, store="archived"), "agent"),
    Row("cluster", _sizes(400, 100, store="cluster"), "agent"),
    Row(
        "MCP tools, stdio", _sizes(100, 50, variant="MCP over stdio"), "agent"
    ),  # the worker has the server's CPU
    Row("MCP tools, HTTP", _sizes(50, 30, variant="MCP over HTTP"), "agent"),
    Row("sub-agents", _sizes(200, 150, **_SUB_AGENTS), "agent"),
    Row("sub-agents, HTTP API", _sizes(200, 150, **_SUB_AGENTS, variant="HTTP API"), "sub-agents"),
    Row("job", _sizes(3000, 1200, shape="job")),
    Row("job, blocking", _sizes(2000, 1000, shape="job", variant="blocking"), "job"),
    Row("job, HTTP API", _sizes(1000, 600, shape="job", variant="HTTP API"), "job"),
    Row("job, MCP server", _sizes(500, 400, shape="job", variant="MCP client"), "job"),
    Row("steps", _sizes(150, 80, **_STEPS), "job"),
    Row("steps, def", _sizes(150, 80, **_STEPS, variant="def"), "steps"),
    *_framework("Pydantic AI"),
    *_framework("LangChain"),
    *_framework("OpenAI Agents"),
    Row("follow-up", _histories("follow-up"), unit="run"),
    Row("compaction", _histories("compaction"), "follow-up", unit="run"),
    Row("fallback", _histories("fallback"), "follow-up", unit="run"),
]


def main() -> None:
    print(f"{'':<31}{'a second':>9}{'more CPU µs':>13}  {'than':<22}{'CPU µs':>9}  for each call, or run")
    costs: dict[tuple[str, str], float] = {}
    for row in ROWS:
        if options.ONLY and not row.name.startswith(tuple(options.ONLY)):
            continue
        loads = [replace(load, runs=options.scaled(load.runs)) for load in row.loads]
        try:
            measured = measure("toolq", *loads)
        except NotInstalled as missing:
            print(f"{row.name} is left out: {missing}.")
            continue
        for size, load, figures in zip(("small", "large"), loads, measured, strict=True):
            items = load.total_calls if row.unit == "call" else load.runs
            cost = costs[row.name, size] = figures.cpu_seconds / items * 1e6
            base = costs.get((row.against, size))
            more = f"{cost - base:>+13,.0f}  {row.against}" if base else ""
            rate, cpu = items / figures.seconds, figures.cpu_for_each(items)
            print(f"{row.name:<25}{size:<6}{rate:>9,.0f}{more:<37}{cpu}", flush=True)
