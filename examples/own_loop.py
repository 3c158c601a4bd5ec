"""Keep your own model loop and SDK, and let toolq run the calls. Needs `pip install anthropic`."""

import asyncio

from anthropic import AsyncAnthropic
from offline import offline

from toolq import App
from toolq_sandbox.model import call

app = App("own-loop")


@app.tool
async def refund(order_id: str) -> str:
    """Refund an order."""
    print(f"Refunding {order_id}")
    return "Refunded 18.50."


async def answer(client: AsyncAnthropic, ticket: str, messages: list) -> str:
    while True:
        reply = await client.messages.create(
            model="claude-sonnet-5-6", max_tokens=1024, tools=app.schemas("anthropic"), messages=messages
        )
        results = await app.execute(reply, id=f"{ticket}/{len(messages)}", conversation=ticket)
        messages += [{"role": "assistant", "content": reply.content}, *results]
        if not results:
            return reply.content[-1].text


async def main(url: str) -> None:
    async with AsyncAnthropic(base_url=url, api_key="unused") as client:
        for _ in range(2):  # the second time stands for a restart after a crash, and refunds nothing
            print(await answer(client, "ticket-17", [{"role": "user", "content": "Refund ORD-1042"}]))


if __name__ == "__main__":
    with offline(app, *[call("refund", order_id="ORD-1042"), "Your refund is on its way."] * 2) as sandbox:
        asyncio.run(main(sandbox.model.url))
