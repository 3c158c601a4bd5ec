"""Steps, sub-agents and what they need of a person, on the command line."""

import re

import pytest

from tests.support.waiting import call_in, failure_of, in_the_inbox, output_of, until
from toolq import Call
from toolq_sandbox.model import call


def flags_offered(ended):
    return re.findall(r"toolq resolve mine:app \S+ (--\w+)", ended.out)


async def test_a_person_two_levels_down_is_the_wait_and_can_lower_the_amount(app, cli, start, travel):
    run = await start(call("holiday", trip="dear"), "Booked.").start("Go", id="top")
    charge = await in_the_inbox(app, "charge")
    await call_in(run, "waiting", waiting_for="steps")

    shown, followed = cli("show", "top").out, cli("follow", "top", "--timeout", "0.5").out
    assert re.search(
        r"^outward +running.*\n  seat +succeeded.*\n  pay +running .*awaits approval", shown, re.M
    )
    assert "turn 2" not in shown
    assert "✓ outward / seat reserve" in followed
    for told in (shown, followed):
        assert told.count(f"toolq approve mine:app {charge.id} --set amount=VALUE") == 1
        assert "waits for approval" in told and "waits for its steps" not in told
    assert "root          toolq show mine:app top" in cli("show", charge.run_id).out

    assert cli("approve", charge.id, "--set", "trip=Rome").is_one_sentence(2, "only amount")
    assert cli("approve", charge.id, "--set", "amount").is_one_sentence(2, "amount=40")
    assert cli("approve", charge.id, "--set", "amount=lots").code == 2
    assert cli("approve", charge.id, "--set", "amount=4.000").is_one_sentence(2, "could mean two things")
    assert "amount=40" in cli("approve", charge.id, "--set", "amount=40").out
    await run.result(timeout=30)
    assert (await run.calls())[0].result == "booked for 40"
    steps = [each["step"] for each in cli("show", "top", "--json").json["descendants"]]
    assert steps == ["outward", "seat", "pay", "book"]


async def test_a_sub_agents_question_is_shown_and_answered(app, cli, start, travel):
    app.agent("clerk", model="anthropic:scripted", tools=[travel.ask]).as_tool("Delegate.", name="delegate")
    start(call("ask", question="Window or aisle?"), "Aisle it is.")
    [name] = app.tools["delegate"].parameters.properties
    run = await app.tools["delegate"].start({name: "Find a seat"})
    question = await in_the_inbox(app, "ask")

    for told in (cli("calls").out, cli("show", run.id).out, cli("follow", run.id, "--timeout", "0.3").out):
        assert f"toolq answer mine:app {question.id} --text TEXT" in told and "--retry" not in told
    assert "question      Window or aisle?" in cli("calls").out
    assert cli("answer", f"{run.id}:1:0", "--text", "Aisle").is_one_sentence(4, "no question")
    assert cli("answer", question.id, "--text", "Aisle").code == 0
    assert re.search("✓ clerk clerk: Find a seat Aisle it is.", cli("follow", run.id).out)
    assert (await app.call(question.id).record()).result == "Aisle"


async def test_a_half_done_call_lists_its_writes_and_is_not_offered_a_retry(app, cli, start, travel):
    start()
    run = await travel.risky.start()
    await failure_of(run)

    inbox = cli("calls")
    assert all(words in inbox.out for words in ("half done", 'book(trip="Oslo"): done', "No hotel."))
    assert flags_offered(inbox) == ["--complete", "--fail"]
    assert "to resume" not in cli("show", run.id).out
    assert cli("resolve", f"{run.id}:1:0", "--fail", "Taken back.").code == 0
    assert "to resume" in cli("show", run.id).out
    assert cli("retry", run.id).code == 0
    await failure_of(run)
    assert len(re.findall(r"risky\(\).*█", cli("show", run.id).out)) == 2


async def test_a_failed_undo_is_the_wait_of_its_tree(app, cli, start, travel):
    start()
    run = await travel.book_trip.start({"trip": "no-book+no-refund"})
    undo = await in_the_inbox(app, "charge.undo")

    shown = cli("show", run.id)
    assert "undo not confirmed" in shown.out and "--fail: leave it standing" in shown.out
    assert "still stands: No refund." in shown.out and "to be undone" not in shown.out
    assert flags_offered(shown) == ["--complete", "--fail", "--retry"]
    cli("resolve", undo.id, "--complete", "null")
    assert "✓ undo seat" in cli("follow", run.id).out


async def test_a_diverged_function_is_run_again_once_it_is_restored(app, cli, start, travel):
    start()
    run = await travel.fickle.start()
    await call_in(run, "waiting", waiting_for="steps")
    travel.fickle_trip = "second"
    await app.call((await in_the_inbox(app, "ask")).id).complete("Yes")
    held = await in_the_inbox(app, "fickle")

    assert "its steps have changed" in cli("calls").out
    travel.fickle_trip = "first"
    assert cli("resolve", held.id, "--retry").code == 0
    assert await output_of(run) == "Yes"


async def test_a_call_that_waits_on_its_steps_doubt_offers_only_that_step(app, cli, start, travel):
    start()
    run = await travel.book_trip.start({"trip": "lost-charge"})
    doubt = await in_the_inbox(app, "charge")
    await run.cancel()
    parent = await call_in(run, "unknown")

    assert (parent.doubt, parent.needs, parent.actions) == ("step", None, [])
    assert set(re.findall(r"toolq resolve mine:app (\S+)", cli("show", run.id).out)) == {doubt.id}


async def test_a_large_tree_is_cut_and_its_question_still_found(app, cli, start, travel, monkeypatch):
    monkeypatch.setattr("toolq_console.present.tree.MOST_BRANCHES", 2)

    @app.tool(effect="steps")
    async def tour(call: Call) -> None:
        """Book three, and ask."""
        for trip in "abc":
            await call.step(f"leg-{trip}", travel.book, {"trip": trip})
        await call.step("check", travel.ask, {"question": "More?"})

    start()
    run = await tour.start()
    await in_the_inbox(app, "ask")
    shown = cli("show", run.id)
    assert re.findall(r"^leg-\w", shown.out, re.M) == ["leg-a", "leg-b"]
    assert "first 2" in shown.err and "toolq answer" in shown.out


async def test_tools_show_their_undo_and_what_is_editable(cli, travel):
    assert "editable amount · undo refund" in cli("tools", "charge").out
    assert [cli("tools", "book", "--json").json[0][name] for name in ("editable", "undo")] == [[], None]


async def test_later_runs_are_listed_and_cancelled(app, cli, start, travel):
    start()
    tool = cli("call", "book", '{"trip": "Oslo"}', "--delay", "3d", "--detach").out.strip()
    agent = cli("run", "Go", "--at", "2035-01-31T09:00+01:00", "--detach").out.strip()

    later, soon = cli("runs", "--state", "scheduled", "--json").json["runs"]
    assert (later["id"], later["due_at"]) == (agent, "2035-01-31T08:00:00+00:00")
    record = await app.run(soon["id"]).record()
    assert (record.due_at - record.created_at).total_seconds() == 3 * 86_400
    assert [run["id"] for run in cli("runs", "--tool", "book", "--json").json["runs"]] == [tool]
    assert re.search(r"its time to start, 2035-01-3\d", cli("follow", agent, "--timeout", "0.3").out)
    for id in (tool, agent):
        assert "Cancelled" in cli("cancel", id).out
    assert travel.done == []


@pytest.mark.parametrize(
    "options",
    [["--delay", "soon"], ["--delay", "3w"], ["--at", "Friday"], ["--delay", "1", "--at", "2035-01-01"]],
)
async def test_a_bad_time_is_refused(cli, travel, options):
    assert cli("call", "book", '{"trip": "Oslo"}', *options).is_one_sentence(2, options[0])


async def test_a_schedule_is_listed_fired_and_paused_and_its_skipped_ticks_show(app, cli, start, travel):
    schedule = app.schedule("nag", travel.ask, {"question": "Done?"}, cron="* * * * * *")
    assert re.search("nag +not served +ask", cli("schedules").out)
    run = cli("fire", "nag", "--json").json["id"]
    start()

    async def has_skipped():
        return (await schedule.record()).skipped

    await until(has_skipped)
    assert cli("fire", "nag").code == 4
    assert cli("pause", "--schedule", "nag", "--json").json["changed"]
    listed = cli("schedules").out
    assert re.search(f"nag +paused .*{run}", listed) and "the last run had not ended" in listed
    assert [each["id"] for each in cli("runs", "--schedule", "nag", "--json").json["runs"]] == [run]
    assert cli("resume", "--schedule", "nag").out == "Resumed nag.\n"
    assert cli("pause").is_one_sentence(2, "--schedule")
    assert cli("fire", "other").is_one_sentence(2, "no schedule 'other'")
