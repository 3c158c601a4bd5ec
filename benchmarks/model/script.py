"""What the stand-in says next. The first prompt is its script, from `Workload.prompt`.

It numbers its calls, and its answer is the sum of the numbers that the results start with, so a lost,
repeated or crossed result shows.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from benchmarks.workload import SUMMARISED, number_of

Json = dict[str, Any]


class Call(NamedTuple):
    id: str
    name: str
    arguments: Json


class Reply(NamedTuple):
    answer: str = ""
    calls: Sequence[Call] = ()
    words: int = 0  # before the calls
    pace: int = 0


def _call(script: Json, n: int) -> Call:
    if script["shape"] == "sub-agents":
        errand = script | {"shape": "conversation", "turns": 1, "calls": 1, "first": n}
        return Call(f"call_{n}", "delegate", {"prompt": orjson.dumps(errand).decode()})
    return Call(f"call_{n}", "work", {"n": n, "seconds": script["seconds"], "size": script["size"]})


def decide(prompt: str, results: list[tuple[str, str]], *, has_tools: bool) -> Reply:
    """`results` are pairs of a call's id and its text."""
    if not has_tools:  # only a request for a summary has none
        return Reply("The calls were made.")
    if "<summary>" in prompt:
        return Reply(SUMMARISED)
    script = orjson.loads(prompt)
    numbers, first = [number_of(text) for _, text in results], script.get("first", 0)
    following = first + len(results)
    if [id for id, _ in results] != [f"call_{n}" for n in numbers] or numbers != list(
        range(first, following)
    ):
        raise ValueError("The results are not those of the calls, in order.")
    if len(results) == script["turns"] * script["calls"]:
        return Reply(str(sum(numbers)))
    calls = [_call(script, n) for n in range(following, following + script["calls"])]
    return Reply(calls=calls, words=script["words"], pace=script["pace"])
