"""A process that takes jobs: it consumes, renews leases, does upkeep, and drains on request."""

import asyncio
import contextlib
import functools
import itertools
import math
import os
import secrets
import socket
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, Protocol

from toolq.core.redaction import redact, redacted_traceback
from toolq.core.status import ProcessStatus
from toolq.errors import ConfigurationError, ToolqError
from toolq.logs import log
from toolq.queue.consumer import Consumer, check_celery
from toolq.queue.intake import Intake, Slots, Source
from toolq.runtime.archiving import archiving
from toolq.runtime.heartbeat import Heartbeat
from toolq.runtime.job import Job, Stopped
from toolq.runtime.probes import serve_probes
from toolq.runtime.threads import wait_on
from toolq.runtime.wire import check_aiohttp
from toolq.settings import Settings
from toolq.store.jobs import JobStore
from toolq.store.keyring import warn_of_unfinished
from toolq.store.migration import KeyedTool, migrate_if_older

_UPKEEPS_PER_LEASE = 20

Handler = Callable[[Job], Awaitable[None]]


@dataclass
class Offer:
    """What a role takes, and what it tells the store of its code."""

    sources: Sequence[tuple[Sequence[str], Sequence[Slots], Handler]]  # lanes, and what their jobs need
    slots: Slots
    queues: Sequence[str]
    tools: Sequence[str] = ()
    rules: Mapping[str, Any] = field(default_factory=dict)
    hooks: Mapping[str, bool] = field(default_factory=dict)
    listings: Mapping[str, bytes] = field(default_factory=dict)
    keep_schedules: Callable[[], Coroutine[Any, Any, None]] | None = None


class Role(Protocol):
    """The orchestrator or the worker."""

    name: str

    @property
    def tools(self) -> Mapping[str, KeyedTool]: ...

    async def start(self, process: "Process") -> Offer: ...

    async def stop(self) -> None: ...


class Process:
    """Use it as an async context manager. Leaving hands back what may be repeated and awaits the rest."""

    def __init__(
        self,
        app_name: str,
        settings: Settings,
        roles: Sequence[Role],
        *,
        probes: tuple[str, int] | None = None,
        exit_when_stuck: bool = False,
    ) -> None:
        self.role = "+".join(role.name for role in roles)
        self._nonce = secrets.token_hex(4)
        self.name = f"{self.role}-{socket.gethostname()}-{os.getpid()}-{self._nonce[:4]}"
        self.settings = settings
        self.is_draining = self.has_failed = self._is_deaf = False
        self.must_stop = asyncio.Event()  # set by a signal, by remote control, or by a role that cannot go on
        self._app_name, self._roles, self._probes = app_name, roles, probes
        self._exit_when_stuck = exit_when_stuck
        self.overdue: dict[str, asyncio.Task[None]] = {}  # by token: attempts that run on, and hold no slot
        self._jobs: dict[str, Job] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._numbers = itertools.count()
        self._version, self._key_ids = version("toolq"), tuple(settings.keys_by_id)
        self._exits = contextlib.AsyncExitStack()

    def _open_store(self) -> JobStore:
        store = JobStore(self._app_name, self.settings, self.name)
        store.link.patience = math.inf  # an outcome in hand outlasts any outage
        return store

    async def __aenter__(self) -> "Process":
        async with self._exits as exits:
            await self._start(exits)
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exits.aclose()

    async def _start(self, exits: contextlib.AsyncExitStack) -> None:
        check_celery()
        await check_aiohttp()
        loop, lease = asyncio.get_running_loop(), self.settings.lease_seconds
        store = self.store = self._open_store()
        exits.push_async_callback(store.close)
        store.link.patience, store.link.takes_jobs = self.settings.redis_patience_seconds, True
        await migrate_if_older(store, self._app_name, self._roles[0].tools)
        await store.upkeep()
        assert store.link.identity
        warn_of_unfinished(store.link.identity.keyring, self._key_ids)
        store.link.patience = math.inf
        if self.settings.archive_url:
            await exits.enter_async_context(archiving(self._app_name, self.settings))

        self._offers = []
        for role in self._roles:
            self._offers.append(await role.start(self))
            exits.push_async_callback(role.stop)
        rules = {name: rule for offer in self._offers for name, rule in offer.rules.items()}
        hooks = {name: has for offer in self._offers for name, has in offer.hooks.items()}
        listings = {name: tools for offer in self._offers for name, tools in offer.listings.items()}
        await store.declare(rules, hooks, listings)
        store.inbox.on_revoked = self._revoke
        await store.inbox.wait_for_first_try()

        self._intake = Intake(stuck_after=max(lease / 5, 1))
        sources = [
            Source(lanes, slots, self._starter(handle))
            for offer in self._offers
            for lanes, slots, handle in offer.sources
        ]
        self._serves = [f"lane:{lane}" for source in sources for lane in source.lanes]
        self._serves += [f"tool:{tool}" for offer in self._offers for tool in offer.tools]
        await store.heartbeat([], *self._describe())
        exits.push_async_callback(self._sign_off)
        self._tick()
        exits.callback(lambda: self._ticker.cancel())
        exits.callback(loop.create_task(self._keep_up()).cancel)
        if keep_schedules := self._offers[0].keep_schedules:
            exits.callback(loop.create_task(keep_schedules()).cancel)
        self._heartbeat = Heartbeat(
            self._open_store,
            self.settings,
            self._intake,
            self._jobs,
            self._describe,
            self._revoke,
            self._exit_when_stuck,
        )
        exits.callback(self._heartbeat.thread.stop)

        def on_consumer_exit(has_failed: bool) -> None:
            self.has_failed |= has_failed
            loop.call_soon_threadsafe(self.must_stop.set)

        self._consumer = Consumer(store.link, self.name, self._intake, sources, on_consumer_exit)
        exits.push_async_callback(self._drain)
        exits.callback(loop.create_task(self._watch_the_consumer()).cancel)
        store.link.on_moved.append(self._consumer.reconnect)
        if self._probes:  # served beside the heartbeat, so that a busy loop does not look dead
            checks = {b"/live": lambda: not self._heartbeat.is_stuck, b"/ready": self.is_ready}
            await asyncio.to_thread(wait_on, self._heartbeat.thread.loop, serve_probes(*self._probes, checks))

    def _is_renewing(self) -> bool:
        return time.monotonic() - self._heartbeat.last_renewed < self.settings.lease_seconds / 2

    def is_ready(self) -> bool:
        return self._is_renewing() and self._consumer.deaf_since is None and not self.is_draining

    async def _watch_the_consumer(self) -> None:
        """A process that reaches Redis but cannot consume must not pass for one that serves its queues."""
        suspect_since = None
        while True:
            await asyncio.sleep(self.settings.lease_seconds / 2)
            deaf_since = self._consumer.deaf_since if self._is_renewing() else None
            is_deaf = deaf_since is not None and deaf_since == suspect_since
            if is_deaf and not self._is_deaf:
                log.error("Cannot take jobs from Redis; trying on", cause=redact(self._consumer.last_error))
            self._is_deaf, suspect_since = is_deaf, deaf_since

    def _describe(self) -> tuple[Sequence[str], ProcessStatus, bool]:
        status = ProcessStatus(
            name=self.name,
            role=self.role,
            queues=[queue for offer in self._offers for queue in offer.queues],
            slots=sum(offer.slots.limit for offer in self._offers),
            busy=len(self._jobs),
            draining=self.is_draining,
            version=self._version,
            keys=self._key_ids,
        )
        serves = () if self.is_draining or self._is_deaf else self._serves
        return serves, status, self.store.inbox.is_subscribed

    def _tick(self) -> None:
        self._intake.tick()
        self._ticker = self._intake.loop.call_later(
            self.settings.lease_seconds / _UPKEEPS_PER_LEASE, self._tick
        )

    async def _keep_up(self) -> None:
        loop, longest = asyncio.get_running_loop(), self.settings.lease_seconds / _UPKEEPS_PER_LEASE
        due = asyncio.Event()
        alarm: asyncio.TimerHandle | None = None

        def ring_within(delay: float) -> None:
            nonlocal alarm
            if alarm is None or loop.time() + delay < alarm.when():
                if alarm:
                    alarm.cancel()
                alarm = loop.call_later(max(delay, 0.001), due.set)

        self.store.link.on_timer = ring_within
        while True:
            alarm = None
            due.clear()
            ring_within(longest)
            try:
                ring_within(await self.store.upkeep())
            except ToolqError as error:
                log.error("Upkeep failed", cause=str(error))
                # A newer format, or a key that it lacks: every job it took would be delayed.
                if isinstance(error, ConfigurationError):
                    self.has_failed = True
                    return self.must_stop.set()
            await due.wait()

    def _starter(self, handle: Handler) -> Callable[[Source, str, str], None]:
        async def run(source: Source, job: Job) -> None:
            try:
                await handle(job)
            except Exception as error:  # its lease lapses, and upkeep takes it from there
                log.error("A job failed inside toolq", job=job.id, traceback=redacted_traceback(error))
            finally:
                del self._jobs[job.token], self._tasks[job.token]
                self._intake.free(source)

        def start(source: Source, job_id: str, name: str) -> None:
            job = Job(job_id, name, f"{self._nonce}{next(self._numbers):x}")
            job.lend_slot = functools.partial(self._intake.lend, source)
            self._jobs[job.token] = job
            self._tasks[job.token] = asyncio.Task(run(source, job), loop=self._intake.loop)

        return start

    def _revoke(self, token: str) -> None:
        if job := self._jobs.get(token):
            job.stop(Stopped.REVOKED)
        elif token not in self.overdue:
            self.store.forget_attempt(token)

    async def _drain(self) -> None:
        self.is_draining, self._intake.is_open = True, False
        for job in self._jobs.values():
            job.stop(Stopped.SHUTDOWN)
        await asyncio.to_thread(self._consumer.stop)
        while self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=self.settings.lease_seconds)
            # If Redis is away, a lapsed lease does as well as a hand-back: only writes and claims wait.
            if all(job.is_leased and job.is_repeatable for job in self._jobs.values()):
                for task in self._tasks.values():
                    task.cancel()

    async def _sign_off(self) -> None:
        with contextlib.suppress(TimeoutError, ToolqError):
            await asyncio.wait_for(self.store.sign_off(), self.store.link.timeout)
