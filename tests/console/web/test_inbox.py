"""The inbox as an approver meets it, in real Chromium and through the API."""

import asyncio
import uuid
from decimal import Decimal
from typing import Annotated

import pytest
from playwright.async_api import expect
from pydantic import BaseModel, Field

from tests.console.web.browsing import button, follow_login_link
from tests.support.waiting import call_in, until
from toolq import Call, ToolError
from toolq_console.web import inbox
from toolq_sandbox.model import call


@pytest.fixture
def waiting(app):
    async def waiting(tool, arguments, **options):
        return await call_in(await app.tools[tool].start(arguments, **options), "waiting")

    return waiting


async def in_the_inbox(page, role, query=""):
    await follow_login_link(page, role)
    await page.goto(f"/inbox{query}")
    return page.locator(".decision")


async def holding(page, pattern):
    """The page's requests for that address wait until the event is set."""
    gate = asyncio.Event()

    async def hold(route):
        await gate.wait()
        await route.continue_()

    await page.route(pattern, hold)
    return gate


def refresh(page):
    return page.evaluate("document.dispatchEvent(new Event('acted'))")


async def test_a_slow_decision_shows_its_progress_and_a_loser_is_told_who_won(
    new_page, start, waiting, refunds
):
    start()
    await waiting("refund", {"amount": 240})
    fiona, ada = await new_page(), await new_page()
    hers, theirs = await in_the_inbox(fiona, "approve"), await in_the_inbox(ada, "admin")
    polls, denial = await holding(ada, "**/inbox"), await holding(ada, "**/deny")

    await button(ada, "Deny").click()
    await expect(theirs.locator(".story")).to_have_text("Denying…")
    await expect(button(ada, "Approve")).to_be_disabled()
    await hers.get_by_label("Reason").fill("It was cold")
    await button(fiona, "Approve").click()
    await expect(hers.locator(".headline")).to_have_text("Approved by fiona. It was carried out.")
    denial.set()

    await expect(ada.locator("#toast.failed")).to_contain_text("Approved by fiona. It was carried out.")
    for words in ("Approved by fiona", "UTC", "It was cold", "It was carried out.", "Refunded 240."):
        await expect(theirs.locator(".story")).to_contain_text(words)
    assert refunds == [240]
    polls.set()


async def test_a_later_page_stays_as_it_is_whatever_is_decided_before_it(
    app, page, start, waiting, refunds, monkeypatch
):
    monkeypatch.setattr(inbox, "CARDS_A_PAGE", 2)
    start()
    calls = [await waiting("refund", {"amount": n}) for n in range(1, 6)]
    cards = await in_the_inbox(page, "approve")
    await app.call(calls[0].id).deny()
    await page.get_by_role("link", name="Next page").click()
    await expect(cards.locator(".gist")).to_contain_text(["amount: 3", "amount: 4"])
    await cards.first.locator("summary").click()
    await cards.first.get_by_label("Reason").press_sequentially("Too ")

    await app.call(calls[1].id).deny()
    await refresh(page)
    await expect(page.locator("#covered")).to_contain_text("3 waiting")
    await page.keyboard.type("much")
    await button(cards.first, "Deny").click()
    await expect(cards.first.locator(".headline")).to_contain_text("Denied by fiona")
    assert (await app.call(calls[2].id).record()).approval.reason == "Too much"
    await expect(cards.locator(".gist")).to_contain_text(["amount: 3", "amount: 4", "amount: 5"])


async def test_calls_are_found_on_a_phone_and_decided_together_each_as_it_was_shown(
    app, page, start, waiting, refunds
):
    start()
    emile = {"context": {"customer": "Émile"}, "tenant": "acme"}
    _, taken, _ = [await waiting("refund", {"amount": n}, **emile) for n in (1, 2, 3)]
    await waiting("refund", {"amount": 4, "note": "long " * 50}, **emile)
    await waiting("refund", {"amount": 5}, tenant="acme")
    await page.set_viewport_size({"width": 360, "height": 700})
    cards = await in_the_inbox(page, "approve", "?tenant=acme&kind=approval&tool=refund")
    await page.get_by_role("searchbox").fill("emile REFUND ")
    await page.keyboard.press("Enter")
    await expect(page.locator("#covered")).to_contain_text("Found 4 in all 5 waiting")

    polls = await holding(page, "**/inbox?*")
    await button(page, "Select all").click()
    await expect(page.locator("#together")).to_contain_text("3 selected")  # not the one that its row cuts
    await app.call(taken.id).deny(by="erik")
    await page.get_by_label("Reason for all").fill("Agreed by phone")
    page.once("dialog", lambda dialog: dialog.accept())
    await button(page.locator("#together"), "Approve").click()
    await expect(page.locator("#toast")).to_contain_text("Recorded 2 of 3")
    paid = "Approved by fiona. It was carried out."
    await expect(cards.locator(".headline")).to_have_text(
        [paid, "Denied by erik. It was not carried out.", paid, ""]
    )
    assert sorted(refunds) == [1, 3]
    assert await page.evaluate("document.documentElement.scrollWidth") <= 360

    polls.set()
    await page.get_by_role("link", name="Decided").click()
    await expect(page.locator("#covered")).to_contain_text("Found 3 in all 3 decided")
    await expect(cards.first).to_contain_text("Agreed by phone")


async def test_a_card_says_what_will_happen_for_whom_and_then_what_really_did(app, page, start):
    class Account(BaseModel):
        iban: str = Field(exclude=True)
        currency: str = "EUR"

    def not_too_much(arguments, call):
        if arguments["amount"] > 100:
            raise ToolError("Over the limit of 100.")

    @app.tool(approval=True, editable=["amount"], guard=not_too_much)
    async def send_money(
        to: Account,
        amount: int,
        reference: Annotated[str, Field(default_factory=lambda: uuid.uuid4().hex)],
        is_urgent: bool = False,
    ) -> None:
        """Pays a supplier from the `main` account."""

    @app.tool(effect="steps")
    async def settle(call: Call) -> None:
        """Settle."""
        await call.step("pay", send_money, {"to": {"iban": "DE89"}, "amount": 40})

    request = "Please settle with the mill. " * 10 + "By Friday."
    await start(call("settle"), "It failed.").start(request, tenant="acme", context={"clerk": "Bo"})
    await until(app.attention)
    card = await in_the_inbox(page, "approve")
    await expect(card.locator(".about")).to_contain_text("Pays a supplier from the main account.")
    await expect(card.locator(".request")).to_have_text(request)
    shown = ["DE89", "EUR", "40", "(chosen when it runs) by default", "No by default", "acme", "Bo"]
    await expect(card.locator("dd")).to_have_text(shown)

    await card.get_by_label("Change amount").fill("lots")
    await button(card, "Approve").click()
    await expect(card.locator(".refusal")).to_contain_text("amount")
    await card.get_by_label("Change amount").fill("400")
    await button(card, "Approve").click()
    await expect(card.locator(".headline")).to_contain_text(
        "Changed and approved by fiona. A check then refused it"
    )
    for words in ("New amount: 400", "Over the limit of 100."):
        await expect(card.locator(".story")).to_contain_text(words)


async def test_a_mistyped_amount_is_explained_and_once_it_is_right_nothing_hides_or_belies_the_outcome(
    app, page, start, waiting
):
    @app.tool(approval=True, editable=["amount"])
    async def pay(amount: Decimal) -> str:
        """Pay."""
        return f"Paid {amount}."

    start()
    await waiting("pay", {"amount": "4350.50"})
    await page.set_viewport_size({"width": 360, "height": 700})
    card = await in_the_inbox(page, "approve", "?search=4350")
    for typed, refusal in {
        "4,000.00": "That change cannot be made. amount: Input should be a valid decimal. "
        "Write numbers as 1200.50, and dates as 2027-01-31.",
        "4.000": "4.000 could mean two things. Write 4000, or 4.0000 if the point is a decimal one.",
    }.items():
        await card.get_by_label("Change amount").fill(typed)
        await button(card, "Approve").click()
        await expect(card.locator(".refusal")).to_have_text(refusal)

    await card.get_by_label("Change amount").fill("4000")
    await button(card, "Approve").click()
    await expect(card.locator(".story")).to_contain_text("Paid 4000.")
    await expect(page.locator("#covered")).to_contain_text("Found 0")
    assert await page.locator("#toast").inner_text() == ""
    assert not await page.get_by_text("Nothing matches").is_visible()
    gist, headline = [await card.locator(part).bounding_box() for part in (".gist", ".headline")]
    assert gist["y"] + gist["height"] <= headline["y"]


async def test_every_decision_is_kept_with_its_note_and_a_cancelled_run_is_named(app, page, start, charges):
    run = await start(call("charge", amount=5)).start("Go")
    unknown = await call_in(run, "unknown")
    cards = await in_the_inbox(page, "admin")
    page.once("dialog", lambda dialog: dialog.accept())
    await page.get_by_label("What you found").fill("Not in the ledger")
    await button(page, "Run again").click()
    await expect(cards.first.locator(".headline")).to_contain_text("someone has to check")

    await run.cancel()
    await refresh(page)
    await expect(cards.nth(1).locator(".meta")).to_contain_text("Its run was cancelled.")
    await app.call(unknown.id).fail("The bank has nothing", by="bo")
    await page.goto(f"/calls/{unknown.id}")
    decisions = page.get_by_label("Decisions").get_by_role("listitem")
    await expect(decisions).to_contain_text(["Told to run again by ada", "Marked as not done by bo"])
    await expect(decisions).to_contain_text(["Not in the ledger", "The bank has nothing"])


async def test_the_api_finds_calls_and_decides_several_as_they_were_shown(
    app, client, start, waiting, refunds
):
    start()
    for n in (1, 2, 3):
        await waiting("refund", {"amount": n, "note": "kettle" * (n < 3)})
    fiona = client("approve")
    found = (await fiona.get("/api/calls", params={"search": "Kettle", "tool": "refund"})).json()
    first, second = shown = [{"id": each["id"], "version": each["version"]} for each in found["calls"]]
    assert (found["searched"], found["total"], found["next"]) == (3, 3, None)
    await app.call(second["id"]).deny(by="erik")

    tally = (await fiona.post("/api/decisions", json={"action": "approve", "calls": shown})).json()
    assert (tally["decided"], "Denied by erik" in tally["refused"][second["id"]]) == ([first["id"]], True)
    lost = await fiona.post(f"/api/calls/{second['id']}/deny", json={"version": second["version"]})
    assert (lost.status_code, lost.json()["call"]["approval"]["by"]) == (409, "erik")
    history = (await fiona.get("/api/calls?decided=true")).json()["calls"]
    assert [each["decisions"][0]["by"] for each in history] == ["fiona", "erik"]
