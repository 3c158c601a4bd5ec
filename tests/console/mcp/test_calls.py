"""What the store does for a caller, with no protocol in between."""

import asyncio

import pytest

from tests.console.mcp.clients import KEY, TOKENS, api_client
from tests.support.proxy import Proxy
from tests.support.waiting import call_in, in_the_inbox, output_of
from tests.support.web import served
from toolq import App, Call, ConfigurationError, Conflict, InvalidInput, NotFound
from toolq.store.callers import Caller
from toolq_console.mcp.calls import Calls
from toolq_console.web import create_app

MAX = Caller("max")


async def ask(app, tool, caller=MAX, meta=None, /, **arguments):
    return (await Calls(app, caller).start(app.tools[tool], arguments, meta or {}))[0]


async def test_only_a_callers_own_identical_call_is_joined_however_many_ask_at_once(app, shop):
    others = [App(app.name, **app.settings.model_dump()) for _ in range(4)]  # each has its own connection
    pay = app.tools["pay"]
    started = await asyncio.gather(*(Calls(each, MAX).start(pay, {"amount": 5}, {}) for each in others * 3))
    await asyncio.gather(*(each.close() for each in others))

    [first] = {id for id, _ in started}
    assert [was_joined for _, was_joined in started].count(False) == 1
    assert await ask(app, "pay", amount=5.0) == first
    different = [
        await ask(app, "pay", amount=6),
        await ask(app, "charge", amount=5),
        await ask(app, "pay", Caller("mia"), amount=5),
        await ask(app, "pay", Caller("max", "acme"), amount=5),
        await ask(app, "pay", MAX, {"toolq/conversation": "x" * 200}, amount=5),
        await ask(app, "pay", MAX, {KEY: "a"}, amount=5),
    ]
    assert len({first, *different}) == 7


async def test_a_write_is_joined_until_its_result_is_collected_or_stale_and_a_read_until_it_ends(
    app, shop, start
):
    start()
    calls = Calls(app, MAX)
    await output_of(app.run(read := await ask(app, "find", order="A")))
    assert await ask(app, "find", order="A") != read

    await output_of(app.run(first := await ask(app, "pay", amount=5)))
    assert await ask(app, "pay", amount=5) == first
    await calls.collect(own := await calls.find(first))
    await output_of(app.run(second := await ask(app, "pay", amount=5)))
    await calls.collect(own)  # by a second waiter, late
    assert await ask(app, "pay", amount=5) == second != first

    await app._client.store().skip_ahead(3601)
    assert await ask(app, "pay", amount=5) != second


async def test_a_start_whose_reply_is_lost_does_not_join_itself(app, shop, redis_server):
    with Proxy(redis_server) as proxy:
        far, lost = App(app.name, redis_url=proxy.url), []
        proxy.lose_reply = lambda request: b'"start_or_join"' in request and not lost and not lost.append(1)
        id, was_joined = await Calls(far, MAX).start(app.tools["pay"], {"amount": 5}, {})
        await far.close()
    assert (lost, was_joined, [run.id for run in (await app.runs()).runs]) == ([1], False, [id])


async def test_a_key_names_one_call_of_one_caller(app, shop):
    key = {KEY: "order 7 é"}
    first = await ask(app, "pay", MAX, key, amount=5)
    assert await ask(app, "pay", MAX, key, amount=5) == first
    with pytest.raises(InvalidInput, match="'order 7 é' was used for another call"):
        await ask(app, "pay", MAX, key, amount=6)
    for other in (Caller("mia"), Caller("max", "acme")):
        assert await ask(app, "pay", other, key, amount=6) != first
        with pytest.raises(NotFound):
            await Calls(app, other).find(first)
    for bad in ("", 7, "x" * 201):
        with pytest.raises(InvalidInput, match="idempotency-key in _meta must be a string"):
            await ask(app, "pay", MAX, {KEY: bad}, amount=5)


async def test_a_caller_approves_neither_its_call_nor_a_step_of_it_by_any_way(app, shop, start):
    @app.tool(effect="steps")
    async def settle(call: Call) -> dict:
        """Settle up."""
        return await call.step("refund", app.tools["refund"], {"amount": 5})

    start()
    run = app.run(await ask(app, "settle", Caller("ada")))
    step = await in_the_inbox(app, "refund")
    own = await call_in(app.run(await ask(app, "refund", Caller("ada"), amount=6)), "waiting", 0, "approval")
    app.exposed.clear()  # or the console would import the mcp package, which is slow
    async with (
        served(create_app(app, tokens=TOKENS)) as url,
        api_client(url, "ada") as ada,
        api_client(url, "vera") as vera,
    ):
        for call in (step, own):
            path = f"/calls/{call.id}/approve"
            for page in ("/inbox", f"/calls/{call.id}"):
                hers, theirs = (await ada.get(page)).text, (await vera.get(page)).text
                assert ('/approve"' in hers, '/deny"' in hers, "someone else has to" in hers) == (
                    False,
                    True,
                    True,
                )
                assert ('/approve"' in theirs, "someone else has to" in theirs) == (True, False)
            for refused in (
                await ada.post(path, data={"seen": call.version}),
                await ada.post(f"/api{path}"),
                await ada.post(f"/api{path}", json={"arguments": {"amount": 1}, "on_behalf_of": "vera"}),
                await vera.post(f"/api{path}", json={"on_behalf_of": "ada"}),
            ):
                assert (refused.status_code, "caller that made it" in refused.text) == (409, True)
            together = {"action": "approve", "calls": [{"id": call.id, "version": call.version}]}
            assert call.id in (await ada.post("/api/decisions", json=together)).json()["refused"]
            with pytest.raises(Conflict, match="caller that made it"):
                await app.call(call.id).approve(by="ada")
        assert (await ada.post(f"/api/calls/{own.id}/deny")).is_success
        assert (await vera.post(f"/api/calls/{step.id}/approve")).is_success
    assert (await output_of(run), shop.did) == ({"refunded": 5}, [("refund", 5)])


async def test_nothing_is_exposed_unless_the_app_names_it(app):
    async with served(create_app(app, tokens=TOKENS)) as url, api_client(url, "max") as client:
        refused = await client.post("/mcp", json={})
    assert (refused.status_code, "app.expose" in refused.text) == (404, True)
    with pytest.raises(ConfigurationError, match=r"as_tool\("):
        app.expose(app.agent("support", model="anthropic:x"))
    with pytest.raises(ConfigurationError, match="not a tool of app"):
        app.expose(print)


def test_a_missing_extra_stops_the_start_with_the_command_that_installs_it(app, shop, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(ConfigurationError, match=r"pip install 'toolq\[mcp\]'"):
        create_app(app, tokens=TOKENS)
