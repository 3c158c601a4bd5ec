"""What a worker or an orchestrator may still do once the store needs a key that it lacks.

It takes nothing new, and finishes the jobs in hand: a write's result must not be lost. Its upkeep fails,
on which it drains and exits.
"""

import asyncio
from typing import Any, Protocol, TypeVar

from toolq.core.payloads import Codec, Digest
from toolq.store.keyring import LockedOut

_FINISHING = {
    *("heartbeat", "sign_off", "take_request", "report_request", "pause_for", "forget_attempt"),
    *("settle_call", "settle_hook", "commit_turn", "release_turn"),
}
_SKIPPED = {"claim_call", "claim_turn", "claim_hook", "decline_job", "stream_text", "report_progress"}
_REFUSED = {"upkeep", "declare"}


class _Operation(Protocol):
    arguments: dict[str, Any]
    reply: asyncio.Future[Any]


Operation = TypeVar("Operation", bound=_Operation)


class RefusingCodec(Codec):
    """For when the others could no longer read what this process would write."""

    def __init__(self, why: LockedOut) -> None:
        super().__init__(b"")
        self._why = str(why)

    def pack(self, data: bytes) -> bytes:
        raise LockedOut(self._why)

    def conceal(self, plain: Digest) -> str:
        raise LockedOut(self._why)


def sift(batch: list[Operation], why: LockedOut) -> list[Operation]:
    """Those that may be sent. Any other, such as a step, is left waiting until its job is handed back,
    since an error would fail that job."""
    for operation in batch:
        arguments, name = operation.arguments, operation.arguments["op"]
        if name == "release_turn":  # the missing key may be what went wrong
            kept = ("op", "id", "token", "bill")
            operation.arguments = {"setback": "handback"} | {n: arguments[n] for n in kept if n in arguments}
        elif name in _SKIPPED and not operation.reply.done():
            operation.reply.set_result(None)
        elif name in _REFUSED and not operation.reply.done():
            operation.reply.set_exception(LockedOut(str(why)))
    return [operation for operation in batch if operation.arguments["op"] in _FINISHING]
