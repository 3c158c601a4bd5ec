"""A Redis and a stand-in model of one measurement's own, and the processes that it starts beside them."""

import contextlib
import glob
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

from benchmarks.workload import Workload, as_environ
from tests.support.fleet import ROOT
from tests.support.postgres import PostgresServer
from tests.support.redis_cluster import RedisCluster
from tests.support.redis_server import RedisServer, free_port

PYTHON = (sys.executable, "-m")

MODEL, REDIS, POSTGRES = "model", "Redis", "PostgreSQL"
_HASH_TAG = "bench"
# Whatever the shell says in these, a contender keeps to its defaults, to loopback and to cached bytecode.
_FOREIGN = ("TOOLQ_", "RESTATE_", "LANGSMITH_", "LANGCHAIN_", "OTEL_", "PYTHONDONTWRITEBYTECODE")


class NotInstalled(Exception):
    pass


def find(program: str, *patterns: str) -> str:
    found = shutil.which(program) or next((path for pattern in patterns for path in glob.glob(pattern)), None)
    if not found:
        raise NotInstalled(f"`{program}` is not on PATH")
    return found


class Rig(contextlib.ExitStack):
    def __init__(self, workloads: Sequence[Workload], fsync: str = "everysec") -> None:
        super().__init__()
        self.workload = workloads[0]
        self.environ = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN)}
        self.environ |= as_environ(workloads)
        self._fsync = fsync
        self._roles: dict[str, list[psutil.Process]] = defaultdict(list)

    def __enter__(self) -> "Rig":
        try:
            self.directory = Path(self.enter_context(tempfile.TemporaryDirectory()))
            self._log = self.enter_context((self.directory / "log").open("a"))
            self._start_store()
            self._start_model()
        except BaseException:
            self.close()
            raise
        return self

    def _start_store(self) -> None:
        place, options = self.directory / "redis", ("--appendfsync", self._fsync)
        if self.workload.store == "cluster":
            cluster = self.enter_context(RedisCluster(place, *options, replicas=False))
            self.redis, url = cluster.primary(_HASH_TAG), f"{cluster.url}?hash_tag={_HASH_TAG}"
        else:
            self.redis = self.enter_context(RedisServer(place, *options))
            url = self.redis.url
        self.environ["TOOLQ_REDIS_URL"] = url
        self._roles[REDIS].append(psutil.Process(self.redis.process.pid))
        if self.workload.store == "encrypted":
            self.environ["TOOLQ_ENCRYPTION_KEYS"] = secrets.token_urlsafe(32) + "="
        if self.workload.store == "archived":
            self.environ |= {"TOOLQ_ARCHIVE_URL": self.start_postgres(), "TOOLQ_ARCHIVE_AFTER_SECONDS": "0"}

    def _start_model(self) -> None:
        port = free_port()
        self.environ |= dict.fromkeys(["ANTHROPIC_API_KEY", "OPENAI_API_KEY"], "none")
        self.environ["ANTHROPIC_BASE_URL"] = f"http://127.0.0.1:{port}"
        self.environ["OPENAI_BASE_URL"] = f"http://127.0.0.1:{port}/v1"
        self.start(MODEL, *PYTHON, "benchmarks.model", str(port))
        self.await_port(port)

    def start_postgres(self, *options: str) -> str:
        find("initdb", "/usr/lib/postgresql/*/bin/initdb")
        server = self.enter_context(PostgresServer(*options))
        self._roles[POSTGRES].append(psutil.Process(server.process.pid))
        return server.url()

    def start(self, role: str, *command: str, **options: object) -> subprocess.Popen[str]:
        defaults = {"stdout": self._log, "stderr": self._log, "cwd": ROOT, "env": self.environ}
        process = subprocess.Popen(command, **defaults | options, text=True, start_new_session=True)
        self._roles[role].append(psutil.Process(process.pid))

        @self.callback
        def kill() -> None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

        return process

    def log(self) -> str:
        return (self.directory / "log").read_text()

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + 60
        while not condition():
            if time.monotonic() > deadline:
                raise RuntimeError(f"A server did not start:\n{self.log()[-2000:]}")
            time.sleep(0.05)

    def await_port(self, port: int) -> None:
        def is_open() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        self.wait_until(is_open)

    def families(self) -> dict[str, list[psutil.Process]]:
        """Each role's processes, with the children that they have now."""
        return {
            role: [member for parent in parents for member in (parent, *parent.children(recursive=True))]
            for role, parents in self._roles.items()
        }

    def cpu_seconds(self) -> dict[str, float]:
        """So far, for each role. A child that has ended is counted in its parent's times."""
        return {
            role: total(family, lambda process: sum(process.cpu_times()[:4]))
            for role, family in self.families().items()
        }


def total(processes: list[psutil.Process], read: Callable[[psutil.Process], float]) -> float:
    amount = 0.0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            amount += read(process)
    return amount


def memory_mb(processes: list[psutil.Process]) -> float:
    return total(processes, lambda process: process.memory_info().rss) / 2**20
