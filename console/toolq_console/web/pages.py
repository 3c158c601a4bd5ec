"""The dashboard's pages. They are rendered here; the script only fetches them again and patches them in."""

import asyncio
import contextlib
import math
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import RedirectResponse

from toolq import CallRecord, InvalidInput, NotFound, Run, RunRecord, RunState
from toolq.client.finder import Finder
from toolq.core.ids import run_id_of
from toolq.store.client import missing
from toolq_console.present import archive, limits, wording
from toolq_console.present.batches import results_of
from toolq_console.present.schedules import all_schedules
from toolq_console.present.timeline import Timeline
from toolq_console.present.tree import Tree
from toolq_console.web import fleet
from toolq_console.web.api import Cursor, has_events
from toolq_console.web.context import Id, TheApp, TheFleet, console_of, known_caller, needs
from toolq_console.web.inbox import CARDS_A_PAGE, cards_for
from toolq_console.web.rendering import link, render_page
from toolq_console.web.tenancy import as_seen_by

router = APIRouter(include_in_schema=False, dependencies=[needs("view")])

_RUNS_A_PAGE, _ROWS_A_PAGE = 50, 60
_RUNS_OF_A_SCHEDULE = 5
_SEARCH_STEPS = 3  # each looks at 2,000 runs
PageNumber = Annotated[int, Query(ge=1, lt=10**6)]


@router.get("/")
async def overview(request: Request) -> Response:
    if known_caller(request).tenant is not None:
        return RedirectResponse(link(request, "inbox"), 303)
    app = console_of(request).app
    status, stats = await asyncio.gather(app.status(), app.stats(60))
    return await render_page(
        request,
        app,
        "overview.html",
        status=status,
        archive_trouble=archive.trouble(status.archive),
        queues=fleet.all_queues(app, status),
        consumers=limits.consumers(status),
        tools=fleet.by_tool(fleet.added_up(stats.minutes)),
        minutes=fleet.throughput(stats.minutes),
    )


async def _find_runs(
    app: Finder, labels: dict[str, str], search: str, before: int | None
) -> tuple[list[RunRecord], int | None]:
    """To bound its time, a search covers only so many runs."""
    found: list[RunRecord] = []
    for _ in range(_SEARCH_STEPS):
        page = await app.runs(**labels, search=search, before=before, limit=_RUNS_A_PAGE - len(found))
        found += page.runs
        before = page.next
        if before is None or len(found) >= _RUNS_A_PAGE:
            break
    return found, before


async def _named(app: Finder, id: str) -> RunRecord | None:
    """The run that has this id, or whose call has."""
    for each in dict.fromkeys([id, run_id_of(id)]):
        with contextlib.suppress(NotFound, InvalidInput):
            return await app.run(each).record()
    return None


@router.get("/runs")
async def runs(
    request: Request, app: TheApp, search: Annotated[str, Query(max_length=200)] = "", before: Cursor = None
) -> Response:
    names = ("state", "agent", "tool", "schedule", "tenant", "conversation", "batch")
    labels = {name: value for name in names if (value := request.query_params.get(name))}
    search = search.strip()
    found, older = await _find_runs(app, labels, search, before)
    return await render_page(
        request,
        app,
        "runs.html",
        runs=found,
        older=older,
        before=before,
        labels=labels,
        search=search,
        states=RunState,
        named=await _named(app, search) if search and labels and not before else None,
    )


async def _calls_by_id(app: Finder, ids: set[str]) -> dict[str, CallRecord]:
    return {call.id: call for call in await asyncio.gather(*(app.call(id).record() for id in ids))}


def _seen(last_event: int, run: RunRecord) -> str:
    """What a run's page shows. A wait's reason can change with no event, as when a service is paused."""
    return f"{last_event} {run.waiting.reason} {bool(run.stalled)}" if run.waiting else str(last_event)


async def _is_as_seen(handle: Run, seen: str) -> bool:
    last_event = int(seen.partition(" ")[0])
    record, has_more = await asyncio.gather(handle.record(), has_events(handle, last_event))
    return seen == _seen(last_event, record) and not has_more


@router.get("/runs/{id}")
async def run(
    request: Request,
    app: TheApp,
    id: Id,
    page: PageNumber = 1,
    toolq_seen: Annotated[str | None, Header(pattern=r"^[0-9]{1,9}( |$)")] = None,
) -> Response:
    """Reads only the calls on this page, and none at all if the run is as `toolq_seen` has it."""
    handle = app.run(id)
    if toolq_seen is not None and await _is_as_seen(handle, toolq_seen):
        return Response(status_code=204)
    # Events first: whatever happens between the reads then comes after `last_event`, and causes a refresh.
    events = as_seen_by(known_caller(request), [event async for event in handle.events(follow=False)])
    record, prompt = await asyncio.gather(handle.record(), handle.prompt())
    timeline = Timeline(record, events, 0 if record.agent else len(await handle.calls()))
    pages = max(math.ceil(len(timeline.rows) / _ROWS_A_PAGE), 1)
    page = min(page, pages)
    rows = timeline.rows[(page - 1) * _ROWS_A_PAGE : page * _ROWS_A_PAGE]
    undecided = timeline.undecided()
    calls = await _calls_by_id(
        app, {row.call_id for row in rows if row.call_id} | {*undecided[:CARDS_A_PAGE]}
    )
    tree = await Tree.if_any(handle, events)
    below = await tree.undecided(app, record, CARDS_A_PAGE)
    is_limited = record.waiting and record.waiting.limit and known_caller(request).tenant is None
    return await render_page(
        request,
        app,
        "run.html",
        seen=_seen(timeline.last_event, record),
        tree=tree,
        limits=(await app.status()).limits if is_limited else [],
        may_resume=wording.may_resume(record, calls.values()),
        run=record,
        prompt=prompt,
        timeline=timeline,
        rows=rows,
        calls=calls,
        undecided=await cards_for(request, app, [calls[id] for id in undecided[:CARDS_A_PAGE]] + below),
        more_undecided=len(undecided[CARDS_A_PAGE:]),
        page=page,
        pages=pages,
    )


@router.get("/batches")
async def batches(request: Request, app: TheApp, before: str | None = None) -> Response:
    found = await app.batches(limit=CARDS_A_PAGE + 1, before=before)
    older = found[-2].id if len(found) > CARDS_A_PAGE else None
    return await render_page(
        request, app, "batches.html", batches=found[:CARDS_A_PAGE], before=before, older=older
    )


@router.get("/batches/{id}")
async def batch(request: Request, app: TheApp, id: Id, before: Cursor = None) -> Response:
    record = await app.batch(id).record()
    page = await app.runs(problems_in=id, before=before, limit=CARDS_A_PAGE)
    results = await results_of(app, page.runs)
    return await render_page(
        request, app, "batch.html", batch=record, results=results, before=before, older=page.next
    )


@router.get("/conversations/{name}")
async def conversation(request: Request, app: TheApp, name: Id, before: Cursor = None) -> Response:
    page = await app.runs(conversation=name, before=before, limit=CARDS_A_PAGE)
    if not page.runs:
        raise missing("Conversation", name)
    found = page.runs[::-1]
    found.sort(key=lambda run: run.due_at or run.created_at)  # one that was put off comes when it is due
    prompts = await asyncio.gather(*(_prompt_of(app, run) for run in found))
    return await render_page(
        request,
        app,
        "conversation.html",
        name=name,
        runs=found,
        prompts={run.id: prompt for run, prompt in zip(found, prompts, strict=True)},
        before=before,
        older=page.next,
    )


async def _prompt_of(app: Finder, run: RunRecord) -> Any:
    with contextlib.suppress(NotFound):  # it has just expired
        return await app.run(run.id).prompt() if run.agent else None
    return None


@router.get("/schedules")
async def schedules(request: Request, app: TheFleet) -> Response:
    status = await app.status()
    found = all_schedules(app, status)
    pages = await asyncio.gather(*(app.runs(schedule=each.name, limit=_RUNS_OF_A_SCHEDULE) for each in found))
    latest = {each.name: page.runs for each, page in zip(found, pages, strict=True)}
    return await render_page(request, app, "schedules.html", schedules=found, latest=latest)
