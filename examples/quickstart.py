from toolq import App, ToolError

app = App("quickstart")
ORDERS = {"ORD-1042": {"status": "out for delivery", "total": "18.50", "items": ["Pad Thai"]}}


@app.tool(effect="read")
async def get_order(order_id: str) -> dict[str, object]:
    """Look up an order by its id."""
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}.")
    return ORDERS[order_id]


support = app.agent("support", model="anthropic:claude-sonnet-5-6", tools=[get_order])
