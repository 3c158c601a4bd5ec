"""Deleting a conversation or a tenant, in bounded steps: the operations of lua/ops/erasure.lua."""

import asyncio
import time
from typing import Any

from toolq.core.stored import Page, Stored, StoredRun
from toolq.errors import Conflict
from toolq.store.client import ClientStore

_OUTSTANDING = "has a run, a hook or an unknown call outstanding; cancel or resolve that first"


class Erasure(Stored):
    subject: str  # see lua/lib/erasures.lua
    at: int
    tenant: str | None = None


_LEFT: Any = bool | Erasure


class Erasures(Stored):
    now: int
    erasures: list[Erasure] = []


def subject_of_tree(root: StoredRun) -> str:
    return f"r{root.created:.0f} {root.number}"


async def under_way(store: ClientStore, subject: str | None = None) -> Erasures:
    found = await store.link.send("get_erasures", Erasures, subject=subject)
    assert found
    return found


async def _clear_the_way(
    store: ClientStore, label: str, name: str, tenant: str | None, override: bool
) -> None:
    """Raises Conflict if any run is live, or in doubt without `override`."""
    page: Page[tuple[str, bool]] = Page(next=0)
    in_doubt = []
    while page.next is not None:
        page = (
            await store.link.send(
                "survey_runs", Page[tuple[str, bool]], label=label, id=name, tenant=tenant, after=page.next
            )
            or Page()
        )
        for id, is_in_doubt in page.items:
            has = f"{label.capitalize()} {name!r} has"
            if not is_in_doubt:
                raise Conflict(f"{has} the run {id!r}, or a hook of it, under way; cancel it or wait for it.")
            if not override:
                raise Conflict(
                    f"{has} an unknown call in run {id!r}. Resolve it, or delete it all the same with "
                    "override_unresolved (--override-unresolved)."
                )
            in_doubt.append(id)
    for id in in_doubt:
        gives_up = time.monotonic() + store.settings.lease_seconds
        while not (left := await store.link.send("override_tree", _LEFT, id=id, label=label, name=name)):
            if time.monotonic() > gives_up:
                raise Conflict(
                    f"Run {id!r} is cancelled, but still has a write running; delete again after that."
                )
            await asyncio.sleep(store.link.pause)
        if left is not True:
            await finish(store, left)


async def delete_conversation(store: ClientStore, name: str, tenant: str | None, override: bool) -> None:
    if override:
        await store.link.send("check_archive", str)
        await _clear_the_way(store, "conversation", name, tenant, override)
    await store.decide("delete_conversation", "Conversation", name, tenant=tenant)
    await _finish_conversation(store, name)


async def _finish_conversation(store: ClientStore, name: str) -> None:
    while (left := await store.link.send("continue_deletion", _LEFT, id=name)) is True:
        pass
    if left:
        await _finish_in_archive(store, left)


async def _finish_in_archive(store: ClientStore, erasure: Erasure) -> None:
    await store.link.send(
        "finish_erasure", str, subject=erasure.subject, at=erasure.at, tenant=erasure.tenant
    )


async def delete_tenant(store: ClientStore, name: str, override: bool) -> None:
    await store.link.send("check_archive", str)
    try:
        await _clear_the_way(store, "tenant", name, name, override)
        await store.link.send("begin_erasing_tenant", None, id=name)
    finally:
        await store.link.send("release_tenant", None, id=name)
    for erasure in (await under_way(store, f"t{name}")).erasures:
        await finish(store, erasure)


async def finish(store: ClientStore, erasure: Erasure) -> None:
    """Safe to do in several processes at once."""
    name = erasure.subject[1:]
    if erasure.subject.startswith("c"):
        await _finish_conversation(store, name)
        return
    if erasure.subject.startswith("t"):
        await _erase_tenant(store, name)
    await _finish_in_archive(store, erasure)


async def _erase_tenant(store: ClientStore, name: str) -> None:
    while (outcome := await store.link.send("erase_tenant", str, id=name)) == "more":
        pass
    if outcome == "live":
        raise Conflict(f"Tenant {name!r} is partly deleted, and now {_OUTSTANDING}, and delete it again.")
    cursor = None
    while cursor != "0":
        cursor = await store.link.send("erase_usage_and_limits", str, id=name, cursor=cursor or "0")
