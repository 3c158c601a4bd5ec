"""Runs a batch twice under one id. The second pass gives the same results and runs nothing."""

import asyncio
import json

from examples.batch.app import app, checker
from examples.offline import offline
from toolq import BatchItem
from toolq_sandbox.model import call

INVOICES = {"00123": "120,50", "00124": "9800,00", "00125": "75,00"}


async def check_invoices():
    items = (
        BatchItem(f"Check invoice {number}", id=number, context={"invoice_id": number, "amount": amount})
        for number, amount in INVOICES.items()
    )
    async for result in checker.batch(items, id="invoices-january", max_total_tokens=2_000_000):
        print(result.id, "ok" if result.ok else "needs a look", result.text)


def scripted_clerk(request):
    """Stands in for the model."""
    if request.turn == 0:
        return call("compare_with_order")
    if request.turn == 2 or request.results[0].is_error:
        return request.results[0].text
    amounts = json.loads(request.results[0].text)
    if amounts["billed"] == amounts["ordered"]:
        return "It matches its order."
    return call("hold_invoice", reason=f"{amounts['ordered']} was ordered.")


if __name__ == "__main__":
    with offline(app) as sandbox:
        sandbox.model.respond(scripted_clerk)
        asyncio.run(check_invoices())
        asyncio.run(check_invoices())
        print("Holds placed:", len(sandbox.calls("hold_invoice")))
