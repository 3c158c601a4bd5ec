"""How each contender's servers and workers are started."""

import secrets
from collections.abc import Callable
from typing import NamedTuple

import httpx

from benchmarks.rig import PYTHON, Rig, find
from tests.support.fleet import TOOLQ
from tests.support.redis_server import free_port

PACKAGE = "benchmarks.contenders"
TOOLQ_APP = f"{PACKAGE}.toolq_app:app"


def _blocked_clients(rig: Rig) -> int:
    return rig.redis.client.info("clients")["blocked_clients"]


def start_toolq(rig: Rig) -> None:
    workload = rig.workload
    if workload.variant == "MCP over HTTP":
        port = free_port()
        rig.environ["BENCH_MCP"] = f"http://127.0.0.1:{port}/mcp"
        rig.start("MCP server", *PYTHON, f"{PACKAGE}.mcp_server", str(port))
        rig.await_port(port)
    for _ in range(workload.workers):
        rig.start("worker", TOOLQ, "worker", TOOLQ_APP, "--concurrency", str(workload.slots))
    slots = ("--concurrency", str(workload.orchestrator_slots)) if workload.orchestrator_slots else ()
    rig.start("orchestrator", TOOLQ, "orchestrator", TOOLQ_APP, *slots)
    if workload.variant in ("HTTP API", "MCP client"):
        port = free_port()
        rig.environ["BENCH_CONSOLE"] = f"http://127.0.0.1:{port}"
        rig.environ["TOOLQ_TOKENS"] = f"bench:start+view+mcp:{secrets.token_hex(16)}"
        rig.start("serve", TOOLQ, "serve", TOOLQ_APP, "--port", str(port))
        rig.await_port(port)
    rig.wait_until(lambda: rig.log().count(" is ready") == workload.workers + 1)


def _start_restate(rig: Rig) -> None:
    program = find("restate-server")
    ingress, admin, fabric, service = (free_port() for _ in range(4))
    settings = {
        "DISABLE_TELEMETRY": "true",
        "INGRESS__BIND_ADDRESS": f"127.0.0.1:{ingress}",
        "ADMIN__BIND_ADDRESS": f"127.0.0.1:{admin}",
        "WORKER__INVOKER__CONCURRENT_INVOCATIONS_LIMIT": "20000",
        # It does not wait for the disk at each write, as Redis with a sync each second does not.
        "LOG_SERVER__ROCKSDB_DISABLE_WAL_FSYNC": "true",
        "BIFROST__LOCAL__ROCKSDB_DISABLE_WAL_FSYNC": "true",
    }
    rig.environ |= {f"RESTATE_{name}": value for name, value in settings.items()}
    rig.environ["BENCH_RESTATE"] = f"http://127.0.0.1:{ingress}"
    options = ["--base-dir", str(rig.directory / "restate"), "--no-logo", "--log-filter", "error"]
    options += ["--listen-mode", "tcp", "--bind-ip", "127.0.0.1", "--bind-port", str(fabric)]
    options += ["--advertised-host", "127.0.0.1", "--default-num-partitions", "2"]  # one for each core
    rig.start("server", program, *options)
    rig.start("service", *PYTHON, f"{PACKAGE}.on_restate", "service", str(service))
    for port in (service, admin, ingress):
        rig.await_port(port)
    deployment = {"uri": f"http://127.0.0.1:{service}"}
    with httpx.Client(trust_env=False, timeout=30) as http:
        rig.wait_until(lambda: http.post(f"http://127.0.0.1:{admin}/deployments", json=deployment).is_success)
        rig.wait_until(lambda: http.post(f"http://127.0.0.1:{ingress}/Bench/ping").is_success)


def _start_taskiq(rig: Rig) -> None:
    options = ("--workers", "1", "--max-async-tasks", "20000", "--log-level", "ERROR")
    rig.start("worker", *PYTHON, "taskiq", "worker", f"{PACKAGE}.on_taskiq:broker", *options)
    rig.wait_until(lambda: _blocked_clients(rig))


def _start_chord(rig: Rig) -> None:
    rig.environ["C_FORCE_ROOT"] = "1"
    worker = ("celery", "-A", f"{PACKAGE}.on_chord", "worker", "-P", "solo", "-l", "error")
    for name in "ab":  # one for each core
        rig.start(
            "worker",
            *PYTHON,
            *worker,
            "-n",
            name,
            "--without-gossip",
            "--without-mingle",
            "--without-heartbeat",
        )
    rig.wait_until(lambda: _blocked_clients(rig) == 2)


def _start_dbos(rig: Rig) -> None:
    """PostgreSQL does not wait for the disk at each commit, as Redis with a sync each second does not."""
    rig.environ["BENCH_POSTGRES_URL"] = rig.start_postgres("-c", "synchronous_commit=off")


def _start_temporal(rig: Rig) -> None:
    port = free_port()
    rig.environ["BENCH_TEMPORAL"] = f"127.0.0.1:{port}"
    options = ("--headless", "--log-level", "never", "--ip", "127.0.0.1", "--port", str(port))
    rig.start("server", find("temporal"), "server", "start-dev", *options)
    rig.wait_until(lambda: "Server:" in rig.log())
    rig.start("worker", *PYTHON, f"{PACKAGE}.on_temporal", "worker")


class Contender(NamedTuple):
    client: str  # a module of benchmarks.contenders, and its arguments
    start: Callable[[Rig], None]
    is_durable: bool  # a run survives the crash of any process


CONTENDERS = {
    "toolq": Contender("on_toolq", start_toolq, True),
    "restate-steps": Contender("on_restate steps", _start_restate, True),
    "restate-calls": Contender("on_restate calls", _start_restate, True),
    "dbos": Contender("on_dbos", _start_dbos, True),
    "temporal": Contender("on_temporal", _start_temporal, True),
    "taskiq": Contender("on_taskiq", _start_taskiq, False),
    "chord": Contender("on_chord", _start_chord, False),
    "in-process": Contender("in_process", lambda rig: None, False),
}
