"""The half of an app that finds what is stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import get_args

from toolq.client import usage
from toolq.client.batch.handle import Batch
from toolq.client.calls import CallHandle
from toolq.client.client import Client
from toolq.client.conversations import Conversation
from toolq.client.runs import Run
from toolq.core.checks import check_choice, check_label
from toolq.core.records import CallPage, CallRecord, RunRecord
from toolq.core.states import RunState
from toolq.core.status import Stats, Status
from toolq.core.stored import Need
from toolq.core.usage import DIMENSIONS, Dimension, UsageReport
from toolq.errors import InvalidInput
from toolq.store import attention, erasure
from toolq.store.batches import BatchRecord, list_batches
from toolq.store.client import ClientStore
from toolq.store.usage import erase

_LARGEST_PAGE = 500


@dataclass(frozen=True, slots=True)
class RunPage:
    runs: list[RunRecord]
    next: int | None  # pass it as `before` for the next page; a filtered page can be short, or empty


class Finder:
    """With `tenant`, another tenant's run, call or conversation is not found.

    One that `for_tenant` has bound finds only that tenant's, in every method.
    """

    def __init__(self, client: Client, tenant: str | None = None) -> None:
        self._client, self._tenant = client, tenant

    def for_tenant(self, tenant: str) -> "Finder":
        """What one tenant may see: its own runs, calls, conversations and batches, and not the fleet."""
        return Finder(self._client, self._within(check_label("tenant", tenant)))

    def _within(self, tenant: str | None) -> str | None:
        """The tenant to look in, given the one that a caller asks for."""
        if self._tenant is not None and tenant not in (None, self._tenant):
            raise InvalidInput(f"Only the tenant {self._tenant!r} can be named here.")
        return tenant if self._tenant is None else self._tenant

    def _fleet(self) -> ClientStore:
        if self._tenant is not None:
            raise InvalidInput("The fleet's figures cover every tenant, so one tenant cannot read them.")
        return self._client.store()

    def run(self, id: str, *, tenant: str | None = None) -> Run:
        return Run(self._client, check_label("run id", id), self._within(tenant))

    def call(self, id: str, *, tenant: str | None = None) -> CallHandle:
        if not (isinstance(id, str) and id.isascii()):
            raise InvalidInput(f"A call's id looks like RUN:TURN:POSITION, not {id!r:.60}.")
        return CallHandle(self._client, id, self._within(tenant))

    async def call_by_token(self, token: str) -> CallHandle:
        """The call whose `call.token` this is. Raises NotFound."""
        return await CallHandle.from_token(self._client, token, self._tenant)

    def conversation(self, name: str, *, tenant: str | None = None) -> Conversation:
        return Conversation(self._client, name, self._within(tenant))

    async def delete_tenant(self, tenant: str, *, override_unresolved: bool = False) -> None:
        """Delete its runs, conversations, batches, usage and limits' state, in Redis and in the archive.

        Raises Conflict, and deletes nothing, while a run of its is live or unresolved. With
        `override_unresolved`, a run that has an unknown call is cancelled and deleted all the same.
        """
        self._within(check_label("tenant", tenant))
        await erasure.delete_tenant(self._client.store(), tenant, override_unresolved)

    def batch(self, id: str) -> Batch:
        return Batch(self._client, id, self._tenant)

    async def batches(self, limit: int = 50, before: str | None = None) -> list[BatchRecord]:
        """Batches, newest first. For the next page, pass the last one's id as `before`."""
        after = None if before is None else check_label("batch id", before)
        return await list_batches(self._client.store(), after, _page_size(limit), self._tenant)

    async def runs(
        self,
        *,
        state: RunState | str | None = None,
        agent: str | None = None,
        tool: str | None = None,
        tenant: str | None = None,
        conversation: str | None = None,
        batch: str | None = None,
        problems_in: str | None = None,
        schedule: str | None = None,
        search: str = "",
        before: int | None = None,
        limit: int = 50,
    ) -> RunPage:
        """Stored runs, newest first. `search` is words in the id or the start of the prompt.

        A whole id, of a run or of one of its calls, is found on the first page however old it is.
        `problems_in` is a batch, for its items that have ended and are not ok.
        Steps and sub-agents are found only by a whole id: see `run.descendants()`.
        """
        if state is not None:
            check_choice("The state", state, [each.value for each in RunState], InvalidInput)
        given = {
            "state": state,
            "agent": agent,
            "tenant": self._within(tenant),
            "conversation": conversation,
            "batch": batch,
            "tool": tool,
            "problems": problems_in,
            "schedule": schedule,
        }
        filters = _filters(given)
        store, count = self._client.store(), _page_size(limit)
        if search := search.strip():
            return RunPage(*await store.search_runs(filters, before, count, search))
        return RunPage(*await store.runs(filters, before, count))

    async def attention(self, *, offset: int = 0, limit: int = 50) -> list[CallRecord]:
        """Calls that await approval or an answer, or whose outcome is unknown, oldest first."""
        selection = self._selection(False, None, None, None)
        store = self._client.store()
        return (await attention.list_calls(store, selection, _page_size(limit), offset=max(offset, 0))).calls

    async def calls(
        self,
        *,
        decided: bool = False,
        kind: Need | str | None = None,
        tool: str | None = None,
        tenant: str | None = None,
        search: str = "",
        after: int | None = None,
        limit: int = 50,
    ) -> CallPage:
        """The inbox, oldest first; or, with `decided`, the calls that people have decided, newest first.

        `search` is words in a call's id, tool, tenant, arguments, question or decisions, or in its root's
        context or the start of its prompt. Decisions made meanwhile never make a later page skip a call.
        """
        store, selection = self._client.store(), self._selection(decided, kind, tool, tenant)
        if search.strip():
            return await attention.search_calls(store, selection, _page_size(limit), after, search)
        return await attention.list_calls(store, selection, _page_size(limit), after)

    async def count_calls(self, *, decided: bool = False, tenant: str | None = None) -> dict[str, int]:
        """How many of each tool's calls `calls` would list."""
        return await attention.count_calls(self._client.store(), self._selection(decided, None, None, tenant))

    def _selection(
        self, decided: bool, kind: str | None, tool: str | None, tenant: str | None
    ) -> dict[str, str]:
        if kind is not None:
            check_choice("The kind", kind, get_args(Need), InvalidInput)
        given = {"kind": kind, "tool": tool, "tenant": self._within(tenant)}
        return {"list": "decided" if decided else "attention", **_filters(given)}

    async def usage(
        self,
        by: Dimension | Sequence[Dimension] = DIMENSIONS,
        *,
        since: date | str | None = None,
        until: date | str | None = None,
        tenant: str | None = None,
        agent: str | None = None,
        model: str | None = None,
    ) -> UsageReport:
        """Tokens and cost, added up `by` any of day, tenant, agent and model. It outlives the runs.

        Days are in UTC, and both ends count. Without them, it covers the last 30.
        """
        store, tenant = self._client.store(), self._within(tenant)
        return await usage.report(store, by, since, until, tenant=tenant, agent=agent, model=model)

    async def erase_usage(self, tenant: str) -> None:
        """Forget a tenant's usage on every day. Its runs keep their own figures, and live ones add more."""
        await erase(self._fleet(), check_label("tenant", tenant))

    async def status(self) -> Status:
        """Processes, queues, limits, breakers and schedules."""
        return await self._fleet().status()

    async def stats(self, minutes: int = 0) -> Stats:
        """Counts of ended calls and runs: in all, and in each of the last `minutes` (60 at most)."""
        return await self._fleet().stats(min(max(minutes, 0), 60))


def _filters(given: Mapping[str, str | None]) -> dict[str, str]:
    return {name: str(check_label(name, value)) for name, value in given.items() if value is not None}


def _page_size(limit: int) -> int:
    if not 1 <= limit <= _LARGEST_PAGE:
        raise InvalidInput(f"The limit must be from 1 to {_LARGEST_PAGE}, not {limit}.")
    return limit
