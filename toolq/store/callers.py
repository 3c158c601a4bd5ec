"""The operations of lua/ops/callers.lua."""

from typing import NamedTuple

from toolq.core.claims import NewRun
from toolq.core.payloads import Digest
from toolq.core.stored import Stored, StoredRun
from toolq.core.views import CallView
from toolq.errors import NotFound
from toolq.store.base import BaseStore, milliseconds
from toolq.store.client import missing, raise_if_refused


class Caller(NamedTuple):
    name: str
    tenant: str | None = None


class OwnCall(Stored):
    run: StoredRun
    call: CallView

    @property
    def is_over(self) -> bool:
        """An operator can run an unknown call again after its run has closed."""
        return self.run.closed and self.call.answer is not None


def as_stored(name: str) -> Digest:
    """A caller's name, or that of someone who decides a call."""
    return Digest(f"caller {name}")


async def start_or_join(store: BaseStore, run: NewRun, patience: float) -> str:
    """The id of the run that makes the call. A write's result waits `patience` seconds to be collected."""
    outcome = await store.link.send(
        "start_or_join",
        str,
        size=len(run.calls[0].arguments.data),
        is_submission=True,
        start=run.as_start(with_pin=False),
        patience=milliseconds(patience),
    )
    raise_if_refused(outcome, run)
    return str(outcome).partition("joined ")[2] or run.record.id


async def own_call(store: BaseStore, caller: Caller, id: str) -> OwnCall:
    """Anyone else's run is not found."""
    found = await store.link.send(
        "get_own_call", OwnCall, id=id, caller=as_stored(caller.name), tenant=caller.tenant
    )
    if found is None:
        raise missing("Run", id)
    return found


async def has_made(store: BaseStore, caller: Caller, id: str) -> bool:
    try:
        await own_call(store, caller, id)
    except NotFound:
        return False
    return True


async def give_up(store: BaseStore, request: Digest) -> None:
    await store.link.send("give_up_request", None, request=request)


async def collect(store: BaseStore, caller: Caller, id: str, request: Digest | None, waited: float) -> None:
    whose = {"caller": as_stored(caller.name), "tenant": caller.tenant}
    await store.link.send(
        "collect_own_call", None, id=id, request=request, waited=milliseconds(waited), **whose
    )
