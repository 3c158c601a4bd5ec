"""A call that kills its worker does so twice at most."""

import pytest

from tests.support.rig import Rig, outcomes
from tests.support.waiting import call_in
from toolq_sandbox.model import call

pytestmark = pytest.mark.slow


async def test_a_read_that_kills_its_process_costs_two_workers_and_fails_alone(
    app, model, configure, tmp_path, exits
):
    configure(lease_seconds=1, call_attempts=1)
    rig = Rig(app, model, tmp_path, exits)
    fleet, poison = rig.fleet(), call("crash_beside", label="poison", other="beside")
    rig.orchestrator()
    run = await rig.ask(poison, call("read_async", label="beside", hold=True))
    assert [await fleet.launch("worker").exited(60) for _ in range(2)] == [9, 9]

    survivor = await fleet.worker()
    rig.ledger.open("beside")
    failed = await call_in(run, "failed")
    assert "its process died (exit status 9)" in failed.result
    assert (await outcomes(run))[1][0] == "succeeded"
    assert {line["call"] for line in survivor.events() if "kills" in line["event"]} == {failed.id}

    assert await outcomes(await rig.ask(poison)) == [("failed", 1)]  # as a model repeats it
    await rig.works()
    assert survivor.process.poll() is None
