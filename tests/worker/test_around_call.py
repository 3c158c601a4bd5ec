"""The functions that wrap each attempt, and each process's life."""

import asyncio
import contextlib
import contextvars
import functools
import sys
import threading

import pytest

from toolq import Call, ConfigurationError, ToolError
from toolq_sandbox.model import call
from toolq_sandbox.stack import Stack

tenant = contextvars.ContextVar("tenant", default=None)


def place():
    with contextlib.suppress(RuntimeError):
        return asyncio.current_task()
    return threading.current_thread()


@pytest.fixture(params=["def tool", "async tool"])
def declare(request, app):
    """Declares the tool `work`, which calls `body(call)`."""

    def declare(body, **options):
        def work(call: Call) -> object:
            return body(call)

        async def work_async(call: Call) -> object:
            return body(call)

        function = work if request.param == "def tool" else work_async
        app.tool(function, name="work", description="Work.", **options)

    return declare


@pytest.fixture(params=["def hook", "async hook"])
def wrap(request, app):
    """Wraps each attempt in the context manager `manager(call)`."""

    def wrap(manager):
        def hook(call):
            with manager(call):
                yield

        async def hook_async(call):
            with manager(call):
                yield

        app.around_call(hook if request.param == "def hook" else hook_async)

    return wrap


async def outcome(agent, **options):
    run = await agent.start("Go", **options)
    await run.result(timeout=30)
    return (await run.calls())[0]


async def test_what_a_hook_sets_reaches_its_own_attempt_only(start, model, declare, wrap):
    @wrap
    @contextlib.contextmanager
    def as_tenant(call):
        assert tenant.get() is None
        tenant.set(call.tenant)
        yield

    declare(lambda call: tenant.get(), guard=lambda arguments, call: tenant.get() == call.tenant)
    model.respond(lambda request: "Done" if request.results else call("work"))
    agent = start()

    calls = await asyncio.gather(*(outcome(agent, tenant=f"t{n}") for n in range(10)))

    assert [each.result for each in calls] == [f"t{n}" for n in range(10)]


async def test_a_def_hook_runs_in_the_tools_own_thread_or_task_on_every_attempt(app, start, declare):
    trace = []

    @app.around_call
    def around(call):
        trace.append((call.attempt, place()))
        try:
            yield
        finally:
            trace.append((call.attempt, place()))

    declare(lambda call: trace.append((call.attempt, place())) or 1 / (call.attempt - 1), effect="read")
    await outcome(start(call("work"), "Done"))

    assert trace == [(1, trace[0][1])] * 3 + [(2, trace[3][1])] * 3


async def test_every_hook_sees_an_error_and_none_can_swallow_it(start, declare, wrap):
    seen = []

    @contextlib.contextmanager
    def swallow(name, call):
        try:
            yield
        except Exception as error:
            seen.append((name, type(error)))

    wrap(functools.partial(swallow, "outer"))
    wrap(functools.partial(swallow, "inner"))
    declare(lambda call: 1 / 0)

    assert (await outcome(start(call("work"), "Done"))).state == "unknown"
    assert seen == [("inner", ZeroDivisionError), ("outer", ZeroDivisionError)]


@pytest.mark.parametrize(
    ("before", "after", "state", "runs"),
    [
        (ToolError("No."), None, "failed", 0),
        (OSError(), None, "succeeded", 1),
        (None, OSError(), "unknown", 1),
    ],
)
async def test_a_hook_that_raises_never_makes_a_write_run_twice(
    start, declare, wrap, before, after, state, runs
):
    ran = []

    @wrap
    @contextlib.contextmanager
    def fragile(call):
        if before and call.attempt == 1:
            raise before
        yield
        if after:
            raise after

    declare(ran.append)

    assert ((await outcome(start(call("work"), "Done"))).state, len(ran)) == (state, runs)


async def test_a_hooks_own_decorators_are_kept(app, start, declare):
    trace = []

    def noted(function):
        return functools.wraps(function)(lambda call: trace.append("decorator") or function(call))

    @app.around_call
    @noted
    @contextlib.contextmanager
    def around(call):
        trace.append("hook")
        yield

    declare(lambda call: trace.append("tool"))
    await outcome(start(call("work"), "Done"))

    assert trace == ["decorator", "hook", "tool"]


def test_a_hook_must_yield(app):
    with pytest.raises(ConfigurationError, match="yield"):
        app.around_call(lambda call: None)


async def exiting_guard(arguments, call):
    sys.exit(1)


@pytest.mark.parametrize("guard", [lambda arguments, call: next(iter(())), exiting_guard])
async def test_an_error_that_asyncio_treats_specially_neither_hangs_nor_ends_the_worker(
    start, declare, guard
):
    ran = []
    declare(ran.append, guard=guard, attempts=1)

    assert (await outcome(start(call("work"), "Done"))).state in ("denied", "failed") and ran == []


async def test_start_and_stop_hooks_bracket_the_calls(app, model):
    trace = []

    async def note(what):
        trace.append((what, asyncio.get_running_loop()))

    app.on_start(functools.partial(note, "start"))
    app.on_start(lambda: trace.append(("def start", None)))
    app.on_stop(functools.partial(note, "stop"))
    app.on_stop(lambda: 1 / 0)
    tool = app.tool(functools.partial(note, "call"), name="work", description="Work.")
    model.script(call("work"), "Done")

    with Stack(app, model.environ):
        await outcome(app.agent("agent", model="anthropic:scripted", tools=[tool]))

    loop = trace[0][1]
    assert trace == [("start", loop), ("def start", None), ("call", loop), ("stop", loop)]


async def test_a_worker_whose_start_hook_fails_does_not_start(app, model):
    app.on_start(lambda: 1 / 0)

    with pytest.raises(Exception, match=r"division|ZeroDivisionError"):
        Stack(app, model.environ).start()
