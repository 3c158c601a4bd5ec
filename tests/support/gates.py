"""Holding a tool at a point until the test lets it go."""

import asyncio
import threading


class Gate(threading.Event):
    """Tools run on the stack's own loop and threads, so an asyncio.Event will not do."""

    async def passed(self):
        while not self.is_set():
            await asyncio.sleep(0.005)
