"""Each of a newcomer's mistakes gets one sentence."""

import os
import subprocess
import sys

import pytest

from tests.support.redis_server import free_port
from toolq_console.cli import _SECTIONS, _name

APP = "from toolq import App\napp = App('x')\n"
AGENT = "app.agent('{}', model='anthropic:m')\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes shop.py into an empty current directory."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("TOOLQ_", "ANTHROPIC_")):
            monkeypatch.delenv(name)
    yield (tmp_path / "shop.py").write_text
    sys.modules.pop("shop", None)


@pytest.mark.parametrize(
    ("target", "source", "sentence"),
    [
        ("shop", APP, "such as shop:app"),
        ("./shop.py:app", APP, "such as shop:app"),
        ("examples/shop.py", APP, "such as examples.shop:app"),
        (":app", APP, "Name the app as MODULE:app"),
        ("Where is my order?", APP, "such as shop:app"),
        ("shpo:app", APP, "There is no module 'shpo'"),
        ("shpo.api:app", APP, "There is no module 'shpo.api'"),
        ("shop:api", APP, "shop:api does not exist; use shop:app"),
        ("shop:App", APP, "is not a toolq App; use shop:app"),
        ("shop:app", "", "shop.py has none"),
        ("shop:app", "\nimport sho", "(shop.py, line 2): ModuleNotFoundError: No module named 'sho'"),
        ("shop:app", "\ndef broken(:", "(shop.py, line 2): SyntaxError"),
        ("shop:app", "import os\nos.environ['ERP_URL']", "(shop.py, line 2): KeyError: 'ERP_URL'"),
        ("shop:app", "raise OSError('https://me:hunter2@erp\\nis down')", "https://[redacted]@erp is down"),
        (
            "shop:app",
            APP + "app.agent('a', model='claude:m')",
            "line 3): The model prefix 'claude' is unknown",
        ),
        ("shop:app", APP, "has no agent"),
        ("shop:app", APP + AGENT.format("a") + AGENT.format("b"), "--agent: a, b"),
        ("shop:app", APP + AGENT.format("a"), "ANTHROPIC_API_KEY is not set"),
    ],
)
def test_a_run_that_cannot_start(command, project, tmp_path, target, source, sentence):
    project(source)
    assert command("run", target, "hi").is_one_sentence(2, sentence)
    assert not (tmp_path / ".toolq").exists()


@pytest.mark.parametrize(
    ("arguments", "sentence"),
    [
        (["run", "hi", "--agent", "b"], "no agent 'b'; it has a"),
        (["run", "hi", "--context", "{user: 7}"], "--context must be JSON"),
        (["run", "hi", "--detach"], "--detach needs a fleet"),
        (["call", "refund"], "no tool 'refund'; it has none"),
        (["orchestrator"], "ANTHROPIC_API_KEY is not set"),
        (["worker", "--pool", "prefork", "--threads", "2"], "--concurrency"),
        (["worker", "--queue", "a b"], "queue name"),
        (["pause", "erp"], "no service 'erp'"),
        (["resolve", "r:1:0"], "exactly one"),
        (["resolve", "r:1:0", "--retry", "--fail", "no"], "exactly one"),
        (["resolve", "r:1:0", "--complete", "NaN"], "--complete must be JSON"),
        (["runs", "--state", "stuck"], "must be one of"),
    ],
)
def test_a_wrong_option(command, project, arguments, sentence):
    project(APP + AGENT.format("a"))
    assert command(arguments[0], "shop:app", *arguments[1:]).is_one_sentence(2, sentence)


@pytest.mark.parametrize("arguments", [["run", "hi"], ["status"], ["worker"]])
def test_no_server_at_the_url(command, project, monkeypatch, arguments):
    project(APP + AGENT.format("a"))
    monkeypatch.setenv("TOOLQ_REDIS_URL", f"redis://:hunter2@127.0.0.1:{free_port()}")
    monkeypatch.setenv("TOOLQ_REDIS_PATIENCE_SECONDS", "0.05")
    ended = command(arguments[0], "shop:app", *arguments[1:])
    assert ended.is_one_sentence(5, "Cannot reach Redis at redis://127.0.0.1", "TOOLQ_REDIS_URL")
    assert "hunter2" not in ended.err


def test_serving_without_the_web_extra(command, project, monkeypatch):
    monkeypatch.setitem(sys.modules, "toolq_console.web", None)
    assert command("serve", "shop:app").is_one_sentence(2, "pip install 'toolq[web]'")


def test_help_for_every_command_imports_nothing_slow():
    names = [_name(command) for commands in _SECTIONS.values() for command in commands]
    script = f"""
import contextlib, sys
from toolq_console.cli import main
for arguments in [[], *([name] for name in {names})]:
    with contextlib.suppress(SystemExit):
        main([*arguments, "--help"])
print([name for name in ("toolq", "pydantic", "rich", "asyncio") if name in sys.modules])
"""
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert all(f"Usage: toolq {name} " in printed for name in names)
    assert printed.splitlines()[-1] == "[]"
