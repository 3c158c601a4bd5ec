"""A conversation that outgrows a window of MODEL_WINDOW tokens. A larger model gets there by compact_at."""

import os
import random

import pytest

from tests.real_model.test_shop import MODELS
from toolq_sandbox.stack import Stack

pytestmark = pytest.mark.real_model

WINDOW = int(os.environ.get("MODEL_WINDOW", 16_384))


def readings(day):
    """Half a window, for a model that reads digits in threes."""
    numbers = random.Random(day).choices(range(100, 1000), k=WINDOW // 4 - 20 * day)
    return f"Meter readings, day {day}: {' '.join(map(str, numbers))}\nReply only with the word OK."


@pytest.mark.timeout(3_600)  # a small model on two cores takes many minutes over this much text
async def test_it_answers_about_a_write_from_before_its_window_was_full(app, configure, exits, api):
    paid, summaries = [], []

    @app.tool
    async def pay_invoice(invoice_id: str) -> str:
        """Pay an invoice."""
        paid.append(invoice_id)
        return "Paid. The receipt number is R-58213."

    configure(lease_seconds=30, model_silence_seconds=600)
    clerk = app.agent(
        "clerk", model=f"{api}:{MODELS[api]}", tools=[pay_invoice], max_tokens=100, compact_at=WINDOW - 400
    )
    exits.enter_context(Stack(app, os.environ))

    async def say(prompt, **options):
        run = await clerk.start(prompt, conversation="c", **options)
        text = (await run.result(timeout=1_200)).text
        summaries.extend([event async for event in run.events() if event.type == "turn.compacted"])
        print(f"{api}, after {len(summaries)} summaries, answered: {text}")
        return text

    await say("Pay invoice INV-7741.")
    for day in range(2):
        await say(readings(day), tools=[])
    assert summaries

    # One at a time: of two questions, a small model answers the first.
    assert "INV-7741" in await say("Which invoice did you pay earlier?", tools=[])
    assert "R-58213" in await say("What was the receipt number of that payment?", tools=[])
    assert paid == ["INV-7741"]
