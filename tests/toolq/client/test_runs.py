"""Starting, finding, cancelling and keeping runs."""

import asyncio

import pytest

from tests.support.gates import Gate
from tests.support.leaks import leaked_keys
from tests.support.waiting import call_in, until
from toolq import App, Conflict, InvalidInput, NotFound, Pending, Retry, RunCancelled, RunFailed, Unavailable
from toolq.core import sizes
from toolq_sandbox.model import HttpError, Turn, call
from toolq_sandbox.stack import Stack


async def test_starting_twice_with_one_id_gives_the_same_run(app, start, model):
    agent = start("Once")
    runs = await asyncio.gather(*(agent.start("Hi", id="m-1", context={"a": 1, "b": 2}) for _ in range(5)))
    await runs[0].result(timeout=30)
    again = await agent.start("Hi", id="m-1", context={"b": 2, "a": 1})

    assert (await again.result()).text == (await app.run("m-1").result()).text == "Once"
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        ("Other", {"tenant": "a"}, "another prompt"),
        ("Hi", {"tenant": "a", "context": {"user": 8}}, "another prompt, context"),
        ("Hi", {"tenant": "a", "conversation": "c"}, "another prompt"),
        ("Hi", {"tenant": "a", "dry_run": True}, "another prompt"),
        ("Hi", {"tenant": "b"}, "another tenant"),
        ("Hi", {}, "another tenant"),
    ],
)
async def test_an_id_cannot_be_used_for_something_else(app, prompt, options, cause):
    agent = app.agent("agent", model="anthropic:m")
    await agent.start("Hi", id="m-1", tenant="a")
    with pytest.raises(Conflict, match=cause):
        await agent.start(prompt, id="m-1", **options)


def nested(depth):
    value = {}
    for _ in range(depth):
        value = {"a": value}
    return value


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        ("  ", {}, "empty"),
        (None, {}, "A prompt is a string"),
        pytest.param("x" * sizes.MAX_PROMPT_BYTES, {}, "prompt is .* over the limit", id="huge"),
        ("Hi", {"id": 7}, "run id must be a string"),
        ("Hi", {"id": "a\nb"}, "printable"),
        ("Hi", {"id": "é"}, "ASCII"),
        ("Hi", {"id": ".."}, "no URL can hold"),
        ("Hi", {"tenant": ""}, "tenant"),
        ("Hi", {"context": {"a": object()}}, "JSON data"),
        ("Hi", {"context": {"a": "x" * sizes.MAX_CONTEXT_BYTES}}, "context is .* over the limit"),
        ("Hi", {"context": nested(150)}, "nested"),
        ("Hi", {"priority": "urgent"}, "priority must be one of"),
    ],
)
async def test_bad_input_is_refused_by_cause_and_stores_nothing(app, prompt, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        await app.agent("agent", model="anthropic:m").start(prompt, **options)
    assert (await app.runs()).runs == []


@pytest.mark.parametrize("id", ['a:1:0 "quoted" \\ {x} %s', "ticket-17/3", "turn:0", ":"])
async def test_any_printable_id_works(app, start, id):
    @app.tool
    def ping() -> str:
        """Ping."""
        return "pong"

    run = await start(call("ping"), "Done").start("Hi", id=id, tenant="Ünï çode", conversation=id)
    await run.result(timeout=30)
    assert (await app.call(f"{id}:1:0").record()).result == "pong"


async def test_what_does_not_exist_or_is_another_tenants_is_not_found(app):
    await app.agent("agent", model="anthropic:m").start("Hi", id="theirs", tenant="a")
    for run in (app.run("nothing"), app.run("theirs", tenant="b")):
        for use in (run.result, run.calls, run.cancel, run.retry, run.record):
            with pytest.raises(NotFound):
                await use()
    for call_id in ("theirs:1:0", "theirs:turn:0", "nonsense", ""):
        with pytest.raises(NotFound):
            await app.call(call_id).approve()


async def test_two_apps_share_a_redis_without_meeting(app):
    await app.agent("agent", model="anthropic:m").start("Hi", id="r")
    other = App(f"{app.name}-other", redis_url=app.settings.redis_url)
    with pytest.raises(NotFound):
        await other.run("r").record()


async def test_no_server_is_one_sentence_that_says_what_to_do(tmp_path):
    app = App("lost", redis_url=f"unix://{tmp_path}/none.sock", redis_patience_seconds=0.1)
    with pytest.raises(Unavailable, match=r"Cannot reach Redis at unix://.*set TOOLQ_REDIS_URL"):
        await app.agent("agent", model="anthropic:m").start("Hi")


async def test_starts_that_fail_together_are_each_told_only_their_own_id(tmp_path):
    app = App("lost", redis_url=f"unix://{tmp_path}/none.sock", redis_patience_seconds=0.1)
    agent = app.agent("agent", model="anthropic:m")
    errors = await asyncio.gather(*(agent.start("Hi", id=id) for id in "abc"), return_exceptions=True)
    assert [error.__notes__ for error in errors] == [
        [f"To try again without starting two runs, pass id={id!r}."] for id in "abc"
    ]


async def test_a_client_alone_learns_that_nothing_is_running(app, logs):
    run = await app.agent("agent", model="anthropic:m").start("Hi")
    waiting = asyncio.create_task(run.result())
    await until(lambda: any("No orchestrator is running" in line["event"] for line in logs))
    waiting.cancel()

    with pytest.raises(TimeoutError, match=r"goes on\. No orchestrator is running: start one"):
        await run.result(timeout=1)


async def test_cancel_keeps_finished_results_and_lets_a_running_write_report(app, start, model, api):
    gate, ran = Gate(), []

    @app.tool(key="all")
    async def write(n: int) -> str:
        """The second one is slow."""
        ran.append(n)
        if n == 1:
            await gate.passed()
        return f"wrote {n}"

    agent = start([call("write", n=n) for n in range(3)], "Next", api=api)
    run = await agent.start("Go", conversation="c")
    await until(lambda: 1 in ran)

    assert await run.cancel() and not await run.cancel()
    with pytest.raises(RunCancelled):
        await run.result()
    follow_up = await agent.start("And?", conversation="c")
    assert (await follow_up.record()).waiting.reason == "conversation"
    gate.set()
    await follow_up.result(timeout=30)

    told = [result.text for result in model.requests[1].all_results]
    assert told == ["wrote 0", "wrote 1", told[2]] and "cancelled" in told[2]
    assert (ran, [c.state for c in await run.calls()]) == ([0, 1], ["succeeded", "succeeded", "cancelled"])


async def test_cancel_reaches_a_call_in_every_state(app, start, model):
    stopped = Gate()

    @app.tool(effect="read")
    async def reading() -> None:
        """Runs until it is stopped."""
        try:
            await Gate().passed()
        finally:
            stopped.set()

    def declare(name, behaviour, **options):
        def tool() -> object:
            if isinstance(behaviour, Exception):
                raise behaviour
            return behaviour

        app.tool(tool, name=name, description=name, **options)

    declare("backing_off", Retry(after=3600))
    declare("unapproved", None, approval=True)
    declare("pending_read", Pending(), effect="read")
    declare("pending_write", Pending())
    declare("held", KeyError(), on_unknown="hold")
    declare("unserved", None, queue="nowhere")
    agent = start([call(name) for name in app.tools], "Next", worker={"queues": ["default"]})
    run = await agent.start("Go", conversation="c")
    await call_in(run, "running")
    for position, reason in enumerate(["retry", "approval", "webhook", "webhook"], 1):
        await call_in(run, "waiting", position, reason)
    await call_in(run, "unknown", 5)

    await run.cancel()

    assert [c.state for c in await run.calls()] == [*["cancelled"] * 4, "unknown", "unknown", "cancelled"]
    assert [c.tool for c in await app.attention()] in (["held", "pending_write"], ["pending_write", "held"])
    await until(stopped.is_set)
    await (await agent.start("And?", conversation="c")).result(timeout=30)
    assert len(model.requests[1].all_results) == 7


async def test_cancel_stops_a_model_request_and_its_calls_never_run(app, start, model):
    gate, ran = Gate(), []
    app.tool(lambda: ran.append(1), name="write", description="Write.")
    agent = start(Turn("Let me", [call("write")], gate=gate), "Hello")
    run = await agent.start("Refund it", conversation="c")
    await until(lambda: model.requests)

    await run.cancel()
    gate.set()
    await (await agent.start("Hi", conversation="c")).result(timeout=30)

    assert (ran, model.requests[1].prompts) == ([], ["Hi"])


async def test_a_call_cancelled_while_no_worker_is_up_never_runs(app, start, model, exits):
    ran = []
    app.tool(lambda: ran.append(1), name="write", description="Write.", queue="later")
    app.tool(lambda: "pong", name="ping", description="Ping.", queue="later")
    agent = start(call("write"), call("ping"), "Done", worker={"queues": ["default"]})
    run = await agent.start("Go")
    await until(run.calls)
    await run.cancel()

    exits.enter_context(Stack(app, model.environ))
    await (await agent.start("Ping")).result(timeout=30)

    assert (ran, [(c.state, c.attempts) for c in await run.calls()]) == ([], [("cancelled", 0)])


async def test_a_run_fails_at_its_deadline_and_can_be_resumed(app, start, model):
    @app.tool
    def busy() -> None:
        """Asks for a long wait."""
        raise Retry(after=3600)

    run = await start(call("busy"), "Gave up", deadline=2).start("Go")
    with pytest.raises(RunFailed, match=r"\(deadline\): It did not finish within 2 s"):
        await run.result(timeout=30)

    await run.retry()
    assert (await run.result(timeout=30)).text == "Gave up"
    with pytest.raises(Conflict, match="has not failed"):
        await run.retry()


async def test_waiting_for_a_person_does_not_count_toward_the_deadline(app, start, model):
    app.tool(lambda: "ok", name="gated", description="Gated.", approval=True)
    app.tool(lambda: Pending(), name="endless", description="Endless.", effect="read")
    model.respond(lambda request: "Done" if request.results else call(request.prompt))
    agent = start(deadline=2)
    patient = await agent.start("gated")
    waiting = await call_in(patient, "waiting", waiting_for="approval")

    with pytest.raises(RunFailed, match="deadline"):  # this one started later
        await (await agent.start("endless")).result(timeout=30)
    await app.call(waiting.id).approve()

    assert (await patient.result(timeout=30)).text == "Done"


async def test_a_failed_run_cannot_resume_once_its_conversation_has_moved_on(start):
    agent = start(HttpError(400), "Hello")
    failed = await agent.start("First", conversation="c")
    await (await agent.start("Second", conversation="c")).result(timeout=30)
    with pytest.raises(Conflict, match="moved on"):
        await failed.retry()


async def test_ended_runs_expire_whole_and_unresolved_ones_never(app, start, model, configure, redis_server):
    configure(retention_seconds=1)

    @app.tool
    def write(fails: bool) -> None:
        """Write."""
        assert not fails

    model.respond(
        lambda request: "Done" if request.results else call("write", fails=request.prompt == "fail")
    )
    agent = start()
    unresolved = await agent.start("fail", conversation="kept", tenant="t")
    await unresolved.result(timeout=30)
    for options in ({}, {"conversation": "c", "tenant": "t"}):
        await (await agent.start("work", **options)).result(timeout=30)

    async def only(*ids):
        return [run.id for run in (await app.runs()).runs] == list(ids)

    await until(lambda: only(unresolved.id))
    assert len(await app.conversation("kept").export()) == 4

    await app.call((await unresolved.calls())[0].id).complete()

    def kinds():
        keys = redis_server.client.scan_iter(f"toolq:{app.name}:*")
        return {key.decode().split(":")[2] for key in keys}

    await until(
        lambda: kinds() <= {"meta", "rules", "lists", "stats", "processes", "served", "reply", "usage-log"}
    )


async def test_the_leak_check_sees_a_key_that_will_never_expire(app, redis_server):
    run = await app.agent("agent", model="anthropic:m").start("Hi")
    assert f"toolq:{app.name}:run:{run.id}" in leaked_keys(redis_server.client, app)
