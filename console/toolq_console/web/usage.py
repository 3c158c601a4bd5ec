"""Tokens and cost, in the JSON API and as a page."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from toolq import UsageReport
from toolq.core.usage import DIMENSIONS, Dimension
from toolq_console.present import usage as table
from toolq_console.web.api import VIEW
from toolq_console.web.api import router as api
from toolq_console.web.context import TheApp, known_caller, needs
from toolq_console.web.encoding import Json
from toolq_console.web.rendering import render_page

api_router = APIRouter(prefix=api.prefix, responses=api.responses)
page_router = APIRouter(include_in_schema=False, dependencies=[needs("view")])
Groups = Annotated[list[Dimension] | None, Query()]
_ROWS_A_PAGE = 500


@api_router.get("/usage", response_model=UsageReport, dependencies=VIEW)
async def get_usage(
    app: TheApp,
    by: Groups = None,
    since: str | None = None,
    until: str | None = None,
    tenant: str | None = None,
    agent: str | None = None,
    model: str | None = None,
) -> Response:
    """Tokens and cost, added up by each `by`. Days are in UTC; without them, it covers the last 30."""
    return Json(
        await app.usage(by or DIMENSIONS, since=since, until=until, tenant=tenant, agent=agent, model=model)
    )


@page_router.get("/usage")
async def usage_page(
    request: Request,
    app: TheApp,
    by: Groups = None,
    since: str = "",
    until: str = "",
    tenant: str = "",
    agent: str = "",
    model: str = "",
) -> Response:
    given = {"since": since, "until": until, "tenant": tenant, "agent": agent, "model": model}
    choices = [name for name in DIMENSIONS if name != "tenant" or known_caller(request).tenant is None]
    filters: dict[str, Any] = {name: value for name, value in given.items() if value}
    report = await app.usage(by or choices[1:], **filters)
    rows = report.rows
    if len(rows) > _ROWS_A_PAGE:
        rows = sorted(rows, key=lambda row: (row.known_cost, row.usage.total_tokens), reverse=True)
    return await render_page(
        request,
        app,
        "usage.html",
        given=given | {"since": str(report.since), "until": str(report.until)},
        choices=choices,
        by=report.by,
        headings=table.FIGURES,
        rows=[(table.labels(report, row), table.figures(row)) for row in rows[:_ROWS_A_PAGE]],
        row_count=len(rows),
        total=table.figures(report.total),
        unpriced=report.total.unpriced_requests,
    )
