"""The chaos checker notices money that does not add up, and times the take-up of a killed process's jobs."""

import pytest

from tests.chaos.story import Story

RUNS, ACCOUNTS = "runs whose usage or cost does not add up", "accounts that do not add up"


@pytest.fixture
def story():
    """A run of two replies, and a third request that broke off after its input was counted."""
    story = Story()
    story.call("a", run="a")
    story.runs["a"] |= {"agent": "porter", "replies": 2, "spent": [3000, 200, "0.008"]}
    story.spending = {"requests": {"a": 3}, "accounts": [["porter", None, 3000, 200, "0.008"]]}
    return story


@pytest.mark.parametrize(
    ("run", "account", "counted"),
    [
        ([3000, 200, "0.008"], [3000, 200, "0.008"], []),
        ([3000, 200, "0.009"], [3000, 200, "0.008"], [RUNS]),
        ([3000, 200, None], [3000, 200, "0.008"], [RUNS]),
        ([1000, 100, "0.003"], [3000, 200, "0.008"], [RUNS]),
        ([4000, 200, "0.010"], [4000, 200, "0.010"], [RUNS, ACCOUNTS]),
        ([3000, 200, "0.008"], [2000, 200, "0.006"], [ACCOUNTS]),
    ],
)
def test_usage_lies_between_the_replies_and_the_requests(story, run, account, counted):
    story.runs["a"]["spent"], story.spending["accounts"] = run, [["porter", None, *account]]
    assert story.counted() == counted


def test_a_call_that_ran_with_no_budget_left_is_counted(story):
    story.runs["a"] |= {"agent": "thrifty", "state": "failed", "reason": "max_cost"}
    story.spending["accounts"][0][0] = "thrifty"
    assert story.counted() == ["runs that went on past their max_cost"]


def test_the_longest_take_up_is_given_with_and_without_kills_of_redis(story):
    story.runs["a"]["take_ups"] = [(10, 13.5, False), (20, 25, True), (100, 116, False)]
    story.redis_kills = [101]
    story.verdict()
    assert story.seen["  longest time from the kill, in ms"] == 16_000
    assert story.seen["  later than 15 s after the kill"] == 1
    assert story.seen["  the same, with no kill of Redis near it"] == 5000
    assert story.seen["  the same, and for a turn or a call's first attempt"] == 3500


@pytest.mark.parametrize(
    ("spoilt", "is_wrong"),
    [
        ({}, False),
        ({"passes": [[["succeeded", "Another"]]]}, True),
        ({"passes": [[]]}, True),
        ({"counts": [1, 2, 1]}, True),
    ],
)
def test_a_batch_gives_and_counts_each_result_once(spoilt, is_wrong):
    story = Story()
    story.call("a")
    sound = {"items": ["run-a"], "passes": [[["succeeded", ""]]], "counts": [1, 1, 1]}
    story.note("batch", None, run="rows", **sound | spoilt)
    assert story.counted() == ["batches with wrong results or counts"] * is_wrong


@pytest.mark.parametrize("effect", ["idempotent", "write"])
def test_a_graceful_stop_interrupts_only_what_is_safe_to_repeat(effect):
    story = Story()
    story.note("unknown", "a")
    story.note("stopping", None, 5, pid=7)
    story.call("a", effect=effect, ends=[(10, "unknown"), (20, "succeeded")])
    assert story.counted() == ["unknown calls that nothing interrupted"] * (effect == "write")


@pytest.mark.parametrize(
    ("way", "told", "writes", "is_wrong"),
    [
        ("langchain", "ok g", 1, False),
        ("langchain", "ok g", 0, True),
        ("langchain", "ok g", 2, True),
        ("langchain", "The outcome of this call is unknown", 1, False),
        ("langchain", "The outcome of this call is unknown", 2, True),
        ("langchain", "This call did not run", 0, False),
        ("langchain", "This call did not run", 1, True),
        ("langchain", None, 1, True),
        ("a dry run", "Dry run: recorded", 0, False),
        ("a dry run", "Dry run: recorded", 1, True),
    ],
)
def test_a_guest_is_told_the_truth_about_a_write_that_ran_once_at_most(story, way, told, writes, is_wrong):
    story.note("visited", None, guest="guest-1", way=way, told={"g": told} if told else {}, saw_the_file=None)
    for _ in range(writes):
        story.note("signed", "g")
    assert story.counted() == ["guests' writes repeated, or wrongly reported"] * is_wrong


def test_a_lost_file_and_an_erased_tenants_usage_are_counted(story):
    story.note("visited", None, guest="guest-1", way="a typed answer", told={}, saw_the_file=False)
    story.note("erased", None, guest="guest-1")
    story.spending["accounts"].append(["host", "guest-1", 10, 1, "0"])
    assert story.counted() == ["files that did not reach the model", "erased tenants that still have usage"]
