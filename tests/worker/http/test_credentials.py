"""Each way to authenticate, and that no credential gets anywhere but into its request."""

import asyncio
import base64
import itertools
import logging
import time
from urllib.parse import parse_qs

import httpx
import pytest

from tests.support.backoffice import DROP, Backoffice, ask, ended, everything_stored, outcome, reply
from tests.support.waiting import until
from toolq import RunFailed
from toolq.auth import Basic, Bearer, Header, OAuth2, Token, env
from toolq_sandbox.model import HttpError, call
from toolq_sandbox.stack import Stack

SECRET = "s3cr3t/of+the=erp"


class QueryKey(httpx.Auth):
    def auth_flow(self, request):
        request.url = request.url.copy_set_param("key", SECRET)
        yield request


class BlockingOnly(httpx.Auth):
    def sync_auth_flow(self, request):
        request.headers["X-Signed"] = SECRET
        yield request


class MemoryStore:
    def __init__(self):
        self.tokens: dict[str, Token] = {}

    async def get(self, key: str) -> Token | None:
        return self.tokens.get(key)

    async def put(self, key: str, token: Token) -> None:
        self.tokens[key] = token


def declare(app, office, name="erp", **options):
    erp = app.service(name, base_url=office.url, breaker=False, **options)

    @app.tool(name=f"{name}_read", service=erp, effect="read", attempts=2)
    async def read():
        """Get."""
        return await erp.http.get("/x")

    @app.tool(name=f"{name}_write", service=erp, poll_interval=0.01)
    def write():
        """Post."""
        return erp.sync_http.post("/x")

    return erp


@pytest.fixture
def issuer():
    numbers = itertools.count(1)
    with Backoffice() as issuer:
        issuer.lifetime = 3600
        issuer.default = lambda seen: reply(
            body={"access_token": f"access-{next(numbers)}", "expires_in": issuer.lifetime}
        )
        yield issuer


def bearers(office):
    return [each.headers["Authorization"].removeprefix("Bearer ") for each in office.seen]


async def test_each_scheme_reaches_the_service(app, office, serve, monkeypatch):
    monkeypatch.setenv("ERP_TOKEN", " from-the-environment\n")
    login = f"Basic {base64.b64encode(b'me:pass').decode()}"
    schemes = [
        (Header("X-Key", SECRET), "X-Key", SECRET),
        (Bearer(env("ERP_TOKEN")), "Authorization", "Bearer from-the-environment"),
        (Bearer(lambda call: f"of-{call.tenant}"), "Authorization", "Bearer of-acme"),
        (lambda call: Header("X-Key", call.tenant), "X-Key", "acme"),
        (Basic("me", "pass"), "Authorization", login),
        (httpx.BasicAuth("me", "pass"), "Authorization", login),
        (BlockingOnly(), "X-Signed", SECRET),
    ]
    for number, (auth, _, _) in enumerate(schemes):
        declare(app, office, f"s{number}", auth=auth)
    agent = serve()
    for number, (_, header, expected) in enumerate(schemes):
        await ended(await ask(agent, call(f"s{number}_read"), call(f"s{number}_write"), tenant="acme"))
        assert [each.headers.get(header) for each in office.seen[2 * number :]] == [expected] * 2


async def test_an_auth_may_answer_a_challenge(app, office, serve):
    declare(app, office, auth=httpx.DigestAuth("me", SECRET))
    office.script = [reply(401, www_authenticate='Digest realm="erp", nonce="1", qop="auth"'), 422]
    record = await outcome(serve(), call("erp_write"))

    assert office.seen[1].headers["Authorization"].startswith('Digest username="me"')
    assert record.state == "failed"


@pytest.mark.parametrize("at_the_service", [True, False])
async def test_an_auths_own_login_is_not_taken_for_the_tools_write(
    app, office, issuer, serve, at_the_service
):
    class Login(httpx.Auth):
        def auth_flow(self, request):
            answer = yield httpx.Request("POST", f"{(office if at_the_service else issuer).url}/login")
            request.headers["X-Session"] = answer.json()["access_token"]
            yield request

    declare(app, office, auth=Login())
    office.default = lambda seen: issuer.default(seen) if seen.path == "/login" else 422
    record = await outcome(serve(), call("erp_write"))

    assert (record.state, office.seen[-1].headers["X-Session"]) == ("failed", "access-1")


async def test_an_auth_that_fails_after_the_write_does_not_repeat_it(app, office, serve):
    class Verifier(httpx.Auth):
        def auth_flow(self, request):
            (yield request).headers["X-Signature"]

    declare(app, office, auth=Verifier())
    assert ((await outcome(serve(), call("erp_write"))).state, office.lines) == ("unknown", ["POST /x"])


async def test_a_missing_credential_fails_the_call_at_once_and_tells_the_operator(app, office, serve, logs):
    declare(app, office, auth=Bearer(env("NO_SUCH_VARIABLE")))
    calls = await ended(await ask(serve(), call("erp_read"), call("erp_write")))

    assert [(each.state, each.attempts) for each in calls] == [("failed", 1)] * 2
    assert "credentials are missing" in calls[0].result
    assert "NO_SUCH_VARIABLE is not set" in str(logs)
    assert office.seen == []


@pytest.mark.parametrize("place", ["header", "body"])
async def test_the_token_request_follows_the_standard(app, office, issuer, serve, place):
    auth = OAuth2(issuer.url, "id", "a b", ["read", "pay"], {"audience": "erp"}, send_secret_in=place)
    declare(app, office, auth=auth)
    await outcome(serve(), call("erp_read"))

    form = {"grant_type": ["client_credentials"], "scope": ["read pay"], "audience": ["erp"]}
    sent = parse_qs(issuer.seen[0].body.decode()), issuer.seen[0].headers.get("Authorization")
    assert (
        sent
        == {
            "header": (form, f"Basic {base64.b64encode(b'id:a+b').decode()}"),
            "body": (form | {"client_id": ["id"], "client_secret": ["a b"]}, None),
        }[place]
    )


async def test_calls_queued_past_their_tokens_expiry_share_one_refresh(app, office, issuer, serve):
    store = MemoryStore()
    erp = declare(app, office, auth=OAuth2(issuer.url, "id", SECRET, store=store))
    agent, issuer.lifetime = serve(), 0.4
    await outcome(agent, call("erp_read"))
    await erp.pause()
    run, issuer.lifetime = await ask(agent, *[call("erp_read")] * 10), 3600
    await until(lambda: all(token.expires_at < time.time() for token in store.tokens.values()))
    await erp.resume()
    await ended(run)

    assert bearers(office) == ["access-1"] + ["access-2"] * 10


async def test_a_store_shares_a_token_between_workers(app, office, issuer, model, serve):
    declare(app, office, auth=OAuth2(issuer.url, "id", SECRET, store=MemoryStore()))
    agent = app.agent("agent", model="anthropic:scripted", tools=list(app.tools.values()))
    for _ in range(2):
        with Stack(app, model.environ):
            await outcome(agent, call("erp_read"))

    assert bearers(office) == ["access-1"] * 2


async def test_a_broken_store_fails_no_call(app, office, issuer, serve):
    store = MemoryStore()
    store.tokens = None
    declare(app, office, auth=OAuth2(issuer.url, "id", SECRET, store=store))
    assert (await outcome(serve(), call("erp_write"))).state == "succeeded"


async def test_a_revoked_token_is_replaced_once_for_all_calls(app, office, issuer, serve):
    declare(app, office, auth=OAuth2(issuer.url, "id", SECRET))
    office.default = lambda seen: 401 if seen.headers["Authorization"] == "Bearer access-1" else 200
    calls = await ended(await ask(serve(), *[call("erp_write")] * 10))

    assert ({each.state for each in calls}, len(issuer.seen)) == ({"succeeded"}, 2)


@pytest.mark.parametrize("tool", ["erp_read", "erp_write"])
async def test_a_persistent_401_ends_in_an_error(app, office, issuer, serve, tool):
    declare(app, office, auth=OAuth2(issuer.url, "id", SECRET))
    office.default = 401
    record = await outcome(serve(), call(tool))

    assert (record.state, bearers(office)) == ("failed", ["access-1", "access-2"])
    assert "401" in record.result


async def test_an_outage_of_the_token_endpoint_is_shared_and_outlasted(app, office, issuer, serve):
    asking = []
    declare(app, office, auth=OAuth2(issuer.url, "id", lambda call: asking.append(call.id) or SECRET))

    async def fail_when_all_wait(seen):
        await until(lambda: len(asking) >= 10)
        await asyncio.sleep(0)
        return 503

    issuer.script = [fail_when_all_wait]
    calls = await ended(await ask(serve(), *[call("erp_write")] * 10))

    assert ({(each.state, each.attempts) for each in calls}, len(issuer.seen)) == ({("succeeded", 1)}, 2)


async def test_refused_client_credentials_are_not_tried_again(app, office, issuer, serve):
    declare(app, office, auth=OAuth2(issuer.url, "id", SECRET))
    issuer.default = 401
    record = await outcome(serve(), call("erp_read"))

    assert (record.state, len(issuer.seen), office.seen) == ("failed", 1, [])


async def test_no_credential_is_stored_logged_or_shown(
    app, office, issuer, serve, model, redis_server, logs, caplog
):
    caplog.set_level(logging.INFO, "httpx")
    services = {
        "header": {"auth": Header("X-Key", f"Token {SECRET}")},
        "bearer": {"auth": Bearer(SECRET)},
        "basic": {"auth": Basic("me", SECRET)},
        "keyonly": {"auth": Basic(SECRET, "")},
        "oauth": {"auth": OAuth2(issuer.url, "id", SECRET)},
        "query": {"auth": QueryKey()},
        "static": {"headers": {"X-Api-Key": SECRET, "X-Shop": "s3cr3t0123456789abcdefgh"}},
    }
    for name, options in services.items():
        declare(app, office, name, **options)

    def echo(status):
        def answer(seen):
            login = seen.headers.get("Authorization", "").partition("Basic ")[2]
            body = [seen.target, dict(seen.headers), base64.b64decode(login).decode()]
            if status == 202 and seen.method == "POST":
                return reply(202, body, location=f"/job?n=1&{seen.target.partition('?')[2]}")
            return reply(200, {"status": "failed", "request": body}) if status == 202 else reply(status, body)

        return answer

    agent = serve()
    for office.default in (echo(200), echo(403), echo(500), echo(202), DROP):
        await ended(await ask(agent, *map(call, app.tools), context={"case": len(office.seen)}))
    model_key = model.environ["ANTHROPIC_API_KEY"]
    model.script(HttpError(401, body={"error": {"message": f"Bad key {model_key}"}}))
    with pytest.raises(RunFailed, match="Bad key"):
        await (await agent.start("Go")).result(timeout=30)

    prompts = repr([request.body for request in model.requests])
    everything = everything_stored(redis_server.client, app) + prompts + repr(logs) + caplog.text
    logins = {each.headers.get("Authorization", "s3cr3t").split()[-1] for each in office.seen}
    assert "[redacted]" in prompts
    assert "HTTP Request" in caplog.text
    assert [secret for secret in ("s3cr3t", model_key, *logins) if secret in everything] == []
    assert any(each.target.startswith("/job?n=1&key=s3cr3t") for each in office.seen)


async def test_a_guard_whose_credentials_cannot_be_fetched_for_a_while_denies_nothing(app, office, serve):
    asked = itertools.count()

    class Vault(httpx.Auth):
        def auth_flow(self, request):
            if 1 <= next(asked) <= 4:  # from the guard's second run, which is in the write's own attempt
                raise ConnectionError
            yield request

    erp = app.service("erp", base_url=office.url, auth=Vault())

    async def may_pay(arguments, call):
        (await erp.http.get("/roles")).raise_for_status()

    @app.tool(guard=may_pay, approval=lambda arguments, call: False)
    async def pay():
        """Pay."""
        await erp.http.post("/pay")

    record = await outcome(serve(), call("pay"))
    assert (record.state, len(office.seen)) == ("succeeded", 3), record.result
