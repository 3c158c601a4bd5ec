"""toolq's app, with its default settings. A workload's `variant` may pick another kind of tool."""

import os
import sys

from benchmarks.workload import Workload, from_environment, number_of, result, work
from toolq import Agent, App, Call, blocking

WORKLOAD = from_environment()[0]
MODEL = f"{WORKLOAD.api}:m"
HOST = os.environ.get("ANTHROPIC_BASE_URL")
app = App("bench")


def work_in_thread(n: int, seconds: float, size: int) -> str:
    """Do some work."""
    return result(n, size)


async def is_allowed(arguments: dict[str, object], call: object) -> bool:
    return True


async def ignore(run: object) -> None:
    pass


def _declare_fetch() -> object:
    office = app.service("office", base_url=HOST)

    @app.tool(service=office)
    async def work(n: int, seconds: float, size: int) -> str:
        """Do some work."""
        return (await office.http.get(f"/work/{n}/{size}")).raise_for_status().text

    return work


def _declare_operation() -> object:
    places = {"n": "path", "size": "path", "seconds": "query"}
    parameters = [
        {"name": name, "in": place, "required": True, "schema": {"type": "number"}}
        for name, place in places.items()
    ]
    operation = {
        "operationId": "work",
        "parameters": parameters,
        "responses": {"200": {"description": "Done"}},
    }
    spec = {
        "openapi": "3.1.0",
        "info": {"title": "", "version": "1"},
        "paths": {"/work/{n}/{size}": {"get": operation}},
    }
    app.service("api", base_url=HOST).openapi(spec)
    return app.tools["work"]


def _declare_work() -> object:
    unprefixed = {"work": {"name": "work"}}
    match WORKLOAD.variant:
        case "openapi":
            return _declare_operation()
        case "limited":
            return app.tool(work, service=app.service("api", rate="100000/s", concurrency=200))
        case "guarded":
            return app.tool(work, guard=is_allowed)
        case "def":
            return app.tool(work_in_thread, name="work")
        case "MCP over HTTP":
            return app.mcp("peer", url=os.environ["BENCH_MCP"], overrides=unprefixed)
        case "MCP over stdio":
            command = [sys.executable, "-m", "benchmarks.contenders.mcp_server"]
            return app.mcp("peer", command=command, overrides=unprefixed)
    return _declare_fetch() if WORKLOAD.fetches else app.tool(work)


async def take_steps(count: int, size: int, call: Call) -> int:
    """One step after another."""
    total = 0
    for n in range(count):
        total += number_of(await call.step(str(n), tool, {"n": n, "seconds": 0, "size": size}))
    return total


def take_steps_in_thread(count: int, size: int, call: Call) -> int:
    """One step after another."""
    steps = (call.step(str(n), tool, {"n": n, "seconds": 0, "size": size}) for n in range(count))
    return sum(number_of(blocking(step)) for step in steps)


def _declare_successor(workload: Workload) -> Agent:
    """It takes over a conversation that `agent` has held."""
    options: dict[str, object] = {"model": MODEL}
    if workload.variant == "fallback":
        options["model"] = [app.model(MODEL, base_url=f"{HOST}/down"), "openai:m"]
    if workload.variant == "compaction":
        options["compact_at"] = workload.calls_in_a_run * workload.size // 5  # four fifths of the history
    return app.agent(f"after-{workload.turns}", tools=[tool], **options)


tool = _declare_work()
others = [app.tool(work, name=f"other_{number}") for number in range(1, WORKLOAD.tools)]
agent = app.agent("agent", model=MODEL, tools=[tool, *others], max_turns=100)

if WORKLOAD.shape == "sub-agents":
    agent = app.agent("supervisor", model=MODEL, tools=[agent.as_tool("Does an errand.", name="delegate")])
if WORKLOAD.shape == "steps":
    app.tool(
        take_steps_in_thread if WORKLOAD.variant == "def" else take_steps, name="take_steps", effect="steps"
    )
if WORKLOAD.variant == "on_end":
    app.on_end(ignore)
if WORKLOAD.variant == "MCP client":
    app.expose(tool)
if WORKLOAD.variant in ("follow-up", "compaction", "fallback"):
    successors = {workload.turns: _declare_successor(workload) for workload in from_environment()}
else:
    successors = {}
