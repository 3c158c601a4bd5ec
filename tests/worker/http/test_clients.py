"""What a service's client does beyond httpx's: the redirects that it follows, and its short cuts."""

import gc
import logging
import weakref

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.backoffice import Backoffice, ask, ended, outcome, reply
from tests.support.waiting import until
from toolq import Call
from toolq.auth import Bearer
from toolq_sandbox.model import call
from toolq_worker.http.clients import BlockingClient


@pytest.fixture
def declare(app, office):
    def declare(base_url=office.url, auth=None, **options):
        erp = app.service("erp", base_url=base_url, auth=auth, headers={"cookie": "region=eu"})

        @app.tool
        async def on_the_loop():
            """Pay."""
            return await erp.http.post("/pay", json=5, **options)

        @app.tool
        def in_a_thread():
            """Pay."""
            return erp.sync_http.post("/pay", content=iter([b"5"]), **options)

    return declare


@pytest.mark.parametrize("status", [307, 308])
async def test_the_same_request_goes_to_the_new_address(office, declare, serve, status):
    declare(auth=Bearer("a-token"))
    office.default = lambda seen: reply(status, location="/pay/") if seen.path == "/pay" else 201
    calls = await ended(await ask(serve(), call("on_the_loop"), call("in_a_thread")))

    assert [each.result for each in calls] == [{"ok": True}] * 2
    assert [
        (each.method, each.body, each.headers["authorization"], each.headers["cookie"])
        for each in office.seen
        if each.path == "/pay/"
    ] == [("POST", b"5", "Bearer a-token", "region=eu")] * 2


async def test_a_key_that_a_redirect_echoes_is_sent_once_and_not_logged(office, declare, serve, caplog):
    class KeyInQuery(httpx.Auth):
        def auth_flow(self, request):
            request.url = request.url.copy_add_param("k", "a-secret-key")
            yield request

    declare(auth=KeyInQuery(), params={"page": 2})
    office.script = [lambda seen: reply(307, location=seen.target.replace("/pay", "/pay/"))]
    with caplog.at_level(logging.INFO, "httpx"):
        await outcome(serve(), call("on_the_loop"))

    assert office.lines[1] == "POST /pay/?page=2&k=a-secret-key"
    assert "/pay/" in caplog.text and "a-secret-key" not in caplog.text


async def test_a_redirect_that_is_not_followed_is_named(office, declare, serve):
    declare()
    agent, told = serve(), []
    with Backoffice() as other:
        for status, location in [(307, f"{other.url}/pay?ticket=1"), (308, "/pay"), (302, "/receipt")]:
            office.default, office.seen = lambda _, s=status, to=location: reply(s, location=to), []
            record = await outcome(agent, call("on_the_loop"))
            assert f"points to {location.partition('?')[0]}, " in record.result
            told.append((record.state, len(office.seen)))

    assert (told, other.seen) == ([("failed", 1), ("failed", 6), ("unknown", 1)], [])


async def test_a_tool_can_ask_for_no_redirect(office, declare, serve):
    declare(follow_redirects=False)
    office.script = [reply(307, location="/pay/")]
    assert ((await outcome(serve(), call("on_the_loop"))).state, office.lines) == ("failed", ["POST /pay"])


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.sampled_from(
        ["http://erp.test", "https://erp.test:8443/v1", "http://erp.test/a//", "http://erp.test/?a=1"]
    ),
    st.lists(st.sampled_from([*"/?#@:\\ é%&=a\n.~,+-_", "..", "%2F", "other.test"]), max_size=6).map("".join),
)
def test_a_path_is_joined_to_the_base_url_as_httpx_joins_it(base_url, path):
    def url_from(kind):
        try:
            return str(
                kind(base_url=base_url, transport=httpx.BaseTransport()).build_request("GET", f"/{path}").url
            )
        except httpx.InvalidURL:
            return None

    assert url_from(BlockingClient) == url_from(httpx.Client)


async def test_a_call_that_succeeds_leaves_nothing_of_its_own_to_the_collector(app, office, serve, exits):
    """Workers collect seldom, so what is in a cycle would pile up."""
    erp, left = app.service("erp", base_url=office.url), []

    @app.tool
    async def visit():
        """Visit."""
        response = await erp.http.get("/page")
        left.extend(map(weakref.ref, (erp.http, response)))

    @app.tool
    async def prepare(call: Call):
        """Sends nothing, so no connection keeps its context."""
        left.extend(map(weakref.ref, (erp.http, call)))

    agent = serve()
    gc.disable()
    exits.callback(gc.enable)
    await outcome(agent, call("visit"))
    await outcome(agent, call("prepare"))

    await until(lambda: [each() for each in left] == [None] * 4, timeout=5)


async def test_a_cookie_comes_back_within_its_call_and_in_no_other(app, office, serve):
    erp = app.service("erp", base_url=office.url)

    @app.tool
    async def visit():
        """Visit."""
        await erp.http.get("/login")
        await erp.http.get("/page")

    office.default, agent = lambda seen: reply(set_cookie="id=7"), serve()
    for _ in range(2):
        await outcome(agent, call("visit"))

    assert [each.headers.get("cookie") for each in office.seen] == [None, "id=7"] * 2


async def test_what_a_call_changes_on_its_client_stays_in_that_call(app, office, serve):
    erp, hooked, timeouts = app.service("erp", base_url=office.url), [], []

    async def hook(request):
        hooked.append(request.url.path)

    @app.tool
    async def visit():
        """Visit."""
        await erp.http.get("/first")
        timeouts.append(erp.http.timeout.read)
        erp.http.headers["x-tenant"], erp.http.timeout.read, erp.http.params = "acme", 7, {"tenant": "acme"}
        erp.http.event_hooks["request"].append(hook)
        await erp.http.get("/second")

    agent = serve()
    for _ in range(2):
        await outcome(agent, call("visit"))

    assert [each.headers.get("x-tenant") for each in office.seen] == [None, "acme"] * 2
    assert (hooked, timeouts[1]) == (["/second"] * 2, timeouts[0])
