from django.db import transaction

from django_shop.models import Order, Ticket
from toolq import App, Call, RunRecord, ToolError

app = App("django-shop")


@app.tool(effect="read")
async def list_orders(call: Call) -> dict[str, str]:
    """The customer's orders, with their statuses."""
    return {order.number: order.status async for order in Order.objects.filter(customer=call.tenant)}


def owns_order(arguments: dict, call: Call) -> bool:
    return Order.objects.filter(number=arguments["number"], customer=call.tenant).exists()


@app.tool(guard=owns_order)
def cancel_order(number: str) -> str:
    """Cancel an order that has not shipped."""
    with transaction.atomic():
        order = Order.objects.select_for_update().get(number=number)
        if order.status != "open":
            raise ToolError(f"Order {number} is {order.status}.")
        order.status = "cancelled"
        order.save()
    return "Cancelled."


support = app.agent("support", model="anthropic:claude-sonnet-5-6", tools=[list_orders, cancel_order])


@app.on_end
def save_answer(run: RunRecord) -> None:
    answer = run.text if run.state == "succeeded" else "A colleague will get back to you."
    Ticket.objects.filter(pk=run.context.get("ticket")).update(answer=answer)
