"""The chaos checker notices each thing that it counts."""

import copy

import pytest

from tests.chaos.checker import check

CLEAN = {
    "ledger": [{"kind": "write", "op": "a"}, {"kind": "end", "run": "r"}],
    "runs": {
        "r": {
            "state": "succeeded",
            "cancelled": False,
            "calls": [{"op": "a", "tool": "write", "state": "succeeded", "result": "ok a"}],
        }
    },
    "told": {"r": [("a", "ok a")]},
    "faults": [(7, 10, 20)],
    "invalid_requests": 0,
    "leaks": 0,
}
UNKNOWN = {"kind": "unknown", "op": "a", "worker": "worker-host-7-ab", "started": 12, "ended": 15}


def the_call(data):
    return data["runs"]["r"]["calls"][0]


@pytest.mark.parametrize(
    ("spoil", "counted"),
    [
        (lambda data: None, None),
        (lambda data: data["ledger"].append(UNKNOWN), None),
        (lambda data: data["runs"]["r"].update(state="running"), "runs lost or stuck"),
        (lambda data: data["ledger"].append(data["ledger"][0]), "writes executed twice"),
        (lambda data: the_call(data).update(state="cancelled"), "writes executed but reported as not run"),
        (
            lambda data: data["told"].update(r=[("a", "This call did not run.")]),
            "writes executed but reported as not run",
        ),
        (lambda data: data["ledger"].pop(0), "writes reported as done but not executed"),
        (lambda data: the_call(data).update(tool="write_approved"), "writes executed without approval"),
        (lambda data: data["told"]["r"].append(("a", "ok a")), "calls without exactly one result"),
        (lambda data: data["told"].update(r=[("a", "ok b")]), "calls without exactly one result"),
        (lambda data: data["ledger"].pop(), "end hooks missed"),
        (lambda data: the_call(data).update(state="unknown"), "unknown calls that nobody was told of"),
        (
            lambda data: data["ledger"].append(UNKNOWN | {"started": 30}),
            "unknown calls with a healthy worker",
        ),
    ],
)
def test_the_checker_counts_each_fault_and_nothing_else(spoil, counted):
    data = copy.deepcopy(CLEAN)
    spoil(data)
    wrong, _ = check(**data)
    assert [name for name, count in wrong.items() if count] == ([counted] if counted else [])
