"""A caller's calls, each a tool's run: starts or joins one, follows it, and hands over its result."""

import asyncio
import contextlib
import json
import secrets
from collections.abc import AsyncGenerator, Mapping
from typing import Any

from toolq import App, Conflict, InvalidInput, ToolqError, Unavailable
from toolq.client.starting import ModelCall, submit
from toolq.core import mcp_meta, sizes, tracing
from toolq.core.checks import check_label
from toolq.core.payloads import Digest, digest
from toolq.declare.tools.tool import AnyTool
from toolq.store import callers
from toolq.store.callers import Caller, OwnCall
from toolq_console.present.tenants import prefix_of

_UNCOLLECTED_SECONDS = 3600  # for which a write's result answers a caller that asks again
_LOOK_SECONDS = 1


def _label(meta: Mapping[str, Any], key: str) -> str | None:
    return None if meta.get(key) is None else check_label(f"{key} in _meta", meta[key])


class Calls:
    def __init__(self, app: App, caller: Caller) -> None:
        self._app, self._caller, self._store = app, caller, app._client.store()

    def _conversation(self, named: str | None) -> str:
        """The protocol has none, so a caller's calls share their doubts unless it tells them apart."""
        name, tenant = self._caller
        whole = (
            f"{'' if tenant is None else prefix_of(tenant)}mcp:{name}{'' if named is None else f':{named}'}"
        )
        if len(whole) <= sizes.MAX_ID_CHARS:
            return whole
        return f"{whole[: sizes.MAX_ID_CHARS - 24]}{digest(whole.encode())}"

    def _scoped(self, text: str | int) -> str:
        return json.dumps([*self._caller, text])

    async def start(
        self, tool: AnyTool, arguments: Mapping[str, Any] | None, meta: Mapping[str, Any]
    ) -> tuple[str, bool]:
        """The run's id, and whether it is that of an identical call which had no key."""
        key = _label(meta, mcp_meta.IDEMPOTENCY_KEY)
        # A run's id is its task's too, so nobody can guess either kind.
        if key is None:
            id = f"run_{secrets.token_hex(12)}"
        else:
            id = f"mcp_{await self._store.conceal(self._scoped(key))}"
        run = tool._new_run(
            arguments,
            id=id,
            # The protocol does not say which calls came together.
            by_model=ModelCall(id=f"{id}:1:0", reply=id),
            tenant=self._caller.tenant,
            conversation=self._conversation(_label(meta, mcp_meta.CONVERSATION)),
        )
        record = run.record
        record.caller = callers.as_stored(self._caller.name)
        record.request = Digest(self._scoped(record.request.text))
        if key is None:
            record.twin = record.request
            record.trace = tracing.traceparent() if tracing.enabled() else None
            id = await callers.start_or_join(self._store, run, _UNCOLLECTED_SECONDS)
            return id, id != record.id
        try:
            await submit(self._app._client, run)
        except Conflict as conflict:
            if record.id not in str(conflict):  # it is about the conversation
                raise
            raise InvalidInput(
                f"The idempotency key {key!r} was used for another call; use a new one."
            ) from None
        return record.id, False

    async def find(self, id: str) -> OwnCall:
        return await callers.own_call(self._store, self._caller, id)

    async def follow(self, id: str) -> AsyncGenerator[OwnCall, None]:
        """The call now, then every second, and at once when it ends. An outage of Redis is waited out."""
        ending = asyncio.create_task(self._await_end(id))
        try:
            latest, has_woken = await self.find(id), False
            while True:
                yield latest
                if has_woken:
                    await asyncio.sleep(_LOOK_SECONDS)
                else:
                    has_woken = bool((await asyncio.wait([ending], timeout=_LOOK_SECONDS))[0])
                with contextlib.suppress(Unavailable):
                    latest = await self.find(id)
        finally:
            ending.cancel()

    async def _await_end(self, id: str) -> None:
        with contextlib.suppress(ToolqError):  # `find` reports it
            await self._app.run(id)._ended(None)

    async def give_up(self, request_id: str | int) -> None:
        """That request's answer will go unread. Its call goes on."""
        await callers.give_up(self._store, Digest(self._scoped(request_id)))

    async def collect(self, own: OwnCall, request_id: str | int | None = None, waited: float = 0) -> None:
        """Comes before the result is sent, so that the caller's next call cannot join this one."""
        if own.run.twin:
            request = None if request_id is None else Digest(self._scoped(request_id))
            with contextlib.suppress(Unavailable):  # a call that joins it is told so
                await callers.collect(self._store, self._caller, own.run.id, request, waited)

    async def cancel(self, own: OwnCall) -> OwnCall:
        await self._app.run(own.run.id).cancel()
        return await self.find(own.run.id)
