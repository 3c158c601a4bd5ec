"""A Celery worker on a thread, whose channels hand each message to the intake."""

import contextlib
import logging
import socket
import threading
import time
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import kombu
from celery import bootsteps
from celery.exceptions import WorkerShutdown
from celery.worker import WorkController, loops
from celery.worker.consumer import Consumer as StockConsumer
from kombu.asynchronous import get_event_loop, set_event_loop

from toolq.core.libraries import relying_on
from toolq.queue.celery_app import PrivateCelery
from toolq.queue.intake import Intake, Source
from toolq.queue.transport import check_kombu, open_connection
from toolq.store.base import queue_key
from toolq.store.link import Link

_hub_lock = threading.Lock()


def check_celery() -> None:
    check_kombu()
    with relying_on("celery", "take jobs"):
        hooks = ("on_ready", "on_connection_error_after_connected", "ensure_connected")
        attrgetter(*hooks)(StockConsumer)
        attrgetter("asynloop")(loops)
        own = kombu.Connection()  # which is never opened
        if PrivateCelery(lambda: own).connection_for_read() is not own:
            raise RuntimeError("it makes connections of its own")


def _queue(name: str) -> kombu.Queue:
    return kombu.Queue(name, routing_key=name, no_declare=True, no_ack=True)


class _OutageFilter(logging.Filter):
    """The store reports an outage once, in a sentence. Celery would add a traceback for each try."""

    def filter(self, record: logging.LogRecord) -> bool:
        return record.threadName != "toolq-consumer" or record.levelno > logging.WARNING


logging.getLogger("celery.worker.consumer.consumer").addFilter(_OutageFilter())


class Consumer:
    def __init__(
        self,
        link: Link,
        name: str,
        intake: Intake,
        sources: Sequence[Source],
        on_exit: Callable[[bool], None],
    ) -> None:
        self.deaf_since: float | None = time.monotonic()
        self.last_error = ""
        self._intake, self._on_exit, self._pause = intake, on_exit, link.pause
        self._stopping, self._timeout = threading.Event(), link.timeout
        # Before kombu 5.7, `call_soon` does not interrupt the hub's poll.
        self._bell, self._bell_pull = socket.socketpair()
        self._bell_pull.setblocking(False)
        self._groups = [[queue_key(link.address.prefix, lane) for lane in source.lanes] for source in sources]
        self._sources = {
            q: source for source, queues in zip(sources, self._groups, strict=True) for q in queues
        }

        celery = PrivateCelery(
            lambda: open_connection(link.address, link.timeout, 2 * link.pause, intake, self._sources)
        )
        celery.conf.update(
            task_queues=list(map(_queue, self._groups[0])), task_default_queue=self._groups[0][0]
        )
        celery.steps["consumer"].add(self._further_channels())
        with _hub_lock:  # Celery keeps its hub in a global, which the application's own worker may be using
            theirs = get_event_loop()
            set_event_loop(None)
            try:
                self._worker = WorkController(
                    app=celery,
                    hostname=f"toolq@{name}",
                    pool_cls="solo",  # jobs never enter it, so it answers pings however busy we are
                    concurrency=1,
                    consumer_cls=self._consumer_class(),
                    without_gossip=True,
                    without_mingle=True,
                    without_heartbeat=True,
                )
            finally:
                set_event_loop(theirs)
        self._hub = self._worker.hub
        intake.wake_consumer = self._wake
        self._thread = threading.Thread(target=self._run, name="toolq-consumer", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        try:
            self._worker.start()
        finally:
            self._bell_pull.close()
            self._bell.close()
            self._on_exit(bool(self._worker.exitcode))

    def _wake(self) -> None:
        with contextlib.suppress(OSError):  # it is ringing already, or the consumer has ended
            self._bell_pull.send(b"!")

    def _consumer_class(self) -> type:
        owner = self

        class JobConsumer(StockConsumer):  # type: ignore[misc]
            def loop(self, *arguments: Any) -> None:
                self.hub.add_reader(owner._bell, owner._bell.recv, 4096)
                watch = self.hub.call_repeatedly(owner._timeout, self.check_pops)
                try:
                    loops.asynloop(*arguments)
                finally:
                    watch.cancel()
                    owner.deaf_since = owner.deaf_since or time.monotonic()

            def check_pops(self) -> None:
                for channel in self.connection.transport.channels:
                    channel.check_pop()

            def on_ready(self) -> None:
                owner.deaf_since = None
                if owner._stopping.is_set():
                    raise WorkerShutdown(0)

            def on_connection_error_after_connected(self, error: Exception) -> None:
                owner.last_error = str(error)
                super().on_connection_error_after_connected(error)

            def ensure_connected(self, connection: Any) -> Any:
                """Celery's own backoff grows past a lease."""
                passing = (*self.connection_errors, *self.channel_errors, kombu.exceptions.OperationalError)
                if self.restart_count > 0:  # a demoted server takes connections, and refuses every pop
                    owner._stopping.wait(owner._pause)
                while not owner._stopping.is_set():
                    try:
                        connection.connect()
                    except passing as error:
                        owner.last_error = str(error)
                        owner._stopping.wait(owner._pause)
                    else:
                        return connection
                raise WorkerShutdown(0)

        return JobConsumer

    def _further_channels(self) -> type:
        groups = self._groups[1:]

        class FurtherChannels(bootsteps.StartStopStep):  # type: ignore[misc]
            """So that a pop which waits for one kind of slot never delays another kind."""

            requires = ("celery.worker.consumer.tasks:Tasks",)

            def start(self, consumer: Any) -> None:
                for queues in groups:
                    kombu.Consumer(consumer.connection.channel(), list(map(_queue, queues))).consume()

        return FurtherChannels

    def _raise_in_hub(self, error: BaseException) -> None:
        def throw() -> None:
            if self.deaf_since is None:  # a hub also runs what is left as it closes
                raise error

        self._hub.call_soon(throw)
        self._wake()

    def reconnect(self) -> None:
        self._raise_in_hub(ConnectionResetError("the master may have changed"))

    def stop(self) -> None:
        """Blocks until the last pop has returned."""
        self._stopping.set()
        if self._thread.is_alive():
            self._raise_in_hub(WorkerShutdown(0))
            self._thread.join(timeout=10)
