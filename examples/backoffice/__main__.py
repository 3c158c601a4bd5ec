"""Plays the story with a mock ERP and a scripted model, and no key: `python -m examples.backoffice`."""

import asyncio
import os

import httpx
from aiohttp.test_utils import TestServer

from examples.backoffice.app import SPEC, app, support
from examples.backoffice.webhook import site
from examples.offline import offline
from toolq_sandbox.mock import MockAPI
from toolq_sandbox.model import call

SCRIPT = [
    call("getOrder", order_id="ORD-1042"),
    [
        call("change_order", order_id="ORD-1042", change="remove the anvil"),
        call("refund", order_id="ORD-1042", amount="180.00"),
        call("change_order", order_id="ORD-1042", change="ship the rest"),
    ],
    call("prepare_statement"),
    "The anvil is refunded, the rest is on its way, and your statement is ready.",
]


async def play(erp: MockAPI) -> None:
    context = {"customer": "C-17", "orders": ["ORD-1042"]}
    run = await support.start("Drop the anvil, and send me a statement.", context=context, priority="high")
    async for event in run.events():
        waits_for = event.type == "call.waiting" and event.data["for"]
        if waits_for == "approval":  # a person's part
            await app.call(event.call_id).approve("The anvil is still here.", by="dana")
        elif waits_for == "webhook":  # the ERP's part
            async with httpx.AsyncClient(trust_env=False) as client:
                await client.post(erp.requests[-1].data["callback"], json={"file": "statement-17.pdf"})

    for request in erp.requests:
        print("The ERP got", request.method, request.path, (request.data or {}).get("change", ""))
    for each in await run.calls():
        print(
            each.tool, each.state, each.result, f"(approved by {each.approval.by})" if each.approval else ""
        )
    print((await run.result()).text)


async def main() -> None:
    async with TestServer(site) as webhooks:
        with MockAPI(SPEC) as erp:
            os.environ.update(
                ERP_URL=erp.url, ERP_TOKEN="demo", WEBHOOK_URL=str(webhooks.make_url("/statements"))
            )
            await play(erp)


if __name__ == "__main__":
    with offline(app, *SCRIPT):
        asyncio.run(main())
