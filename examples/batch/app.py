"""Checks invoices against their orders, and puts those that differ on hold.

    python -m examples.batch.main

needs no key. With one, the command does the same for the file:

    toolq batch examples.batch.app:app examples/batch/invoices.csv --prompt "Check invoice {invoice_id}"
"""

from toolq import App, Call, ToolError

app = App("invoices")
ORDERED = {"00123": "120,50", "00124": "980,00", "00125": "75,00"}


@app.tool(effect="read")
async def compare_with_order(call: Call) -> dict[str, str]:
    """The amounts that this invoice bills and that were ordered."""
    row = call.context
    if row["invoice_id"] not in ORDERED:
        raise ToolError("There is no order for this invoice.")
    return {"billed": row["amount"], "ordered": ORDERED[row["invoice_id"]]}


@app.tool
async def hold_invoice(reason: str, call: Call) -> str:
    """Stop this invoice from being paid."""
    return f"Invoice {call.context['invoice_id']} is on hold: {reason}"


checker = app.agent(
    "checker",
    model="anthropic:claude-sonnet-5-6",
    system="Compare the invoice with its order, and hold it if the amounts differ. Answer in a sentence.",
    tools=[compare_with_order, hold_invoice],
)
