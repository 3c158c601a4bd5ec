"""What an attempt lends to its tool, which may use it from any thread.

Workers collect seldom, so references run one way: from an attempt to its clients, from those to the `Call`
that credentials are given, and from that to its progress and steps.
"""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import httpx

from toolq import Agent, App, Call, Service
from toolq.core.call import Delay
from toolq.core.claims import CallClaim, Liberty
from toolq.declare.tools.tool import AnyTool
from toolq.runtime.job import Job
from toolq.runtime.permits import Permit
from toolq.store.jobs import JobStore
from toolq_worker.effects import REPEATED_IN_STEPS, DirectCall, Effects
from toolq_worker.http.exchanges import Connections, Exchanges
from toolq_worker.http.pacing import Waits
from toolq_worker.http.transport import Trail
from toolq_worker.invoking import Threads
from toolq_worker.progress import Progress
from toolq_worker.steps import Stepper


@dataclass(frozen=True, slots=True)
class Workshop:
    """What all attempts in a process share."""

    app: App
    store: JobStore
    threads: Threads
    connections: Connections
    loop: asyncio.AbstractEventLoop
    linger: float  # how long a function waits in place for a step


class CallRuntime:
    """How far an attempt has got, and what its `Call` can do."""

    __slots__ = ("claim", "effects", "has_begun", "job", "progress", "shop", "stepper")

    def __init__(self, shop: Workshop, job: Job, claim: CallClaim, effects: Effects) -> None:
        self.shop, self.job, self.claim, self.effects = shop, job, claim, effects
        self.has_begun = False  # whether the step's own function has been called
        self.progress: Progress | None = None
        self.stepper: Stepper | None = None

    def may_start_over(self) -> bool:
        return not self.has_begun or self.claim.step != "run" or self.claim.effect == "read"

    def liberty(self) -> Liberty | None:
        """What it could do in place of waiting for a limit."""
        return "start_over" if self.may_start_over() else None if self.effects.has_written else "give_up"

    def report_progress(self, progress: dict[str, Any]) -> None:
        self.progress = self.progress or Progress(self.shop.store, self.job, self.shop.loop)
        self.progress.report(progress)

    def step(
        self, name: str, target: Any, input: Any, delay: Delay | None, at: datetime | None
    ) -> Coroutine[Any, Any, Any]:
        return self._running_stepper().step(name, target, input, delay, at)

    async def delegate(self, agent: Agent, prompt: str) -> None:
        await self._running_stepper().delegate(agent, prompt)

    def _running_stepper(self) -> Stepper:
        if not (self.stepper and self.has_begun):
            raise DirectCall('Only the function of a tool with effect="steps" can take a step or delegate.')
        return self.stepper


class Clients:
    """What `service.http` gives within an attempt."""

    __slots__ = ("_call", "_runtime", "_tool", "exchanges", "permits")

    def __init__(self, tool: AnyTool, call: Call, runtime: CallRuntime) -> None:
        self._tool, self._call, self._runtime = tool, call, runtime
        self.exchanges: Exchanges | None = None
        self.permits: dict[str, Permit] = {}  # each pays for a service's first request

    def client(self, service: Service) -> httpx.Client | httpx.AsyncClient:
        runtime, claim = self._runtime, self._runtime.claim
        if runtime.effects.only_takes_steps:
            raise DirectCall(f"Its function used {service.name}.http, {REPEATED_IN_STEPS}")
        if self.exchanges is None:
            step = claim.step  # `reconcile` has only a few tries
            is_repeatable = step != "reconcile" and (step != "run" or claim.effect != "write")
            trail = Trail(is_repeatable, runtime.effects)
            declared = self._tool.service if step != "screen" and not claim.dry_run else None
            admitted = ({declared.limit.name: None} if declared else {}) | self.permits
            waits = Waits(runtime.job, runtime.liberty)
            self.exchanges = Exchanges(runtime.shop.connections, self._call, admitted, waits, trail)
        return self.exchanges.client(service)

    def release(self) -> None:
        """A pooled connection or a timer keeps the attempt's context, which must not keep its secrets."""
        if not self._runtime.effects.unfinished:
            self.exchanges = None
