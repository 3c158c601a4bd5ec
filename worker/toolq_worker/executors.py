"""Where attempts run."""

import asyncio
from collections.abc import Coroutine
from typing import Any, Protocol

from toolq import App, CallRecord, RunRecord
from toolq.core.claims import CallClaim, Outcome
from toolq.core.redaction import redacted_traceback
from toolq.core.views import HookView
from toolq.declare.tools.options import UNDO_SUFFIX
from toolq.declare.tools.tool import AnyTool
from toolq.logs import log
from toolq.runtime.job import Job
from toolq.store.jobs import JobStore
from toolq_worker.attempt import Attempt
from toolq_worker.http.exchanges import Connections
from toolq_worker.invoking import Threads
from toolq_worker.lending import Workshop
from toolq_worker.mcp.tools import MCPTools
from toolq_worker.watching import watch


class Executor(Protocol):
    async def start(self, store: JobStore) -> None: ...

    def attempt(self, tool: AnyTool, job: Job, claim: CallClaim) -> Coroutine[Any, Any, Outcome]:
        """Never raises. If it is cancelled, it still returns, once the tool has stopped."""

    async def run_hooks(self, about: HookView) -> str:
        """Run the app's on_end or on_attention functions. Returns what went wrong, if anything."""

    async def stop(self) -> None: ...


def tool_named(name: str, app: App, mcp: MCPTools) -> AnyTool | None:
    """What a job of that name runs: a tool, or a tool's undo."""
    declared = name.removesuffix(UNDO_SUFFIX)
    tool = app.tools.get(declared) or mcp.tools.get(declared)
    return tool.undoer if tool and declared != name else tool


class InProcess:
    """`async def` tools on this event loop, and `def` tools on threads."""

    def __init__(self, app: App, *, is_pooled: bool = False) -> None:
        self._app, self._is_pooled = app, is_pooled
        self.threads = Threads()
        self._mcp = MCPTools(app)

    async def start(self, store: JobStore) -> None:
        loop = asyncio.get_running_loop()
        watch(loop)
        # A pool's process cannot be lent, and a step may need the very one that waits for it.
        linger = 0 if self._is_pooled else store.settings.lease_seconds / 10
        self._shop = Workshop(self._app, store, self.threads, Connections(store, self.threads), loop, linger)
        for function in self._app.hooks.on_start:
            await self.threads.invoke(function)

    async def find_tool(self, name: str) -> AnyTool | None:
        """For a process that is handed jobs by name, and has no `Worker`."""
        if tool := tool_named(name, self._app, self._mcp):
            return tool
        await self._mcp.find(name, self._shop.store)
        return tool_named(name, self._app, self._mcp)

    def attempt(self, tool: AnyTool, job: Job, claim: CallClaim) -> Coroutine[Any, Any, Outcome]:
        return Attempt(self._shop, tool, job, claim).run()

    async def run_hooks(self, about: HookView) -> str:
        kind, record = (
            ("on_end", RunRecord.of(about.run))
            if about.run
            else ("on_attention", about.call and CallRecord.of(about.call))
        )
        assert record
        failure = ""
        for function in self._app.hooks.durable[kind]:
            try:
                await self.threads.invoke(function, record)
            except (Exception, SystemExit, KeyboardInterrupt) as error:
                failure = f"it raised {type(error).__name__}"
                log.warning("A hook raised", hook=kind, about=record.id, traceback=redacted_traceback(error))
        return failure

    async def stop(self) -> None:
        for function in reversed(self._app.hooks.on_stop):
            try:
                await self.threads.invoke(function)
            except (Exception, SystemExit) as error:
                log.error("An on_stop hook raised", traceback=redacted_traceback(error))
        await self._mcp.close()
        await self._shop.connections.close()
        self.threads.close()
