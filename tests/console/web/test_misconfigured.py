"""A console that lacks a key or its archive says so, as its own fault, and names no server."""

import pytest

from tests.support.archive import Archive
from tests.support.encryption import OLD, keys
from tests.support.web import TOKENS, client_for, served
from toolq import App
from toolq_console.web import create_app
from toolq_sandbox.model import call


async def answers_of(app, *paths):
    async with served(create_app(app, tokens=TOKENS)) as url, client_for(url, "view") as client:
        answers = [await client.get(path) for path in paths]
    await app.close()
    return answers


async def test_without_the_key_it_is_unavailable_and_says_why(app, redis_server):
    app.settings = app.settings.model_copy(update=keys(OLD))
    await app.status()

    for answer in await answers_of(App(app.name, redis_url=redis_server.url), "/api/runs", "/ready"):
        assert (answer.status_code, "TOOLQ_ENCRYPTION_KEYS" in answer.text) == (503, True)


@pytest.mark.parametrize(
    ("path", "cause"), [("gone/mine.db", "archive's database is out of reach"), ("mine.db", "A setting")]
)
async def test_with_a_wrong_archive_it_does_not_blame_redis_or_the_caller(
    app, redis_server, tmp_path, path, cause
):
    archive = Archive(app, f"sqlite:///{tmp_path}/archive.db", redis_server.client)
    await archive.turn_on()
    wrong = App(app.name, redis_url=redis_server.url, archive_url=f"sqlite:///{tmp_path}/{path}")
    (answer,) = await answers_of(wrong, "/api/runs")
    await archive.close()

    assert (answer.status_code, cause in answer.text, "mine.db" in answer.text) == (503, True, False)


async def test_what_the_archive_has_lost_is_logged_and_its_address_is_not_shown(
    app, start, redis_server, tmp_path, logs
):
    agent = start("Hello.")
    archive = await Archive(app, f"sqlite:///{tmp_path}/mine.db", redis_server.client).turn_on()
    await (await agent.start("Hi", conversation="ticket")).result(timeout=30)
    await archive.catch_up()
    archive.sql("DELETE FROM toolq_conversations")

    async with served(create_app(app, tokens=TOKENS)) as url, client_for(url, "start") as client:
        answer = await client.post(
            "/api/runs", json={"agent": "agent", "prompt": "Hi", "conversation": "ticket"}
        )
    await archive.close()

    assert (answer.status_code, "mine.db" in answer.text) == (500, False)
    assert any("mine.db does not have the conversation" in line.get("cause", "") for line in logs)


async def test_a_wait_gives_the_record_though_the_agents_output_type_has_changed(app, start, redis_server):
    agent = start(call("final_answer", value="many"), output=str | int)
    await (await agent.start("Count", id="job")).result(timeout=30)
    newer = App(app.name, redis_url=redis_server.url)
    newer.agent("agent", model="anthropic:scripted", output=int)

    (answer,) = await answers_of(newer, "/api/runs/job?wait=30")

    assert (answer.status_code, answer.json().get("output")) == (200, "many")
