"""A service's client: what it sends, what it repeats, and what each failure does to a call."""

import asyncio
import email.utils
import gzip
import socket
import time
import tracemalloc

import httpx
import pytest
from aiohttp import web

from tests.support.backoffice import DROP, Backoffice, ask, ended, outcome, reply
from tests.support.files import JPEG
from tests.support.waiting import call_in
from toolq import Call, ConfigurationError, Image, Retry
from toolq.core import sizes
from toolq_sandbox.model import call

EFFECTS = ("read", "idempotent", "write")


def declare_senders(app, service, **options):
    """A tool for each effect, named after it, which makes the requests that it is given."""
    for effect in EFFECTS:

        @app.tool(name=effect, effect=effect, service=service, **{"attempts": 3, **options})
        async def send(methods: list[str], call: Call):
            """Send requests."""
            for method in methods:
                response = await service.http.request(method, "/x", headers={"Idempotency-Key": call.id})
                response.raise_for_status()
            return response


@pytest.fixture
def erp(app, office):
    return app.service("erp", base_url=office.url, breaker=False)


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


async def test_async_and_blocking_tools_share_one_declaration(app, office, serve):
    erp = app.service("erp", base_url=f"{office.url}/v2", headers={"X-Version": "2024-01-01"})

    @app.tool(service=erp)
    async def on_the_loop():
        """Post."""
        return (await erp.http.post("/a", json={"n": 1})).json()

    @app.tool(service=erp)
    def in_a_thread():
        """Post."""
        return erp.sync_http.post("/b", content=iter([b"in ", b"pieces"])).json()

    body = gzip.compress(b'{"version": "2024-01-01"}')
    office.default = lambda seen: reply(body=body, content_encoding="gzip")
    calls = await ended(await ask(serve(), call("on_the_loop"), call("in_a_thread")))

    assert [each.result for each in calls] == [{"version": "2024-01-01"}] * 2
    assert sorted((each.target, each.body, each.headers["X-Version"]) for each in office.seen) == [
        ("/v2/a", b'{"n":1}', "2024-01-01"),
        ("/v2/b", b"in pieces", "2024-01-01"),
    ]


async def test_each_tenant_has_its_own_address_and_no_cookie_passes_between_calls(app, office, serve):
    paths = {"acme": "a", "globex": "g"}
    erp = app.service("erp", base_url=lambda call: f"{office.url}/{paths[call.tenant]}")
    declare_senders(app, erp)
    office.default = lambda seen: reply(set_cookie="session=1; Path=/")
    agent = serve()
    calls = [await outcome(agent, call("write", methods=["POST"]), tenant=t) for t in (*paths, "unheard-of")]

    assert [(each.target, each.headers.get("Cookie")) for each in office.seen] == [
        ("/a/x", None),
        ("/g/x", None),
    ]
    assert calls[2].state == "failed"
    assert "no address" in calls[2].result


@pytest.mark.parametrize(
    "options",
    [
        {"base_url": "erp.example"},
        {"base_url": "https://"},
        {"base_url": "https://erp.example:port"},
        {"base_url": "https://me:hunter22@erp.example"},
        {"base_url": "https://erp.example?key=hunter22"},
        {"headers": {"X-Key": "hunter22\n"}},
        {"headers": {"X-Key": None}},
        {"auth": ("me", "hunter22")},
        {"rate": "often"},
        {"rate": "0/s"},
        {"concurrency": 0},
        {"per": "user"},
    ],
    ids=str,
)
async def test_a_wrong_declaration_is_refused_without_quoting_a_secret(app, options):
    with pytest.raises(ConfigurationError, match="erp") as refusal:
        app.service("erp", **options)
    assert "hunter22" not in str(refusal.value)


async def test_the_client_is_only_for_running_tools(erp):
    with pytest.raises(ConfigurationError, match="only inside a tool"):
        _ = erp.http


async def test_what_each_failure_does_to_each_effect(app, office, erp, serve):
    declare_senders(app, erp)
    agent, seen = serve(), {}
    for failure in (404, 408, 429, 500, DROP):
        for effect in EFFECTS:
            office.default, office.seen = failure, []
            made = call(effect, methods=["GET" if effect == "read" else "POST"])
            record = await outcome(agent, made, context={"case": str(failure)})  # so that none is a repeat
            seen.setdefault(failure, []).append((record.state, record.attempts, len(office.seen)))

    assert seen == {  # state, attempts and requests, for a read, an idempotent tool and a write
        404: [("failed", 1, 1), ("failed", 1, 1), ("failed", 1, 1)],
        408: [("failed", 3, 3), ("failed", 3, 3), ("failed", 1, 1)],
        429: [("failed", 3, 3), ("failed", 3, 3), ("failed", 1, 4)],
        500: [("failed", 3, 3), ("unknown", 3, 3), ("unknown", 1, 1)],
        DROP: [("failed", 3, 3), ("unknown", 3, 3), ("unknown", 1, 1)],
    }


async def test_no_connection_is_never_unknown(app, closed_port, serve):
    declare_senders(app, app.service("erp", base_url=closed_port, breaker=False))
    calls = await ended(await ask(serve(), *(call(effect, methods=["POST"]) for effect in EFFECTS)))

    assert [(each.state, each.attempts) for each in calls] == [("failed", 3), ("failed", 3), ("failed", 1)]
    assert all("could not be reached" in each.result for each in calls)


@pytest.mark.parametrize(("first", "state"), [("POST", "unknown"), ("GET", "failed")])
async def test_a_refusal_after_an_earlier_write_is_unknown(app, office, erp, serve, first, state):
    declare_senders(app, erp)
    office.script = [200, 422]
    assert (await outcome(serve(), call("write", methods=[first, "POST"]))).state == state


async def test_a_throttled_request_is_repeated_without_repeating_the_tool(app, office, erp, serve):
    declare_senders(app, erp)
    office.script = [200, 429, 429]
    record = await outcome(serve(), call("write", methods=["POST", "PUT"]))

    assert (record.state, record.attempts) == ("succeeded", 1)
    assert office.lines == ["POST /x", "PUT /x", "PUT /x", "PUT /x"]


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE", "GET"])
async def test_a_request_dropped_on_a_used_connection_is_not_sent_again(app, office, erp, serve, method):
    declare_senders(app, erp)
    office.script = [200, DROP]
    record = await outcome(serve(), call("write", methods=["GET", method]))

    assert (record.state, office.lines) == ("unknown", ["GET /x", f"{method} /x"])


async def stall(seen):
    await asyncio.Event().wait()


@pytest.mark.parametrize("mishap", [stall, DROP], ids=["stall", "drop"])
async def test_silence_after_a_write_is_unknown_unless_it_is_idempotent(app, office, serve, model, mishap):
    declare_senders(app, app.service("erp", base_url=office.url, timeout=0.5), attempts=10)
    agent, office.script = serve(), [mishap, mishap]
    write = await outcome(agent, call("write", methods=["POST"]))
    assert (write.state, len(office.seen)) == ("unknown", 1)
    assert "may have taken effect" in model.requests[-1].results[0].text

    idempotent = await outcome(agent, call("idempotent", methods=["POST"]))
    assert (idempotent.state, idempotent.attempts > 1) == ("succeeded", True)
    assert {each.headers["Idempotency-Key"] for each in office.seen[1:]} == {idempotent.id}


async def test_a_throttled_check_does_not_pass_for_proof_that_a_write_never_happened(app, office, erp, serve):
    async def look_up(args, call):
        if (await erp.http.get("/x")).raise_for_status().json() == {}:
            raise Retry

    declare_senders(app, erp, reconcile=look_up)
    office.script, office.default = [DROP], 429
    record = await outcome(serve(), call("write", methods=["POST"]))

    assert (record.state, office.lines.count("POST /x")) == ("unknown", 1)


async def test_more_than_a_hundred_requests_are_in_flight_at_once(app, office, erp, serve):
    declare_senders(app, erp)
    everyone = asyncio.Barrier(130)

    async def meet(seen):
        await everyone.wait()
        return 200

    office.default = meet
    calls = await ended(await ask(serve(), *[call("write", methods=["POST"])] * 130))
    assert {each.state for each in calls} == {"succeeded"}


@pytest.mark.parametrize("form", ["seconds", "date", "nonsense"])
async def test_throttled_reads_wait_in_the_store_and_none_returns_early(
    app, office, erp, serve, configure, form
):
    configure(backoff_seconds=0.2)
    declare_senders(app, erp)
    everyone, earliest, returned = asyncio.Barrier(20), {}, {}

    async def throttle(seen):
        key = seen.headers["Idempotency-Key"]
        if key in earliest:
            returned[key] = time.time()
            return 200
        await everyone.wait()
        now = time.time()
        earliest[key], header = {
            "seconds": (now + 1, "1"),
            "date": (int(now) + 2, email.utils.formatdate(int(now) + 2, usegmt=True)),
            "nonsense": (now + 0.1, "soon"),
        }[form]
        return reply(429, retry_after=header)

    office.default = throttle
    run = await ask(serve(), *[call("read", methods=["GET"])] * 20)
    calls = await ended(run)
    waits = [event for event in [each async for each in run.events()] if event.data.get("for") == "retry"]

    assert {(each.state, each.attempts) for each in calls} == {("succeeded", 2)}
    assert all(returned[key] >= earliest[key] - 0.002 for key in earliest)
    assert len(waits) == 20


async def test_retries_are_jittered(app, office, erp, serve, configure):
    configure(backoff_seconds=1000)
    declare_senders(app, erp)
    office.default = 429
    run = await ask(serve(), *[call("read", methods=["GET"])] * 10)
    calls = [await call_in(run, "waiting", position, "retry") for position in range(10)]

    assert len({each.wakes_at - each.waiting_since for each in calls}) > 5


async def test_the_client_never_leaves_its_own_host(app, office, erp, serve):
    with Backoffice() as other:

        @app.tool(service=erp)
        async def wander(url: str):
            """Fetch."""
            return await erp.http.get(url, follow_redirects=True)

        office.default = lambda seen: reply(302, location=other.url)
        calls = await ended(await ask(serve(), call("wander", url=other.url), call("wander", url="/away")))

    assert other.seen == []
    assert all(each.state == "failed" and "own host" in each.result for each in calls)


async def endless(seen, status=200):
    response = web.StreamResponse(status=status)
    await response.prepare(seen.http)
    while True:
        await response.write(b"x" * 2**16)


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(sizes, "MAX_RESULT_BYTES", 2**20)


@pytest.mark.usefixtures("small_limit")
async def test_an_endless_answer_is_given_up_at_the_limit(app, office, erp, serve):
    declare_senders(app, erp)
    agent, office.script = serve(), [endless, endless, lambda seen: endless(seen, 400)]
    read = await outcome(agent, call("read", methods=["GET"]))
    write = await outcome(agent, call("write", methods=["POST"]))
    refused = await outcome(agent, call("write", methods=["PUT"]))

    assert (read.state, read.attempts, write.state, refused.state) == ("failed", 1, "unknown", "failed")
    assert "over the limit of 1,048,576 bytes" in read.result
    assert len(refused.result) < 2100


@pytest.mark.usefixtures("small_limit")
async def test_a_small_answer_that_unpacks_to_a_huge_one_is_not_unpacked(app, office, erp, serve):
    declare_senders(app, erp)
    agent, packed = serve(), gzip.compress(bytes(2**27), 1)
    office.default = lambda seen: reply(body=packed, content_encoding="gzip")
    tracemalloc.start()
    try:
        record = await outcome(agent, call("read", methods=["GET"]))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert "over the limit" in record.result
    assert peak < 2**26


@pytest.mark.usefixtures("small_limit")
async def test_a_tool_can_stream_past_the_limit(app, office, erp, serve):
    @app.tool(service=erp)
    async def on_the_loop():
        """Download."""
        async with erp.http.stream("GET", "/file") as response:
            return sum([len(piece) async for piece in response.aiter_bytes()])

    @app.tool(service=erp)
    def in_a_thread():
        """Download."""
        with erp.sync_http.stream("GET", "/file") as response:
            return sum(map(len, response.iter_bytes()))

    office.default = lambda seen: reply(body=bytes(2**21))
    calls = await ended(await ask(serve(), call("on_the_loop"), call("in_a_thread")))
    assert [each.result for each in calls] == [2**21] * 2


async def test_a_returned_response_becomes_its_body(app, office, erp, serve):
    declare_senders(app, erp)
    cases = [
        (
            b'\xef\xbb\xbf{"a": 1.5e3, "b": 0.30000000000000004}',
            "application/json",
            {"a": 1500, "b": 0.1 + 0.2},
        ),
        (b"[12345678901234567.89, 1e999]", "application/json", ["12345678901234567.89", "1e999"]),
        ("Grüße".encode("latin-1"), "text/plain; charset=latin-1", "Grüße"),
        (b"", "text/plain", "The service answered 200 OK."),
        (JPEG, "application/octet-stream", [Image(JPEG, "image/jpeg")]),
        (b"No such picture", "image/png", "No such picture"),
        (b"PK\0\0", "application/zip", "The service answered with 4 bytes of application/zip, not text."),
    ]
    agent = serve()
    for body, content_type, expected in cases:
        office.script = [reply(body=body, content_type=content_type)]
        assert (await outcome(agent, call("read", methods=["GET"]))).result == expected


async def test_a_tool_that_retries_a_connect_error_does_not_repeat_a_request_that_arrived(
    app, office, erp, serve
):
    @app.tool(service=erp)
    async def pay():
        """Pay."""
        try:
            return await erp.http.post("/pay")
        except httpx.ConnectError:
            raise Retry from None

    office.script = [DROP]
    record = await outcome(serve(), call("pay"))

    assert (record.state, office.lines) == ("unknown", ["POST /pay"])
