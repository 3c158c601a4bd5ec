"""The JSON API. Each route is one call of the client API."""

import contextlib
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent

from toolq import BatchRecord, CallRecord, Event, NotFound, Run, RunRecord, RunState
from toolq.client.calls import Signature
from toolq.client.finder import RunPage
from toolq.core import sizes
from toolq.core.exact_json import Verbatim, decode_exact
from toolq.core.schedules import ScheduleRecord
from toolq.core.status import Status
from toolq_console.present.encoding import to_json
from toolq_console.present.needs import answer_question
from toolq_console.present.schedules import all_schedules
from toolq_console.web.bodies import (
    Answer,
    Approval,
    Decided,
    Failure,
    NewRun,
    NewToolRun,
    Outcome,
    Reason,
    Result,
    Signed,
    Started,
)
from toolq_console.web.context import (
    Admin,
    Approver,
    Id,
    Starter,
    TheApp,
    TheFleet,
    allow,
    caller_of,
    console_of,
    needs,
    schedule_named,
    service_named,
    tool_named,
)
from toolq_console.web.encoding import Json
from toolq_console.web.principals import Principal
from toolq_console.web.problems import Problem
from toolq_console.web.rendering import link
from toolq_console.web.tenancy import as_seen_by, start_options

_ERRORS: dict[int | str, dict[str, Any]] = {"4XX": {"model": Problem}, 503: {"model": Problem}}
# For a route that streams, whose errors FastAPI would otherwise document as streams too.
_JSON_PROBLEM = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}}}
_ENVELOPE_BYTES = 2**20

router = APIRouter(prefix="/api", responses=_ERRORS)
VIEW, START, ADMIN = [needs("view")], [needs("start")], [needs("admin")]
Limit = Annotated[int, Query(ge=1, le=500)]
Offset = Annotated[int, Query(ge=0, lt=2**31)]
Cursor = Annotated[int | None, Query(ge=0, lt=2**53, description="The `next` of the page before.")]


@router.post(
    "/runs",
    status_code=202,
    response_model=Started,
    max_body_size=sizes.MAX_PROMPT_BYTES + _ENVELOPE_BYTES,
)
async def start_run(
    request: Request,
    app: TheApp,
    caller: Starter,
    body: NewRun,
    idempotency_key: Annotated[str | None, Header()] = None,
) -> Response:
    """Start a run of a registered agent. The same key gives the same run, or 409 if the request differs."""
    agents = console_of(request).app.agents
    if body.agent not in agents:
        raise NotFound(f"The app has no agent {body.agent!r:.80}; it has {', '.join(agents) or 'none'}.")
    options = await start_options(caller, app, body.options(idempotency_key))
    return _started(request, await agents[body.agent].start(body.content(), **options))


def _started(request: Request, run: Run) -> Response:
    return Json(Started(run.id), 202, {"location": link(request, "api", "runs", run.id)})


async def _exact_arguments(request: Request) -> Verbatim:
    """From a body that has been checked, which rounded its numbers."""
    return Verbatim(decode_exact(await request.body()).get("arguments", {}))


@router.post(
    "/tools/{name}/runs",
    status_code=202,
    response_model=Started,
    max_body_size=sizes.MAX_ARGUMENT_BYTES + _ENVELOPE_BYTES,
)
async def start_tool(
    request: Request,
    app: TheApp,
    caller: Starter,
    name: str,
    body: NewToolRun,
    idempotency_key: Annotated[str | None, Header()] = None,
) -> Response:
    """Run one tool under all its rules, with no model. The key works as it does for an agent."""
    tool = await tool_named(console_of(request).app, name)
    options = await start_options(caller, app, body.options(idempotency_key))
    return _started(request, await tool.start(await _exact_arguments(request), **options))


@router.get("/runs", response_model=RunPage, dependencies=VIEW)
async def list_runs(
    app: TheApp,
    state: RunState | None = None,
    agent: str | None = None,
    tool: str | None = None,
    schedule: str | None = None,
    tenant: str | None = None,
    conversation: str | None = None,
    batch: str | None = None,
    problems_in: Annotated[str | None, Query(description="A batch, for its rows that are not ok.")] = None,
    search: Annotated[str, Query(max_length=200)] = "",
    before: Cursor = None,
    limit: Limit = 50,
) -> Response:
    """Newest first. A filtered page can be short or empty: go on until `next` is null."""
    labels = {"state": state, "agent": agent, "tenant": tenant, "conversation": conversation, "batch": batch}
    labels |= {"tool": tool, "schedule": schedule, "problems_in": problems_in}
    return Json(await app.runs(**labels, search=search, before=before, limit=limit))


@router.get("/runs/{id}", response_model=RunRecord, dependencies=VIEW)
async def get_run(
    app: TheApp, id: Id, tenant: str | None = None, wait: Annotated[float, Query(ge=0, le=60)] = 0
) -> Response:
    """The run as it is now, or after waiting up to `wait` seconds for its end."""
    run = app.run(id, tenant=tenant)
    if wait:
        with contextlib.suppress(TimeoutError):  # the record says so
            await run._ended(wait)
    return Json(await run.record())


@router.get("/runs/{id}/calls", response_model=list[CallRecord], dependencies=VIEW)
async def list_calls(app: TheApp, id: Id, tenant: str | None = None) -> Response:
    return Json(await app.run(id, tenant=tenant).calls())


@router.get("/runs/{id}/descendants", response_model=list[RunRecord], dependencies=VIEW)
async def list_descendants(
    app: TheApp, id: Id, tenant: str | None = None, offset: Offset = 0, limit: Limit = 50
) -> Response:
    """The runs of its steps, undos and sub-agents, and theirs, in the order that they started."""
    return Json(await app.run(id, tenant=tenant).descendants(offset=offset, limit=limit))


async def has_events(run: Run, after: int) -> bool:
    async for _ in run.events(after, follow=False):
        return True
    return False


async def _unseen_events(
    app: TheApp,
    id: Id,
    tenant: str | None = None,
    after: int = 0,
    last_event_id: Annotated[int | None, Header()] = None,
) -> AsyncIterator[Event]:
    """A dependency, so that errors are raised before the stream opens and get their status."""
    run, seen = app.run(id, tenant=tenant), after if last_event_id is None else last_event_id
    has_ended = (await run.record()).ended_at is not None
    if not await has_events(run, seen) and has_ended:
        raise HTTPException(204)  # the only answer after which an EventSource does not reconnect
    return run.events(seen)


@router.get(
    "/runs/{id}/events",
    dependencies=VIEW,
    response_class=EventSourceResponse,
    responses={204: {"description": "There will be no more."}, **dict.fromkeys(_ERRORS, _JSON_PROBLEM)},
)
async def follow_events(
    request: Request, events: Annotated[AsyncIterator[Event], Depends(_unseen_events)]
) -> AsyncIterator[ServerSentEvent]:
    """Server-sent events until the run ends: from its start, or after `Last-Event-ID` or `after`."""
    yield ServerSentEvent(retry=1000)
    with contextlib.suppress(NotFound):  # deleted meanwhile, which the listener learns when it reconnects
        while event := await console_of(request).unless_closing(events):
            data = to_json(as_seen_by(caller_of(request), event)).decode()
            yield ServerSentEvent(id=str(event.id), event=event.type, raw_data=data)


@router.post("/runs/{id}/cancel", response_model=Outcome, dependencies=START)
async def cancel_run(app: TheApp, id: Id, tenant: str | None = None) -> Response:
    return Json(Outcome(await app.run(id, tenant=tenant).cancel()))


@router.post("/runs/{id}/retry", status_code=204, dependencies=START)
async def retry_run(app: TheApp, id: Id, tenant: str | None = None) -> None:
    """Resume a failed run at its next turn, or call its tool anew. No write is repeated."""
    await app.run(id, tenant=tenant).retry()


@router.get("/attention", response_model=list[CallRecord], dependencies=VIEW)
async def list_attention(app: TheApp, offset: Offset = 0, limit: Limit = 50) -> Response:
    """Calls that need a person, oldest first. Each says what it `needs`, and which `actions` it takes."""
    return Json(await app.attention(offset=offset, limit=limit))


@router.get("/calls/{id}", response_model=CallRecord, dependencies=VIEW)
async def get_call(app: TheApp, id: Id, tenant: str | None = None) -> Response:
    return Json(await app.call(id, tenant=tenant).record())


def signature(caller: Principal, body: Signed | None) -> Signature:
    person = body.on_behalf_of if body else None
    if person is not None and "delegate" not in caller.roles:
        raise HTTPException(403, "Deciding on someone's behalf needs the role 'delegate'.")
    return {
        "by": caller.name,
        "on_behalf_of": person,
        "version": body.version if isinstance(body, Decided) else None,
    }


@router.post(
    "/calls/{id}/approve", response_model=Outcome, max_body_size=sizes.MAX_ARGUMENT_BYTES + _ENVELOPE_BYTES
)
async def approve_call(
    request: Request,
    app: TheApp,
    caller: Approver,
    id: Id,
    body: Approval | None = None,
    tenant: str | None = None,
) -> Response:
    call, arguments = (
        app.call(id, tenant=tenant),
        await _exact_arguments(request) if body and body.arguments else None,
    )
    allow(caller, "approve", await call.record())
    return Json(
        Outcome(
            await call.approve(body.reason if body else None, arguments=arguments, **signature(caller, body))
        )
    )


@router.post("/calls/{id}/answer", response_model=Outcome)
async def answer_call(
    app: TheApp, caller: Approver, id: Id, body: Answer, tenant: str | None = None
) -> Response:
    """Answer a call's question."""
    call = app.call(id, tenant=tenant)
    allow(caller, "answer", await call.record())
    return Json(Outcome(await answer_question(call, body.answer, **signature(caller, body))))


@router.post("/calls/{id}/deny", response_model=Outcome)
async def deny_call(
    app: TheApp, caller: Approver, id: Id, body: Reason | None = None, tenant: str | None = None
) -> Response:
    """The model reads the reason."""
    call = app.call(id, tenant=tenant)
    allow(caller, "deny", await call.record())
    return Json(Outcome(await call.deny(body.reason if body else None, **signature(caller, body))))


@router.post(
    "/calls/{id}/complete", response_model=Outcome, max_body_size=sizes.MAX_RESULT_BYTES + _ENVELOPE_BYTES
)
async def complete_call(
    app: TheApp, caller: Admin, id: Id, body: Result, tenant: str | None = None
) -> Response:
    """Give a pending or unknown call its result."""
    call = app.call(id, tenant=tenant)
    allow(caller, "complete", await call.record())
    return Json(Outcome(await call.complete(body.result, reason=body.reason, **signature(caller, body))))


@router.post("/calls/{id}/fail", response_model=Outcome)
async def fail_call(app: TheApp, caller: Admin, id: Id, body: Failure, tenant: str | None = None) -> Response:
    """Say that a pending or unknown call did not take effect."""
    return Json(Outcome(await app.call(id, tenant=tenant).fail(body.message, **signature(caller, body))))


@router.post("/calls/{id}/retry", response_model=Outcome)
async def retry_call(
    app: TheApp, caller: Admin, id: Id, body: Reason | None = None, tenant: str | None = None
) -> Response:
    """Run an unknown call again. This is your word that it did not happen."""
    call = app.call(id, tenant=tenant)
    return Json(Outcome(await call.retry(body.reason if body else None, **signature(caller, body))))


@router.get("/batches", response_model=list[BatchRecord], dependencies=VIEW)
async def list_batches(app: TheApp, before: str | None = None, limit: Limit = 50) -> Response:
    """Newest first. For the next page, pass the last one's id as `before`."""
    return Json(await app.batches(limit=limit, before=before))


@router.get("/batches/{id}", response_model=BatchRecord, dependencies=VIEW)
async def get_batch(app: TheApp, id: Id) -> Response:
    return Json(await app.batch(id).record())


@router.get("/status", response_model=Status, dependencies=VIEW)
async def get_status(app: TheFleet) -> Response:
    """Processes, queues, limits, breakers and schedules."""
    return Json(await app.status())


@router.post("/services/{name}/pause", status_code=204, dependencies=ADMIN)
async def pause_service(app: TheFleet, name: str, tenant: str | None = None) -> None:
    await service_named(app, name).pause(tenant=tenant)


@router.post("/services/{name}/resume", status_code=204, dependencies=ADMIN)
async def resume_service(app: TheFleet, name: str, tenant: str | None = None) -> None:
    """Also closes the breaker."""
    await service_named(app, name).resume(tenant=tenant)


@router.get("/schedules", response_model=list[ScheduleRecord], dependencies=VIEW)
async def list_schedules(app: TheFleet) -> Response:
    return Json(all_schedules(app, await app.status()))


@router.post("/schedules/{name}/pause", response_model=Outcome, dependencies=ADMIN)
async def pause_schedule(app: TheFleet, name: str) -> Response:
    return Json(Outcome(await schedule_named(app, name).pause()))


@router.post("/schedules/{name}/resume", response_model=Outcome, dependencies=ADMIN)
async def resume_schedule(app: TheFleet, name: str) -> Response:
    """The ticks of the pause are not made up."""
    return Json(Outcome(await schedule_named(app, name).resume()))


@router.post("/schedules/{name}/fire", status_code=202, response_model=Started, dependencies=ADMIN)
async def fire_schedule(request: Request, app: TheFleet, name: str) -> Response:
    """Start its run now, even in a pause. 409 while its last run goes on, unless they may overlap."""
    return _started(request, await schedule_named(app, name).fire())
