"""A handle on the runs that share a history."""

import json
from typing import Any

from toolq.client.client import Client
from toolq.core.checks import check_label
from toolq.core.claims import History
from toolq.core.history import as_sent, entries_for
from toolq.providers import get_provider
from toolq.providers.stints import Handover, with_summarised
from toolq.store import erasure
from toolq.store.client import missing


def as_messages(entries: list[bytes]) -> list[dict[str, Any]]:
    return list(json.loads(b"[%s]" % b",".join(entries)))


def export(history: History) -> list[dict[str, Any]]:
    if not history.format:  # only `app.execute` has used it, and the caller keeps that history
        return []
    provider = get_provider(history.format)
    stored, unread = history.entries, entries_for(provider, history.unread)
    if history.stints:
        handover = Handover(with_summarised(history.stints, stored), provider)
        stored, unread = handover.stored(stored), handover.following(unread)[:-1]
    entries = as_sent(provider, [], stored) + unread
    return as_messages([entry for entry in entries if entry])


class Conversation:
    def __init__(self, client: Client, name: str, tenant: str | None) -> None:
        self.name, self._client, self._tenant = check_label("conversation", name), client, tenant

    async def export(self) -> list[dict[str, Any]]:
        """The history as the vendor's `messages` (or `input`), with a result for every call."""
        history = await self._client.store().history("Conversation", self.name)
        if self._tenant is not None and history.tenant != self._tenant:
            raise missing("Conversation", self.name)
        return export(history)

    async def delete(self, *, override_unresolved: bool = False) -> None:
        """Delete the history and every run of it, archived or not. Raises Conflict while any is live or
        unresolved.

        With `override_unresolved`, a run that has an unknown call is cancelled and deleted all the same.
        """
        await erasure.delete_conversation(self._client.store(), self.name, self._tenant, override_unresolved)
