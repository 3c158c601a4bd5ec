"""Runs the calls of a reply that the application got from a model itself."""

from collections.abc import Mapping
from typing import Any, Protocol

from toolq.client.client import Client
from toolq.client.conversations import as_messages
from toolq.client.runs import Run
from toolq.client.starting import new_run, submit
from toolq.core import sizes, told
from toolq.core.checks import check_run_id
from toolq.core.equality import canonical
from toolq.core.history import entries_for
from toolq.core.planning import not_runnable, plan_calls
from toolq.core.provider import ModelError, Stop
from toolq.core.states import CallState
from toolq.errors import Conflict, InvalidInput
from toolq.providers import detect_provider


class Pinnable(Protocol):
    def pinned(self) -> dict[str, Any]: ...


def _as_data(reply: Any) -> Any:
    if not hasattr(reply, "model_dump"):
        return reply
    # The SDKs build their objects unchecked, so Pydantic would warn of every field that a server gets wrong.
    return reply.model_dump(mode="json", exclude_unset=True, warnings=False)


async def _require_unused(client: Client, id: str) -> None:
    """After a crash the model may answer without the calls that it made before, which have run."""
    if await client.store().has_name(None, "run", id):
        raise Conflict(
            f"Run {id!r} exists and this reply has none of its calls; use a new id for a new reply."
        )


async def execute(
    client: Client, reply: Any, tools: Mapping[str, Pinnable], id: str, timeout: float | None, **labels: Any
) -> list[dict[str, Any]]:
    check_run_id(id)
    body = _as_data(reply)
    provider = detect_provider(body)
    try:
        parsed = provider.parse(body, salt="")
    except ModelError as error:
        raise InvalidInput(f"The reply holds no usable turn: {error}") from None
    calls = parsed.calls
    if not calls:
        await _require_unused(client, id)
        return []
    if len(calls) > sizes.MAX_CALLS_PER_TURN:
        raise InvalidInput(
            f"The reply has {len(calls):,} calls, over the limit of {sizes.MAX_CALLS_PER_TURN:,}."
        )

    request = tuple(part for call in calls for part in (call.name.encode(), canonical(call.arguments)))
    run = new_run(client, id=id, request=request, **labels)
    run.record.external = True
    run.title = ", ".join(dict.fromkeys(call.name[:64] for call in calls[:10]))
    if parsed.stop is Stop.CALLS:
        named = {call.name for call in calls}
        shown = named if named <= tools.keys() else tools  # an invented name is answered with the real ones
        run.calls = plan_calls(run.record, calls, {name: tools[name].pinned() for name in shown})
    else:
        why = told.CUT_OFF if parsed.stop is Stop.TRUNCATED else told.reply_ended_in(parsed.stop)
        run.calls = [not_runnable(call, CallState.FAILED, why) for call in calls]
    await submit(client, run)
    await Run(client, id)._ended(timeout)
    # The results pair with the caller's copy of the reply. After a crash it may have asked the model again,
    # and hold the same calls under new ids.
    stored = await client.store().results(id)
    results = [result._replace(vendor_id=call.given_id) for result, call in zip(stored, calls, strict=True)]
    return as_messages(entries_for(provider, results))
