"""The prefork pool's processes, on billiard, the process library under Celery's own pool.

billiard's `Pool` class is not used: its children share locked queues, so killing one can hang the rest. Here
each child has a socket of its own. Children are spawned, as a fork would copy locks that our threads hold.
"""

import asyncio
import contextlib
import os
import pickle
import signal
import socket
import threading
import time
from collections.abc import Callable
from typing import Any, Self

import billiard
from billiard.util import set_pdeathsig

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_WATCH_SECONDS = 0.1
_EXIT_SECONDS = 2
_HEADER_BYTES = 8


class Channel:
    """Carries objects between a worker and a child of its own, which is why they may be pickled."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    async def open(cls, end: Any) -> Self:
        with contextlib.closing(end):
            return cls(*await asyncio.open_connection(sock=socket.socket(fileno=os.dup(end.fileno()))))

    def send(self, *message: Any) -> None:
        if not self._writer.is_closing():
            body = pickle.dumps(message)
            self._writer.writelines([len(body).to_bytes(_HEADER_BYTES), body])

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            size = int.from_bytes(await self._reader.readexactly(_HEADER_BYTES))
            return pickle.loads(await self._reader.readexactly(size))
        except (EOFError, OSError):
            raise StopAsyncIteration from None

    def close(self) -> None:
        self._writer.transport.abort()


class ChildProcess:
    """Runs `main(end, *arguments)` in a new interpreter; `end` opens its Channel.

    Make it on a thread that outlives it, since Linux ties the child's life to that thread.
    """

    def __init__(self, main: Callable[..., None], *arguments: Any) -> None:
        context = billiard.get_context("spawn")
        self._end, theirs = context.Pipe()
        self._process = context.Process(target=_bootstrap, args=(os.getpid(), theirs, main, arguments))
        # The child inherits the mask, which covers it until it has set its own handlers.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        try:
            self._process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()
        self.pid: int = self._process.pid

    async def connect(self) -> Channel:
        return await Channel.open(self._end)

    @property
    def is_alive(self) -> bool:
        return self._process.exitcode is None

    def kill(self) -> None:
        """With any programs that it has started."""
        if self.is_alive:
            os.kill(self.pid, signal.SIGKILL)
        with contextlib.suppress(ProcessLookupError, PermissionError):  # the group is empty
            os.killpg(self.pid, signal.SIGKILL)

    async def exit_status(self, listening: asyncio.Task[None]) -> int:
        """Waits for the exit. `listening` ends with it, unless a tool's own fork holds the socket."""
        while self.is_alive and not listening.done():
            await asyncio.wait([listening], timeout=_WATCH_SECONDS)
        # One that has closed its socket is of no more use, but may be logging why.
        too_slow = asyncio.get_running_loop().call_later(_EXIT_SECONDS, self.kill)
        while self.is_alive:
            await asyncio.sleep(_WATCH_SECONDS / 20)
        too_slow.cancel()
        self.kill()
        await asyncio.wait([listening], timeout=_WATCH_SECONDS)  # for its last words
        self._process.join()
        return int(self._process.exitcode)


def _die_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_WATCH_SECONDS)
        os._exit(1)

    with contextlib.suppress(OSError):  # only on Linux, where it also ends a tool that holds the GIL
        set_pdeathsig(signal.SIGKILL)
    threading.Thread(target=watch, name="toolq-orphan-watch", daemon=True).start()


def _handle_stop_signals(handler: Any) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, handler)


def _bootstrap(parent: int, end: Any, main: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    os.setsid()
    _die_with(parent)
    # Only the parent decides when a call stops, though systemd signals every process of a service.
    # SIG_IGN would pass on to the programs that tools start.
    _handle_stop_signals(lambda number, frame: None)
    os.register_at_fork(after_in_child=lambda: _handle_stop_signals(signal.SIG_DFL))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    main(end, *arguments)
