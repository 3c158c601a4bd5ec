"""Commands that change a run, a call, a service or a schedule."""

import functools
import getpass
import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from toolq_console.cli.exits import ExitCode
from toolq_console.cli.options import AsJson, CallId, RunId, Target

if TYPE_CHECKING:
    from toolq import App
    from toolq.client.calls import CallHandle, Signature

Decide = Callable[..., Awaitable[bool]]

By = Annotated[str | None, Option(metavar="NAME", help="Who decides, for the record. Default: your login.")]
Reason = Annotated[str | None, Option(metavar="TEXT", help="Why, for the record.")]
ServiceName = Annotated[str | None, Argument(metavar="SERVICE", help="The name given to app.service.")]
OrSchedule = Annotated[str | None, Option(metavar="NAME", help="Instead of SERVICE: this schedule.")]
OneTenant = Annotated[str | None, Option(metavar="NAME", help="Only for this tenant.")]


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"


def _report(sentence: str, as_json: bool, **data: object) -> None:
    from toolq_console.present.terminal import out, print_json, text

    print_json(data) if as_json else out.print(text(sentence), soft_wrap=True)


def _decide(target: str, call_id: str, done: str, decide: Decide, as_json: bool) -> None:
    from toolq import blocking
    from toolq.core.decisions import story_of
    from toolq_console.cli import session
    from toolq_console.present import wording

    with session.operating(target) as app:
        changed = blocking(decide(app, app.call(call_id)))
        call = blocking(app.call(call_id).record())
        if changed:
            sentence = f"{done} {wording.invocation(call)}."
        else:
            sentence = f"Nothing changed: call {call.id} had been decided already. {story_of(call)}"
        _report(sentence, as_json, changed=changed, call=call)


def _decide_all(target: str, tool: str, done: str, decide: Decide, as_json: bool) -> None:
    from toolq import blocking
    from toolq_console.cli import session
    from toolq_console.cli.resolving import resolve_all
    from toolq_console.present.terminal import note

    with session.operating(target) as app:
        tally = blocking(resolve_all(app, tool, functools.partial(decide, app)))
        found = len(tally.resolved) + len(tally.left)
        if not found:  # only now, since a tool that has been removed may have left calls behind
            session.choose("tool", tool, session.every_tool(app))
        for why in () if as_json else tally.left.values():
            note(why, "red")
        sentence = f"{done} {len(tally.resolved):,} of {found:,} unknown calls of {tool}."
        _report(sentence, as_json, resolved=tally.resolved, left=tally.left)
    if tally.left:
        raise Exit(ExitCode.CONFLICT)


def approve(
    target: Target,
    call_id: CallId,
    changes: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Change an editable argument; repeatable."),
    ] = None,
    reason: Reason = None,
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Let a call that awaits approval run, as it is or with changes."""
    from toolq import InvalidInput
    from toolq_console.present.typed_in import read_edits

    typed = dict(change.split("=", 1) for change in changes or () if "=" in change)
    if len(typed) != len(changes or ()):
        raise InvalidInput("Write each change once, as in --set amount=40.")

    async def decide(app: "App", call: "CallHandle") -> bool:
        arguments = read_edits(app, await call.record(), typed) if typed else None
        return await call.approve(reason, by=by or _login(), arguments=arguments)

    _decide(target, call_id, "Approved", decide, as_json)


def deny(
    target: Target, call_id: CallId, reason: Reason = None, by: By = None, as_json: AsJson = False
) -> None:
    """Refuse a call that awaits approval. The model reads the reason."""
    _decide(target, call_id, "Denied", lambda _, call: call.deny(reason, by=by or _login()), as_json)


def answer(
    target: Target,
    call_id: CallId,
    text: Annotated[str, Option("--text", metavar="TEXT", help="The answer.")],
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Answer a question that a call has asked."""
    from toolq_console.present.needs import answer_question

    _decide(
        target, call_id, "Answered", lambda _, call: answer_question(call, text, by=by or _login()), as_json
    )


def resolve(
    target: Target,
    call_id: Annotated[str | None, Argument(metavar="CALL", help="As `toolq calls` shows it.")] = None,
    tool: Annotated[
        str | None, Option(metavar="NAME", help="Instead of CALL: all of this tool's unknown calls.")
    ] = None,
    complete: Annotated[str | None, Option(metavar="JSON", help="It took effect, with this result.")] = None,
    fail: Annotated[str | None, Option(metavar="TEXT", help="It did not; the model reads this.")] = None,
    retry: Annotated[bool, Option("--retry", help="It did not; run it again.")] = False,
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Say what became of an unknown, half-done or pending call.

    Check the back office first: --retry repeats the call on your word.
    """
    from toolq import InvalidInput
    from toolq_console.cli.session import read_json

    if (complete is not None) + (fail is not None) + retry != 1:
        raise InvalidInput("Give exactly one of --complete JSON, --fail TEXT and --retry.")
    if (call_id is None) == (tool is None):
        raise InvalidInput("Give either a call's id or --tool NAME.")
    result = None if complete is None else read_json("--complete", complete, '"done"')
    done = "Retrying" if retry else "Completed" if fail is None else "Marked as failed:"

    def decide(_: "App", call: "CallHandle", version: str | None = None) -> Awaitable[bool]:
        signed: Signature = {"by": by or _login(), "version": version}
        if retry:
            return call.retry(**signed)
        return call.complete(result, **signed) if fail is None else call.fail(fail, **signed)

    (_decide if tool is None else _decide_all)(target, call_id or tool or "", done, decide, as_json)


def cancel(target: Target, run_id: RunId, as_json: AsJson = False) -> None:
    """Cancel a run. A write that is running finishes first."""
    from toolq import blocking
    from toolq_console.cli import session

    with session.operating(target) as app:
        changed = blocking(app.run(run_id).cancel())
        run = blocking(app.run(run_id).record())
        sentence = (
            f"Cancelled {run.id}." if changed else f"Nothing changed: {run.id} had ended ({run.state})."
        )
        _report(sentence, as_json, changed=changed, run=run)


def retry(target: Target, run_id: RunId, as_json: AsJson = False) -> None:
    """Resume a failed run at its next turn, or call its tool anew. No write is repeated."""
    from toolq import blocking
    from toolq_console.cli import session
    from toolq_console.present import wording

    with session.operating(target) as app:
        blocking(app.run(run_id).retry())
        sentence = f"Resumed {run_id}: see `{wording.command('follow', target, run_id)}`."
        _report(sentence, as_json, changed=True, run=blocking(app.run(run_id).record()))


def _switch(
    target: str, name: str | None, schedule: str | None, tenant: str | None, as_json: bool, *, paused: bool
) -> None:
    from toolq import InvalidInput, blocking
    from toolq_console.cli import session

    if (name is None) == (schedule is None) or (schedule is not None and tenant is not None):
        raise InvalidInput("Give either a service's name, with or without --tenant, or --schedule NAME.")
    done = "Paused" if paused else "Resumed"
    with session.operating(target) as app:
        if name is not None:
            service = session.choose("service", name, app.services)
            blocking((service.pause if paused else service.resume)(tenant=tenant))
            sentence = f"{done} {name}{f' for {tenant}' if tenant else ''}."
            _report(sentence, as_json, service=name, tenant=tenant, paused=paused)
        else:
            chosen = session.choose("schedule", schedule or "", app.schedules)
            changed = blocking((chosen.pause if paused else chosen.resume)())
            sentence = f"{done} {schedule}." if changed else f"Nothing changed: {schedule} was so already."
            _report(sentence, as_json, schedule=schedule, paused=paused, changed=changed)


def pause(
    target: Target,
    service: ServiceName = None,
    schedule: OrSchedule = None,
    tenant: OneTenant = None,
    as_json: AsJson = False,
) -> None:
    """Start no more of a service's calls, or of a schedule's runs."""
    _switch(target, service, schedule, tenant, as_json, paused=True)


def resume(
    target: Target,
    service: ServiceName = None,
    schedule: OrSchedule = None,
    tenant: OneTenant = None,
    as_json: AsJson = False,
) -> None:
    """Undo a pause, and close a service's breaker."""
    _switch(target, service, schedule, tenant, as_json, paused=False)


def fire(
    target: Target,
    schedule: Annotated[str, Argument(metavar="SCHEDULE", help="The name given to app.schedule.")],
    as_json: AsJson = False,
) -> None:
    """Start a schedule's run now, even in a pause."""
    from toolq import blocking
    from toolq_console.cli import session
    from toolq_console.present import wording

    with session.operating(target) as app:
        run = blocking(session.choose("schedule", schedule, app.schedules).fire())
        _report(f"Started {run.id}: see `{wording.command('follow', target, run.id)}`.", as_json, id=run.id)
