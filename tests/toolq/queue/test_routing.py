"""How a job finds a process that can run it, and what is said when none can."""

import asyncio
import gc
from collections import Counter

import pytest

from tests.support.rig import leases_pass, outcomes, told
from tests.support.waiting import call_in, until
from toolq.runtime.job import Job
from toolq_sandbox.model import call


@pytest.fixture
def logged(logs):
    return lambda text: [entry for entry in logs if text in entry["event"]]


async def stall_of(run):
    async def stalled():
        return (await run.record()).stalled

    return await until(stalled, timeout=10)


async def test_a_run_says_which_process_it_lacks_and_goes_on_when_that_starts(rig, logged):
    run = await rig.ask(call("report", label="report"), call("write_async", label="plain"))
    waiting = asyncio.create_task(run.result())  # a waiting client does the upkeep that nobody else does
    assert "toolq orchestrator" in await stall_of(run)
    await until(lambda: logged("No orchestrator is running"))
    waiting.cancel()

    rig.both()
    await call_in(run, "waiting", waiting_for="worker")
    assert "--queue reports" in await stall_of(run)
    await until(lambda: logged("No worker is running for the queue 'reports'"))
    assert (rig.ledger.count("began", "report"), rig.ledger.count("did", "plain")) == (0, 1)

    reporter = rig.worker(queues=["reports"])
    assert await outcomes(run) == [("succeeded", 1)] * 2
    assert [c.worker == reporter.name for c in await run.calls()] == [True, False]
    assert (await run.record()).stalled is None


async def test_a_call_that_no_worker_can_take_ends_in_an_error_at_its_deadline(rig, configure):
    configure(no_worker_seconds=0.5)
    rig.orchestrator()
    old_code = rig.copy()
    del old_code.app.tools["write_async"]
    old_code.worker()
    run = await rig.ask(call("report", label="no-queue"), call("write_async", label="no-tool"))

    assert await outcomes(run) == [("failed", 0)] * 2
    assert all("no worker could run" in text for text in await told(run))
    rig.worker(queues=["default", "reports"])
    await rig.works()
    assert rig.ledger.count("began", "no-queue") == rig.ledger.count("began", "no-tool") == 0


async def test_the_wait_for_a_worker_starts_afresh_once_there_has_been_one(rig, configure, redis_server):
    configure(no_worker_seconds=1.5)
    rig.both()
    run = await rig.ask(call("report", label="report"))
    waiting = await call_in(run, "waiting", waiting_for="worker")
    # A worker for its queue has been there until just now, and was too busy to get to it.
    served = waiting.wakes_at.timestamp() * 1000 - 100
    redis_server.client.zadd(f"toolq:{rig.app.name}:served", {"lane:reports.async": served})

    failed = await call_in(run, "failed")
    assert failed.ended_at.timestamp() * 1000 >= served + 1500


async def test_old_and_new_code_run_side_by_side(rig):
    rig.orchestrator()
    old_code = rig.copy()
    del old_code.app.tools["write_async"]
    old_code.worker()
    run = await rig.ask(*(call("write_async", label=f"w{n}") for n in range(10)))
    assert "No running worker has the tool 'write_async'" in await stall_of(run)

    rig.worker()
    assert await outcomes(run) == [("succeeded", 1)] * 10


async def test_a_deploy_never_makes_a_write_repeatable_nor_runs_it_with_the_wrong_arguments(rig):
    rig.orchestrator()
    new_code = rig.copy()
    tools = new_code.app.tools
    tools["timed_write_async"].effect, tools["timed_read_async"].effect = "read", "write"
    del tools["write_async"]

    @new_code.app.tool
    async def write_async(label: str, account: int) -> None:
        """It has gained a parameter."""
        rig.ledger.note("began", label)

    new_code.worker()
    run = await rig.ask(
        call("timed_write_async", label="was-write", hold=True),
        call("timed_read_async", label="is-write", hold=True),
        call("write_async", label="changed"),
    )

    assert await outcomes(run) == [("unknown", 1), ("unknown", 1), ("failed", 1)]
    assert "account" in (await told(run))[2]
    assert [rig.ledger.count("began", label) for label in ("was-write", "is-write", "changed")] == [1, 1, 0]


@pytest.mark.parametrize("kind", ["async", "thread"])
async def test_a_busy_worker_reserves_nothing_that_an_idle_one_could_run(rig, kind):
    rig.both(concurrency=1)
    slow, *quick = [call(f"write_{kind}", label=f"w{n}", hold=n == 0) for n in range(6)]
    run = await rig.ask(slow, *quick)
    await rig.began("w0")

    idle = rig.worker()
    for position in range(1, 6):
        assert (await call_in(run, "succeeded", position)).worker == idle.name
    assert (await run.calls())[0].state == "running"
    rig.ledger.open("all")


async def test_threads_that_are_all_busy_delay_no_async_tool(rig):
    rig.both(threads=1)
    await rig.ask(*(call("write_thread", label=f"w{n}", hold=True) for n in range(3)))
    await rig.began("w0")
    await rig.works()
    assert rig.ledger.count("began", "w1") == 0
    rig.ledger.open("all")


async def test_a_backlog_does_not_look_like_loss_at_any_priority(rig, logged, redis_server):
    rig.both(concurrency=1)
    first = await rig.ask(call("write_async", label="first", hold=True))
    await rig.began("first")
    runs = [
        await rig.ask(*(call("write_async", label=f"{priority}{n}") for n in range(5)), priority=priority)
        for priority in ("low", "normal", "high")
    ]
    await leases_pass(rig.app, 2.5)  # upkeep looks for losses after its first lease, each half lease

    client = redis_server.client
    assert sum(map(client.llen, client.keys(f"toolq:{rig.app.name}:queue:default.*"))) == 15
    assert logged("published again") == logged("No worker") == []
    rig.ledger.open("first")
    for run in (first, *runs):
        assert set(await outcomes(run)) == {("succeeded", 1)}
    order = [label for event, label, _ in rig.ledger.entries() if event == "began"]
    assert order[1:] == [f"{priority}{n}" for priority in ("high", "normal", "low") for n in range(5)]


async def test_a_message_that_is_taken_and_never_claimed_is_published_again(rig, logged, redis_server):
    client = redis_server.client
    rig.orchestrator()
    run = await rig.ask(*(call("write_async", label=f"w{n}") for n in range(3)))
    [queue] = await until(lambda: client.keys(f"toolq:{rig.app.name}:queue:default.*"))
    assert client.rpop(queue)  # as by a worker that died at once
    client.lpush(
        queue, "not JSON", '{"body": 1}', "[]", b'{"headers": {"id": "\xff"}}', '{"a":' + "[" * 10**5
    )

    rig.worker()
    assert await outcomes(run) == [("succeeded", 1)] * 3
    assert [rig.ledger.count("began", f"w{n}") for n in range(3)] == [1, 1, 1]
    assert [entry["job"] for entry in logged("published again")] == [f"{run.id}:1:0"]


async def test_delayed_retries_wait_in_redis_and_each_fires_once_across_a_restart(rig):
    def jobs_in_memory():
        gc.collect()
        return sum(type(each) is Job and each.name == "come_back" for each in gc.get_objects())

    _, worker = rig.both(concurrency=50)
    labels = [[f"r{run}-{n}" for n in range(100)] for run in range(10)]
    runs = [await rig.ask(*(call("come_back", label=label, after=2) for label in each)) for each in labels]
    parked = await rig.ask(*(call("come_back", label=f"p{n}", after=3600) for n in range(100)))
    await call_in(parked, "waiting", position=99)
    await rig.works()
    await asyncio.to_thread(worker.stop)
    rig.worker()

    ended = Counter([outcome for run in runs for outcome in await outcomes(run)])
    handed_back = ended["succeeded", 3]  # those that the stopped worker had in its slots
    assert ended["succeeded", 2] == 1000 - handed_back >= 950
    began = sum(label.startswith("r") and event == "began" for event, label, _ in rig.ledger.entries())
    assert began <= 2000 + handed_back
    assert {c.waiting_for for c in await parked.calls()} == {"retry"}
    await until(lambda: jobs_in_memory() == 0)
