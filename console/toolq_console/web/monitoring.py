"""Probes, and Prometheus metrics. Each scrape reads the fleet's counters from Redis; nothing runs between.

Labels hold only names that the app's code declares: never a tenant, an id or a name that a model made up.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from toolq import App, ToolqError, Usage, UsageRow
from toolq.core.status import Counts, Status
from toolq.core.usage import Entry, Tally
from toolq.store import usage
from toolq_console.present.limits import consumers
from toolq_console.present.schedules import all_schedules
from toolq_console.web import fleet
from toolq_console.web.context import TheFleet, console_of, needs
from toolq_console.web.problems import unavailable

router = APIRouter()
_READY_SECONDS = 2


@router.get("/live", response_class=Response)
async def live() -> Response:
    """200 while the process answers."""
    return Response()


@router.get("/ready", response_class=Response)
async def ready(request: Request) -> Response:
    """200 while Redis answers, and otherwise 503."""
    try:
        async with asyncio.timeout(_READY_SECONDS):
            await console_of(request).app.stats()
    except (ToolqError, TimeoutError) as error:
        raise unavailable(error) from None
    return Response()


@router.get("/metrics", response_class=Response, dependencies=[needs("view")])
async def metrics(app: TheFleet) -> Response:
    """In Prometheus's text format."""
    status, stats, oldest = await asyncio.gather(app.status(), app.stats(), app.attention(limit=1))
    since = (oldest[0].waiting_since or oldest[0].ended_at) if oldest else None
    waited = max((status.at - (since or status.at)).total_seconds(), 0)
    scrape = _Scrape(app, status, stats.total, waited, await usage.totals(app._client.store()))
    return Response(generate_latest(scrape), media_type="text/plain; version=0.0.4; charset=utf-8")


def _by_kind(used: Usage) -> dict[str, int]:
    """No token is of two kinds, so that they can be added up."""
    cached = {"cache_read": used.cache_read_tokens, "cache_write": used.cache_write_tokens}
    return {"input": max(used.input_tokens - sum(cached.values()), 0), "output": used.output_tokens, **cached}


@dataclass(frozen=True, slots=True)
class _Scrape:
    app: App
    status: Status
    counts: Counts
    oldest_attention: float
    used: list[UsageRow]

    def _family(
        self,
        name: str,
        meaning: str,
        labels: str,
        samples: Iterable[tuple[Any, ...]],
        kind: Any = GaugeMetricFamily,
    ) -> Metric:
        """A sample is its labels' values and then a number. Those with the same labels are added up."""
        totals: Counter[tuple[str, ...]] = Counter()
        for *values, number in samples:
            totals[tuple(values)] += number
        family = kind(f"toolq_{name}", meaning, labels=["app", *labels.split()])
        for label_values, total in sorted(totals.items()):
            family.add_metric([self.app.name, *label_values], total)
        return family  # type: ignore[no-any-return]

    def collect(self) -> Iterator[Metric]:
        yield from self._work()
        yield from self._usage()
        yield from self._capacity()
        yield from self._limits()
        yield from self._schedules()
        yield from self._archive()
        yield self._durations()

    def _work(self) -> Iterator[Metric]:
        status, family = self.status, self._family
        yield family("runs", "Stored runs.", "state", status.runs.items())
        yield family("attention_calls", "Calls that need a person.", "", [(status.needs_attention,)])
        yield family(
            "attention_oldest_seconds", "The longest wait for a person.", "", [(self.oldest_attention,)]
        )
        # A counter that first appears at 1 shows no increase, so what is alerted on starts at 0.
        runs = [(agent, state, 0) for agent in self.app.agents for state in ("succeeded", "failed")]
        runs += [(*key, count) for key, count in self.counts.runs.items()]
        yield family("runs_ended", "Runs that have ended.", "agent state", runs, CounterMetricFamily)
        tools = [*self.app.tools, *(tool.undoer.name for tool in self.app.tools.values() if tool.undoer)]
        calls = [(tool, state, 0) for tool in tools for state in ("succeeded", "failed", "unknown")]
        calls += [(*key, count) for key, count in self.counts.calls.items()]
        yield family("calls_ended", "Calls that have ended.", "tool state", calls, CounterMetricFamily)

    def _archive(self) -> Iterator[Metric]:
        """With no archive they have no samples."""
        family, found = self._family, [self.status.archive] if self.status.archive else []
        yield family(
            "archive_backlog", "What is due to be archived.", "", [(each.backlog,) for each in found]
        )
        yield family(
            "archive_lag_seconds", "How overdue the oldest is.", "", [(each.lag_seconds,) for each in found]
        )
        yield family(
            "archive_failing", "Whether archiving fails.", "", [(int(bool(each.error)),) for each in found]
        )
        yield family("archive_erasures", "Unfinished deletions.", "", [(each.erasures,) for each in found])

    def _usage(self) -> Iterator[Metric]:
        agents = self.app.agents.values()
        unused = [
            Entry(None, None, agent.name, model.name, Tally()) for agent in agents for model in agent.models
        ]
        rows = [*map(UsageRow.of, unused), *self.used]

        def counter(name: str, meaning: str, amount: Callable[[UsageRow], float]) -> Metric:
            samples = [(row.agent, row.model, amount(row)) for row in rows]
            return self._family(name, meaning, "agent model", samples, CounterMetricFamily)

        yield counter("model_requests", "Requests that a model answered or billed.", lambda row: row.requests)
        yield counter("model_unpriced_requests", "Those of unknown cost.", lambda row: row.unpriced_requests)
        yield counter("model_cost_dollars", "The cost of the others.", lambda row: float(row.known_cost))
        tokens = [(row.agent, row.model, *sample) for row in rows for sample in _by_kind(row.usage).items()]
        yield self._family("model_tokens", "Tokens billed.", "agent model kind", tokens, CounterMetricFamily)

    def _capacity(self) -> Iterator[Metric]:
        family, processes = self._family, self.status.processes
        queues, takers = fleet.all_queues(self.app, self.status), consumers(self.status)
        yield family("queue_backlog", "Jobs not yet taken.", "queue", [(q.name, q.backlog) for q in queues])
        ages = [(queue.name, queue.oldest_seconds) for queue in queues]
        yield family("queue_oldest_seconds", "The age of the oldest job not yet taken.", "queue", ages)
        taking = [(queue.name, takers[queue.name]) for queue in queues]
        yield family("queue_consumers", "Processes that take from the queue.", "queue", taking)
        none = [("worker", 0), ("orchestrator", 0)]
        roles = [(role, 1) for process in processes for role in process.role.split("+")]  # one may have both
        yield family("processes", "Live processes.", "role", none + roles)
        yield family(
            "slots", "Jobs that can run at once.", "role", none + [(p.role, p.slots) for p in processes]
        )
        yield family(
            "slots_busy", "Jobs that are running.", "role", none + [(p.role, p.busy) for p in processes]
        )

    def _limits(self) -> Iterator[Metric]:
        family, limits = self._family, self.status.limits
        yield family(
            "limit_waiting", "Jobs that a limit holds back.", "limit", [(x.name, x.waiting) for x in limits]
        )
        running = [(limit.name, limit.running) for limit in limits if limit.concurrency]
        yield family("limit_running", "Jobs running under a concurrency limit.", "limit", running)
        pauses = [(limit.name, limit.paused and not limit.paused_above) for limit in limits]
        yield family("limit_paused", "Pauses in force.", "limit", pauses)
        breakers = [(limit.name, limit.breaker != "closed") for limit in limits if limit.breaker]
        yield family("breakers_open", "Breakers that are open or probing.", "limit", breakers)

    def _schedules(self) -> Iterator[Metric]:
        family, found = self._family, all_schedules(self.app, self.status)
        skipped = [(each.name, each.skipped) for each in found]
        yield family(
            "schedule_skipped_ticks", "Ticks that started no run.", "schedule", skipped, CounterMetricFamily
        )
        yield family(
            "schedule_paused", "1 while it is paused.", "schedule", [(x.name, x.paused) for x in found]
        )
        served = [(each.name, each.is_served) for each in found]
        yield family("schedule_served", "1 while a running process has it in its code.", "schedule", served)
        starts = [(x.name, x.last_started_at.timestamp()) for x in found if x.last_started_at]
        yield family(
            "schedule_last_start_timestamp_seconds", "When its last run started.", "schedule", starts
        )

    def _durations(self) -> Metric:
        family = HistogramMetricFamily(
            "toolq_call_duration_seconds", "From a call's last start to its end.", labels=["app", "tool"]
        )
        for tool, seconds in sorted(self.counts.seconds.items()):
            running_totals = accumulate(self.counts.durations[tool, bound] for bound in fleet.BUCKETS)
            buckets = list(zip(map(floatToGoString, fleet.BUCKETS), running_totals, strict=True))
            family.add_metric([self.app.name, tool], buckets, seconds)
        return family
