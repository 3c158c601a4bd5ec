"""The `toolq` fixture, as an application's tests use it."""

import re
import textwrap

import pytest

from tests.docs.pages import save_files
from tests.support.scripts import run_pytest
from toolq import App, ConfigurationError, Pending, blocking
from toolq_sandbox.model import call
from toolq_sandbox.testing import Sandbox

pytestmark = pytest.mark.slow

MISTAKE = """
    def test_with_a_mistake_in_its_script(toolq):
        sandbox = toolq(app, lambda request: request.results[0].text)
        blocking(support.start("Go"))
        sandbox.settle()
"""


def test_a_project_with_no_configuration_gets_the_fixture_and_never_reaches_its_own_servers(
    tmp_path, redis_server, model
):
    save_files("guides/testing.md", tmp_path)
    path = tmp_path / "test_shop.py"
    path.write_text(path.read_text() + textwrap.dedent(MISTAKE))

    report = run_pytest(path, cwd=tmp_path, status=1, TOOLQ_REDIS_URL=redis_server.url, **model.environ)

    assert re.search(r"\d passed, (\d+ warnings?, )?1 error in", report)
    assert "The script raised IndexError" in report
    assert (model.requests, redis_server.client.keys("toolq:shop:*")) == ([], [])


def test_settling_waits_for_hooks_and_the_runs_that_they_start_but_not_for_a_webhook(toolq):
    app = App("shop")
    export = app.tool(lambda: Pending(), name="export", description="Export.", queue="slow")
    agent = app.agent("agent", model="openai:any", tools=[export])

    @app.on_end
    async def follow_up(run):
        if run.id == "first":
            await agent.start("Export", id="second")

    sandbox = toolq(app, "Done", call("export"))
    blocking(agent.start("Go", id="first"))
    sandbox.settle()

    assert [(each.run_id, each.waiting_for) for each in sandbox.calls()] == [("second", "webhook")]
    assert sandbox.calls("other") == []


def test_settling_says_what_it_waited_for_in_vain(toolq):
    app = App("shop")
    job = app.tool(lambda: Pending(), name="job", description="Job.", poll=lambda state, call: Pending())
    sandbox = toolq(app, call("job"))
    blocking(app.agent("agent", model="openai:any", tools=[job]).start("Go", id="slow"))
    sandbox.advance(0)

    with pytest.raises(TimeoutError, match=r"Run slow has not settled .*waits for its next poll"):
        sandbox.settle(timeout=0.05)


def test_settings_are_checked_and_given_back():
    app = App("shop", lease_seconds=7)

    with Sandbox(app, call_attempts=2):
        assert (app.settings.lease_seconds, app.settings.call_attempts) == (7, 2)
    with pytest.raises(ConfigurationError, match="CALL_ATEMPTS"), Sandbox(app, call_atempts=2):
        pass

    assert app.settings == App("shop", lease_seconds=7).settings
