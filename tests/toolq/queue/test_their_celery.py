"""toolq beside a Celery app of the application's, on one Redis."""

import asyncio
import sys

import pytest
from celery import Celery, _state, current_app
from kombu.asynchronous import get_event_loop

from tests.support.fleet import Fleet, Member, as_environ
from tests.support.redis_server import RedisServer
from tests.support.waiting import until
from toolq_sandbox.model import call

pytestmark = pytest.mark.slow

MODULE = "tests.support.celery_shop"


@pytest.fixture
def redis_server(tmp_path):
    """These tests look at every key and broadcast to every worker."""
    with RedisServer(tmp_path / "redis") as server:
        yield server


@pytest.fixture
def theirs(redis_server):
    with Celery("shop", broker=redis_server.url, set_as_current=False) as celery:
        celery.conf.task_default_queue = "theirs"
        yield celery


async def test_both_kinds_of_worker_share_a_redis_and_keep_to_their_own(
    app, model, theirs, redis_server, tmp_path, exits
):
    model.respond(lambda request: request.prompt if request.results else call("queue_a_task"))
    environ = {"TOOLQ_TEST_APP": app.name, "CELERY_BROKER_URL": redis_server.url, "C_FORCE_ROOT": "1"}
    fleet = exits.enter_context(
        Fleet(f"{MODULE}:app", as_environ(app.settings) | model.environ | environ, tmp_path)
    )
    options = ["--pool", "prefork", "-c", "2", "-n", "theirs@test", "--without-mingle"]
    command = [sys.executable, "-m", "celery", "-A", f"{MODULE}:celery", "worker", *options]
    celery_worker = Member(command, fleet.environ, tmp_path / "celery.log")
    fleet.members.append(celery_worker)
    ours = await asyncio.gather(fleet.worker(), fleet.orchestrator())

    for n in range(4):
        theirs.send_task(f"{MODULE}.ask", [f"q{n}"])
    await until(lambda: celery_worker.log.count("noted: from a tool, by shop with 3") == 4, timeout=60)
    await until(lambda: all(f"answered: q{n}" in celery_worker.log for n in range(4)))

    assert theirs.control.ping(timeout=30, limit=1) == [{"theirs@test": {"ok": "pong"}}]
    theirs.control.shutdown()
    assert await celery_worker.exited() == 0

    theirs.send_task(f"{MODULE}.note", ["left for later"])
    agent = app.agent("agent", model="anthropic:scripted")
    assert (await (await agent.start("still here")).result(timeout=30)).text == "still here"
    assert [member.process.poll() for member in ours] == [None, None]
    assert redis_server.client.llen("theirs") == 1
    keys = {key.decode() for key in redis_server.client.scan_iter()}
    assert {key for key in keys if "toolq" not in key and not key.startswith("_kombu.binding")} == {"theirs"}


async def test_tools_of_both_kinds_see_the_applications_current_app(app, start, theirs, monkeypatch):
    async def name_async():
        return current_app.main

    app.tool(name_async, description="Name it.")
    app.tool(lambda: current_app.main, name="name", description="Name it.")
    monkeypatch.setattr(_state._tls, "current_app", theirs)

    run = await start([call("name"), call("name_async")], "Done").start("Go")
    await run.result(timeout=30)

    assert [each.result for each in await run.calls()] == ["shop", "shop"]


async def test_celerys_variables_and_globals_are_left_alone(start, theirs, tmp_path, monkeypatch):
    (tmp_path / "their_celery_config.py").write_text("raise AssertionError('toolq read their settings')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("CELERY_CONFIG_MODULE", "their_celery_config")
    monkeypatch.setenv("CELERY_LOADER", "their_celery_config:Loader")
    monkeypatch.setenv("CELERY_RESULT_BACKEND", "their_celery_config:Backend")
    monkeypatch.setenv("CELERY_BROKER_URL", "memory://")
    monkeypatch.setattr(_state._tls, "current_app", theirs)
    before = _state.default_app, get_event_loop()

    run = await start("Done").start("Go")

    assert (await run.result(timeout=30)).text == "Done"
    assert (_state.get_current_app(), _state.default_app, get_event_loop()) == (theirs, *before)
