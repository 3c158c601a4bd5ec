"""Tenants who come once in a long run, and are then erased: frameworks, typed answers, files and dry runs.

Nobody resolves their unknown calls, so erasing has to override those. visits.py has the checks.
"""

import asyncio
import functools
import itertools
import json
import os
import random
import time

from tests.chaos.ledger import note
from tests.chaos.mishaps import Forgiving
from tests.chaos.people import patiently
from tests.chaos.visits import DRY, GUEST, TOOL, TYPED
from tests.support.files import PNG
from tests.toolq.integrations.drivers import DRIVERS
from toolq import Conflict, Image

PAUSE, PATIENCE = 1.5, 150  # seconds between visits, and for each half of one
_QUIET = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "no_proxy": "*"}


class Guests:
    def __init__(self, chaos):
        os.environ.update(_QUIET)
        self._app = chaos.app
        # Kept: an OpenAI client that is collected can silence the next socket to get its descriptor.
        self._chats = []
        self._ways = {
            TYPED: functools.partial(self._ask, chaos.hosts, False),
            DRY: functools.partial(self._ask, chaos.hosts, True),
        }
        for name, driver in DRIVERS.items():
            driver(self._app, [TOOL])  # imports its framework now, which later would stall the model
            self._ways[name] = functools.partial(self._chat, driver)

    async def feed(self, injecting):
        async with Forgiving() as group:
            for number, way in enumerate(itertools.cycle(self._ways)):
                if injecting.done():
                    return
                group.create_task(self._visit(f"{GUEST}{number}", way))
                await asyncio.sleep(PAUSE)

    async def _visit(self, name, way):
        told, saw_the_file = await asyncio.wait_for(self._ways[way](name), PATIENCE)
        note("visited", guest=name, way=way, told=told, saw_the_file=saw_the_file)
        await asyncio.sleep(random.random())  # so its runs are erased before, as and after they move
        gives_up = time.monotonic() + PATIENCE
        while True:
            try:
                await patiently(self._app.delete_tenant, name, override_unresolved=True)
                return note("erased", guest=name)
            except Conflict:  # a hook or a write is under way
                if time.monotonic() > gives_up:
                    raise
                await asyncio.sleep(0.3)

    async def _ask(self, agents, is_dry, name):
        agent, prompt = random.choice(agents), [name, Image(PNG)]
        run = await patiently(agent.start, prompt, id=name, tenant=name, dry_run=is_dry)
        receipt = (await patiently(run.result)).output
        return receipt.told, receipt.saw_the_file

    async def _chat(self, driver, name):
        self._chats.append(chat := driver(self._app, [TOOL], context={"tenant": name}))
        try:
            return json.loads(await chat.say(name)), None
        except Exception as error:  # a framework may wrap it
            if "Cannot use the archive" not in str(error):
                raise
        note("unavailable")
        return await patiently(self._look_up, name), None

    async def _look_up(self, name):
        """What its model would have been told."""
        runs = [self._app.run(record.id) for record in (await self._app.runs(tenant=name)).runs]
        return {
            (await run.calls())[0].arguments["op"]: (await run.result_for_model()).content for run in runs
        }
