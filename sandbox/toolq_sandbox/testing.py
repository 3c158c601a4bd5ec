"""What the `toolq` pytest fixture hands to a test."""

import contextlib
from collections.abc import Iterator
from typing import Any

from toolq import App, CallRecord, blocking
from toolq_sandbox.model import ScriptedModel
from toolq_sandbox.stack import Stack


class Sandbox:
    """An app running in this process, against `model`."""

    def __init__(self, app: App, model: ScriptedModel) -> None:
        self.app, self.model = app, model

    def calls(self, tool: str | None = None) -> list[CallRecord]:
        """Every call made so far, or those of one tool, in order. Works in sync and async tests."""
        return [call for call in blocking(self._calls()) if tool in (None, call.tool)]

    async def _calls(self) -> list[CallRecord]:
        page = await self.app.runs(limit=500)
        runs = page.runs
        while page.next:
            page = await self.app.runs(limit=500, before=page.next)
            runs += page.runs
        return [call for run in reversed(runs) for call in await self.app.run(run.id).calls()]


@contextlib.contextmanager
def running(app: App, redis_url: str, settings: dict[str, Any]) -> Iterator[Sandbox]:
    """Backoff is skipped. On the way out, the app gets its own settings back."""
    own = app._settings
    app.settings = app.settings.model_copy(update={"redis_url": redis_url, "backoff_seconds": 0, **settings})
    try:
        with ScriptedModel() as model, Stack(app, model.environ):
            yield Sandbox(app, model)
    finally:
        app._settings = own
