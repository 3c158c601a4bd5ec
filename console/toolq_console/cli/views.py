"""Runs, calls and the fleet, laid out for a person."""

import sys
from collections.abc import Iterable, Sequence

from rich.text import Text

from toolq import BatchResult, CallRecord, CallState, Event, RunRecord, RunState
from toolq.core.decisions import what_became_of, who_decided
from toolq.core.ids import run_id_of
from toolq.core.schedules import ScheduleRecord
from toolq.core.status import LimitStatus, Status
from toolq.core.told import what_is_missing
from toolq_console.cli.waterfall import print_waterfall
from toolq_console.present import archive, batches, encryption, limits, schedules, waits, wording
from toolq_console.present.cards import Card
from toolq_console.present.needs import need_of
from toolq_console.present.terminal import note, out, text
from toolq_console.present.terminal import print_json as print_json
from toolq_console.present.tree import Tree

_Cell = Text | str | int | None


def _print_line(*parts: Text | str | tuple[str, str]) -> None:
    """Never broken by us, so that ids and commands can be copied."""
    out.print(Text.assemble(*parts), soft_wrap=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[_Cell]]) -> None:
    """Only the last column is ever cut short, and only on a terminal. (A rich Table would cut ids.)"""
    cells = [[text(heading, "bold dim") for heading in headings]]
    cells += [[c if isinstance(c, Text) else text("" if c is None else c) for c in row] for row in rows]
    widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)][:-1]
    for *row, last in cells:
        for cell, width in zip(row, widths, strict=True):
            cell.align("left", width)
        if out.is_terminal:
            last.truncate(max(out.width - sum(widths) - 2 * len(widths), 20), overflow="ellipsis")
        _print_line(Text("  ").join([*row, last]))


def _gist(run: RunRecord, about: str) -> Text:
    remarks = []
    if run.waiting:
        remarks.append(text(f"awaits {waits.phrase(run.waiting)}{waits.held_for(run.waiting)}", "yellow"))
    if run.state is RunState.FAILED:
        remarks.append(text(run.reason, "red"))
    if run.unresolved_calls:
        remarks.append(text(wording.count(run.unresolved_calls, "unknown outcome"), "magenta"))
    return Text(" · ").join([*remarks, text(about)])


def print_runs(runs: Sequence[RunRecord], next: int | None, results: Sequence[BatchResult] = ()) -> None:
    if not runs:
        note("No runs found.")
        return
    rows = [
        (
            run.id,
            wording.state(run.state),
            run.agent or run.tool,
            wording.age(run.created_at),
            _gist(run, run.title),
        )
        for run in runs
    ]
    print_table(["RUN", "STATE", "AGENT OR TOOL", "AGE", "ABOUT"], rows)
    for result in results:
        out.print()
        _print_line(text(result.id, "bold"))
        _print_field("error", result.error, "red")
        for call in result.problems:
            _print_field(call.state, f"{wording.invocation(call)} {batches.cause_of(call)}", "red")
    if next:
        note(f"For older runs, add --before {next}.")


def _print_field(name: str, value: object, style: str = "") -> None:
    if value:
        lines = text(value, style, multiline=True).split("\n")
        _print_line((f"  {name:<14}", "dim"), Text("\n" + " " * 16).join(lines))


def _print_tree(tree: Tree, run: RunRecord, target: str) -> None:
    rows = [
        (
            "  " * (len(each.path) - 1) + wording.shorten(each.path[-1], 40),
            wording.state(each.run.state),
            each.run.id,
            _gist(each.run, each.gist),
        )
        for each in tree.branches
    ]
    if rows:
        out.print()
        print_table(["STEP", "STATE", "RUN", "ABOUT"], rows)
    if tree.is_cut:
        note(
            f"These are the first {len(rows)}; `{wording.command('show', target, run.id, '--json')}` has all."
        )


def print_run(
    run: RunRecord, calls: Sequence[CallRecord], events: Sequence[Event], tree: Tree, target: str
) -> None:
    _print_line(
        text(wording.summary(run), "bold"), "  ", wording.state(run.state), "  (dry run)" * run.dry_run
    )
    for name in ("agent", "tool", "conversation", "tenant", "batch", "schedule", "step", "undoes"):
        _print_field(name, getattr(run, name))
    if run.parent and run.root:
        above = run_id_of(run.parent)
        _print_field("started by", wording.command("show", target, above))
        _print_field("root", run.root != above and wording.command("show", target, run.root))
    _print_field("started", wording.since(run.created_at))
    _print_field("prompt" if run.agent else "calls", run.title)
    if wait := run.waiting:
        _print_field("waits for", waits.phrase(wait), "yellow")
        _print_field("since", wait.since and wording.since(wait.since), "yellow")
        _print_field("held by", waits.holder(wait), "yellow")
        if wait.until and not waits.start_of(wait):
            _print_field(waits.until_means(wait), wording.due(wait.until), "yellow")
        _print_field("last error", wait.last_error)
    _print_field("to do", wording.stall(run, target), "bold yellow")
    _print_field("error", run.error, "red")
    if wording.may_resume(run, calls):
        _print_field("to resume", wording.command("retry", target, run.id))
    _print_field("answer", run.text if run.output is None else wording.value(run.output))
    out.print()
    print_waterfall(out, run, events, calls)
    for call in calls:
        if call.state in (CallState.FAILED, CallState.DENIED):
            _print_line("  ", wording.invocation(call), " ", text(wording.value(call.result), "red"))
    _print_tree(tree, run, target)


def print_need(call: CallRecord, target: str) -> None:
    if call.needs:
        out.print()
        _print_request(call, target)


def _print_request(call: CallRecord, target: str, card: Card | None = None) -> None:
    need = need_of(call)
    heading = "awaits approval" if call.awaits_approval else need.heading
    _print_line(
        text(heading, "bold magenta" if call.doubt else "bold yellow"),
        "  ",
        wording.invocation(call, sys.maxsize),
    )
    _print_field("question", call.question if call.needs == "answer" else None, "bold")
    _print_field("call", call.id)
    _print_field("part of", call.root)
    _print_field("undoes", call.undoes)
    _print_field("tenant", call.tenant)
    _print_field("conversation", call.conversation)
    if card:
        _print_field("request", card.root.title if card.root.agent or call.root else None)
        _print_field("context", card.root.context and wording.shorten(wording.value(card.root.context), 1000))
        defaults = {name: card.arguments[name] for name in sorted(card.defaults)}
        _print_field("by default", defaults and wording.value(defaults))
    for decision in call.decisions:
        reason = f": {decision.reason}" if decision.reason else ""
        _print_field("decision", f"{who_decided(call, decision)}, {wording.since(decision.at)}{reason}")
    if not call.needs:
        _print_field("outcome", what_became_of(call))
        return
    _print_field("since", wording.since(call.waiting_since or call.ended_at or call.created_at))
    _print_field("cause", call.last_error if call.doubt else None)
    writes = [f"{wording.invocation(write, 300)}: {wording.fate(write)}" for write in call.writes]
    _print_field("writes", "\n".join(writes))
    ways = wording.ways_out(call, target)
    if call.doubt and call.doubt != "write":
        _print_field("advice", need.advice)
        meanings = (f"--{action}: {getattr(need, action).lower()}" for action in call.actions)
        _print_field("meaning", "; ".join(meanings))
    _print_field("check, then" if call.doubt else "decide", "\n".join(ways), "cyan")


def print_schedules(found: Sequence[ScheduleRecord]) -> None:
    if not found:
        note("The app has no schedules; declare one with app.schedule(...).")
        return
    rows = [
        (
            each.name,
            text(schedules.state_of(each), "green" if each.next_at else "yellow"),
            each.target,
            f"{each.cron} {each.timezone}",
            wording.due(each.next_at) if each.next_at else "-",
            each.last_run or "-",
        )
        for each in found
    ]
    print_table(["SCHEDULE", "STATE", "RUNS", "CRON", "NEXT", "LAST RUN"], rows)
    for each in found:
        if each.last_skipped_at:
            skipped = f"{each.name} has skipped {wording.count(each.skipped, 'tick')}"
            last = f"the last at {wording.since(each.last_skipped_at)}: {each.why_skipped}"
            _print_line(text(f"{skipped}, {last}.", "yellow"))


def print_inbox(cards: Sequence[Card], target: str) -> None:
    for card in cards:
        _print_request(card.call, target, card)
        out.print()


def unserved_queues(status: Status) -> list[str]:
    served = limits.consumers(status)
    return [queue.name for queue in status.queues if queue.backlog and queue.name not in served]


def _limit_row(limit: LimitStatus) -> list[_Cell]:
    holds = limits.holds(limit)
    if limit.throttled_until:
        holds.append(f"next try {wording.due(limit.throttled_until)}")
    return [
        limit.name + (f" ({limit.tenant})" if limit.tenant else ""),
        f"{limit.rate}/{limit.window_seconds:g} s" if limit.rate else "-",
        f"{limit.running}/{limit.concurrency}" if limit.concurrency else "-",
        limit.waiting,
        text(", ".join(holds), "yellow") if holds else text("ok", "green"),
    ]


def print_status(status: Status, target: str) -> None:
    counts = [
        text(f"{number:,} {state}", wording.style_of(state))
        for state, number in status.runs.items()
        if number
    ]
    archived = ", besides those in the archive" if status.archive else ""
    _print_line(("Runs  ", "bold"), Text(" · ").join(counts) or "none", archived)
    processes = [
        (
            each.name,
            f"{each.busy}/{each.slots}",
            each.version,
            ", ".join(each.queues) + " (draining)" * each.draining,
        )
        for each in status.processes
    ]
    queues = [
        (each.name, each.backlog, wording.duration(each.oldest_seconds) if each.backlog else "-")
        for each in status.queues
    ]
    tables: list[tuple[list[str], Sequence[Sequence[_Cell]]]] = [
        (["PROCESS", "BUSY", "VERSION", "QUEUES"], processes),
        (["QUEUE", "BACKLOG", "OLDEST"], queues),
        (["LIMIT", "RATE", "RUNNING", "WAITING", "STATE"], [_limit_row(limit) for limit in status.limits]),
    ]
    for headings, rows in tables:
        if rows:
            out.print()
            print_table(headings, rows)
    warnings = [
        what_is_missing("lane:turns" if queue == "turns" else f"lane:{queue}.").replace("MODULE:app", target)
        for queue in unserved_queues(status)
    ]
    if not (status.processes or warnings):
        warnings.append("No worker or orchestrator is running.")
    warnings += [
        f"No running process has the schedule {each.name!r}, so it starts nothing."
        for each in status.schedules
        if not (each.is_served or each.paused)
    ]
    if status.encryption:
        _print_line("\n", text(encryption.summary(status.encryption)))
    warnings += encryption.troubles(status, target)
    if status.archive:
        _print_line("\n", text(archive.summary(status.archive)))
    warnings += filter(None, [archive.trouble(status.archive)])
    if status.needs_attention:
        warnings.append(
            f"A person is needed for {wording.count(status.needs_attention, 'call')}: `toolq calls {target}`."
        )
    if warnings:
        _print_line("\n", text("\n".join(warnings), "yellow", multiline=True))
