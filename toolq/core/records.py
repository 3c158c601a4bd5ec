"""Runs, calls and events as applications read them. docs/reference/records.md describes each field."""

import json
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal, Self

import orjson

from toolq.core import money, told, values
from toolq.core.ids import CallId
from toolq.core.payloads import Payload
from toolq.core.provider import Usage
from toolq.core.states import PRIORITIES, CallState, RunState, WaitReason
from toolq.core.stored import Decided, Need, StoredCall
from toolq.core.views import CallView, RunView, Trouble, WaitView, WriteView


def moment(milliseconds: float) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


def _moment_if(milliseconds: float | None) -> datetime | None:
    return moment(milliseconds) if milliseconds else None


def _last_error(trouble: Trouble | None) -> str | None:
    return told.trouble_in_words(trouble, with_detail=True) or None


@dataclass(frozen=True, slots=True)
class Wait:
    """Why a run or a call is not done."""

    reason: WaitReason
    since: datetime | None
    until: datetime | None  # when it is next tried, or its wait ends by itself
    limit: str | None  # what holds it: one of these three, or none
    behind_call: str | None
    behind_run: str | None
    call_id: str | None
    tool: str | None
    last_error: str | None

    @classmethod
    def of(cls, view: WaitView) -> Self:
        since, until = _moment_if(view.since), _moment_if(view.due)
        holder = view.limit, view.behind_call, view.behind_run
        return cls(view.reason, since, until, *holder, view.call, view.tool, _last_error(view.trouble))


@dataclass(frozen=True, slots=True)
class Decision:
    action: str  # approved, denied or expired; for a resolution: succeeded, failed or retried
    by: str | None
    on_behalf_of: str | None
    reason: str | None
    at: datetime

    @classmethod
    def of(cls, decided: Decided, note: Payload | None) -> Self:
        words = orjson.loads(note.data) if note else {}
        by, on_behalf_of, reason = map(words.get, ("by", "on_behalf_of", "reason"))
        return cls(decided.action, by, on_behalf_of, reason, moment(decided.at))


def read_answer(view: RunView) -> tuple[str, str | None]:
    """The final text; and the typed answer's JSON, or a tool's value as it is stored, if there is one."""
    if view.record.tool:
        content = values.as_content(view.answer.data) if view.answer.data else ""
        return content if isinstance(content, str) else "", view.answer.data.decode() or None
    text, output = orjson.loads(view.answer.data) if view.answer.data else ("", None)
    return text, output


def as_data(output: str, *, of_a_tool: bool) -> Any:
    return values.decode(output.encode()) if of_a_tool else json.loads(output)


@dataclass(frozen=True, slots=True)
class RunRecord:
    id: str
    agent: str | None  # None for a tool's run, and for the calls of `app.execute`
    tool: str | None
    state: RunState
    title: str  # the start of the prompt
    text: str
    output: Any  # the typed answer, as JSON data
    usage: Usage
    cost: Decimal | None  # in dollars; None if any of it is unknown
    turns: int
    reason: str | None  # why it failed or was cancelled, as a name
    error: str | None  # the same as a sentence
    waiting: Wait | None
    stalled: str | None  # what is wrong, if no process can take the run's next job or its model is down
    unresolved_calls: int
    pending_hooks: int  # on_end and on_attention jobs that have yet to succeed
    tenant: str | None
    conversation: str | None
    batch: str | None
    schedule: str | None
    root: str | None  # the run at the top of its tree, unless it is that
    parent: str | None  # the call that started it
    step: str | None  # its name there
    undoes: str | None  # the call that it is the undo of
    context: dict[str, Any]
    priority: str
    dry_run: bool
    by_model: bool  # a tool's run that a model asked for
    created_at: datetime
    due_at: datetime | None
    ended_at: datetime | None

    @classmethod
    def of(cls, view: RunView) -> Self:
        run, (text, output) = view.record, read_answer(view)
        return cls(
            id=run.id,
            agent=run.agent,
            tool=run.tool,
            state=run.state,
            title=orjson.loads(view.title.data) if view.title else "",
            text=text,
            output=as_data(output, of_a_tool=bool(run.tool)) if output else None,
            usage=Usage(*run.usage),
            cost=money.cost_of(run.cost, run.unpriced),
            turns=run.turn,
            reason=run.reason,
            error=told.why_it_failed(view),
            waiting=Wait.of(view.wait) if view.wait else None,
            stalled=told.why_it_is_stalled(view),
            unresolved_calls=run.unresolved,
            pending_hooks=run.hooks,
            tenant=run.tenant,
            conversation=run.conversation,
            batch=run.batch,
            schedule=run.schedule,
            root=run.root,
            parent=run.parent,
            step=orjson.loads(view.step.data)["step"] if view.step else None,
            undoes=run.undoes,
            context=json.loads(view.context.data) if view.context else {},
            priority=PRIORITIES[run.priority],
            dry_run=run.dry,
            by_model=run.reply is not None,
            created_at=moment(run.created),
            due_at=_moment_if(run.due),
            ended_at=_moment_if(run.ended),
        )


def _float_or_digits(digits: str) -> float | str:
    """An approver must not be shown another amount than the tool will get."""
    return number if Decimal(repr(number := float(digits))) == Decimal(digits) else digits


def _read_arguments(raw: bytes) -> Any:
    try:
        return json.loads(raw, parse_constant=str, parse_float=_float_or_digits)
    except (ValueError, RecursionError, ArithmeticError):
        return raw.decode(errors="replace")


@dataclass(frozen=True, slots=True)
class Write:
    """One that a call's steps or sub-agent have made, or may have."""

    call_id: str
    tool: str
    arguments: Any  # None if they are long
    state: CallState
    undone: bool

    @classmethod
    def of(cls, view: WriteView) -> Self:
        arguments = _read_arguments(view.arguments.data) if view.arguments else None
        return cls(view.id, view.tool, arguments, view.state, view.undone)


Doubt = Literal["write", "undo", "half_done", "diverged", "step"]


def _need_of(call: StoredCall, doubt: Doubt | None) -> Need | None:
    if doubt:
        return None if doubt == "step" else "resolution"
    if call.wait is WaitReason.APPROVAL:
        return "approval"
    return "answer" if call.wait is WaitReason.ANSWER else None


def _doubt_of(call: StoredCall) -> Doubt | None:
    if call.state is not CallState.UNKNOWN:
        return None
    if call.ending:
        return "step" if call.open_steps else "half_done"
    return "undo" if call.undoes else "diverged" if call.diverged else "write"


def _actions_on(call: StoredCall) -> list[str]:
    """As ops/decisions.lua has it."""
    if call.wait is WaitReason.APPROVAL:
        return ["approve", "deny"]
    if call.state is CallState.UNKNOWN:
        return ["complete", "fail"] * (not (call.open_steps or call.doubts)) + ["retry"] * (not call.ending)
    is_pending = call.wait in (WaitReason.ANSWER, WaitReason.WEBHOOK, WaitReason.POLL)
    return ["complete", "fail"] if is_pending else []


@dataclass(frozen=True, slots=True)
class CallRecord:
    id: str
    run_id: str
    turn: int
    tool: str
    arguments: Any  # as the tool is given them, before validation; text if they were not JSON
    original_arguments: Any  # None unless an approver changed them
    editable: list[str]
    approver: str | None  # the role that its tool names
    question: str | None
    state: CallState
    result: Any  # the whole value, or the error's text
    attempts: int
    effect: str | None  # None if the call was never runnable
    waiting: Wait | None  # its own, or that of its most pressing step, undo or sub-agent
    waiting_for: WaitReason | None
    needs: Need | None  # what a person has to give it
    doubt: Doubt | None  # why it is unknown
    actions: list[str]  # the methods of its handle that its state allows
    waiting_since: datetime | None
    wakes_at: datetime | None  # the next retry or poll, or the wait's expiry
    last_error: str | None
    progress: dict[str, Any] | None
    approval: Decision | None
    resolution: Decision | None
    decisions: list[Decision]  # all of them, oldest first
    version: str | None  # of what a person is asked
    late_result: Any  # what an earlier attempt reported after the call had been decided
    writes: list[Write]  # the first that were made below it
    undone: bool
    undoes: str | None
    root: str | None
    dry_run: bool
    worker: str | None
    vendor_id: str
    agent: str | None
    tenant: str | None
    conversation: str | None
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None

    @property
    def awaits_approval(self) -> bool:
        return self.waiting_for is WaitReason.APPROVAL

    @classmethod
    def of(cls, view: CallView) -> Self:
        call, id, last_error = view.record, CallId.parse(view.id), _last_error(view.trouble)
        wait = Wait.of(view.wait) if view.wait else None
        # It may be stored as waiting for a worker, which has come since.
        state = CallState.QUEUED if wait and wait.reason is WaitReason.QUEUE else call.state
        if view.answer and (failure := view.answer.failure):
            says_why = call.undoes if failure.reason else failure.value.data
            if says_why:
                last_error = f"{last_error}: {values.as_content(told.value_of(failure))}"
        if call.overruled:
            last_error = f"{last_error} (It was reported as failed while it was still running.)"
        approval = Decision.of(call.approval, view.approval) if call.approval else None
        resolution = Decision.of(call.resolution, view.resolution) if call.resolution else None
        return cls(
            id=view.id,
            run_id=id.run,
            turn=id.turn,
            tool=call.tool,
            arguments=_read_arguments(view.arguments.data),
            original_arguments=_read_arguments(view.original.data) if view.original else None,
            editable=list(call.editable),
            approver=call.approver or view.approver,
            question=view.question.data.decode() if view.question else None,
            state=state,
            result=values.decode(told.value_of(view.answer)) if view.answer else None,
            attempts=call.attempts,
            effect=call.effect,
            waiting=Wait.of(view.below) if view.below else wait,
            waiting_for=wait.reason if wait and state is not CallState.QUEUED else None,
            needs=_need_of(call, doubt := _doubt_of(call)),
            doubt=doubt,
            actions=_actions_on(call),
            waiting_since=wait.since if wait else None,
            wakes_at=_moment_if(call.wakes),
            last_error=last_error,
            progress=orjson.loads(view.progress.data) if view.progress else None,
            approval=approval,
            resolution=resolution,
            decisions=list(
                filter(None, [approval, *map(Decision.of, call.superseded, view.superseded), resolution])
            ),
            version=view.version,
            late_result=values.decode(view.late_result.data),
            writes=list(map(Write.of, view.answer.writes if view.answer else view.writes)),
            undone=call.undone,
            undoes=call.undoes,
            root=view.root,
            dry_run=call.dry,
            worker=call.worker,
            vendor_id=call.vendor_id,
            agent=view.agent,
            tenant=view.tenant,
            conversation=view.conversation,
            created_at=moment(call.created),
            started_at=_moment_if(call.started),
            ended_at=_moment_if(call.ended),
        )


@dataclass(frozen=True, slots=True)
class CallPage:
    calls: list[CallRecord]
    next: int | None  # pass it as `after` for the next page
    total: int  # that pass the filters, whatever the search
    searched: int | None  # how many of those a search looked at


@dataclass(frozen=True, slots=True)
class Event:
    """One entry of a run's log. Pass `id` as `after=` to carry on from it. The docs list the types."""

    id: int
    type: str
    at: datetime
    call_id: str | None
    data: dict[str, Any]

    @classmethod
    def read(cls, run_id: str, number: int, head: bytes, more_data: bytes) -> Self:
        at, kind, name, data = orjson.loads(head)
        data |= orjson.loads(more_data) if more_data else {}
        if kind == "turn.failed" and "cause" in data:
            data["error"] = told.trouble_in_words(Trouble(data.pop("cause")))
        if "bill" in data:
            model, cost, *tokens = data.pop("bill")
            dollars = None if cost is None else f"{money.dollars(cost):f}"
            data |= {"model": model, "usage": asdict(Usage(*tokens)), "cost": dollars}
        return cls(number, kind, moment(at), f"{run_id}:{name}" if name else None, data)
