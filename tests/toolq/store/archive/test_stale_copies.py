"""A copy that is behind what has really happened repeats no write, whichever place has it."""

from typing import Any

import pytest

from tests.support.archive import dump_of, frozen_before, on_both, put_back, take_backup
from tests.support.waiting import failure_of, in_the_inbox, until
from toolq import Call, ConfigurationError, Conflict, NotFound
from toolq.store.archive.through import adopt, detach
from toolq_sandbox.stack import Stack

pytestmark = pytest.mark.slow


async def failed_payment(shop, **options):
    run = await shop.done(shop.pay.start({"invoice": "lost"}, id="job", **options))
    await shop.app.call("job:1:0").fail("Not in the bank.", by="omar")
    await failure_of(run)
    return run


async def pay_after_all(shop, run):
    shop.is_broken = False
    await run.retry()
    await run.result(timeout=30)


async def assert_is_not_retried(shop, run):
    with pytest.raises(Conflict, match="may have been retried"):
        await run.retry()
    assert shop.paid == ["lost", "lost"]


@pytest.mark.parametrize("left", ["nothing", "a backup with the run", "a backup without it"])
async def test_a_failure_is_not_retried_once_redis_has_lost_what_followed(
    app, shop, archive, redis_server, exits, left
):
    run = await failed_payment(shop)
    backups = {"nothing": {}, "a backup with the run": take_backup(redis_server.client, app)}
    await archive.catch_up()
    backups["a backup without it"] = take_backup(redis_server.client, app)
    await pay_after_all(shop, run)
    exits.close()

    put_back(redis_server.client, app, backups[left])
    await adopt(app._client.store())
    await assert_is_not_retried(shop, run)


async def test_nor_when_a_backup_from_before_it_is_restored_and_nobody_says_so(
    app, shop, archive, redis_server, exits
):
    backup = take_backup(redis_server.client, app)
    run = await failed_payment(shop)
    await archive.catch_up()
    await pay_after_all(shop, run)
    exits.close()

    put_back(redis_server.client, app, backup)
    await archive.archiver().step()
    await assert_is_not_retried(shop, run)


async def test_nor_when_what_followed_expired_while_the_archive_was_detached(app, shop, archive):
    run = await failed_payment(shop)
    await archive.catch_up()
    await pay_after_all(shop, run)
    await detach(app._client.store())
    app_keys = app._client.store().link.address.prefix
    for name in ("run:job", "events:job"):
        archive._redis.pexpire(app_keys + name, 1)
    await until(lambda: not archive.keys("*:job"))

    with pytest.raises(ConfigurationError, match="toolq archive APP adopt"):
        await archive.turn_on()
    await adopt(app._client.store())
    await assert_is_not_retried(shop, run)

    shop.is_broken = True
    later = await shop.done(shop.look.start({"what": "broken"}))
    await archive.catch_up()
    shop.is_broken = False
    await later.retry()
    assert (await later.result(timeout=30)).output == "saw broken"


@on_both
@pytest.mark.parametrize("is_written", [True, False], ids=["archived", "on its way"])
async def test_an_overridden_run_leaves_no_earlier_copy_though_the_deletion_stops(
    app, shop, archive, is_written
):
    await shop.done(shop.look.start({"what": "kept"}, id="kept", conversation="ticket"))
    await archive.catch_up()
    run = await failed_payment(shop, conversation="ticket")
    step, go_on = await frozen_before(archive, "let_go_of_archived" if is_written else "write")
    await run.retry()
    await in_the_inbox(app, "pay")

    store = app._client.store()
    await until(lambda: store.link.send("override_tree", Any, id="job", label="conversation", name="ticket"))
    with pytest.raises((Conflict, NotFound)):
        await run.retry()
    await store.skip_ahead(2 * app.settings.lease_seconds)
    await archive.archiver().step()
    go_on.set()
    await step

    with pytest.raises(NotFound):
        await run.retry()
    assert "omar" not in dump_of(archive.url) and shop.paid == ["lost", "lost"]
    assert archive.sql("SELECT id FROM toolq_runs") == [("kept",)]
    assert (await app.status()).archive.erasures == 0


async def test_what_a_backup_has_yet_to_do_is_not_done_again(app, shop, archive, redis_server, model, exits):
    @app.tool(effect="steps")
    async def both(call: Call) -> None:
        """Refunds, and then pays."""
        await call.step("refund", shop.refund, {"amount": 1})
        await call.step("pay", shop.pay, {"invoice": "step"})

    exits.close()
    exits.enter_context(Stack(app, model.environ))
    agent = app.agent("payer", model="anthropic:scripted", tools=[both, shop.pay])
    await shop.pay.start({"invoice": "delayed"}, delay=3600, conversation="ticket")
    await shop.ask(("both", {}), agent=agent, conversation="ticket", id="tree")
    last = await shop.ask(("pay", {"invoice": "in line"}), agent=agent, conversation="ticket")
    waiting = await in_the_inbox(app, "refund")
    backup = take_backup(redis_server.client, app)
    await app.call(waiting.id).approve()
    await last.result(timeout=30)
    await app._client.store().skip_ahead(3601)
    await until(lambda: len(shop.paid) == 3)
    before = [await app.run(run.id).result(timeout=30) for run in (await app.runs()).runs]
    await archive.catch_up()
    exits.close()

    put_back(redis_server.client, app, backup)
    await adopt(app._client.store())
    assert [await app.run(run.id).result(timeout=5) for run in (await app.runs()).runs] == before
    assert archive.keys("run:*") == await app.attention() == []
    assert archive.keys("taken:*") == ["taken:tree"]
    exits.enter_context(Stack(app, model.environ))
    await shop.done(agent.start("And now?", conversation="ticket"))
    assert "It may have taken effect" in model.requests[-1].all_results[0].text
    assert len(shop.paid) == 3
