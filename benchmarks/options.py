"""Variables that shorten a run: `make bench ARGS="peers office" BENCH_ROUNDS=1 BENCH_ONLY=toolq,taskiq`."""

import os

ROUNDS = int(os.environ.get("BENCH_ROUNDS", 3))
# Contenders in `peers`, or the first words of rows in `features`.
ONLY = [name for name in os.environ.get("BENCH_ONLY", "").split(",") if name]
# A share of the usual runs in `peers`, `features` and `capacity`.
SCALE = float(os.environ.get("BENCH_SCALE", 1))
ARE_USUAL = (ROUNDS, ONLY, SCALE) == (3, [], 1)


def scaled(runs: int) -> int:
    return max(round(runs * SCALE), 1)
