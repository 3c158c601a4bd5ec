"""An application's own tests: `pytest examples/test_support.py`. Installing toolq brings the fixture."""

import pytest

from toolq import App, Retry, blocking
from toolq_sandbox.model import HttpError, call

app = App("support")


@app.tool(approval=lambda arguments, call: arguments["amount"] > 100)
def refund(order_id: str, amount: int) -> str:
    """Refund an order."""
    if order_id == "ORD-LOCKED":
        raise Retry("the order is locked")
    return f"Refunded {amount}."


support = app.agent("support", model="anthropic:claude-sonnet-5-6", tools=[refund])


def test_a_small_refund_goes_through(toolq):
    sandbox = toolq(app, call("refund", order_id="ORD-1", amount=20), "Done.")

    run = blocking(support.start("Refund ORD-1"))

    assert blocking(run.result(timeout=30)).text == "Done."
    assert [each.arguments for each in sandbox.calls("refund")] == [{"order_id": "ORD-1", "amount": 20}]
    assert sandbox.model.requests[1].results[0].text == "Refunded 20."


@pytest.mark.asyncio
async def test_a_large_refund_waits_for_approval(toolq):
    sandbox = toolq(app, call("refund", order_id="ORD-2", amount=500), "Sorry.")

    await support.start("Refund ORD-2")
    sandbox.settle()
    (waiting,) = sandbox.calls()
    await app.call(waiting.id).deny("Too much.")
    sandbox.settle()

    assert (waiting.waiting_for, sandbox.calls()[0].state) == ("approval", "denied")


def test_retries_take_no_time(toolq):
    outage = [HttpError(503)] * 9  # over a minute of backoff in production
    sandbox = toolq(app, *outage, call("refund", order_id="ORD-LOCKED", amount=1), "Later.", call_attempts=12)

    blocking(support.start("Refund ORD-LOCKED"))
    sandbox.settle()

    assert [(each.state, each.attempts) for each in sandbox.calls()] == [("failed", 12)]
