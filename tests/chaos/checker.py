"""Judges a chaos run from plain data. It imports nothing of toolq.

ledger       what the tools, the hooks, the back office and the people wrote, in order
runs         for each run, steps and sub-agents included: its record and its calls (evidence.py)
missing      the runs that were started, and that toolq does not know
told         for each run that reached its answer: the (vendor's id, text) results in the model's last request
had_read     the same for each call, from the request in which the model made it
faults       (pid, from, until) for each process that was killed or frozen
redis_kills  when Redis was killed, and when its clients had had time to reconnect
kept         with an archive, what keeping.py takes
spending     with bulk traffic, what spending.py takes

A *repeat* is a payment of an invoice that another call has paid. toolq *could have seen* it if some call A
*bars* the repeating call B. That is worked out from the ledger, the arguments, what the model had read and
the times of events, and never from whether toolq denied B.

A is *in doubt* from the first of these: it ends unknown, `reconcile` asks the back office about it, or it is
said not to have run though the ledger has it. The doubt lasts until A has an outcome that the ledger does not
contradict. If that is success, "it happened". B is *identical* to A if it has the same tool and validated
arguments (an invoice has one tenant, and no run a context). A lone tree counts as a conversation.
A bars B if:

1. B starts during the doubt, or is made during it and it happened; and B is identical, or has the same key,
   or is of the same tool in the same conversation.
2. It happened, and B is identical, was made before that, and starts after it.
3. It happened, and B was made afterwards, by a model that had read that A may have taken effect and had not
   read that the invoice was paid; and B is of the same tool in A's conversation, or is identical or has the
   same key in another.

If code made B, the same tool does not bar it, and the same key only from starting during the doubt. The
effect of a call that takes steps or delegates is the writes left below it, so half-done work is a doubt too.

Each of B's attempts is a start, but only the first if B is safe to repeat or shares only its tool with A. An
operator's retry makes B anew, and a delayed call is made when its run begins, or in a doubt if stored then.
Times are to the millisecond, and a tie goes to toolq.

No barred call may start, even if it would be no repeat. The other way round, a denial needs a guard, a
person, or a related call that really was interrupted; and "it happened" denies one later turn of
each model at most, and one more if that was a call of another tool, or met another doubt.

Two things are not promised, so a call that goes wrong through them is counted apart: a worker that is frozen
and cut off from Redis, and a write that lands between the operator's look at the ledger and their answer.

trees.py and clocks.py have the checks on runs within runs, and on delays and schedules. visits.py
has those on the tenants that are erased.
"""

import math
import re
from collections import Counter

from tests.chaos.calls import NOT_RUN, grouped, read_calls
from tests.chaos.clocks import check_clocks
from tests.chaos.doubts import KINDS, RARE, UNSEEN, Doubts
from tests.chaos.keeping import check_keeping
from tests.chaos.spending import THRIFTY, check_spending
from tests.chaos.trees import ENDED, check_trees
from tests.chaos.visits import check_visits

ANSWERS = ("complete", "fail", "retry", "put off")
REDIS_SHADOW = 10  # seconds
OF_A_LONG_RUN = {
    "write_by_spec": "writes by an OpenAPI tool",
    "crm_write": "writes by an MCP server",
    "write_by_task": "writes by a Celery task",
    "write_polled": "writes that were polled",
    "read_large": "results of 40 kB",
}


def _is_lost_or_stuck(run, parent):
    if run["tool"]:  # it is whatever became of its call
        return run["state"] not in ENDED or (run["state"] == "succeeded") != (
            run["calls"][0]["state"] == "succeeded"
        )
    if run["is_hasty"] and run["reason"] == "deadline":
        return False
    if run["agent"] == THRIFTY and run["reason"] == "max_cost":
        return False
    if parent and parent.unwinding and run["state"] == "cancelled":
        return False
    return run["state"] != ("cancelled" if run["cancelled"] else "succeeded")


def _lacks_one_result(call, answers, delegates):
    """`answers` is None unless a model read the run's last results. `delegates` are sub-agents' answers."""
    if call.state not in ("succeeded", "unknown", *NOT_RUN) or call.result is None:
        return True
    if call.state == "succeeded" and call.result not in (f"ok {call.op}", *delegates):
        return True
    if answers is None:
        return False
    texts = [text.partition("\n")[0] for vendor_id, text in answers if vendor_id == call.vendor_id]
    return len(texts) != 1 or (texts[0].startswith(("ok ", "Done ", "Unpaid ")) and texts[0] != call.result)


def _is_said_not_to_have_run(call, answers):
    is_true = (text.startswith("ok ") or "of this call is unknown" in text for _, text in answers)
    return call.state in NOT_RUN or not all(is_true)


def _is_not_as_approved(call, answers):
    """The write, its undo, the record and the model must all have the approver's change."""
    changes = call.noted("approved")[0].get("changes") or {}
    approved = (call.original or call.arguments) | changes
    effects = [line for line in (*call.lines, *call.undo_lines) if line["kind"] == "write"]
    return (
        (call.arguments, bool(call.original)) != (approved, bool(changes))
        or any(line.get("order") != approved.get("order") for line in effects)
        or any(("A person changed" in text) != bool(changes) for _, text in answers)
    )


def _has_a_wrong_answer(question):
    if question.state == "succeeded":
        return not question.noted("answering")
    return question.was_unknown or bool(question.noted("answered"))


def _was_reported(call):
    """A call that waits to undo its steps is unknown only for as long as one of them is, in the inbox."""
    return call.noted("unknown") or (
        not call.noted("resolved") and any(map(_was_reported, call.children + call.held_up_by))
    )


def _landed_after_it_was_ruled_out(call):
    ruled_out = 0
    for line in call.noted("resolved", "write"):
        if line["kind"] == "write" and call.attempt_of(line) <= ruled_out:
            return True
        if line.get("word") in ("fail", "retry"):
            ruled_out = line["attempt"]
    return False


def _landed_out_of_order(ledger, calls):
    """The keyed upserts that took effect after one that the model gave later."""
    keyed = {call.op: (position, call) for position, call in enumerate(calls) if call.key}
    landed = [keyed[line["op"]] for line in ledger if line["kind"] == "upsert" and line["op"] in keyed]
    return {
        call
        for effects in grouped(landed, lambda each: each[1].key).values()
        for count, (position, call) in enumerate(effects)
        for other_position, other in effects[:count]
        if (position < other_position if call.run == other.run else call.made < other.made)
    }


def _was_cut_off(call, faults, redis_kills):
    """A frozen worker cannot reconnect to a Redis that has restarted."""
    landed = max(line["at"] for line in call.noted("write", "upsert"))
    return any(
        started < end and start < landed and start < kill < end < math.inf
        for started, pid in call.attempts
        for _, start, end in faults[pid]
        for kill in redis_kills
    )


def _overtook_the_operator(call):
    steps = [line.get("word", line["kind"]) for line in call.noted("looked", "write", "upsert", "resolved")]
    return bool(re.search(r"looked( write| upsert)+ (fail|retry)", " ".join(steps)))


def _check_effects(ledger, executed, answers):
    twice = {
        call
        for call in executed
        if len(call.noted("write")) > 1 or len({line["key"] for line in call.noted("upsert")}) > 1
    }
    steps = {call for call in twice if call.parent and not call.by_model}
    return {
        "writes executed twice": twice - steps,
        "steps or undos run twice": steps,
        "writes executed but reported as not run": {
            call for call in executed if _is_said_not_to_have_run(call, answers[call.vendor_id])
        },
        'writes that landed after "it did not happen"': set(filter(_landed_after_it_was_ruled_out, executed)),
        "keyed effects out of order": _landed_out_of_order(ledger, executed),
    }


def _check_repeats(ledger, writes, doubts):
    payments = {call.op: call for call in writes if call.invoice}
    paid = dict.fromkeys(line["op"] for line in ledger if line["kind"] == "write" and line["op"] in payments)
    payers = grouped(map(payments.get, paid), lambda call: call.invoice)
    repeats = {call: each[:count] for each in payers.values() for count, call in enumerate(each) if count}
    bars = {call: doubts.bars(call) for call in writes}
    ran = {call for call in writes if bars[call] and call.attempts}
    denied = {call for call in writes if call.state == "denied" and not call.noted("refused")}
    unseen = Counter(doubts.why_unseen(call, before) for call, before in repeats.items() if call not in ran)
    seen = {"invoices paid": len(payers), "repeats that toolq could not have seen": unseen.total()}
    seen |= {f"  {why}": unseen[why] for why in UNSEEN}
    attempts = {
        kind: {
            call
            for call in (ran | denied) & set(payments.values())
            if any(how == kind and other.invoice == call.invoice for other, how in bars[call].items())
        }
        for kind in KINDS
    }
    for kind, attempted in attempts.items():
        seen |= {
            f"repeats attempted: {kind}": len(attempted),
            f"repeats denied: {kind}": len(attempted - ran),
        }
    after_half_done = {call for call in ran | denied if any(other.effect == "steps" for other in bars[call])}
    seen["repeats of half-done work attempted"] = len(after_half_done)
    wrong = {
        "repeats that toolq could have seen": ran & repeats.keys(),
        "half-done work repeated by the model": ran & after_half_done,
        "other calls that ran though a doubt barred them": ran - repeats.keys() - after_half_done,
        "calls denied with no doubt to justify it": {call for call in denied if not doubts.justify(call)},
    }
    return wrong, seen, [kind for kind in KINDS if not attempts[kind]]


def _is_a_wrong_batch(line, runs):
    """Each pass gave every item's result in order, and each item was counted once."""
    results = [[runs[id]["state"], runs[id]["answer"]] for id in line["items"] if id in runs]
    return any(each != results for each in line["passes"]) or set(line["counts"]) != {len(line["items"])}


def _time_take_ups(runs, redis_kills):
    """Nothing can be taken up while Redis is down, or for a lease after it is back."""
    take_ups = [each for run in runs.values() for each in run["take_ups"]]
    undisturbed = [
        (killed, taken, is_repeat)
        for killed, taken, is_repeat in take_ups
        if not any(killed - REDIS_SHADOW < at < taken for at in redis_kills)
    ]

    def longest(some):
        return round(1000 * max((taken - killed for killed, taken, _ in some), default=0))

    return {
        "jobs taken up from a killed process": len(take_ups),
        "  later than 15 s after the kill": sum(taken - killed > 15 for killed, taken, _ in take_ups),
        "  longest time from the kill, in ms": longest(take_ups),
        "  the same, with no kill of Redis near it": longest(undisturbed),
        "  the same, and for a turn or a call's first attempt": longest(
            each for each in undisturbed if not each[2]
        ),
    }


def check(
    ledger,
    runs,
    missing,
    told,
    had_read,
    faults,
    redis_kills,
    invalid_requests,
    leaks,
    kept=None,
    spending=None,
):
    """Returns what must not be, with the offenders, and the counts that are only reported."""
    faults = grouped(faults, lambda fault: fault[0])
    calls = read_calls(ledger, runs, had_read)
    writes = [call for call in calls if call.effect != "read"]
    executed = [call for call in calls if call.noted("write", "upsert")]
    lines = grouped(ledger, lambda line: line["kind"])
    read = grouped((result for results in told.values() for result in results), lambda result: result[0])
    effects = _check_effects(ledger, executed, read)
    gone_wrong = set().union(*effects.values())
    cut_off = {call for call in gone_wrong if _was_cut_off(call, faults, redis_kills)}
    excused = cut_off | set(filter(_overtook_the_operator, gone_wrong))
    misled = {call for call in calls if not excused.isdisjoint(call.below)}
    doubts = Doubts(calls, faults, excused | misled)
    repeats, seen_of_repeats, untried = _check_repeats(ledger, writes, doubts)
    of_trees, seen_of_trees = check_trees(runs, calls, lines, excused)
    of_clocks, seen_of_clocks = check_clocks(runs, lines)
    by_id = {call.id: call for call in calls}
    agents = grouped((run for run in runs.values() if not run["tool"]), lambda run: run["parent"])
    roots = {id: run for id, run in runs.items() if not run["parent"]}
    questions = [call for call in calls if call.tool == "ask"]
    of_archive, uses, seen_of_archive = (
        check_keeping(runs, calls, lines, faults, kept) if kept else ({}, {}, {})
    )
    features = seen_of_trees | seen_of_clocks | uses
    of_spending, seen_of_spending = check_spending(runs, **spending) if spending else ({}, {})
    own_loops = {id for id, run in roots.items() if run["is_own_loop"]}  # which have no end hook
    if spending:
        of_guests, seen_of_guests = check_visits(lines, spending["accounts"])
        of_spending |= of_guests
        features |= seen_of_spending | seen_of_guests
        features |= {"replies given to execute": len(own_loops), "batches": len(lines["batch"])}
        features |= {"runs started over HTTP": len(lines["over HTTP"])}
        done = Counter(call.tool for call in calls if call.state == "succeeded")
        features |= {name: done[tool] for tool, name in OF_A_LONG_RUN.items()}
        features |= {"keys replaced": len(lines["key replaced"])} if kept else {}
    features |= {
        "tool runs": sum(bool(run["tool"]) for run in roots.values()),
        "runs past their deadline": sum(run["reason"] == "deadline" for run in runs.values()),
        "questions": len(questions),
        "writes changed by their approver": sum(bool(call.original) for call in executed),
    }
    answers = Counter(line.get("word", line["kind"]) for line in lines["resolved"] + lines["put off"])
    unknown = [call for call in calls if call.was_unknown]

    offenders = {name: found - excused for name, found in effects.items()} | repeats
    offenders |= {
        "writes reported as done but not executed": [
            call
            for call in writes
            if call.state == "succeeded" and call.effect != "steps" and not call.noted("write", "upsert")
        ],
        "writes executed without approval": [
            call for call in executed if call.tool.endswith("approved") and not call.noted("approved")
        ],
        "writes that differ from what was approved": [
            call
            for call in executed
            if call.noted("approved") and _is_not_as_approved(call, read[call.vendor_id])
        ],
        "questions with a wrong outcome": list(filter(_has_a_wrong_answer, questions)),
        "writes executed though refused": [call for call in executed if call.noted("refused")],
        "calls without exactly one result": [
            call
            for call in calls
            if _lacks_one_result(
                call,
                told.get(call.run, []) if call.by_model and runs[call.run]["state"] == "succeeded" else None,
                [run["answer"] for run in agents[call.id]],
            )
        ],
        "unknown calls that nobody was told of": [call for call in unknown if not _was_reported(call)],
        "unknown calls that nothing interrupted": [
            call for call in unknown if not call.was_interrupted(faults)
        ],
        "unknown calls that the operator could not resolve": [c for c in unknown if c.state == "unknown"],
    }
    wrong = {
        "runs lost or stuck": missing
        + [id for id, run in runs.items() if _is_lost_or_stuck(run, by_id.get(run["parent"]))],
        **{name: [call.id for call in found] for name, found in offenders.items()},
        **of_trees,
        **of_clocks,
        **of_archive,
        **of_spending,
        "batches with wrong results or counts": [
            line["run"] for line in lines["batch"] if _is_a_wrong_batch(line, runs)
        ],
        "runs of the wrong tenant": {
            *(
                line["run"]
                for line in lines["asking"]
                if runs.get(line["run"], line)["tenant"] != line["tenant"]
            ),
            *(call.run for call in calls if runs[call.run]["tenant"] != runs[call.root]["tenant"]),
        },
        "writes executed by no recorded call": {line["op"] for line in lines["write"] + lines["upsert"]}
        - {call.op for call in calls},
        "invalid model requests": invalid_requests,
        "end hooks missed": roots.keys() - own_loops - {line["run"] for line in lines["end"]},
        "permits, keys or records leaked": leaks,
        "kinds of repeat that were never attempted": [k for k in untried if not (kept and k in RARE)],
        "features that were never used": [name for name, count in features.items() if not count],
        "answers that the operator never gave or got": [answer for answer in ANSWERS if not answers[answer]],
    }
    seen = {
        "runs": len(roots),
        "  in conversations": sum(bool(run["conversation"]) for run in roots.values()),
        "  cancelled on purpose": sum(run["cancelled"] for run in runs.values()),
        "calls": len(calls),
        "writes": len(writes),
        "  not safe to repeat, and executed": sum(call.effect == "write" for call in executed),
        "  ever unknown": len(unknown),
        "  wrong, on a worker that was frozen and cut off": len(cut_off),
        "  wrong, having landed while the operator answered": len(excused - cut_off),
        **{f"operator: {answer}": answers[answer] for answer in ANSWERS},
    }
    return wrong, seen | features | seen_of_archive | seen_of_repeats | _time_take_ups(runs, redis_kills)
