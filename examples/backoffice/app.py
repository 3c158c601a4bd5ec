"""What a deployment runs: `toolq worker examples.backoffice.app:app`, and an orchestrator."""

import os
from decimal import Decimal
from pathlib import Path
from urllib.parse import quote

from toolq import App, Call, CallRecord, Pending, ToolError
from toolq.auth import Bearer, env

SPEC = Path(__file__).with_name("erp.yaml")

app = App("backoffice")
erp = app.service(
    "erp",
    base_url=lambda call: os.environ["ERP_URL"],
    auth=Bearer(env("ERP_TOKEN")),
    rate="10/s",
    concurrency=4,
)

lookups = erp.openapi(SPEC, include=["getOrder"], fixed={"customer_id": "customer"})


def only_own_orders(args, call: Call) -> None:
    if args["order_id"] not in call.context["orders"]:
        raise ToolError("That order belongs to another customer.")


@app.tool(service=erp, key="order:{order_id}", guard=only_own_orders)
async def change_order(order_id: str, change: str):
    """Make one change to an order."""
    return await erp.http.post(f"/orders/{quote(order_id, safe='')}/changes", json={"change": change})


@app.tool(
    service=erp,
    key="order:{order_id}",
    guard=only_own_orders,
    approval=lambda args, call: args["amount"] > 100,
)
async def refund(order_id: str, amount: Decimal, call: Call):
    """Refund part or all of an order."""
    body = {"order_id": order_id, "amount": str(amount)}
    return await erp.http.post("/refunds", json=body, headers={"Idempotency-Key": call.id})


@app.tool(service=erp, pending_timeout=3600)
async def prepare_statement(call: Call) -> Pending:
    """Have the ERP prepare the customer's statement, which takes minutes."""
    callback = f"{os.environ['WEBHOOK_URL']}/{call.token}"
    (await erp.http.post("/statements", json={"callback": callback})).raise_for_status()
    return Pending()


@app.on_attention
async def tell_the_team(call: CallRecord) -> None:
    print(f"Needs attention: {call.tool} {call.arguments}")


support = app.agent(
    "support",
    model=app.model("anthropic:claude-sonnet-5-6", rate="50/min", concurrency=20),
    tools=[*lookups, change_order, refund, prepare_statement],
)
