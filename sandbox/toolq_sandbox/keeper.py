"""Runs a server for as long as a parent process lives: `keeper.py PARENT_PID LEFTOVER... -- COMMAND...`.

A process that is killed cannot stop its children, so this one watches it. Linux's parent-death signal
would not do: macOS lacks it, it fires when the starting *thread* ends, and it removes no files.
"""

import contextlib
import os
import signal
import subprocess
import sys

_WATCH_SECONDS = 0.05
_STOP_SECONDS = 20


def keep(parent: int, leftovers: list[str], command: list[str]) -> None:
    stop_requests: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, frame: stop_requests.append(number))
    try:
        server = subprocess.Popen(command, close_fds=False)  # it shares the lock on its directory
        while os.getppid() == parent and not stop_requests and server.returncode is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(_WATCH_SECONDS)
        server.terminate()
        try:
            server.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            server.kill()
            server.wait()
    finally:
        for path in leftovers:
            with contextlib.suppress(OSError):
                (os.rmdir if os.path.isdir(path) else os.unlink)(path)


if __name__ == "__main__":
    divider = sys.argv.index("--")
    keep(int(sys.argv[1]), sys.argv[2:divider], sys.argv[divider + 1 :])
