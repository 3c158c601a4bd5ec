"""A back office that pays an invoice as often as it is asked to, and has a very bad day."""

import asyncio
import random
from collections import Counter

from aiohttp import web

from tests.chaos.ledger import note
from toolq_sandbox.background import BackgroundServer

VARIABLE = "CHAOS_OFFICE"
PAYMENT = {"ok": 55, "429": 7, "500 before paying": 10, "500 after paying": 22, "hang-up after paying": 6}
ADVICE = {"ok": 70, "429": 20, "503": 10}
LOOK_UP = {"ok": 86, "429": 7, "503": 7}


class Office(BackgroundServer):
    def __init__(self, seed):
        super().__init__("back office", "127.0.0.1", 0)
        self.faults = Counter()
        self._random, self._fates, self._paid = random.Random(seed), {}, set()

    def _application(self):
        app = web.Application()
        app.router.add_post("/payments", self._pay)
        app.router.add_post("/advices", self._advise)
        app.router.add_post("/entries", self._enter)
        app.router.add_get("/payments/{op}", self._find_payment)
        app.router.add_get("/invoices/{invoice}", self._find_invoice)
        return app

    def _draw(self, fates, request):
        (fate,) = self._random.choices(list(fates), list(fates.values()))
        if fate != "ok":
            self.faults[f"back office, {request}: {fate}"] += 1
        return fate

    def _fate(self, fates, request, order):
        """One for each attempt, so that a 429 outlasts the repeats of a service's client."""
        asked = (request, order["op"], order["attempt"])
        if asked not in self._fates:
            self._fates[asked] = self._draw(fates, request)
        return self._fates[asked]

    async def _pay(self, http):
        order = await http.json()
        return await self._write(http, self._fate(PAYMENT, "payment", order), order["op"], order["attempt"])

    async def _enter(self, http):
        """From an OpenAPI tool, which does not say which attempt it is."""
        return await self._write(http, self._draw(PAYMENT, "entry"), http.query["op"], None)

    async def _write(self, http, fate, op, attempt):
        if fate == "429":  # no excuse for an unknown
            return web.Response(status=429)
        await asyncio.sleep(self._random.uniform(0, 0.05))
        if fate != "500 before paying":
            note("write", op=op, attempt=attempt)
            self._paid.add(op)
        if fate != "ok":
            note("trouble", op=op)
        await asyncio.sleep(self._random.uniform(0, 0.05))
        if fate == "hang-up after paying":
            http.transport.close()
        return web.Response(text=f"ok {op}") if fate == "ok" else web.Response(status=500)

    async def _advise(self, http):
        order = await http.json()
        fate = self._fate(ADVICE, f"second request, {order['client']} client", order)
        if fate == "ok":
            return web.Response()
        note("trouble", op=order["op"])
        return web.Response(status=int(fate))

    def _answer(self, **found):
        fate = self._draw(LOOK_UP, "look-up")
        return web.json_response(found) if fate == "ok" else web.Response(status=int(fate))

    async def _find_payment(self, http):
        note("reconcile", op=http.match_info["op"])
        return self._answer(is_paid=http.match_info["op"] in self._paid)

    async def _find_invoice(self, http):
        return self._answer(is_disputed=http.match_info["invoice"].endswith("13"))
