"""Judges a chaos run from plain data. It imports nothing of toolq.

ledger    what the tools and hooks wrote
runs      for each run that was started: its state, whether it was cancelled, and its calls as reported
told      for each run that reached its answer: the (op, text) results in the model's last request
faults    (pid, from, until) for each worker that was killed or frozen
"""

from collections import Counter, defaultdict

NOT_RUN = ("failed", "denied", "cancelled")


def _says_not_run(text):
    return "did not run" in text or "did not take effect" in text or "failed" in text.split(":")[0]


def _lacks_one_result(call, answers):
    """`answers` is None for a run that was cancelled, whose model never read its last results."""
    if call["state"] not in ("succeeded", "unknown", *NOT_RUN) or call["result"] is None:
        return True
    if call["state"] == "succeeded" and call["result"] != f"ok {call['op']}":
        return True
    if answers is None:
        return False
    return len(answers) != 1 or (answers[0].startswith("ok ") and answers[0] != f"ok {call['op']}")


def _has_a_cause(unknown, faults, cancelled_webhooks):
    pid = int(unknown["worker"].split("-")[-2])
    was_hit = any(
        p == pid and start <= unknown["ended"] and end >= unknown["started"] for p, start, end in faults
    )
    return was_hit or unknown["op"] in cancelled_webhooks


def check(ledger, runs, told, faults, invalid_requests, leaks):
    """Returns the counts that must be 0, and the counts that are only reported."""
    lines = defaultdict(list)
    for line in ledger:
        lines[line["kind"]].append(line)
    executed = Counter(line["op"] for line in lines["write"])
    calls = {call["op"]: call for run in runs.values() for call in run["calls"]}
    answers = defaultdict(list)
    for results in told.values():
        for op, text in results:
            answers[op].append(text)
    keys = defaultdict(set)
    for line in lines["upsert"]:
        keys[line["op"]].add(line["key"])
    effects = executed.keys() | keys.keys()
    approved = {line["op"] for line in lines["approved"]}
    unknown = {line["op"]: line for line in lines["unknown"]}
    cancelled_webhooks = {
        call["op"]
        for run in runs.values()
        if run["cancelled"]
        for call in run["calls"]
        if call["tool"] == "write_deferred"
    }
    writes = [call for call in calls.values() if call["tool"].startswith("write")]

    wrong = {
        "runs lost or stuck": sum(
            run["state"] != ("cancelled" if run["cancelled"] else "succeeded") for run in runs.values()
        ),
        "writes executed twice": sum(count > 1 for count in executed.values())
        + sum(len(used) > 1 for used in keys.values()),
        "writes executed but reported as not run": sum(
            op not in calls
            or calls[op]["state"] in NOT_RUN
            or any("may have taken effect" not in text and _says_not_run(text) for text in answers[op])
            for op in effects
        ),
        "writes reported as done but not executed": sum(
            call["state"] == "succeeded" and call["op"] not in executed for call in writes
        ),
        "writes executed without approval": sum(
            call["tool"] == "write_approved" and call["op"] in executed.keys() - approved for call in writes
        ),
        "calls without exactly one result": sum(
            _lacks_one_result(call, answers[call["op"]] if run["state"] == "succeeded" else None)
            for run in runs.values()
            for call in run["calls"]
        ),
        "invalid model requests": invalid_requests,
        "end hooks missed": len(runs.keys() - {line["run"] for line in lines["end"]}),
        "unknown calls that nobody was told of": sum(
            call["state"] == "unknown" and op not in unknown for op, call in calls.items()
        ),
        "unknown calls with a healthy worker": sum(
            not _has_a_cause(line, faults, cancelled_webhooks) for line in unknown.values()
        ),
        "permits, keys or records leaked": leaks,
    }
    seen = {
        "runs": len(runs),
        "runs cancelled on purpose": sum(run["cancelled"] for run in runs.values()),
        "calls": len(calls),
        "writes": len(writes),
        "writes that were ever unknown": len(unknown),
        "  of those, cancelled while awaiting a webhook": len(unknown.keys() & cancelled_webhooks),
        "writes that ended unknown": sum(call["state"] == "unknown" for call in writes),
    }
    return wrong, seen
