"""Moves what has ended from Redis to the database: claim, copy, check, write, let go.

Any number of archivers work at once, and any may die at any point. A claim only keeps them from doing the
same work, and lets Redis see whether a subject has changed since it was read.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Sequence

from toolq.core.redaction import redact
from toolq.core.stored import Stored
from toolq.errors import NotFound, ToolqError, Unavailable
from toolq.logs import log
from toolq.store.archive import attaching, erasing, queries, rows, writing
from toolq.store.archive.access import Access
from toolq.store.archive.copying import Copy, copy_of, entries_of
from toolq.store.archive.tables import key_of, messages
from toolq.store.base import milliseconds
from toolq.store.erasure import subject_of_tree

_ROOM = 200  # small runs, or fewer large ones
_LOOKS_PER_LEASE = 10


class _Claimed(Stored):
    revision: int
    has_more: bool
    subjects: list[str] = []


def _in_words(error: BaseException) -> str:
    """Another error's text could quote what a user wrote."""
    return (
        redact(str(error)) if isinstance(error, ToolqError) else f"Archiving raised {type(error).__name__}."
    )


class Archiver:
    def __init__(self, access: Access) -> None:
        self._access, self._link, self._settings = access, access.link, access.store.settings
        self._after = milliseconds(self._settings.archive_after_seconds)
        self._archive: str | None = None
        self._error: str | None = ""  # as it was last reported
        self._tidied = self._failed = -float("inf")

    async def run(self) -> None:
        """For as long as the process lives."""
        lease = self._settings.lease_seconds
        while True:
            try:
                has_more = await self.step()
                # What it has failed on comes round again only when its claim has lapsed.
                if time.monotonic() - self._failed > 4 * lease:
                    await self._report(None)
            except Exception as error:
                has_more = False
                if self._archive and not isinstance(error, Unavailable):
                    self._failed = time.monotonic()
                self._archive = None
                with contextlib.suppress(ToolqError):
                    await self._report(_in_words(error))
            await asyncio.sleep(0 if has_more else lease / _LOOKS_PER_LEASE)

    async def _report(self, error: str | None) -> None:
        if error and error != self._error:
            log.error("Archiving is held up; trying on", cause=error)
        elif self._error and not error:
            log.info("Archiving goes on")
        if error or self._error is not None:
            await self._link.send("report_archive", None, error=error)
        self._error = error

    async def step(self) -> bool:
        """A bounded amount of work. Returns whether there is more."""
        self._archive = self._archive or await attaching.attach(self._access)
        has_more = False
        if time.monotonic() - self._tidied > self._settings.lease_seconds:
            has_more = await erasing.tidy(self._access)
            if not has_more:
                self._tidied, self._error = time.monotonic(), self._error or ""  # so that it reports again
        token = secrets.token_hex(8)
        claimed = await self._link.send(
            "claim_for_archive", _Claimed, archive=self._archive, token=token, after=self._after, room=_ROOM
        )
        if not claimed:  # the store has been emptied, or its archive detached
            self._archive = None
            return False
        if claimed.subjects:
            async with self._access.renewing(lambda: self._held(claimed.subjects, token)):
                await self._move(claimed.subjects, token, claimed.revision)
        return has_more or claimed.has_more

    async def _held(self, subjects: Sequence[str], token: str) -> list[str]:
        return await self._link.send("hold_for_archive", list[str], subjects=subjects, token=token) or []

    async def _move(self, subjects: Sequence[str], token: str, revision: int) -> None:
        try:
            await self._move_together(subjects, token, revision)
        except Exception as error:
            if isinstance(error, Unavailable) or len(subjects) == 1:
                if not isinstance(error, NotFound):
                    raise
                return
            failure = None
            for subject in await self._held(subjects, token):  # so that only the one at fault stays
                try:
                    await self._move([subject], token, revision)
                except Unavailable:
                    raise
                except Exception as own:
                    what = "conversation" if subject.startswith("c") else "run"
                    failure = ToolqError(f"The {what} {subject[1:]!r} cannot be archived. {_in_words(own)}")
            if failure:
                raise failure from None

    async def _move_together(self, subjects: Sequence[str], token: str, revision: int) -> None:
        copies = await asyncio.gather(*(copy_of(self._access.store, subject) for subject in subjects))
        entries = await asyncio.gather(*(self._entry(copy, revision) for copy in copies))
        histories = await self._new_messages(copies)
        held = set(await self._held(subjects, token))
        unchanged = [entry for entry in entries if entry.subject in held]
        written = set(await self._access.database.write(writing.write, unchanged, histories, revision))
        await asyncio.gather(
            *(
                self._link.send(
                    "let_go_of_archived",
                    None,
                    subject=copy.subject,
                    token=token,
                    revision=revision,
                    after=self._after,
                    decided=copy.decided,
                    is_needed=copy.is_needed_in_redis,
                )
                for copy in copies
                if copy.subject in written
            )
        )

    async def _entry(self, copy: Copy, revision: int) -> writing.Entry:
        cells, whose = self._access.cells, (copy.subject, copy.tenant, copy.conversation)
        if copy.details:
            state = {"details": cells.record(copy.details), "stored": cells.record(copy.keys)}
            return writing.Entry(*whose, copy.details.identity, state=state | {"stored_revision": revision})
        tree = rows.rows_of_tree(cells, copy, revision)
        for run in copy.runs:
            if not run.details.has_thread:
                entries = await entries_of(self._access.store, run.details.history, 0, run.details.length)
                tree[messages] += rows.rows_of_history(cells, run.key, 0, entries)
        root = copy.runs[0]
        return writing.Entry(*whose, root.details.conversation, tree, own=subject_of_tree(root.record))

    async def _new_messages(self, copies: Sequence[Copy]) -> dict[int, list[rows.Row]]:
        """A conversation's history only grows, so the archive needs only what it lacks of that."""
        wanted: dict[int, tuple[int, str]] = {}
        for copy in copies:
            details = copy.details or copy.runs[0].details
            key = key_of(*copy.details.identity) if copy.details else copy.runs[0].history_key
            if copy.details or copy.runs[0].details.has_thread:
                wanted[key] = max(wanted.get(key, (0, "")), (details.length, details.history))
        stored = await self._access.database.read(queries.lengths_of_histories, wanted) if wanted else {}

        async def rows_of(key: int) -> list[rows.Row]:
            (length, history), first = wanted[key], stored.get(key, 0)
            entries = await entries_of(self._access.store, history, first, length)
            return rows.rows_of_history(self._access.cells, key, first, entries)

        return dict(zip(wanted, await asyncio.gather(*map(rows_of, wanted)), strict=True))
