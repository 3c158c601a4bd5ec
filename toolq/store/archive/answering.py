"""What is done about each operation that Redis alone could not answer."""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from toolq.core.ids import run_id_of
from toolq.core.views import RunView
from toolq.store import erasure
from toolq.store.archive import erasing, lists, lookups, queries, restoring
from toolq.store.archive.access import Access
from toolq.store.archive.copying import can_be_resumed
from toolq.store.archive.lookups import ArchivedRun

_CALL_ID = re.compile(r".*:(0|[1-9]\d{0,8}):(0|[1-9]\d{0,8})")
_OF_A_CALL = {"get_call", "get_nonce", "decide_approval", "complete_call", "retry_call"}


class Answering:
    """One operation. Each public method is a way that through.py names."""

    def __init__(self, access: Access, operation: Any, found: Any) -> None:
        self._access, self._operation, self._found = access, operation, found
        self._asked: dict[str, Any] = {k: v for k, v in operation.arguments.items() if k != "is_resent"}
        self._name: str = self._asked.pop("op")

    def _again(self, **more: Any) -> Awaitable[Any]:
        sent = self._operation
        how = {"size": sent.size, "is_submission": sent.is_submission}
        return self._access.link.send(self._name, sent.returns, **how, **self._asked | more)

    def _as_returned(self, answer: Any) -> Any:
        return self._operation.returns(**answer) if isinstance(answer, Mapping) else answer

    async def _about_a_run(self, answer: Callable[[ArchivedRun], Awaitable[Any]]) -> Any:
        id = self._asked["id"]
        if "\0" in id or (self._name in _OF_A_CALL and not _CALL_ID.fullmatch(id)):
            return self._found
        run = await ArchivedRun.find(self._access, run_id_of(id) if self._name in _OF_A_CALL else id)
        if not run:
            return self._found
        if await self._access.in_redis([run.record.id]):  # it has come back, or its id has been used again
            found = await self._again(is_final=True)
            if found != self._found or await self._access.in_redis([run.record.id]):
                return found
            return await self._about_a_run(answer)
        return await answer(run)

    async def look_up(self) -> Any:
        return self._as_returned(await self._about_a_run(lambda run: getattr(run, self._name)(self._asked)))

    async def decide(self) -> Any:
        async def answer(run: ArchivedRun) -> Any:
            if self._name == "retry_run" and can_be_resumed(run.record):
                await restoring.restore_tree(self._access, run.record.id)
                return await self._again()
            records = await run.lent(self._asked["id"] if self._name in _OF_A_CALL else None)
            operation = {"op": self._name, **self._asked}
            return (
                await self._access.link.send("with_archived", str, operation=operation, **records)
                if records
                else "missing"
            )

        return await self._about_a_run(answer)

    async def find_labelled(self) -> RunView | None:
        for id in self._asked["ids"]:
            run = await ArchivedRun.find(self._access, id)
            if run and not await self._access.in_redis([id]):
                record = run.record
                problems = record.batch if record.verdict else None
                if all(
                    getattr(record, label, problems) == value
                    for label, value in self._asked["labels"].items()
                ):
                    return await run.get_run({})
        return None

    async def export(self) -> Any:
        name = self._asked["id"]
        while not (found := await lookups.conversation_history(self._access, name)):
            found = await self._again(is_final=True)
            if found or not await self._access.marker_of(name):
                return found
        return self._as_returned(found)

    async def merge(self) -> Any:
        return self._as_returned(await getattr(lists, self._name)(self._access, self._asked, self._found))

    async def continue_conversation(self) -> Any:
        await restoring.restore_conversation(self._access, self._asked["start"].record.conversation)
        return await self._again()

    async def check_id(self) -> Any:
        """The run may be one whose start was sent before, under an id that toolq made and keeps no marker
        of."""
        wanted = self._asked["start"].record
        if not (run := await ArchivedRun.find(self._access, wanted.id)):
            return await self._again(is_new=True)
        if run.record.tenant != wanted.tenant:
            return "run_tenant"
        if not self._access.store.is_the_same(run.record.request, wanted.request):
            return "different"
        return "started" if run.record.nonce == wanted.nonce else "exists"

    async def delete_remains(self) -> Any:
        name, whose = self._asked["id"], {"tenant": self._asked["tenant"]} if "tenant" in self._asked else {}
        if "\0" in name or not (
            row := await self._access.database.read(queries.conversation_named, name, whose)
        ):
            return self._found
        return await self._again(remains={"tenant": row.tenant or ""}, is_final=True)

    async def check_database(self) -> Any:
        await erasing.check(self._access)
        return await self._again(is_checked=True)

    async def finish_earlier_deletion(self) -> Any:
        """Of another tenant's conversation of that name, whose place this deletion would take."""
        store = self._access.store
        for earlier in (await erasure.under_way(store, f"c{self._asked['id']}")).erasures:
            await erasure.finish(store, earlier)
        return await self._again()

    async def erase(self) -> None:
        await erasing.erase(
            self._access,
            erasure.Erasure(self._asked["subject"], self._asked["at"], self._asked.get("tenant")),
        )
        await self._again(is_checked=True)
