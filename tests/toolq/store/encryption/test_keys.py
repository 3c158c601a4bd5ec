"""Processes whose keys are not the store's, and fleets whose keys change."""

import asyncio
import json
import secrets

import pytest

from tests.support.commands import Command
from tests.support.encryption import NEW, OLD, OTHER, dump, id_of, keys
from tests.support.fleet import as_environ
from tests.support.rig import Rig, outcomes, told
from tests.support.waiting import call_in, output_of, until
from toolq import App, Call, ConfigurationError, Conflict, ToolqError
from toolq.core.claims import Bill, Setback
from toolq.core.provider import Usage
from toolq.store.jobs import JobStore
from toolq.store.rewriting import rewrite
from toolq_sandbox.model import call


@pytest.fixture
async def having(redis_server, model, tmp_path, exits):
    """`having(KEY, ...)` is the same app in a process with those keys."""
    name = f"keys-{secrets.token_hex(4)}"
    first = App(name, redis_url=redis_server.url, lease_seconds=2, backoff_seconds=0.01)
    rigs = [Rig(first, model, tmp_path, exits)]

    def having(*each):
        rigs.append(rigs[0].copy(**keys(*each)))
        return rigs[-1]

    having.stored = lambda: dump(redis_server.client, f"toolq:{name}:*")
    having.prefix = f"toolq:{name}:"
    yield having
    for rig in rigs:
        await rig.app.close()


def encrypt(rig, report=lambda _: None):
    return rewrite(rig.app.name, rig.app.settings, report)


@pytest.mark.parametrize(("its_keys", "words"), [((), "is not set"), ((OTHER,), f"only {id_of(OTHER)}")])
async def test_a_process_without_the_key_says_so_and_changes_nothing(having, its_keys, words):
    right, wrong = having(OLD), having(*its_keys)
    await right.ask(call("write_async", label="IBAN"), id="a")
    before = having.stored()

    for use in (lambda: wrong.ask(id="b"), wrong.app.run("a").record, wrong.app.run("a").cancel):
        with pytest.raises(ConfigurationError, match=f"{id_of(OLD)}.*{words}"):
            await use()
    for start in (wrong.worker, wrong.orchestrator):
        with pytest.raises(ConfigurationError, match=words):
            start()

    assert having.stored() == before and b"IBAN" not in before


@pytest.mark.slow
async def test_a_client_with_a_stray_key_does_not_lock_a_fleet_out(having):
    plain = having()
    plain.both()

    with pytest.raises(ConfigurationError, match="not encrypted, and is in use"):
        await having(OTHER).app.status()
    await plain.works()


async def test_a_running_process_stores_its_write_when_encryption_is_turned_on_and_stops(having, logs):
    plain, keyed = having(), having(OLD)
    processes = plain.both()
    run = await plain.ask(call("write_async", label="IBAN", hold=True), id="a")
    await plain.began("IBAN")
    waiting = asyncio.ensure_future(run.result(timeout=30))

    keyed.both()
    await until(lambda: all(each.must_stop.is_set() and each.has_failed for each in processes))
    with pytest.raises(ConfigurationError, match="is not set"):
        await waiting
    await asyncio.to_thread(processes[0].stop)
    draining, reports = asyncio.ensure_future(asyncio.to_thread(processes[1].stop)), []
    encrypting = asyncio.ensure_future(encrypt(keyed, lambda done: reports.append(done.waits_for)))
    await until(lambda: (processes[1].name,) in reports)
    plain.ledger.open("IBAN")
    await asyncio.gather(draining, encrypting)

    assert await outcomes(keyed.app.run("a")) == [("succeeded", 1)]
    assert (await told(keyed.app.run("a")))[0].startswith("IBAN by") and b"IBAN" not in having.stored()
    assert any("TOOLQ_ENCRYPTION_KEYS is not set" in line.get("cause", "") for line in logs)


async def test_a_turn_that_is_handed_back_for_want_of_a_key_is_billed(having):
    plain, keyed = having(), having(OLD)
    await plain.ask(id="a")
    store = JobStore(plain.app.name, plain.app.settings, "orchestrator")
    assert await store.claim_turn("a:turn:0", "token", "", 0)
    await keyed.app.status()  # which turns encryption on

    bill = Bill("anthropic:scripted", Usage(100, 10), requests=1)
    await store.release_turn("a:turn:0", "token", Setback.RETRY, "It broke off.", bill=bill)
    await store.close()
    assert (await keyed.app.run("a").record()).usage.input_tokens == 100


@pytest.mark.slow
async def test_a_function_that_is_locked_out_between_its_steps_is_handed_back_and_undoes_nothing(having):
    plain, keyed, undone = having(), having(OLD), []

    def declare(rig):
        pay = rig.app.tool(lambda: "paid", name="pay", description="Pay.", undo=lambda *_: undone.append(1))

        async def trip(call: Call) -> list[str]:
            first = await call.step("first", pay)
            rig.ledger.note("began", "trip")
            await until(lambda: rig.ledger.is_open("trip"))
            return [first, await call.step("second", pay)]

        rig.app.tool(trip, effect="steps", description="Books.")

    declare(plain)
    declare(keyed)
    old = plain.worker()
    await plain.app.tools["trip"].start({}, id="a")
    await plain.began("trip")

    keyed.worker()
    plain.ledger.open("trip")
    await until(old.must_stop.is_set)
    await asyncio.to_thread(old.stop)

    assert await output_of(keyed.app.run("a")) == ["paid", "paid"] and not undone


async def test_a_key_is_replaced_one_process_at_a_time_and_no_doubt_is_lost(having, logs):
    old, both, new = having(OLD), having(NEW, OLD), having(NEW)

    def wire(iban: str) -> None:
        """Ends unknown."""
        raise ConnectionResetError

    for rig in (old, both, new):
        rig.app.tool(wire)
    orchestrator, worker = old.both()
    await call_in(await old.app.tools["wire"].start({"iban": "DE89"}, id="doubted"), "unknown")

    replacements = [both.worker()]
    await asyncio.to_thread(worker.stop)
    await asyncio.gather(old.works(), both.works())
    with pytest.raises(Conflict, match=orchestrator.name):
        await encrypt(both)
    replacements.append(both.orchestrator())
    await asyncio.to_thread(orchestrator.stop)
    with pytest.raises(ConfigurationError, match="until `toolq encrypt` says"):
        await new.app.status()
    live = await both.ask(call("write_async", label="w", hold=True))
    await both.began("w")

    assert (await encrypt(both)).retired == (id_of(OLD),)

    both.ledger.open("w")
    assert await outcomes(new.app.run(live.id)) == [("succeeded", 1)]
    await call_in(await new.app.tools["wire"].start({"iban": "DE89"}), "denied")
    assert b"\xfe" + bytes.fromhex(id_of(OLD)) not in having.stored()
    assert not any(each.must_stop.is_set() for each in replacements)
    with pytest.raises(ConfigurationError, match=id_of(NEW)):
        await old.app.status()
    assert any("not wholly under the first key" in line["event"] for line in logs)


@pytest.mark.parametrize("was_plain", [False, True])
async def test_plain_text_is_not_taken_for_a_payload_of_an_encrypted_store(having, redis_server, was_plain):
    rig, client = having(OLD), redis_server.client
    await (having() if was_plain else rig).app.tools["write_async"].start({"label": "a"}, id="a")
    if was_plain:
        await encrypt(rig)
    client.hset(f"{having.prefix}run:a", "a:1:0", '{"label": "forged"}')

    with pytest.raises(ToolqError, match="not encrypted, so toolq did not write it"):
        await rig.app.run("a").calls()
    with pytest.raises(ToolqError, match="run:a cannot be read at a:1:0"):
        await encrypt(rig)

    keyring = json.loads(client.hget(f"{having.prefix}meta", "keyring"))
    client.hset(f"{having.prefix}meta", "keyring", json.dumps(keyring | {"has_plain": True}))
    with pytest.raises(ConfigurationError, match="changed by something other than toolq"):
        await having(OLD).app.run("a").calls()


@pytest.mark.slow
async def test_real_processes_are_locked_out_and_the_command_says_what_is_left(having, tmp_path):
    plain, keyed = having(), having(OLD)
    fleet = plain.fleet()
    old = await fleet.worker()
    await plain.app.tools["write_async"].start({"label": "IBAN", "hold": True}, id="a")
    await plain.began("IBAN")

    await fleet.worker(TOOLQ_ENCRYPTION_KEYS=OLD)
    await until(lambda: "running writes finish first" in old.log)
    plain.ledger.open("IBAN")
    assert await old.exited() == 1 and "TOOLQ_ENCRYPTION_KEYS is not set" in old.log
    environ = fleet.environ | as_environ(keyed.app.settings)
    with Command("encrypt", fleet.target, cwd=tmp_path, **environ) as command:
        assert await command.exit_code() == 0
        assert f"under the key {id_of(OLD)}" in command.out and "in plain text" in command.out

    assert await outcomes(keyed.app.run("a")) == [("succeeded", 1)] and b"IBAN" not in having.stored()
