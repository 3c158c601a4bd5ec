"""What any released format stored still opens, whole. formats/N.json is a store as format N wrote it."""

import json
from pathlib import Path

import pytest

from tests.support.redis_server import RedisServer
from toolq import App
from toolq_sandbox.model import call
from toolq_sandbox.stack import Stack

DECADES = 9e8  # seconds, so that nothing in a stored file falls due
RESTORE = {
    "hash": lambda client, key, fields: client.hset(key, mapping=fields),
    "list": lambda client, key, items: client.rpush(key, *items),
    "zset": lambda client, key, scores: client.zadd(key, scores),
}


def declare(url):
    app = App("stored", redis_url=url, retention_seconds=DECADES, run_deadline_seconds=DECADES)
    app.tool(lambda: "out for delivery " * 30, name="look", description="Look.", effect="read")
    app.tool(lambda: 1 / 0, name="pay", description="Pay.")
    app.tool(
        lambda: "refunded", name="refund", description="Refund.", approval=True, approval_timeout=DECADES
    )
    app.agent("support", model="anthropic:scripted", tools=app.tools.values())
    return app


@pytest.mark.parametrize(
    "stored", sorted(Path(__file__).with_name("formats").glob("*.json")), ids=lambda p: p.stem
)
async def test_ended_waiting_and_unresolved_runs_open_and_go_on(stored, model, tmp_path, exits):
    server = exits.enter_context(RedisServer(tmp_path))
    for key, (kind, value) in json.loads(stored.read_text()).items():
        RESTORE[kind](server.client, key, value)
    app = declare(server.url)
    exits.enter_context(Stack(app, model.environ))

    assert [run.id for run in (await app.runs()).runs] == ["waiting", "doubtful", "done"]
    done = await app.run("done").record()
    assert (done.text, done.context, done.tenant) == ("It is on its way.", {"user": 7}, "acme")
    assert (await app.run("done").calls())[0].result == "out for delivery " * 30
    assert [event.type async for event in app.run("done").events()][-1] == "run.ended"
    assert [each.id for each in await app.attention()] == ["doubtful:1:0", "waiting:1:0"]

    model.script("Refunded.", call("pay"), "Still unsure.")
    await app.call("waiting:1:0").approve()
    assert (await app.run("waiting").result(timeout=30)).text == "Refunded."
    await (await app.agents["support"].start("Again.", conversation="ticket", tenant="acme")).result(
        timeout=30
    )
    assert model.requests[-1].prompts == ["Where is it?", "Pay it.", "Again."]
    assert "locked" in model.requests[-1].results[0].text
