"""The examples that run with no key and no server."""

import runpy

import pytest
from structlog.testing import capture_logs

from tests.support.scripts import EXAMPLES, run_python
from toolq import logs

ENDINGS = {
    "own_loop": "Refunding ORD-1042\nYour refund is on its way.\nYour refund is on its way.\n",
    "sync_script": "We have 3 anvils.\n",
    "conversation": "Enjoy your meal.\n['refund: cancelled']\nIt came late; no refund.\n",
    "live_events": "run.ended {'state': 'succeeded'}\nLet me check. It is out for delivery.\n",
    "typed_answer": "Invoice(number='00123', due=datetime.date(2027, 1, 31), total=Decimal('18.75'))\n",
    "budget": "max_calls of 3.\n['succeeded', 'succeeded', 'succeeded', 'cancelled']\n",
}


@pytest.mark.parametrize("name", ENDINGS)
def test_an_example_prints_its_story(name, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(logs, "configure", lambda level: None)  # it would outlast this test

    with capture_logs():
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")

    assert capsys.readouterr().out.endswith(ENDINGS[name])


def test_a_celery_task_that_runs_twice_starts_one_run():
    assert run_python(EXAMPLES / "celery_task.py").stdout == "Reply to email-881: It is out for delivery.\n"


def test_a_django_ticket_is_answered_through_the_orm():
    done = run_python("-m", "django_shop", cwd=EXAMPLES)

    assert done.stderr == ""
    assert done.stdout.splitlines() == [
        "list_orders succeeded {'ORD-1': 'open'}",
        "cancel_order succeeded Cancelled.",
        "cancel_order denied This call is not permitted.",
        "{'ORD-1': 'cancelled', 'ORD-2': 'open'}",
        "I cancelled ORD-1. ORD-2 is not yours.",
    ]
