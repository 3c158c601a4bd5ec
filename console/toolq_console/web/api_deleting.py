"""The JSON API's routes for erasing what is stored, in Redis and in the archive."""

from typing import Annotated

from fastapi import APIRouter, Query

from toolq_console.web.api import ADMIN
from toolq_console.web.api import router as api
from toolq_console.web.context import Id, TheApp, TheFleet

router = APIRouter(prefix=api.prefix, dependencies=ADMIN, responses=api.responses)
Override = Annotated[bool, Query(description="Even with calls whose outcome is unknown.")]


@router.post("/conversations/{id}/delete", status_code=204)
async def delete_conversation(
    app: TheApp, id: Id, tenant: str | None = None, override_unresolved: Override = False
) -> None:
    await app.conversation(id, tenant=tenant).delete(override_unresolved=override_unresolved)


@router.post("/tenants/{id}/delete", status_code=204)
async def delete_tenant(app: TheFleet, id: Id, override_unresolved: Override = False) -> None:
    """Its runs, conversations, batches, usage and limits' state."""
    await app.delete_tenant(id, override_unresolved=override_unresolved)
