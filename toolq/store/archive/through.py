"""Read-through, at the store's border. No reader knows where a run is.

Every operation goes to Redis first. If the store has an archive, the link shows each result to `ReadThrough`,
which takes over those that are not the whole answer. It imports nothing heavy until then.
"""

import asyncio
import contextvars
from typing import TYPE_CHECKING, Any

from toolq.core.states import RunState
from toolq.errors import ConfigurationError, Unavailable
from toolq.store.client import ClientStore

if TYPE_CHECKING:
    from toolq.store.archive.access import Access

_LOOK_UPS = (
    "get_run watch_run get_prompt get_entry get_answers get_call get_nonce get_own_call get_calls get_tree "
    "get_events get_run_history"
)
# The method of `Answering` that takes over. By operation, where Redis found nothing:
_IF_MISSING = {
    **dict.fromkeys(_LOOK_UPS.split(), "look_up"),
    **dict.fromkeys(["cancel_run", "retry_run", "decide_approval", "complete_call", "retry_call"], "decide"),
    "get_labelled_run": "find_labelled",
    "get_conversation_history": "export",
    "delete_conversation": "delete_remains",
}
# By an outcome that Lua gives for the purpose:
_BY_OUTCOME = {
    "archived_conversation": "continue_conversation",
    "archived_run": "check_id",
    "archived_first": "check_database",
    "archived_namesake": "finish_earlier_deletion",
    "archived_rows": "erase",
}
_LISTS = {"list_runs", "list_calls", "scan_calls", "count_calls"}
_LIVE = (RunState.SCHEDULED, RunState.QUEUED, RunState.RUNNING)


def _way(asked: dict[str, Any], found: Any) -> str | None:
    if asked["op"] in _LISTS:
        is_live = asked.get("list") == "attention" or asked.get("labels", {}).get("state") in _LIVE
        return None if is_live else "merge"
    if found is None or found == "missing":
        return None if asked.get("is_final") else _IF_MISSING.get(asked["op"])
    return _BY_OUTCOME.get(found) if isinstance(found, str) else None


def open_archive(store: ClientStore) -> "Access":
    """Connects to nothing yet. Raises ConfigurationError."""
    if not store.settings.archive_url:
        raise ConfigurationError(
            "This needs the archive, and TOOLQ_ARCHIVE_URL is not set here; `toolq status` names the store's."
        )
    try:
        from toolq.store.archive.access import Access

        return Access(store, store.settings.archive_url)
    except ImportError as error:
        raise ConfigurationError(
            f"The archive needs an extra ({error}): pip install 'toolq[archive]'."
        ) from None


class ReadThrough:
    def __init__(self, store: ClientStore, *, only_erasing: bool = False) -> None:
        """An archiver reads Redis alone, but finishes deletions as any client does."""
        self._store, self._only_erasing = store, only_erasing
        self._access: Access | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        store.link.task.add_done_callback(self._close)

    def _close(self, _: object) -> None:
        for task in self._tasks:
            task.cancel()
        if self._access:
            self._access.database.close()

    def __call__(self, archive: str, operation: Any, found: Any) -> bool:
        """Returns whether it will give the operation its reply."""
        way = _way(operation.arguments, found)
        if not way or (self._only_erasing and way != "erase"):
            return False
        task = asyncio.create_task(
            self._answer(archive, operation, found, way), context=contextvars.Context()
        )
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: operation.reply.cancel())
        operation.reply.add_done_callback(lambda _: task.cancel())
        return True

    async def _answer(self, archive: str, operation: Any, found: Any, way: str) -> None:
        try:
            if not self._access:
                opened = await asyncio.to_thread(open_archive, self._store)  # its imports take a while
                self._access = self._access or opened
            from toolq.store.archive.answering import Answering

            self._access.database.expect(archive)
            answer = await getattr(Answering(self._access, operation, found), way)()
        except Exception as error:
            if isinstance(error, Unavailable):  # a caller that waits out an outage asks again at once
                await asyncio.sleep(self._store.link.pause)
            if not operation.reply.done():
                operation.reply.set_exception(error)
        else:
            if not operation.reply.done():
                operation.reply.set_result(answer)


async def adopt(store: ClientStore) -> None:
    """Makes the archive of a store that was lost this one's."""
    access = open_archive(store)
    from toolq.store.archive.attaching import attach

    await attach(access, adopt=True)


async def detach(store: ClientStore) -> None:
    """Leaves ended work to expire again. The database stays as it is."""
    while await store.link.send("detach_archive", bool):
        pass
