"""A request that is refused before it leaves puts no write in doubt."""

import itertools

import httpx
import pytest

from tests.support.backoffice import ask, ended, outcome
from toolq_sandbox.model import call
from toolq_worker.http import pools


@pytest.fixture
def erp(app, office):
    return app.service("erp", base_url=office.url)


MALFORMED = [
    ({"headers": {"X-Note": "hush\r\nX-Admin: 1"}}, "its X-Note header has a line break"),
    ({"headers": {"X-Note": "hush\0"}}, "its X-Note header has a line break or another control"),
    ({"headers": {"X Note:": "hush"}}, "the name of one of its headers"),
    ({"headers": {"X-Note": "hush é"}}, "headers or body raised UnicodeEncodeError"),
    ({"headers": {"Content-Length": "9"}, "content": "hush"}, "not the length of its body"),
    ({"method": "PO ST"}, "its method"),
    ({"url": "/hush\n"}, "raised InvalidURL"),
    ({"json": object()}, "raised PydanticSerializationError"),
    ({"content": map(bytes.fromhex, itertools.repeat("hush"))}, "reading its body raised"),
    ({"timeout": "5"}, "its timeout is not a number"),
]


async def test_a_request_that_cannot_be_sent_fails_a_write_and_names_the_cause(app, office, erp, serve):
    login = {"url": office.url.replace("//", "//dana:hush@")}
    cases = [*MALFORMED, (login, "its URL has a login")]

    @app.tool
    async def send(case: int, after_a_write: bool = False):
        """Send."""
        if after_a_write:
            await erp.http.post("/x")
        await erp.http.request(**{"method": "POST", "url": "/x", **cases[case][0]})

    @app.tool
    def send_blocking(case: int):
        """Send."""
        erp.sync_http.request(**{"method": "POST", "url": "/x", **cases[case][0]})

    agent = serve()
    for tool in ("send", "send_blocking"):
        calls = await ended(await ask(agent, *(call(tool, case=case) for case in range(len(cases)))))
        for each, (_, cause) in zip(calls, cases, strict=True):
            assert (each.state, cause in each.result, "hush" in each.result) == ("failed", True, False), each
    assert not office.seen
    assert (await outcome(agent, call("send", case=3, after_a_write=True))).state == "unknown"


async def test_what_httpxs_own_pool_will_not_send_fails_a_write(app, office, erp, serve, monkeypatch):
    """A SOCKS proxy is reached through that pool, which is stricter than aiohttp."""
    monkeypatch.setattr(pools, "open_transport", lambda *_, **__: httpx.AsyncHTTPTransport())

    @app.tool
    async def send():
        """Send."""
        await erp.http.post("/x", headers={"X-Note": "hush "})

    record = await outcome(serve(), call("send"))
    assert (record.state, office.seen) == ("failed", [])
    assert "a header is not valid" in record.result and "hush" not in record.result
