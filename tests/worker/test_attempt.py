"""Slips that are easy to make in a tool."""

import json
import time
from decimal import Decimal

from tests.support.backoffice import outcome
from tests.support.waiting import until
from toolq_sandbox.model import call


async def test_a_request_that_is_returned_unawaited_is_made_with_its_decimal(app, office, serve):
    erp = app.service("erp", base_url=office.url)

    @app.tool(service=erp)
    async def pay(amount: Decimal):
        """Pay."""
        return erp.http.post("/pay", json={"amount": amount})

    record = await outcome(serve(), call("pay", amount="0.10"))
    assert (record.state, [json.loads(seen.body) for seen in office.seen]) == (
        "succeeded",
        [{"amount": "0.10"}],
    )


async def test_a_tool_that_blocks_the_loop_is_named(app, start, logs):
    def warnings():
        return [line for line in logs if "event loop is blocked" in line["event"]]

    @app.tool(effect="read")
    async def hogs_the_loop() -> None:
        """Blocks."""
        while not any("hogs_the_loop" in str(line["at"]) for line in warnings()):
            time.sleep(0.01)

    run = await start(call("hogs_the_loop"), "Done").start("Go")
    await until(warnings)
    assert (await run.result(timeout=30)).text == "Done"
