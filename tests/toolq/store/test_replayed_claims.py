"""A claim whose reply was lost may be sent again long after its attempt was given up."""

from tests.support.waiting import call_in
from toolq.core.claims import Outcome, Verdict
from toolq.store.jobs import JobStore


async def test_an_attempt_that_still_holds_its_key_cannot_claim_the_call_anew(app, redis_server):
    @app.tool(effect="idempotent", key="{order}")
    def ship(order: int) -> str:
        """Ship an order."""
        return "shipped"

    run = await ship.start({"order": 1})
    id, store = (await call_in(run, "queued")).id, JobStore(app.name, app.settings, "frozen")
    prefix = app._client.store().link.address.prefix
    redis_server.client.hset(f"{prefix}processes", "frozen", f"{10**14} {{}}")

    async def claim(token):
        return await store.claim_call(id, token, "idempotent", 1000, "", is_isolated=True)

    assert (await claim("check")).step == "screen"
    await store.settle_call(id, "check", Outcome(Verdict.SCREENED))
    for token, may_be_running in (("first", True), ("second", False)):
        assert await claim(token)
        await store.settle_call(id, token, Outcome(Verdict.HANDBACK, may_be_running=may_be_running))
    assert redis_server.client.keys(f"{prefix}key-stragglers:*")

    assert await claim("first") is None
    assert await claim("third")
    await store.settle_call(id, "third", Outcome(Verdict.SUCCEEDED, b't"shipped"'))
    await store.settle_call(id, "first", Outcome(Verdict.HANDBACK))
    await store.close()
    assert redis_server.client.keys(f"{prefix}key-stragglers:*") == []
