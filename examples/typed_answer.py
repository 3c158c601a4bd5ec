"""An answer as a validated object. The model's first try is wrong, and it is told why."""

import asyncio
import datetime
from decimal import Decimal

from offline import offline
from pydantic import BaseModel, Field

from toolq import App
from toolq_sandbox.model import call

app = App("typed-answer")


class Invoice(BaseModel):
    number: str
    due: datetime.date
    total: Decimal = Field(gt=0, description="Including tax")


reader = app.agent("reader", model="anthropic:claude-sonnet-5-6", output=Invoice)


async def main() -> None:
    run = await reader.start("Invoice 00123 for 18.75, due on 31 January 2027.")
    invoice = (await run.result(timeout=60)).output
    print(repr(invoice))


if __name__ == "__main__":
    tries = [
        call("final_answer", number="00123", due=due, total=18.75) for due in ("31 January", "2027-01-31")
    ]
    with offline(app, *tries):
        asyncio.run(main())
