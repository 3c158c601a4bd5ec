"""A run's turns, attempts and waits as bars on one time axis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from rich.console import Console
from rich.text import Text

from toolq import CallRecord, Event
from toolq_console.cli import wording
from toolq_console.terminal import text

_LABEL_CHARS = 44
_NARROWEST_BAR, _WIDEST_BAR = 12, 60


@dataclass(slots=True)
class Span:
    call_id: str | None
    label: str  # of a turn or of the run
    worker: str | None
    waits_for: str | None
    start: datetime
    end: datetime | None = None
    outcome: str = ""


def spans_of(events: Sequence[Event]) -> list[Span]:
    """In order of their starts. The run, and each call, does one thing at a time."""
    spans: list[Span] = []
    current: dict[str | None, Span] = {}
    for event in events:
        step, data, last = event.type.rpartition(".")[2], event.data, current.get(event.call_id)
        if event.type == "run.started" or step not in ("started", "waiting", "decided", "ended"):
            continue
        if step == "waiting" and last and last.waits_for == data["for"]:
            continue
        if step == "decided" and last and last.worker:  # a result that came early; the tool runs on
            continue
        if step in ("started", "waiting") or (event.call_id and not last):
            label = f"turn {data['turn']}" if "turn" in data else "run"
            spans.append(Span(event.call_id, label, data.get("worker"), data.get("for"), event.at))
            current[event.call_id] = spans[-1]
        if last:
            last.end = event.at
        if step in ("decided", "ended") and (ended := current.pop(event.call_id, None)):
            ended.end, ended.outcome = event.at, data.get("state") or data.get("action") or "succeeded"
            if data.get("by"):
                ended.outcome += f" by {data['by']}"
    return spans


def _style(span: Span) -> str:
    if span.waits_for:
        return "yellow"
    return wording.style_of(span.outcome or ("failed" if span.end else "running")) if span.call_id else "blue"


def _detail(span: Span, nicknames: Mapping[str, str]) -> str:
    if span.waits_for:
        what = wording.wait(span.waits_for)
        return (span.outcome or f"waited for {what}") if span.end else f"waits for {what}"
    outcome = "" if span.outcome == "succeeded" else span.outcome if span.end else "running"
    who = nicknames.get(span.worker or "", span.worker) if span.call_id else "model"
    return ", ".join(filter(None, [outcome, who]))


def print_timeline(
    console: Console,
    events: Sequence[Event],
    calls: Sequence[CallRecord],
    nicknames: Mapping[str, str] | None = None,
) -> None:
    """Without `nicknames`, workers are numbered and a key follows: their names would crowd out the bars."""
    if not (spans := spans_of(events)):
        return
    workers = dict.fromkeys(span.worker for span in spans if span.call_id and span.worker)
    key = {} if nicknames else {name: f"worker {number}" for number, name in enumerate(workers, 1)}
    now, origin = max(datetime.now(UTC), events[-1].at), events[0].at
    total = max((max(span.end or now for span in spans) - origin).total_seconds(), 0.001)
    names = {call.id: wording.invocation(call) for call in calls}
    labels = [
        names[span.call_id].copy() if span.call_id in names else text(span.label, "dim") for span in spans
    ]
    details = [text(_detail(span, nicknames or key), "dim") for span in spans]
    label_width = min(max(label.cell_len for label in labels), _LABEL_CHARS)
    room = console.width - label_width - max(detail.cell_len for detail in details) - 15
    width = min(max(room, _NARROWEST_BAR), _WIDEST_BAR)

    for span, label, detail in zip(spans, labels, details, strict=True):
        start, end = ((moment - origin).total_seconds() for moment in (span.start, span.end or now))
        first = min(round(start / total * width), width - 1)
        length = max(round(end / total * width) - first, 1)
        bar = ("░" if span.waits_for else "█") * length
        label.truncate(label_width, overflow="ellipsis", pad=True)
        track = Text.assemble(
            ("·" * first, "dim"), (bar, _style(span)), ("·" * (width - first - length), "dim")
        )
        took = wording.duration(end - start).rjust(8)
        console.print(Text.assemble("  ", label, "  ", track, took, "  ", detail), soft_wrap=True)
    axis = "0" + wording.duration(total).rjust(width - 1)
    console.print(text(" " * (label_width + 4) + axis, "dim"), soft_wrap=True)
    for name, nickname in key.items():
        console.print(text(f"  {nickname} is {name}", "dim"), soft_wrap=True)
