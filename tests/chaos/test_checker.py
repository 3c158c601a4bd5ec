"""The chaos checker notices each thing that it counts, and nothing else."""

import pytest

from tests.chaos import doubts
from tests.chaos.checker import ANSWERS
from tests.chaos.story import LOCKED, UNTRIED, Story

KEY = "invoice:{invoice}"
UNKNOWN = "The outcome of this call is unknown. It may have taken effect."
HAPPENED = "This call did not run: an identical call (a) did take effect."


@pytest.fixture
def story():
    return Story()


def in_other_words(**changes):
    return {"arguments": {"invoice": "inv-1", "amount": "5.00", "memo": "Again"} | changes}


@pytest.mark.parametrize(
    ("spoil", "counted"),
    [
        (lambda story, call: None, None),
        (lambda story, call: story.runs["run-a"].update(state="running"), "runs lost or stuck"),
        (lambda story, call: story.note("write", "a"), "writes executed twice"),
        (lambda story, call: story.note("write", "z"), "writes executed by no recorded call"),
        (lambda story, call: call.update(state="cancelled"), "writes executed but reported as not run"),
        (
            lambda story, call: story.told.update({"run-a": [("v-a", LOCKED)]}),
            "writes executed but reported as not run",
        ),
        (lambda story, call: story.ledger.pop(), "writes reported as done but not executed"),
        (lambda story, call: call.update(tool="pay_approved"), "writes executed without approval"),
        (lambda story, call: story.note("refused", "a"), "writes executed though refused"),
        (lambda story, call: story.told["run-a"].append(("v-a", "ok a")), "calls without exactly one result"),
        (
            lambda story, call: story.told.update({"run-a": [("v-a", "ok b")]}),
            "calls without exactly one result",
        ),
        (lambda story, call: story.ledger.pop(0), "end hooks missed"),
        (lambda story, call: story.invalid_requests.append("No result"), "invalid model requests"),
        (lambda story, call: story.leaks.append("key:1"), "permits, keys or records leaked"),
    ],
)
def test_what_can_be_wrong_with_one_call(story, spoil, counted):
    spoil(story, story.call("a"))
    assert story.counted() == ([counted] if counted else [])


@pytest.mark.parametrize(
    ("change", "counted"),
    [
        (lambda story, call: story.faults.append((7, 5, 8)), None),
        (lambda story, call: call.update(timeout=2), None),
        (lambda story, call: None, "unknown calls that nothing interrupted"),
        (lambda story, call: story.faults.append((8, 5, 8)), "unknown calls that nothing interrupted"),
        (lambda story, call: story.faults.append((7, 11, 12)), "unknown calls that nothing interrupted"),
    ],
)
def test_an_unknown_call_needs_a_cause(story, change, counted):
    change(story, story.doubt())
    del story.ledger[0]  # the back office's trouble
    assert story.counted() == ([counted] if counted else [])


def test_an_unknown_call_must_be_reported_and_resolved(story):
    story.doubt().update(state="unknown", ends=[(10, "unknown")])
    del story.ledger[1]
    assert story.counted() == [
        "unknown calls that nobody was told of",
        "unknown calls that the operator could not resolve",
    ]


@pytest.mark.parametrize(("attempt", "is_counted"), [(1, True), (2, False)])
def test_an_attempt_must_not_land_after_it_was_ruled_out(story, attempt, is_counted):
    story.note("resolved", "a", word="retry")
    story.doubt()
    story.ledger[-1]["attempt"] = attempt
    assert story.counted() == ['writes that landed after "it did not happen"'] * is_counted


@pytest.mark.parametrize("run", ["one", None])
@pytest.mark.parametrize(("again", "is_counted"), [("packed", True), ("shipped", False)])
def test_keyed_effects_must_land_in_order(story, run, again, is_counted):
    for made, status in enumerate(["packed", "shipped"], 1):
        story.call(
            status, made, run=run, effect="idempotent", key_template="parcel", arguments={"op": status}
        )
    story.note("upsert", again)
    assert story.counted() == ["keyed effects out of order"] * is_counted


@pytest.mark.parametrize(("kill", "is_excused"), [(6, True), (9, False)])
def test_a_frozen_worker_is_an_excuse_only_if_it_was_cut_off(story, kill, is_excused):
    story.call("a")
    story.note("write", "a", at=8)
    story.faults, story.redis_kills = [(7, 5, 8)], [kill]
    assert story.counted() == ["writes executed twice"] * (not is_excused)
    assert story.seen["  wrong, on a worker that was frozen and cut off"] == is_excused


@pytest.mark.parametrize("order", ["looked write resolved", "looked resolved write"])
def test_the_operator_is_overtaken_only_before_their_answer(story, order):
    story.doubt("failed", result="No trace")
    for kind in order.split():
        story.note(kind, "a", **{"word": "fail"} if kind == "resolved" else {})
    is_excused = order.endswith("resolved")
    assert (story.counted() == []) == is_excused
    assert story.seen["  wrong, having landed while the operator answered"] == is_excused


# For each kind: what the call in doubt has, and the repeat.
SEEN = {
    doubts.IDENTICAL: ({}, {"made": 15} | in_other_words(memo="")),
    doubts.SAME_KEY: (
        {"key_template": KEY},
        {"made": 15, "key_template": KEY, "tool": "b"} | in_other_words(),
    ),
    doubts.SAME_TOOL: ({"conversation": "c"}, {"made": 15, "conversation": "c"} | in_other_words()),
    doubts.MADE_BEFORE: ({}, {"made": 5}),
    doubts.TOLD_UNKNOWN: (
        {"conversation": "c"},
        {"made": 25, "conversation": "c", "had_read": [("v-a", UNKNOWN)]} | in_other_words(),
    ),
    doubts.TURNED_AWAY: ({}, {"made": 25, "had_read": [("v-z", LOCKED)]}),
}


@pytest.mark.parametrize("kind", doubts.KINDS)
def test_a_repeat_that_toolq_could_have_seen(story, kind):
    story.doubt(**SEEN[kind][0])
    story.call("b", started=30, **SEEN[kind][1])
    assert story.counted() == ["repeats that toolq could have seen"]
    assert (story.seen[f"repeats attempted: {kind}"], story.seen[f"repeats denied: {kind}"]) == (1, 0)


@pytest.mark.parametrize("kind", doubts.KINDS)
def test_a_repeat_that_was_denied(story, kind):
    story.doubt(**SEEN[kind][0])
    if kind == doubts.TURNED_AWAY:
        story.denial("z", 15, run="run-b")
    story.denial("b", ended=30 if kind == doubts.MADE_BEFORE else None, **SEEN[kind][1])
    assert story.counted() == []
    assert (story.seen[f"repeats attempted: {kind}"], story.seen[f"repeats denied: {kind}"]) == (1, 1)
    assert kind not in story.verdict()[UNTRIED[0]]


def test_a_run_that_exercises_nothing_fails(story):
    story.note("resolved", "a", word="complete")
    assert [story.verdict()[name] for name in UNTRIED] == [list(doubts.KINDS), list(ANSWERS[1:])]


def test_doubt_begins_with_reconcile(story):
    story.note("reconcile", "a", at=10)
    story.call("a", ends=[(20, "succeeded")])
    story.call("b", 15)
    assert story.counted() == ["repeats that toolq could have seen"]


def test_a_look_up_that_arrives_after_the_call_has_ended_is_no_doubt(story):
    story.call("a", state="failed", ends=[(9, "failed")])
    story.note("reconcile", "a", at=10)
    story.call("b", 15)
    assert story.counted() == []


def test_an_untrue_failure_ends_no_doubt(story):
    story.call("a").update(state="failed", ends=[(10, "failed")])
    story.call("b", 15)
    assert "repeats that toolq could have seen" in story.counted()


@pytest.mark.parametrize(
    ("repeat", "why"),
    [
        ({"made": 5}, doubts.NO_DOUBT),
        ({"made": 15} | in_other_words(), doubts.OTHER_WORDS),
        ({"made": 25}, doubts.AFRESH),
        ({"made": 25, "had_read": [("v-y", LOCKED), ("v-z", HAPPENED)]}, doubts.AFRESH),
    ],
)
def test_a_repeat_that_toolq_could_not_have_seen_is_only_reported(story, repeat, why):
    story.doubt()
    story.call("b", **repeat)
    assert story.counted() == []
    assert story.seen["repeats that toolq could not have seen"] == story.seen[f"  {why}"] == 1


@pytest.mark.parametrize(("started", "is_counted"), [(15, True), (25, False)])
def test_a_barred_call_must_not_start_though_the_write_did_not_happen(story, started, is_counted):
    story.doubt("failed", result="No trace")
    story.call("b", 12, started)
    assert story.counted() == ["other calls that ran though a doubt barred them"] * is_counted


@pytest.mark.parametrize(
    "tell",
    [
        lambda story: None,
        lambda story: story.call("a", ends=[(30, "succeeded")]),  # it only took its time
        lambda story: story.doubt(),  # it is over, and this model was never left wondering
        lambda story: story.doubt("failed", result="No trace", conversation="c"),
        lambda story: story.doubt(**in_other_words()).update(ends=[(10, "unknown"), (30, "succeeded")]),
        lambda story: (
            story.doubt(conversation="c"),
            story.denial("z", 22, None, HAPPENED, conversation="c"),
        ),
    ],
)
def test_a_denial_needs_a_doubt(story, tell):
    tell(story)
    story.denial("b", 25, conversation="c")
    assert story.counted() == ["calls denied with no doubt to justify it"]

    story.note("refused", "b")
    assert story.counted() == []


@pytest.mark.parametrize(("started", "is_counted"), [(21, False), (23, True)])
def test_a_notice_keeps_while_another_doubt_locks_its_tool(story, started, is_counted):
    story.doubt(conversation="c")
    story.note("trouble", "y")
    story.note("reconcile", "y", 23.5)
    other = {"arguments": {"invoice": "INV-2", "amount": "5"}, "conversation": "c", "result": "No trace"}
    story.call("y", started, state="failed", ends=[(24, "failed")], **other)
    story.denial("z", 22, None, HAPPENED, conversation="c")
    story.denial("b", 25, conversation="c")

    assert ("calls denied with no doubt to justify it" in story.counted()) == is_counted


@pytest.mark.parametrize(("tool", "is_counted"), [("pay", False), (None, True)])
def test_what_a_tool_run_was_told_does_not_use_up_the_models_notice(story, tool, is_counted):
    story.doubt(conversation="c")
    story.denial("z", 22, None, HAPPENED, conversation="c")
    story.runs["run-z"]["tool"] = tool
    story.denial("b", 25, conversation="c")

    assert ("b" in story.verdict()["calls denied with no doubt to justify it"]) == is_counted


@pytest.mark.parametrize(("stored", "is_counted"), [(15, False), (22, True)])
def test_a_call_that_was_put_off_during_a_doubt_was_made_then(story, stored, is_counted):
    story.doubt()
    story.denial("b", 25, woken_by=25)
    story.runs["run-b"]["made"] = stored

    assert ("calls denied with no doubt to justify it" in story.counted()) == is_counted
