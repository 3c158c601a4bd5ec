import json

import httpx
import pytest

from tests.support.commands import Command
from toolq_console.cli import session
from toolq_sandbox.mock import MockAPI

SPEC = {
    "openapi": "3.1.0",
    "info": {"title": "ERP", "version": "1"},
    "paths": {
        "/order": {
            "get": {
                "operationId": "getOrder",
                "responses": {
                    "200": {"description": "", "content": {"application/json": {"example": {"id": 1}}}}
                },
            }
        }
    },
}


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "erp.json").write_text(json.dumps(SPEC))
    return str(tmp_path / "erp.json")


def test_the_mock_serves_faults_and_then_examples(command, spec, monkeypatch):
    started, start, replies = [], MockAPI.start, []

    def ask():
        replies.extend(httpx.get(f"{started[0].url}/order", trust_env=False) for _ in range(3))

    monkeypatch.setattr(MockAPI, "start", lambda api: started.append(api) or start(api))
    monkeypatch.setattr(session, "wait_for_a_signal", ask)
    faults = [
        "--fault",
        "getOrder=429,times=1,retry_after=7",
        "--fault",
        "getOrder=500,message=No, sorry,times=1",
    ]
    ended = command("mock", spec, "--port", "0", *faults)
    assert (ended.code, ended.out.split()) == (0, ["GET", "/order", "getOrder"])
    assert [reply.status_code for reply in replies] == [429, 500, 200]
    assert (replies[0].headers["retry-after"], replies[2].json()) == ("7", {"id": 1})
    assert "No, sorry" in replies[1].text


@pytest.mark.parametrize(
    ("fault", "sentence"),
    [
        ("429", "OPERATION=FAULT"),
        ("getOrdr=429", "getOrder"),
        ("getOrder=418", "no fault '418'"),
        ("getOrder=429,times=often", "times"),
        ("getOrder=429,colour=red", "no detail 'colour'"),
    ],
)
def test_a_wrong_fault(command, spec, fault, sentence):
    assert command("mock", spec, "--port", "0", "--fault", fault).is_one_sentence(2, sentence)


def test_a_missing_spec(command, tmp_path):
    assert command("mock", str(tmp_path / "erp.yaml")).is_one_sentence(2, "erp.yaml")


APP = """
import os
from toolq import App
app = App({name!r})

@app.tool(effect="read", queue="heavy")
def parent() -> int:
    "The parent of the process that runs the tool."
    return os.getppid()
"""


async def test_a_prefork_worker_runs_its_queues_calls_in_children(cli, app, tmp_path):
    (tmp_path / "heavy.py").write_text(source := APP.format(name=app.name))
    exec(source.replace(f"app = App({app.name!r})", ""), {"app": app})
    options = ["--pool", "prefork", "--concurrency", "1", "--queue", "light,heavy"]
    with Command(
        "worker", "heavy:app", *options, cwd=tmp_path, TOOLQ_REDIS_URL=app.settings.redis_url
    ) as worker:
        await worker.says("The worker is ready")
        [process] = (await app.status()).processes
        assert (process.queues, process.slots) == (["light", "heavy"], 1)
        assert cli("call", "parent").json == worker.process.pid
        worker.process.terminate()
        assert await worker.exit_code() == 0
