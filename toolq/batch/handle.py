"""A handle on a batch. It holds only the id, so any process can make one at any time."""

from typing import TYPE_CHECKING

from toolq.names import check_label
from toolq.store.batches import BatchRecord, BatchStore

if TYPE_CHECKING:
    from toolq.app import App


class Batch:
    def __init__(self, app: "App", id: str) -> None:
        self.id, self._app = check_label("batch id", id), app

    def __repr__(self) -> str:
        return f"Batch({self.id!r})"

    async def record(self) -> BatchRecord:
        """The counts as they are now. `app.runs(batch=id)` lists the runs."""
        return await BatchStore(self._app._store(), self.id).record()
