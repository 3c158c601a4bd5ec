"""Turns the calls that a model asks for into call records, for the orchestrator and for `app.execute`."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import orjson

from toolq.core import sizes, told, values
from toolq.core.claims import PlannedCall
from toolq.core.keys import fill_key
from toolq.core.payloads import Digest, Payload
from toolq.core.provider import RequestedCall
from toolq.core.schemas.reading import as_meant
from toolq.core.states import CallState
from toolq.core.stored import StoredCall, StoredRun

_MOST_NAMES_SHOWN = 50


def not_runnable(call: RequestedCall, state: CallState, why: str) -> PlannedCall:
    """A call whose result is decided already."""
    record = StoredCall(tool=call.name[:100], vendor_id=call.vendor_id, state=state)
    arguments = call.arguments if len(call.arguments) <= sizes.MAX_ARGUMENT_BYTES else b"null"
    return PlannedCall(record, Payload(arguments), Payload(values.encode_text(why)))


def _refusal(call: RequestedCall, tools: Mapping[str, Any]) -> str | None:
    if call.name not in tools:
        return told.no_such_tool(call.name[:100], list(tools)[:_MOST_NAMES_SHOWN])
    if len(call.arguments) > sizes.MAX_ARGUMENT_BYTES:
        return told.ARGUMENTS_TOO_LARGE
    return None


def _key(arguments: bytes, template: str, defaults: Mapping[str, Any], run: StoredRun) -> str | None:
    """The key as far as raw arguments show it, which fixes the order. The worker has the last word."""
    with contextlib.suppress(ValueError, TypeError):  # the worker will refuse such arguments
        return fill_key(template, defaults, orjson.loads(arguments), run)
    return None


def plan_calls(
    run: StoredRun,
    calls: Sequence[RequestedCall],
    tools: Mapping[str, Any],
    *,
    one_by_one: bool = False,
    refusals: Mapping[str, str] | None = None,
) -> list[PlannedCall]:
    """`tools` are pinned; `refusals` answer calls by name."""
    planned = []
    last_in_chain: dict[str | None, StoredCall] = {}
    for position, call in enumerate(calls):
        if why := (refusals and refusals.get(call.name)) or _refusal(call, tools):
            planned.append(not_runnable(call, CallState.FAILED, why))
            continue
        tool, key = tools[call.name], None
        arguments = as_meant(call.arguments, tool)
        record = StoredCall(vendor_id=call.vendor_id, **tool["call"])
        if run.dry and record.effect not in ("read", "steps"):  # steps inherit it
            record.dry = True
        elif tool["key"] and (key := _key(arguments, tool["key"][0], tool["key"][1], run)):
            record.key = Digest(key)
        if one_by_one or key:
            chain = None if one_by_one else key
            if chain in last_in_chain:
                last_in_chain[chain].follower, record.follows = position, True
            last_in_chain[chain] = record
        planned.append(PlannedCall(record, Payload(arguments)))
    return planned
