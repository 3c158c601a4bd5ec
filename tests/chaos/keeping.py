"""The checks on what the archive keeps.

run_rows, call_rows, resolution_rows   of its tables, read with SQL
in_redis    the runs that Redis still has
listed      the runs in toolq's list, page after page
exported    for each conversation, the runs whose prompts are in its export, in order
heard       for each run that a person started, the same of its last request, and whether that had a summary
readable    what users, tools or the model wrote that was found in clear text
"""

from collections import Counter

from tests.chaos.calls import grouped, root_of, was_stopped


def _differing(rows, records):
    """Each record must have one row that agrees with it, and there must be no other row."""
    rows, records = Counter(map(tuple, rows)), Counter(records)
    return {id for id, *_ in (rows - records) + (records - rows)}


def _changed_since(sightings, runs):
    """What a hook or a latecomer saw of an ended run is final. A tool's run follows its call instead."""
    for line in sightings:
        run = runs.get(line["run"])
        if not run or line["made"] != run["made"] or line.get("was_cancelled"):
            yield line["run"]
            continue
        if not run["tool"] and (line["state"], line["answer"]) != (run["state"], run["answer"]):
            yield line["run"]


def _broken_conversations(runs, exported, heard):
    """A run that did not succeed may have ended before its prompt joined the history."""
    answered = [
        id
        for id in sorted(runs, key=lambda id: runs[id]["made"])
        if id in heard and runs[id]["conversation"] and runs[id]["state"] == "succeeded"
    ]
    for name, ids in grouped(answered, lambda id: runs[id]["conversation"]).items():
        if [id for id in exported[name] if id in ids] != ids:
            yield name
        for count, id in enumerate(ids, 1):
            prompts, has_summary = heard[id]
            read = [each for each in prompts if each in ids]
            if read != ids[:count][-len(read) if has_summary else 0 :]:
                yield name


def _has_cause_to_stay(call, faults):
    """It may be remembered as a doubt, or have an attempt that was given up."""
    return call.was_stopped or call.was_unknown or len(call.attempts) > 1 or call.was_interrupted(faults)


def _may_still_be_billed(run, faults):
    """A turn was taken from its orchestrator, which may never have said what that had cost."""
    return any(
        (how == "run.ended" and was_stopped(run))
        or (how != "turn.ended" and any(start <= ended and end >= began for _, start, end in faults[pid]))
        for began, pid, ended, how in run["requests"]
    )


def check_keeping(runs, calls, lines, faults, kept):
    """`lines` is the ledger by kind. Returns what must not be, what must have been used, and other counts."""
    roots = [id for id, run in runs.items() if not run["parent"]]
    may_stay = {call.root for call in calls if _has_cause_to_stay(call, faults)}
    may_stay |= {root_of(id, runs) for id, run in runs.items() if _may_still_be_billed(run, faults)}
    resolutions = Counter(call.id for call in calls for _ in call.noted("resolved"))
    wrong = {
        "runs missing from the archive, doubled or different there": _differing(
            kept["run_rows"], [(id, run["state"], run["tenant"]) for id, run in runs.items()]
        ),
        "calls missing from the archive, doubled or different there": _differing(
            kept["call_rows"], [(call.id, call.state) for call in calls]
        ),
        "resolutions missing from the archive": resolutions
        - Counter(id for (id,) in kept["resolution_rows"]),
        "runs not listed exactly once": _differing(zip(kept["listed"]), zip(roots)),
        "ended runs that changed, or were started anew": set(
            _changed_since(lines["end"] + lines["came back"], runs)
        ),
        "conversations that lost or doubled a message": set(
            _broken_conversations(runs, kept["exported"], kept["heard"])
        ),
        "runs left in Redis for no cause": set(roots) & set(kept["in_redis"]) - may_stay,
        "places with clear text": kept["readable"],
    }
    features = {
        "runs that only the archive has": len(set(roots) - set(kept["in_redis"])),
        "starts repeated after the run had left Redis": sum(line["had_left"] for line in lines["came back"]),
    }
    seen = {
        "starts repeated after the run's end": len(lines["came back"]),
        "conversations continued from the archive": len(lines["continuing"]),
        "requests refused while the archive was down": len(lines["unavailable"]),
        "runs that read a summary": sum(has_summary for _, has_summary in kept["heard"].values()),
    }
    return wrong, features, seen
