"""The same conversations through each interface and kind of tool, and what starting up costs."""

import statistics
import subprocess
import sys
import time
from dataclasses import replace

from benchmarks.meters import medians
from benchmarks.peers import WORKLOADS
from benchmarks.rig import Rig
from benchmarks.services import TOOLQ_APP, start_toolq
from benchmarks.workload import Workload
from tests.support.fleet import ROOT, TOOLQ

_CASES = {
    "start, result": {},
    "Responses": {"api": "openai"},
    "Chat Completions": {"api": "openai-chat"},
    **{
        name: {"variant": name}
        for name in ("blocking", "HTTP API", "execute", "events", "conversation", "on_end")
    },
    **{f"{name} tools": {"variant": name} for name in ("def", "guarded", "limited", "openapi")},
}
_COMMANDS = {
    "import toolq": [sys.executable, "-c", "import toolq"],
    "toolq --help": [TOOLQ, "--help"],
    "toolq run": [TOOLQ, "run", TOOLQ_APP, Workload().prompt],
    "toolq runs": [TOOLQ, "runs", TOOLQ_APP],
}


def time_commands() -> None:
    with Rig([Workload()]) as rig:
        began = time.perf_counter()
        start_toolq(rig)
        print(f"{'a worker starts':<18}{(time.perf_counter() - began) * 1000:>9.0f} ms")

        def seconds(command: list[str]) -> float:
            began = time.perf_counter()
            subprocess.run(command, env=rig.environ, cwd=ROOT, check=True, capture_output=True)
            return time.perf_counter() - began

        for name, command in _COMMANDS.items():
            print(f"{name:<18}{statistics.median(seconds(command) for _ in range(7)) * 1000:>9.0f} ms")


def main() -> None:
    print(f"{'':<18}{'calls/s':>9}{'ms a run':>10}{'calls/s at 40 kB':>18}")
    for name, changes in _CASES.items():
        busy = replace(WORKLOADS["throughput"], **changes)
        large = replace(busy, runs=200, at_once=50, size=40_000)
        loaded, alone, heavy = medians(busy, replace(WORKLOADS["latency"], **changes), large)
        rates = [load.total_calls / took.seconds for load, took in ((busy, loaded), (large, heavy))]
        print(
            f"{name:<18}{rates[0]:>9,.0f}{alone.median_run_seconds * 1000:>10.1f}{rates[1]:>18,.0f}",
            flush=True,
        )
    time_commands()
