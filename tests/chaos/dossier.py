"""A run's evidence on disk, which is all that the checker is given."""

import gc
import json

import orjson

RUNS = "runs.jsonl"  # each line has some runs, by id


def add(directory, part, **found):
    """Each part is a file, so what has been gathered stays whatever becomes of the next step."""
    (directory / f"evidence-{part}.json").write_text(json.dumps(found))


def read(directory):
    """Returns the checker's arguments, and the faults that were injected."""
    gc.disable()  # it would go through millions of objects again and again, and free none
    found = {"leaks": ["They were never looked for."]}
    for part in directory.glob("evidence-*.json"):
        found |= json.loads(part.read_text())
    with (directory / "ledger").open("rb") as lines:
        found["ledger"] = list(map(orjson.loads, lines))
    with (directory / RUNS).open("rb") as lines:
        runs = found["runs"] = {id: run for line in lines for id, run in orjson.loads(line).items()}
    told = found["told"]  # by the model's answer, or for `execute` by the run
    found["told"] = {id: told[key] for id, run in runs.items() if (key := run["answer"] or id) in told}
    found["missing"] = [id for id in found.pop("roots") if id not in runs]
    return found, found.pop("injected")
