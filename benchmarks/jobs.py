"""`tool.start` to its result, through each interface: one job at a time, and 200 at once."""

from benchmarks.meters import medians
from benchmarks.workload import Workload


def main(jobs: int = 6000) -> None:
    print(f"{'':<10}{'jobs/s':>9}{'ms a job':>10}")
    for interface in ("await", "blocking", "HTTP API"):
        loaded, alone = medians(
            Workload(runs=jobs, variant=interface, shape="job"),
            Workload(runs=jobs // 20, at_once=1, variant=interface, shape="job"),
        )
        print(
            f"{interface:<10}{jobs / loaded.seconds:>9,.0f}{alone.median_run_seconds * 1000:>10.2f}",
            flush=True,
        )
