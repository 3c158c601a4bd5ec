"""A food shop's support agent. Two dicts stand in for its back office."""

import asyncio
import os
from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel, Field

from toolq import App, Call, ToolError

app = App("shop")


class Order(BaseModel):
    status: str
    total: Decimal
    items: list[str]


ORDERS = {
    "ORD-1042": Order(status="out for delivery", total=Decimal("18.50"), items=["Pad Thai", "Thai Iced Tea"]),
    "ORD-2077": Order(status="delivered", total=Decimal("240.00"), items=["Party Platter"]),
}
WEATHER = {"paris": "14 °C, light rain", "tokyo": "22 °C, clear", "lima": "19 °C, overcast"}


@app.tool(effect="read", timeout=10)
async def get_order(order_id: str) -> Order:
    """Look up an order by its id."""
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}.")
    return ORDERS[order_id]


# With no `effect` this is a write, which toolq never repeats on a guess. The key makes refunds of one order
# take turns, and a person approves the large ones.
@app.tool(timeout=30, key="{order_id}", approval=lambda args, call: args["amount"] > 100)
async def refund(order_id: str, amount: Annotated[Decimal, Field(gt=0)], call: Call) -> dict[str, str]:
    """Refund part or all of an order."""
    order = await get_order(order_id)
    if amount > order.total:
        raise ToolError(f"Order {order_id} cost only {order.total}.")
    # A real shop would post this to its payment provider, with call.id as the idempotency key.
    return {"refunded": f"{amount:.2f}", "reference": call.id}


@app.tool(effect="read", timeout=10)
async def get_weather(city: str) -> str:
    """Get the current weather for a city."""
    await asyncio.sleep(1)  # a slow API
    if city.lower() not in WEATHER:
        raise ToolError(f"There is no forecast for {city}; try Paris, Tokyo or Lima.")
    return WEATHER[city.lower()]


support = app.agent(
    "support",
    model=os.environ.get("SHOP_MODEL") or "anthropic:claude-sonnet-5-6",
    tools=[get_order, refund, get_weather],
)
