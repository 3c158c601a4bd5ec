"""Follows a batch's runs to their results."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar, cast

from toolq.client.batch.items import BatchResult, ItemState
from toolq.client.client import Client
from toolq.client.runs import Run
from toolq.core.records import RunRecord, read_answer
from toolq.errors import NotFound, Unavailable
from toolq.logs import log
from toolq.store.batches import BatchStore

T = TypeVar("T")

_LOOKS_PER_LEASE = 10


@dataclass(frozen=True, slots=True)
class SetAside:
    """An item whose run waits for something outside. It is taken up when its result is next in order."""

    id: str
    run_id: str


class Follower:
    def __init__(self, client: Client, batch: str) -> None:
        self._client, self._batch = client, batch
        self._interval = client.settings.lease_seconds / _LOOKS_PER_LEASE
        self._last_warning = ""

    @property
    def store(self) -> BatchStore:
        return BatchStore(self._client.store(), self._batch)

    def _warn(self, sentence: str) -> None:
        """Once, and not once for each run in flight."""
        if sentence != self._last_warning:
            self._last_warning = sentence
            log.warning(sentence, batch=self._batch)

    async def patiently(self, request: Callable[[], Awaitable[T]]) -> T:
        """A batch that has begun outlasts an outage of Redis or the archive."""
        while True:
            try:
                return await request()
            except Unavailable as error:
                self._warn(f"The batch waits. {error}")
                await asyncio.sleep(self._interval)

    async def _look(self, run_id: str) -> RunRecord:
        """The run's record once it has ended, or else after an interval."""
        store = self._client.store()
        with store.watch(run_id) as watch:
            outcome = await store.await_end(run_id)
            if not (outcome and outcome.record.ended):
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(self._interval):
                        await watch.next()
        return await store.run(run_id)

    async def _output(self, run_id: str) -> str | None:
        """As the model wrote it: the record's has been through floats."""
        outcome = await self._client.store().await_end(run_id)
        return read_answer(outcome)[1] if outcome else None

    async def follow(self, id: str, run_id: str, *, may_set_aside: bool) -> BatchResult | SetAside:
        """The result's `output` is still JSON text, as the agent's type may not survive the spool."""
        try:
            while not (run := await self.patiently(lambda: self._look(run_id))).ended_at:
                if run.stalled:
                    self._warn(run.stalled)
                elif run.waiting and run.waiting.reason.is_outside:
                    if may_set_aside:  # it loads nothing, so it gives up its place
                        await self.patiently(lambda: self.store.count_tokens(run_id))
                        return SetAside(id, run_id)
                    self._warn(
                        f"The next result waits for call {run.waiting.call_id} ({run.waiting.reason})."
                    )
            calls = await self.patiently(Run(self._client, run_id).calls)
            output = None if run.output is None else await self.patiently(lambda: self._output(run_id))
        except NotFound:
            return await self._expired(id, run_id)
        error = run.error or (run.reason and f"It was {run.reason}.")
        return BatchResult(id, cast(ItemState, run.state.value), error, run.text, output, run, calls)

    async def _expired(self, id: str, run_id: str) -> BatchResult:
        _, (entry,) = await self.patiently(lambda: self.store.entries([run_id]))
        state = entry.state.value if entry and entry.state in ("succeeded", "cancelled") else "failed"
        return BatchResult(id, cast(ItemState, state), "Its run has expired, and is not started again.")
