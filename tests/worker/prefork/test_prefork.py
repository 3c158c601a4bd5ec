"""`toolq worker --pool prefork`, on real processes."""

import os
import signal

import psutil
import pytest

from tests.support.apps.delivery import declare_for_pool
from tests.support.rig import Rig, outcomes, told
from tests.support.waiting import call_in, until
from toolq_sandbox.model import call

pytestmark = pytest.mark.slow


@pytest.fixture
def rig(app, model, tmp_path, exits):
    rig = Rig(app, model, tmp_path, exits)
    declare_for_pool(app, rig.ledger, model.url)
    rig.orchestrator()
    return rig


def launch(rig, processes, **environ):
    options = ["--pool", "prefork", "--concurrency", str(processes)]
    return rig.fleet("pool_app").launch("worker", *options, **environ)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_children_run_calls_and_hooks_and_outlast_signals_to_finish_their_writes(rig):
    worker = await launch(rig, 2, TOOLQ_TEST_HOOKS="1").ready()
    ledger, children = rig.ledger, rig.ledger.pids("on_start", "-")
    assert len(set(children) - {worker.pid}) == 2

    fetch = await rig.ask(call("fetch_thrice"))
    hog = await rig.ask(call("hold_gil", label="hog", seconds=3))  # for longer than a lease
    assert await outcomes(hog) == await outcomes(fetch) == [("succeeded", 1)]
    [fetched] = await fetch.calls()
    assert (fetched.result, fetched.progress["message"]) == (["ok"] * 3, "fetched")
    await until(lambda: ledger.count("on_end", hog.id) and ledger.count("on_end", fetch.id))
    assert ledger.pids("on_end", fetch.id)[0] in children

    run = await rig.ask(call("write_thread", label="a", hold=True), call("write_async", label="b", hold=True))
    await rig.began("a", "b")
    os.killpg(worker.pid, signal.SIGINT)  # as a terminal does
    for pid in children:
        os.kill(pid, signal.SIGINT)
        os.kill(pid, signal.SIGTERM)  # as systemd does
    await until(lambda: "Stopping" in worker.log)
    ledger.open("all")

    assert await outcomes(run) == [("succeeded", 1)] * 2
    assert await worker.exited() == 0
    assert sorted(ledger.pids("on_stop", "-")) == sorted(children)
    assert all(map(is_gone, children))
    rig.app.on_end(lambda run: ledger.note("on_end", run.id))
    rig.worker()  # for the last run's hook
    await until(lambda: ledger.count("on_end", run.id))


async def test_a_timeout_kills_the_child_and_waiting_for_its_replacement_is_not_timed(rig):
    await launch(rig, 1).ready()
    run = await rig.ask(
        call("timed_write_thread", label="write", hold=True),
        call("timed_write_async", label="quick"),
        call("timed_read_thread", label="read", hold=True),
    )
    await rig.began("read")
    await until(lambda: is_gone(rig.ledger.pids("began", "read")[0]))
    rig.ledger.open("all")

    assert await outcomes(run) == [("unknown", 1), ("succeeded", 1), ("succeeded", 2)]
    assert (rig.ledger.count("did", "write"), rig.ledger.count("did", "read")) == (0, 1)
    assert await rig.app.call(f"{run.id}:1:0").retry()  # refused while an attempt may still be running
    await call_in(run, "succeeded")


async def test_a_crash_ends_only_its_own_call_without_waiting_for_a_lease(rig):
    worker = await launch(rig, 2).ready()
    bystander = await rig.ask(call("write_thread", label="bystander", hold=True))
    await rig.began("bystander")

    run = await rig.ask(call("crashing_write", label="write"), call("crashing_read", label="read"))
    assert await outcomes(run) == [("unknown", 1), ("failed", 2)]
    assert all("its process died (exit status 9)" in text for text in await told(run))
    assert "stopped renewing" not in worker.log

    rig.ledger.open("bystander")
    assert await outcomes(bystander) == [("succeeded", 1)]


async def test_a_cancel_kills_a_read_with_its_programs_and_children_die_with_their_parent(rig):
    worker = await launch(rig, 2).ready()
    await rig.ask(call("hold_gil", label="hog", seconds=600))
    run = await rig.ask(call("run_program", label="program"))
    [program] = await until(
        lambda: [int(pid) for event, pid, _ in rig.ledger.entries() if event == "started"]
    )
    await run.cancel()
    await until(lambda: is_gone(program))

    await rig.began("hog")
    family = [child.pid for child in psutil.Process(worker.pid).children()]
    assert rig.ledger.pids("began", "hog")[0] in family
    worker.signal(signal.SIGKILL)
    await until(lambda: all(map(is_gone, family)))


async def test_a_replacement_that_finds_other_code_or_cannot_start_runs_nothing(rig):
    async def kill_the_child():
        child = rig.ledger.pids("on_start", "-")[-1]
        os.kill(child, signal.SIGKILL)
        await until(lambda: not psutil.pid_exists(child))

    await launch(rig, 1, TOOLQ_CALL_ATTEMPTS="1").ready()
    rig.ledger.note("deploy", "new-code")
    await kill_the_child()
    assert "needs a restart" in (await told(await rig.ask(call("read_thread", label="now-a-write"))))[0]
    assert rig.ledger.count("began", "now-a-write") == 0

    rig.ledger.note("refuse", "to-start")
    newcomer = launch(rig, 1)
    await kill_the_child()
    run = await rig.ask(call("write_thread", label="write"))
    assert "could not start a process" in (await told(run))[0]
    assert await outcomes(run) == [("failed", 1)]
    assert await newcomer.exited() != 0
    assert "The database is away" in newcomer.log
    assert "run its on_start" in newcomer.log
