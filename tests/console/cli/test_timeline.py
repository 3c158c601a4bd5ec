import io
from datetime import UTC, datetime, timedelta

from rich.console import Console

from toolq import Event
from toolq_console.cli.timeline import print_timeline, spans_of

START = datetime(2030, 1, 1, tzinfo=UTC)


def events(*rows):
    return [
        Event(number, type, START + timedelta(seconds=at), call, data)
        for number, (at, type, call, data) in enumerate(rows, 1)
    ]


def test_attempts_and_waits_are_separate_spans():
    story = events(
        (0, "run.started", None, {}),
        (1, "call.waiting", "a", {"for": "approval"}),
        (1, "call.ended", "b", {"state": "failed"}),
        (2, "call.decided", "a", {"action": "approved", "by": "ana"}),
        (3, "call.started", "a", {"worker": "w"}),
        (4, "call.waiting", "a", {"for": "worker"}),
        (5, "call.waiting", "a", {"for": "worker"}),
        (6, "call.started", "a", {"worker": "w"}),
        (7, "call.progress", "a", {}),
    )
    assert [
        (span.call_id, span.waits_for, span.start.second, span.end and span.end.second, span.outcome)
        for span in spans_of(story)
    ] == [
        ("a", "approval", 1, 2, "approved by ana"),
        ("b", None, 1, 1, "failed"),
        ("a", None, 3, 4, ""),
        ("a", "worker", 4, 6, ""),
        ("a", None, 6, None, ""),
    ]


def test_bars_are_to_scale():
    story = events(
        (0, "turn.started", None, {"turn": 1, "worker": "o"}),
        (1, "turn.ended", None, {"turn": 1}),
        (3, "turn.started", None, {"turn": 2, "worker": "o"}),
        (6, "turn.ended", None, {"turn": 2}),
    )
    console = Console(file=io.StringIO(), width=38)
    print_timeline(console, story, [])
    assert console.file.getvalue().splitlines() == [
        "  turn 1  ██··········   1.0 s  model",
        "  turn 2  ······██████   3.0 s  model",
        "          0      6.0 s",
    ]
