"""A customer asks for a refund, and changes their mind while it awaits approval."""

import asyncio

from offline import offline

from toolq import App, Document
from toolq_sandbox.model import call

app = App("conversation")


@app.tool(effect="read")
async def get_order(order_id: str) -> str:
    """Look up an order."""
    return "Out for delivery."


@app.tool(approval=True)
async def refund(order_id: str) -> str:
    """Refund an order."""
    return "Refunded."


support = app.agent("support", model="anthropic:claude-sonnet-5-6", tools=[get_order, refund])


async def main() -> None:
    receipt = Document(b"ORD-1042, Pad Thai, 18.50", "text/plain", name="receipt.txt")
    first = await support.start(
        ["Refund this, it never came.", receipt], id="msg-1", conversation="ticket-17"
    )
    async for event in first.events():
        if event.type == "call.waiting" and event.data["for"] == "approval":
            break

    second = await support.start(
        "Never mind, it's here!", id="msg-2", conversation="ticket-17", if_busy="interrupt", must_exist=True
    )
    print((await second.result(timeout=60)).text)
    print([f"{each.tool}: {each.state}" for each in await first.calls()])

    history = await app.conversation("ticket-17").export()
    review = await support.start(
        "Sum it up.", history=history, tools=[get_order], system="Write for a manager."
    )
    print((await review.result(timeout=60)).text)

    await app.conversation("ticket-17").delete()


if __name__ == "__main__":
    with offline(app, call("refund", order_id="ORD-1042"), "Enjoy your meal.", "It came late; no refund."):
        asyncio.run(main())
