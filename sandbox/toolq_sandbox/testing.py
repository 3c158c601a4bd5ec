"""An app on a Redis and a scripted model of its own, for its tests. The `toolq` fixture makes these."""

import contextlib
import tempfile
import time
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

from toolq import App, CallRecord, CallState, RunRecord, RunState, blocking
from toolq.client.schedules import start_due_runs
from toolq.core.states import WaitReason
from toolq.settings import read_settings
from toolq_sandbox.model import Reply, ScriptedModel
from toolq_sandbox.model.server import Responder
from toolq_sandbox.server import EmbeddedRedis
from toolq_sandbox.stack import Stack

# Waits that only the test can end, and waits behind those.
_HELD = {
    WaitReason.WEBHOOK,
    WaitReason.DELAY,
    WaitReason.STEPS,
    WaitReason.UNDO,
    WaitReason.KEY,
    WaitReason.EARLIER_CALL,
    *(each for each in WaitReason if each.needs_person),
}
# Waits that end by themselves, and waits behind those. `settle` sits them out, and `advance` skips them.
_TIMED = {
    WaitReason.RETRY,
    WaitReason.POLL,
    WaitReason.RECONCILE,
    WaitReason.RATE,
    WaitReason.THROTTLE,
    WaitReason.LIMIT,
}
_POLL_SECONDS = 0.01
_Records = list[tuple[RunRecord, list[CallRecord]]]


class Sandbox:
    """As a context manager, runs `app` in this process on an empty Redis, against `model`, without backoff.

    `script` is the model's replies, in order. Keywords override the app's settings meanwhile.
    The methods block, and work in sync and async tests alike.
    """

    def __init__(self, app: App, *script: Reply | Responder, **settings: Any) -> None:
        self.app, self.model = app, ScriptedModel()
        self.model.script(*script)
        self._settings = {"backoff_seconds": 0, "model_patience_seconds": 1, **settings}

    def __enter__(self) -> Self:
        app = self.app
        with contextlib.ExitStack() as exits:
            directory = exits.enter_context(tempfile.TemporaryDirectory(prefix="toolq-"))
            redis = exits.enter_context(EmbeddedRedis(Path(directory)))
            exits.callback(setattr, app._client, "given_settings", app._client.given_settings)
            # A loop that outlives the test would call a server that is gone.
            exits.callback(app._client.abandon)
            app.settings = read_settings(
                **app.settings.model_dump()
                | {"archive_url": None}
                | self._settings
                | {"redis_url": redis.url}
            )
            exits.enter_context(self.model)
            exits.enter_context(Stack(app, self.model.environ, stand_in=True))
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def calls(self, tool: str | None = None) -> list[CallRecord]:
        """Every call made so far, or those of one tool, in order. A run's steps and sub-agents follow it."""
        return [call for _, calls in blocking(self._records()) for call in calls if tool in (None, call.tool)]

    def settle(self, timeout: float = 30) -> None:
        """Wait until each run has ended or waits for a person, a webhook or a date, and hooks have run."""
        self._come_to_rest(_HELD, timeout)

    def _come_to_rest(self, waits: set[WaitReason], timeout: float = 30) -> _Records:
        deadline, before = time.monotonic() + timeout, None
        while True:
            records = blocking(self._records())
            busy = [run for run, calls in records if _is_busy(run, calls, waits)]
            if not busy and records == before:  # twice, since the records are not read at one instant
                return records
            if busy and time.monotonic() > deadline:
                wait = busy[0].waiting
                doing = f"it waits for {wait.reason.words}" if wait else "a hook has not succeeded"
                doing += f" ({wait.last_error})" if wait and wait.last_error else ""
                raise TimeoutError(f"Run {busy[0].id} has not settled after {timeout:g} s: {doing}.")
            before = records
            time.sleep(_POLL_SECONDS)

    def advance(self, by: float | timedelta) -> None:
        """Move toolq's clock on, stopping at each timer and tick on the way for the app to do what is due.

        Delays, schedules, retries, polls and expiries follow that clock. `datetime.now()` does not.
        """
        left = by.total_seconds() if isinstance(by, timedelta) else by
        while True:
            quiet = blocking(self._quiet_seconds(self._come_to_rest(_HELD | _TIMED)))
            if quiet > 0 and left <= 0:
                return
            if quiet > 0:
                blocking(self._skip(min(left, quiet)))
                left -= min(left, quiet)

    async def _quiet_seconds(self, at_rest: _Records) -> float:
        """The time to the next timer or tick. It is 0 if the app has moved since it was at rest."""
        seconds = await self._start_what_is_due()
        return seconds if await self._records() == at_rest else 0

    async def _skip(self, seconds: float) -> None:
        await self.app._client.store().skip_ahead(seconds)
        await self._start_what_is_due()

    async def _start_what_is_due(self) -> float:
        return min(await start_due_runs(self.app.schedules), await self.app._client.store().upkeep())

    async def _records(self) -> _Records:
        page = await self.app.runs(limit=500)
        runs = page.runs
        while page.next:
            page = await self.app.runs(limit=500, before=page.next)
            runs += page.runs
        trees = [[root, *await self.app.run(root.id).descendants()] for root in reversed(runs)]
        return [(run, await self.app.run(run.id).calls()) for tree in trees for run in tree]


def _is_busy(run: RunRecord, calls: list[CallRecord], waits: set[WaitReason]) -> bool:
    if run.pending_hooks or (run.state is RunState.RUNNING and not any(call.waiting_for for call in calls)):
        return True
    active = (CallState.QUEUED, CallState.RUNNING, CallState.WAITING)
    return run.state is not RunState.QUEUED and any(
        call.state in active and call.waiting_for not in waits for call in calls
    )
