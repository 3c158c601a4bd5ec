"""The chaos checker notices what an archive loses, doubles or changes."""

import pytest

from tests.chaos.story import Story

RUNS = "runs missing from the archive, doubled or different there"
CALLS = "calls missing from the archive, doubled or different there"
CHANGED = "ended runs that changed, or were started anew"
BROKEN = "conversations that lost or doubled a message"


@pytest.fixture
def story():
    """Three runs of one conversation, all archived. Someone has come back to the first."""
    story = Story()
    for made, id in enumerate("abc", 1):
        story.call(id, made, run=id, conversation="talk", arguments={"op": id})
    for line in story.ledger:
        if line["kind"] == "end":
            line.update(state="succeeded", answer="", made=story.runs[line["run"]]["made"])
    story.ledger.append({"kind": "asking", "run": "a", "tenant": None})
    story.note("came back", None, run="a", had_left=True, state="succeeded", answer="", made=1)
    story.kept = {
        "run_rows": [(id, "succeeded", None) for id in "abc"],
        "call_rows": [(id, "succeeded") for id in "abc"],
        "resolution_rows": [],
        "in_redis": [],
        "listed": list("cba"),
        "exported": {"talk": list("abc")},
        "heard": {"a": (["a"], False), "b": (["a", "b"], False), "c": (["b", "c"], True)},
        "readable": [],
    }
    return story


@pytest.mark.parametrize(
    ("spoil", "counted"),
    [
        (lambda story, kept: None, None),
        (lambda story, kept: kept["run_rows"].pop(), RUNS),
        (lambda story, kept: kept["run_rows"].append(("a", "succeeded", None)), RUNS),
        (lambda story, kept: kept.update(run_rows=[(id, "failed", None) for id in "abc"]), RUNS),
        (lambda story, kept: kept["call_rows"].pop(), CALLS),
        (lambda story, kept: kept.update(call_rows=[(id, "unknown") for id in "abc"]), CALLS),
        (
            lambda story, kept: story.note("resolved", "a", word="complete"),
            "resolutions missing from the archive",
        ),
        (lambda story, kept: kept["listed"].pop(), "runs not listed exactly once"),
        (lambda story, kept: kept["listed"].append("a"), "runs not listed exactly once"),
        (lambda story, kept: story.ledger[-1].update(made=9), CHANGED),
        (lambda story, kept: story.ledger[-1].update(was_cancelled=True), CHANGED),
        (lambda story, kept: story.runs["b"].update(answer="Another"), CHANGED),
        (lambda story, kept: kept["exported"]["talk"].pop(0), BROKEN),
        (lambda story, kept: kept["exported"]["talk"].append("c"), BROKEN),
        (lambda story, kept: kept["heard"].update(b=(["b"], False)), BROKEN),
        (lambda story, kept: kept["heard"].update(c=(["a", "c"], True)), BROKEN),
        (lambda story, kept: kept["in_redis"].append("a"), "runs left in Redis for no cause"),
        (lambda story, kept: (kept["in_redis"].append("a"), story.faults.append((7, 1, 2))), None),
        (lambda story, kept: kept["readable"].append("INV-12 in Redis"), "places with clear text"),
        (lambda story, kept: story.ledger[-2].update(tenant="acme"), "runs of the wrong tenant"),
    ],
)
def test_what_can_be_wrong_with_an_archive(story, spoil, counted):
    spoil(story, story.kept)
    assert story.counted() == ([counted] if counted else [])


@pytest.mark.parametrize(
    ("pid", "how", "may_stay"),
    [(8, "turn.failed", True), (9, "turn.failed", False), (8, "turn.ended", False)],
)
def test_a_run_may_stay_in_redis_for_the_bill_of_a_turn_that_a_fault_cut_short(story, pid, how, may_stay):
    story.kept["in_redis"].append("a")
    story.faults.append((8, 0.5, 4))
    story.runs["a"]["requests"].append((0.4, pid, 3.4, how))
    assert story.counted() == ([] if may_stay else ["runs left in Redis for no cause"])
