"""The checks on the guests, from the ledger alone, since toolq has erased their runs.

A run that outlived its erasure is one too many in the archive or the list of runs, which keeping.py counts.
"""

from collections import Counter

GUEST, TOOL = "guest-", "sign"
TYPED, DRY = "a typed answer", "a dry run"
WAYS = (TYPED, DRY, "pydantic_ai", "langchain", "openai_agents")


def _is_true(text, op, way, writes):
    if way == DRY:
        return text.startswith("Dry run") and not writes
    if "of this call is unknown" in text:
        return writes <= 1
    return (text.partition("\n")[0] == f"ok {op}", writes) in ((True, 1), (False, 0))


def check_visits(lines, accounts):
    """`lines` is the ledger by kind. Returns what must not be, and what must have been used."""
    visits, writes = lines["visited"], Counter(line["op"] for line in lines["signed"])
    told = {op: (text, visit["way"]) for visit in visits for op, text in visit["told"].items()}
    erased = {line["guest"] for line in lines["erased"]}
    wrong = {
        "guests' writes repeated, or wrongly reported": [
            op for op, (text, way) in told.items() if not _is_true(text, op, way, writes[op])
        ]
        + list(writes.keys() - told.keys()),
        "files that did not reach the model": [v["guest"] for v in visits if v["saw_the_file"] is False],
        "erased tenants that still have usage": erased & {tenant for _, tenant, *_ in accounts},
    }
    ways = Counter(visit["way"] for visit in visits)
    return wrong, {f"guests with {way}": ways[way] for way in WAYS} | {"tenants erased": len(erased)}
