"""What a card's form does. It decides the call as the card showed it, or says what has happened since."""

from collections.abc import Awaitable
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from starlette.datastructures import FormData

from toolq import CallRecord, Conflict, InvalidInput
from toolq.client.calls import CallHandle, Signature
from toolq.core.decisions import what_became_of, who_decided
from toolq.core.sizes import MAX_ARGUMENT_BYTES
from toolq_console.present.needs import answer_question, is_read_by_code
from toolq_console.present.typed_in import as_value, in_plain_words, read_edits
from toolq_console.web.actions import FROM_THE_NAME_SHOWN, Field, done
from toolq_console.web.context import Id, TheApp, allow, console_of, decider

router = APIRouter(include_in_schema=False, dependencies=[FROM_THE_NAME_SHOWN])
Action = Literal["approve", "deny", "answer", "complete", "fail", "retry"]
_FIELD_BYTES = 3 * MAX_ARGUMENT_BYTES  # percent-encoded. A form has editable arguments as they were, and are


def _typed(form: FormData, name: str) -> str:
    return str(form.get(name, "")).replace("\r\n", "\n").strip()


def _result_in(call: CallRecord, form: FormData) -> Any:
    if not is_read_by_code(call):
        return _typed(form, "note") or "It took effect."
    typed = _typed(form, "result")
    if not typed:
        raise InvalidInput("The steps after this one use its result, so say what that was.")
    result = as_value(typed)
    if result == typed and typed.startswith(("{", "[", '"')):
        raise InvalidInput('The result starts like JSON, and is not valid. Write it like {"id": 7}.')
    return result


def _act(
    request: Request, call: CallHandle, record: CallRecord, action: Action, form: FormData, signed: Signature
) -> Awaitable[bool]:
    note = _typed(form, "note")
    match action:
        case "approve":
            typed = {name: _typed(form, f"set.{name}") for name in record.editable}
            edits = {name: text for name, text in typed.items() if text != _typed(form, f"was.{name}")}
            arguments = read_edits(console_of(request).app, record, edits) if edits else None
            return call.approve(note, arguments=arguments, **signed)
        case "deny":
            return call.deny(note, **signed)
        case "answer":
            return answer_question(call, note, **signed)
        case "complete":
            return call.complete(_result_in(record, form), reason=note, **signed)
        case "fail":
            return call.fail(note or "The question was declined." * (record.needs == "answer"), **signed)
        case "retry":
            return call.retry(note, **signed)


def _too_late(call: CallRecord) -> Conflict:
    who = f"{who_decided(call, call.decisions[-1])}. " if call.decisions else ""
    return Conflict(f"Your decision was not recorded, because this has changed. {who}{what_became_of(call)}")


@router.post(
    "/calls/{id}/{action}",
    max_body_size=2 * _FIELD_BYTES + 2**20,
    form_limits={"max_part_size": _FIELD_BYTES},
)
async def decide(request: Request, app: TheApp, id: Id, action: Action, seen: Field = "") -> Response:
    caller, call = decider(request, action), app.call(id)
    allow(caller, action, record := await call.record())
    try:
        is_new = await _act(
            request, call, record, action, await request.form(), {"by": caller.name, "version": seen}
        )
    except InvalidInput as refusal:
        raise in_plain_words(refusal) from None
    except Conflict as conflict:
        now = conflict.call or record
        if now.version != seen:
            raise _too_late(now) from None
        conflict.args = (str(conflict).replace(f"Call {id!r}", "This call"),)
        raise
    return done(
        request, "Your decision is recorded." if is_new else "That was recorded already.", "calls", id
    )
