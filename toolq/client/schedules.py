"""A schedule, and the loop in which every process offers to start its ticks."""

import asyncio
import math
import secrets
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypedDict
from zoneinfo import ZoneInfo

from pydantic_core import to_json

from toolq.client.runs import Run
from toolq.client.starting import Priority, Startable, check_labels, encode_context
from toolq.core.checks import check_type
from toolq.core.claims import NewRun
from toolq.core.payloads import Digest, digest
from toolq.core.records import moment
from toolq.core.redaction import redacted_traceback
from toolq.core.schedules import DeclaredSchedule, ScheduleRecord, StoredSchedule
from toolq.errors import ConfigurationError, InvalidInput, NotFound, ToolqError
from toolq.logs import log
from toolq.store.schedules import ScheduleStore, attend

_LOOKS_PER_LEASE = 5
_ON_TIME_MS = 60_000


class Labels(TypedDict, total=False):
    """What each run of a schedule is started with."""

    conversation: str
    tenant: str
    context: Mapping[str, Any]
    priority: Priority


@dataclass(eq=False, repr=False, kw_only=True)
class Schedule:
    """Made by `app.schedule`."""

    name: str
    target: Startable
    input: Any
    cron: str
    timezone: str
    overlap: bool
    catch_up: bool
    labels: Labels

    def __post_init__(self) -> None:
        try:
            run = self._checked_run()
        except InvalidInput as error:
            raise ConfigurationError(f"Schedule {self.name!r} could not start its run. {error}") from None
        of = f"of schedule {self.name!r}"
        for option in ("overlap", "catch_up"):
            check_type(f"{option} {of}", getattr(self, option), bool)
        try:
            self._zone = ZoneInfo(self.timezone)
        except (KeyError, ValueError, TypeError, OSError):
            raise ConfigurationError(
                f'The timezone {of} must be a name such as "Europe/Berlin", not {self.timezone!r}.'
            ) from None
        from cronsim import CronSimError  # most apps have no schedule

        try:
            self._tick_after(datetime.now().timestamp() * 1000)
        except (CronSimError, StopIteration, AttributeError) as error:
            problem = str(error) if isinstance(error, CronSimError) else "it never comes"
            raise ConfigurationError(f'The cron {of} must look like "0 2 * * *": {problem}.') from None
        said = to_json([self.target.name, self.cron, self.timezone, self.overlap, self.catch_up])
        version = Digest(digest(said, *run))
        self._declared = DeclaredSchedule(version, self.target.name, self.cron, self.timezone, self.overlap)

    def _checked_run(self) -> list[bytes]:
        """Now, and not at the first tick. Gives the input and the labels, as any process would."""
        if unknown := self.labels.keys() - Labels.__annotations__.keys():
            raise InvalidInput(f"There is no option {min(unknown)!r}.")
        labels: dict[str, Any] = dict(self.labels)
        context = encode_context(labels.pop("context", None))
        check_labels(**labels)
        return [self.target._encode_input(self.input), context, to_json(sorted(labels.items()))]

    def __repr__(self) -> str:
        return f"Schedule({self.name!r}, cron={self.cron!r})"

    def _tick_after(self, milliseconds: float) -> float:
        """An hour that the clocks repeat has its ticks once, and one that they skip has them at its end."""
        from cronsim import CronSim

        ticks = (
            tick.timestamp() * 1000
            for tick in CronSim(self.cron, moment(milliseconds).astimezone(self._zone))
        )
        return next(tick for tick in ticks if tick > milliseconds)

    @property
    def _store(self) -> ScheduleStore:
        return ScheduleStore(self.target._client.store(), self.name, self._declared)

    async def _new_run(self, tick: str) -> NewRun:
        await self.target._fetch_tools()
        run = self.target._new_run(self.input, id=f"schedule:{self.name}:{tick}", **self.labels)
        run.record.schedule = self.name
        return run

    async def _attend(self, stored: StoredSchedule, now: float) -> float:
        """Starts the run that is due, if one is. Returns when the next will be."""
        if stored.due and stored.due > now:
            return stored.due
        upcoming, run = self._tick_after(now), None
        if stored.due and (self.catch_up or self._tick_after(now - _ON_TIME_MS) <= now):
            run = await self._new_run(f"{moment(stored.due):%Y%m%dT%H%M%SZ}")
        await self._store.tick(stored.due, upcoming, run)
        return upcoming

    async def fire(self) -> Run:
        """Start a run now, even in a pause. Without `overlap`, raises Conflict while the last one runs."""
        run = await self._new_run(f"by-hand-{secrets.token_hex(6)}")
        await self._store.fire(run)
        return Run(self.target._client, run.record.id)

    async def pause(self) -> bool:
        """Start no more runs until `resume`, whatever is deployed. Returns False if it was paused already."""
        return await self._store.set_paused(True)

    async def resume(self) -> bool:
        """Go on from the next tick. Those that were missed meanwhile are not made up."""
        return await self._store.set_paused(False)

    async def record(self) -> ScheduleRecord:
        for record in (await self.target._client.store().status()).schedules:
            if record.name == self.name:
                return record
        raise NotFound(f"No worker or orchestrator has had the schedule {self.name!r} yet; start one.")


async def start_due_runs(schedules: Mapping[str, Schedule], *, is_starting: bool = False) -> float:
    """Returns the seconds until the next tick."""
    if not schedules:
        return math.inf
    store = next(iter(schedules.values())).target._client.store()
    attended = await attend(store, {name: each._declared for name, each in schedules.items()}, is_starting)
    soonest = math.inf
    for stored in attended.schedules:
        try:
            soonest = min(soonest, await schedules[stored.name]._attend(stored, attended.now))
        except Exception as error:  # it stays due, and holds up no other
            cause = str(error) if isinstance(error, ToolqError) else redacted_traceback(error)
            log.error("A schedule's run could not be started", schedule=stored.name, cause=cause)
    return (soonest - attended.now) / 1000


def keeper_of(schedules: Mapping[str, Schedule]) -> Callable[[], Coroutine[Any, Any, None]] | None:
    """What a worker or an orchestrator runs for as long as it lives."""

    async def keep() -> None:
        lease, is_starting = next(iter(schedules.values())).target._client.settings.lease_seconds, True
        while True:
            pause = lease / _LOOKS_PER_LEASE
            try:
                pause = min(pause, await start_due_runs(schedules, is_starting=is_starting))
                is_starting = False
            except ToolqError as error:
                log.warning("Could not look at the schedules; trying on", cause=str(error))
            await asyncio.sleep(pause)

    return keep if schedules else None
