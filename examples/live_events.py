"""Follow a run as it goes. The model's first stream breaks, and its text is taken back."""

import asyncio
import threading
from collections import defaultdict

from offline import offline
from quickstart import app, support

from toolq_sandbox.model import Turn, call


async def main() -> None:
    run = await support.start("Where is ORD-1042?")
    text_of_turn: dict[int, str] = defaultdict(str)
    async for event in run.events():
        if event.type == "text":
            text_of_turn[event.data["turn"]] += event.data["text"]
        elif event.type == "turn.retracted":
            del text_of_turn[event.data["turn"]]
        print(event.id, event.type, event.data)
    print(" ".join(text_of_turn.values()))


async def breaks_off(request) -> Turn:
    gate = threading.Event()
    asyncio.get_running_loop().call_later(0.2, gate.set)
    return Turn("Let me ch", gate=gate, cut=True)


if __name__ == "__main__":
    looking = Turn("Let me check.", [call("get_order", order_id="ORD-1042")])
    with offline(app, breaks_off, looking, "It is out for delivery."):
        asyncio.run(main())
