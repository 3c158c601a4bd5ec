"""The JSON API's routes for finding calls in the inbox, and deciding several at once."""

import asyncio
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response

from toolq import Conflict, InvalidInput, NotFound
from toolq.core.records import CallPage
from toolq.core.stored import Need
from toolq_console.web.api import VIEW, Cursor, Limit, signature
from toolq_console.web.api import router as api
from toolq_console.web.bodies import Decisions, Shown
from toolq_console.web.context import Approver, TheApp, allow
from toolq_console.web.encoding import Json

router = APIRouter(prefix=api.prefix, responses=api.responses)


@dataclass(frozen=True, slots=True)
class Tally:
    decided: list[str]
    refused: dict[str, str]  # why, by the call's id


@router.get("/calls", response_model=CallPage, dependencies=VIEW)
async def find_calls(
    app: TheApp,
    decided: bool = False,
    kind: Need | None = None,
    tool: str | None = None,
    tenant: str | None = None,
    search: Annotated[str, Query(max_length=200)] = "",
    after: Cursor = None,
    limit: Limit = 50,
) -> Response:
    """The inbox, oldest first; or decided calls, newest first. Go on until `next` is null."""
    return Json(
        await app.calls(
            decided=decided, kind=kind, tool=tool, tenant=tenant, search=search, after=after, limit=limit
        )
    )


@router.post("/decisions", response_model=Tally, max_body_size=2**20)
async def decide_together(
    app: TheApp, caller: Approver, body: Decisions, tenant: str | None = None
) -> Response:
    """Approve or deny several calls, each only as it was shown. One's refusal does not stop the others."""
    signed = signature(caller, body)

    async def refusal_of(shown: Shown) -> str | None:
        try:
            call = app.call(shown.id, tenant=tenant)
            allow(caller, body.action, await call.record())
            decide = call.approve if body.action == "approve" else call.deny
            await decide(body.reason, **signed | {"version": shown.version})
        except HTTPException as forbidden:
            return str(forbidden.detail)
        except (Conflict, InvalidInput, NotFound) as refusal:
            return str(refusal)
        return None

    calls = {shown.id: shown for shown in body.calls}
    refusals = dict(zip(calls, await asyncio.gather(*map(refusal_of, calls.values())), strict=True))
    refused = {id: why for id, why in refusals.items() if why}
    return Json(Tally([id for id in calls if id not in refused], refused))
