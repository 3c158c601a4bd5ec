"""The same conversations through each interface and kind of tool, and what starting up costs."""

import statistics
import subprocess
import sys
import time
from dataclasses import replace

from benchmarks.growth import medians
from benchmarks.peers import WORKLOADS
from tests.support.fleet import TOOLQ

_CASES = {
    "start, result": {},
    "Responses": {"api": "openai"},
    "Chat Completions": {"api": "openai-chat"},
    **{name: {"variant": name} for name in ("blocking", "execute", "events", "conversation", "on_end")},
    **{f"{name} tools": {"variant": name} for name in ("def", "guarded", "limited", "openapi")},
}
_COMMANDS = {
    "import toolq": [sys.executable, "-c", "import toolq"],
    "toolq --help": [TOOLQ, "--help"],
}


def _seconds(command: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began


def main() -> None:
    print(f"{'':<18}{'calls/s':>9}{'ms a run':>10}{'calls/s at 40 kB':>18}")
    for name, changes in _CASES.items():
        busy = replace(WORKLOADS["throughput"], runs=1000, **changes)
        large = replace(busy, runs=200, at_once=50, size=40_000)
        loaded, alone, heavy = medians(busy, replace(WORKLOADS["latency"], **changes), large)
        rates = [
            load.runs * load.turns * load.calls / took.seconds
            for load, took in ((busy, loaded), (large, heavy))
        ]
        print(
            f"{name:<18}{rates[0]:>9,.0f}{alone.median_run_seconds * 1000:>10.1f}{rates[1]:>18,.0f}",
            flush=True,
        )
    for name, command in _COMMANDS.items():
        print(f"{name:<18}{statistics.median(_seconds(command) for _ in range(7)) * 1000:>9.0f} ms")
