"""A Redis of a test's own, on loopback."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import time

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

# Below the ports of outgoing connections, one of which could take a server's before it starts or restarts.
_PORTS = iter(random.Random().sample(range(20_000, 32_000), 12_000))


def free_port():
    for port in _PORTS:
        with contextlib.suppress(OSError), socket.socket() as listener:
            listener.bind(("127.0.0.1", port))
            return port
    raise AssertionError("No port is free.")


def server_binary():
    from toolq_sandbox.server import find_binary

    return find_binary()


class RedisServer:
    """It has an append-only file, as toolq demands, unless `options` say otherwise."""

    def __init__(self, directory, *options, password=None):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory, self.port = directory, free_port()
        self.options = [*options, *(["--requirepass", password] if password else [])]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis("127.0.0.1", self.port, password=password, retry=Retry(NoBackoff(), 0))
        self.process = None

    def command(self):
        base = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(self.directory), "--save", ""]
        return [server_binary(), *base, "--appendonly", "yes", "--appendfsync", "no", *self.options]

    def start(self):
        with open(self.directory / "log", "a") as log:
            began_at = log.tell()
            self.process = subprocess.Popen(self.command(), stdout=log, stderr=log, process_group=0)
        deadline = time.monotonic() + 20
        while True:
            try:
                self.client.ping()
                return self
            except redis.ConnectionError:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    said = (self.directory / "log").read_bytes()[began_at:].decode()
                    if "truncated file is not the last" in said:  # it has mended the file, and exited
                        return self.start()
                    raise AssertionError(said) from None
                time.sleep(0.01)

    def kill(self):
        """Also the child that rewrites its file, which would keep its connections open."""
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.client.close()
        self.kill()
