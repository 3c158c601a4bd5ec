"""The inbox, its history, and a call's own page."""

import asyncio
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from toolq import CallRecord
from toolq.client.finder import Finder
from toolq.core.stored import Need
from toolq.store.client import missing
from toolq_console.present.cards import Card, cards_of
from toolq_console.web.api import Cursor
from toolq_console.web.context import Id, TheApp, console_of, known_caller, needs
from toolq_console.web.rendering import render, render_page

router = APIRouter(include_in_schema=False, dependencies=[needs("view")])

CARDS_A_PAGE = 25
Typed = Annotated[str, Query(max_length=200)]


async def cards_for(request: Request, app: Finder, calls: Iterable[CallRecord]) -> list[Card]:
    return await cards_of(console_of(request).app, app, calls, known_caller(request).name)


async def _card(request: Request, app: Finder, id: str) -> Card:
    for card in await cards_for(request, app, [await app.call(id).record()]):
        return card
    raise missing("Call", id)


@router.get("/inbox")
async def inbox(
    request: Request,
    app: TheApp,
    decided: bool = False,
    kind: Need | Literal[""] = "",
    tool: Typed = "",
    tenant: Typed = "",
    search: Typed = "",
    after: Cursor = None,
) -> Response:
    query = {
        "decided": decided,
        "kind": kind,
        "tool": tool,
        "tenant": tenant.strip(),
        "search": search.strip(),
    }
    given: dict[str, Any] = {name: value for name, value in query.items() if value}
    page, tools = await asyncio.gather(
        app.calls(**given, after=after, limit=CARDS_A_PAGE),
        app.count_calls(decided=decided, tenant=given.get("tenant")),
    )
    found = await cards_for(request, app, page.calls)
    return await render_page(
        request, app, "inbox.html", found=found, page=page, tools=tools, query=query, after=after
    )


@router.get("/calls/{id}")
async def call(request: Request, app: TheApp, id: Id) -> Response:
    card = await _card(request, app, id)
    prompt = await app.run(card.root.id).prompt() if card.root.agent else None
    return await render_page(request, app, "call.html", card=card, call=card.call, prompt=prompt)


@router.get("/calls/{id}/verdict")
async def verdict(request: Request, app: TheApp, id: Id, seen: Typed = "") -> Response:
    """What has become of a card's call, for the script. 204 while it still waits as it was seen."""
    card = await _card(request, app, id)
    if card.call.version == seen:
        return Response(status_code=204)
    return render(request, "verdict.html", card=card)
