"""The app under test. Every effect is a line appended to the ledger."""

import asyncio
import os
import time
import zlib

from pydantic import BaseModel

from tests.chaos import clocks, orders, outside, payments, sabotage, spending, visits
from tests.chaos.ledger import note
from tests.chaos.model import BULK, CHORES, PADDING
from toolq import App, Ask, Call, Pending, Price, Retry

sabotage.apply_if_asked()

APIS = ("anthropic", "openai", "openai-chat")

app = App("chaos")
erp = app.service("erp", rate="200/s", concurrency=6)
payments.declare(app)


def pause(op):
    return zlib.crc32(op.encode()) % 60 / 1000


async def commit(op, call, **fields):
    """Takes time on both sides of the effect, so that a fault can fall on either."""
    await asyncio.sleep(pause(op))
    note("write", op=op, attempt=call.attempt, **fields)
    await asyncio.sleep(pause(op))
    return f"ok {op}"


@app.tool(effect="read", attempts=20)
async def read(op: str) -> str:
    """A read."""
    await asyncio.sleep(pause(op))
    return f"ok {op}"


@app.tool(effect="read", attempts=20)
def read_in_thread(op: str) -> str:
    """A blocking read."""
    time.sleep(pause(op))
    return f"ok {op}"


@app.tool(effect="idempotent", attempts=20)
async def upsert(op: str, call: Call) -> str:
    """Safe to repeat under the same key."""
    note("upsert", op=op, key=call.id)
    await asyncio.sleep(pause(op))
    return f"ok {op}"


@app.tool(effect="idempotent", attempts=20, key="parcel:{parcel}", timeout=payments.THREAD_TIMEOUT)
def upsert_in_order(op: str, parcel: int, call: Call) -> str:
    """Sets a parcel's status, so the last call must be the last to land."""
    payments.dawdle(call, 0.15)
    note("upsert", op=op, key=call.id)
    return f"ok {op}"


@app.tool
async def write(op: str, call: Call) -> str:
    """A write."""
    return await commit(op, call)


@app.tool
def write_in_thread(op: str, call: Call) -> str:
    """A blocking write."""
    time.sleep(pause(op))
    note("write", op=op, attempt=call.attempt)
    time.sleep(pause(op))
    return f"ok {op}"


@app.tool
async def write_when_ready(op: str, call: Call) -> str:
    """A write that is turned away once."""
    if call.attempt == 1:
        raise Retry(after=0.05)
    return await commit(op, call)


@app.tool(service=erp, key="{order}")
async def write_limited(op: str, order: int, call: Call) -> str:
    """A write under a rate, a concurrency limit and a key."""
    return await commit(op, call)


@app.tool(approval=True, editable=["order"], key="{order}")
async def write_approved(op: str, order: int, call: Call) -> str:
    """A write that a person must approve, and may change."""
    return await commit(op, call, order=order)


@app.tool(service=erp)
async def write_deferred(op: str, call: Call) -> Pending:
    """A write that ends by webhook, which may come before this returns."""
    note("write", op=op, attempt=call.attempt, token=call.token)
    await asyncio.sleep(pause(op))
    return Pending()


@app.tool(effect="read", attempts=20, pending_timeout=3)
def ask(op: str) -> Ask:
    """A question, which a person may leave unanswered."""
    return Ask(f"What about {op}?")


def op_of(record):
    """A call's name in the ledger."""
    return ("undo-" if record.undoes else "") + record.arguments.get("op", record.id)


@app.on_end
async def record_end(run):
    if (run.tenant or "").startswith(visits.GUEST):  # the checker will not find its run
        return
    note("end", run=run.id, answer=run.text, state=run.state.value, made=run.created_at.timestamp())


@app.on_attention
async def record_attention(call):
    kind = "asked" if call.needs == "answer" else call.state.value
    about = {name: call.arguments.get(name) for name in ("invoice", "order")}
    note(kind, op=op_of(call), call=call.id, run=call.root or call.run_id, editable=call.editable, **about)


def declare_agent(name, api, **options):
    """It has the tools that have been declared so far."""
    return app.agent(name, model=f"{api}:chaos", tools=app.tools.values(), **options)


HASTY = {"hasty_clerk": 1.5, "hasty": 3}  # their deadlines
orders.declare(app, erp, declare_agent("payer", "openai"))
clerks = [
    declare_agent("clerk", "anthropic"),
    declare_agent("hasty_clerk", "openai-chat", deadline=HASTY["hasty_clerk"]),
]
for clerk in clerks:
    clerk.as_tool("Delegate an invoice.", attempts=20)
declare_agent("manager", "openai").as_tool("Have an invoice delegated.", attempts=20)
agents = [declare_agent(api, api) for api in ("anthropic", "openai", "openai-chat")]
hasty = declare_agent("hasty", "anthropic", deadline=HASTY["hasty"])
secretary = app.agent(  # for conversations that go on and on
    "secretary",
    model=["anthropic:overloaded", "openai:spare"],
    tools=[app.tools[name] for name in CHORES],
    compact_at=1500,
)


@app.tool(effect="read", attempts=20)
async def read_large(op: str) -> str:
    """A read with a large result."""
    return f"ok {op}{PADDING}"


async def look_up(state, call):
    return Pending(state | {"is_done": True}) if "is_done" not in state else f"ok {state['op']}"


@app.tool(poll=look_up, poll_interval=0.2)
async def write_polled(op: str, call: Call) -> Pending:
    """A write that ends at its second poll."""
    await commit(op, call)
    return Pending({"op": op})


def declare_porter(name, api, max_cost):
    """For the bulk of a long run."""
    model = app.model(f"{api}:priced", price=Price(input=spending.PRICE[0], output=spending.PRICE[1]))
    tools = [crm if name == outside.MCP_TOOL else app.tools[name] for name in BULK]
    return app.agent(name, model=model, tools=tools, max_cost=max_cost)


async def sign(op: str) -> str:
    """A guest's write."""
    await asyncio.sleep(4 * pause(op))
    note("signed", op=op)
    await asyncio.sleep(4 * pause(op))
    return f"ok {op}"


class Receipt(BaseModel):
    told: dict[str, str]
    saw_the_file: bool


if outside.CRM in os.environ:
    guest_book = [app.tool(sign)]
    hosts = [app.agent(f"host-{api}", model=f"{api}:host", tools=guest_book, output=Receipt) for api in APIS]
    crm = outside.declare(app)
    porters = [declare_porter(f"porter-{api}", api, 100) for api in APIS]
    thrifty = declare_porter(spending.THRIFTY, "anthropic", 0.0025)


@app.tool
async def stamp(call: Call) -> str:
    """A schedule's write."""
    return await commit(call.id, call, tick=call.run_id)


cron = f"*/{clocks.PERIOD} * * * * *"
app.schedule("stamp", stamp, cron=cron, overlap=True)
app.schedule("chores", agents[0], "task 1 nothing", cron=cron, overlap=True, catch_up=False)
app.schedule(clocks.EXCLUSIVE, app.tools["sweep"], cron=cron)
