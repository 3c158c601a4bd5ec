"""What a call costs Redis, and what waiting for the disk costs a call."""

from benchmarks.meters import medians
from benchmarks.peers import WORKLOADS
from benchmarks.rig import REDIS


def main() -> None:
    busy, single, long = (WORKLOADS[name] for name in ("throughput", "latency", "long"))
    calls = busy.total_calls
    print(f"{'appendfsync':<13}{'calls/s':>9}{'ms a run':>10}{'Redis µs a call':>17}{'bytes a call':>14}")
    for fsync in ("everysec", "always"):
        loaded, alone = medians(busy, single, fsync=fsync)
        print(
            f"{fsync:<13}{calls / loaded.seconds:>9,.0f}{alone.median_run_seconds * 1000:>10.1f}"
            f"{loaded.cpu[REDIS] / calls * 1e6:>17.0f}{loaded.redis_bytes / calls:>14,.0f}"
        )
    results = long.total_calls * long.size
    print(f"\nThe long workload stores {medians(long)[0].redis_bytes / results:.2f} times its results.")
