"""Checks what a caller starts a run with, and builds the run's first record."""

import hashlib
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import orjson
from pydantic_core import to_json

from toolq import limits, tracing
from toolq.errors import InvalidInput
from toolq.names import check_choice, check_label, check_run_id
from toolq.store.client import NewRun
from toolq.store.records import PRIORITIES
from toolq.tools.arguments import too_deep

if TYPE_CHECKING:
    from toolq.app import App

Priority = Literal["high", "normal", "low"]


def digest(*parts: bytes) -> str:
    hasher = hashlib.blake2b(digest_size=12)
    for part in parts:
        hasher.update(b"%d:" % len(part))
        hasher.update(part)
    return hasher.hexdigest()


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise InvalidInput(f"The {what} is {size:,} bytes, over the limit of {limit:,}.")


def _sorted(value: Any) -> Any:
    return (
        {key: _sorted(value[key]) for key in sorted(value, key=str)} if isinstance(value, Mapping) else value
    )


def _encode_context(context: Mapping[str, Any] | None) -> bytes:
    """Keys are sorted, so that the same context is the same bytes."""
    if context is not None and not isinstance(context, Mapping):
        raise InvalidInput(f"The context must be a dict, not {type(context).__name__}.")
    if not context:
        return b""
    try:
        encoded = to_json(_sorted(context), inf_nan_mode="strings")
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"The context must be JSON data: {error}") from None
    check_size("context", len(encoded), limits.MAX_CONTEXT_BYTES)
    if too_deep(encoded):
        raise InvalidInput(f"The context is nested more than {limits.MAX_JSON_DEPTH} deep.")
    return encoded


def new_run(
    app: "App",
    *,
    id: str | None,
    request: tuple[bytes, ...],
    tenant: str | None,
    conversation: str | None,
    context: Mapping[str, Any] | None,
    priority: Priority,
    deadline: float | None,
) -> NewRun:
    """`request` is what else must be the same for a second start with this id to be the same run."""
    check_choice("The priority", priority, PRIORITIES, InvalidInput)
    encoded_context, random = _encode_context(context), os.urandom(26).hex()
    record: dict[str, Any] = {
        "id": f"run_{random[32:]}" if id is None else check_run_id(id),
        "nonce": random[:32],
        "priority": PRIORITIES.index(priority),
        "time_allowed": round((deadline or app.settings.run_deadline_seconds) * 1000),
    }
    if tenant is not None:
        record["tenant"] = check_label("tenant", tenant)
    if conversation is not None:
        record["conversation"] = check_label("conversation", conversation)
    if encoded_context:
        record["has_context"] = True
    for kind, functions in app.hooks.durable.items():
        if functions:
            record[kind] = True
    record["digest"] = digest(*request, encoded_context, orjson.dumps(conversation))
    return NewRun(record, context=encoded_context)


async def submit(app: "App", run: NewRun) -> bool:
    """Returns whether the run is new."""
    if not tracing.enabled():
        return await app._store().start(run)
    agent = run.record.get("agent")
    attributes = {
        "gen_ai.agent.name": agent,
        "gen_ai.conversation.id": run.record.get("conversation"),
        "toolq.run.id": run.record["id"],
    }
    with tracing.span("invoke_agent", agent or "execute", attributes):
        if parent := tracing.traceparent():
            run.record["trace"] = parent
        return await app._store().start(run)
