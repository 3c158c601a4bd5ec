"""Runs every benchmark, or those that are named: `make bench ARGS="growth features"`.

Workloads that follow `peers` narrow it: `make bench ARGS="peers office steps"`. See also options.py.
"""

import functools
import importlib
import itertools
import signal
import sys
import time
from collections.abc import Callable, Iterator

from benchmarks import peers

PARTS = ["peers", "features", "capacity", "growth", "storage", "interfaces", "limits", "waiting", "batch"]
PARTS += ["console", "jobs", "delegation", "steps", "delays", "conversation", "cluster", "archive"]
PARTS += ["fairness", "encryption"]


def choose(words: list[str]) -> Iterator[tuple[str, Callable[[], None]]]:
    while words:
        name, *words = words
        if name == "peers":
            workloads = list(itertools.takewhile(peers.WORKLOADS.__contains__, words))
            words = words[len(workloads) :]
            yield name, functools.partial(peers.main, workloads)
        elif name in PARTS:
            yield name, lambda name=name: importlib.import_module(f"benchmarks.{name}").main()
        else:
            sys.exit(
                f"There is no benchmark {name!r}. Choose from: {', '.join(PARTS)}.\n"
                f"These workloads may follow `peers`: {', '.join(peers.WORKLOADS)}."
            )


signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped too
for name, run in list(choose(sys.argv[1:] or PARTS)):
    print(f"\n== {name}", flush=True)
    began = time.monotonic()
    run()
    print(f"({name} took {time.monotonic() - began:.0f} s)", flush=True)
