"""A model's own address and credentials."""

import asyncio
import threading

import httpx
import pytest

from tests.support.models import answer, at, everything_stored
from tests.support.redis_server import free_port
from tests.support.stand_ins import Recorder
from tests.support.waiting import until
from toolq import App, ConfigurationError, Price, RunFailed
from toolq.auth import Basic, Bearer, Header, OAuth2, env
from toolq_orchestrator import Orchestrator
from toolq_sandbox.model import HttpError, Turn, call
from toolq_sandbox.stack import Stack


async def test_a_model_has_its_own_address_key_headers_and_fields(app, start, model, other, api):
    other.script("Mine")
    own = at(app, other, api, headers={"x-team": "a"}, extra={"metadata": {"user_id": "7"}})
    assert await answer(start(model=own, headers={"x-agent": "b"})) == "Mine"

    (sent,) = other.requests
    headers = [sent.headers[name] for name in ("authorization", "x-team", "x-agent")]
    assert (headers, sent.body["metadata"], model.requests) == (
        ["Bearer own-key", "a", "b"],
        {"user_id": "7"},
        [],
    )


@pytest.mark.parametrize("prefix", ["anthropic", "openai", "gemini", "azure", "bedrock", "vertex"])
async def test_no_key_of_a_vendors_goes_to_a_models_own_address(app, exits, prefix):
    keys = ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENAI_ORG_ID", "GEMINI_API_KEY", "AZURE_OPENAI_API_KEY"]
    environ = dict.fromkeys([*keys, "AWS_BEARER_TOKEN_BEDROCK"], "vendors-key")
    environ |= dict.fromkeys(["ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS"], "x-key: vendors-key")
    server = exits.enter_context(Recorder(lambda request: (401, {})))
    agent = app.agent("agent", model=app.model(f"{prefix}:m", base_url=server.url))
    exits.enter_context(Stack(app, environ))

    with pytest.raises(RunFailed, match="Check the model's auth"):
        await answer(agent)
    (sent,) = server.requests
    assert "authorization" not in sent.headers and "vendors-key" not in str(sent.headers)


async def test_a_history_that_is_brought_in_goes_to_it_unconverted(app, start, other):
    other.script("Hello")
    history = [{"role": "user", "content": "Hi", "name": "al"}, {"role": "assistant", "content": "Yes?"}] * 2
    await answer(start(model=at(app, other, "openai-chat")), history=history, conversation="c")
    assert other.requests[0].body["messages"][:4] == history


async def test_each_tenant_has_its_own_server_and_key_and_neither_is_kept(
    app, start, model, other, redis_server, logs
):
    servers = {"acme": model, "zeta": other}
    app.tool(lambda: "pong", name="ping", description="Ping.")
    keys, threads = iter(f"sk-recognisable-{number}" for number in range(9)), []

    def key(call):
        threads.append(threading.current_thread().name)
        return f"{next(keys)}-{call.context['user']}"

    agent = start(
        model=app.model("anthropic:m", base_url=lambda call: servers[call.tenant].url, auth=Bearer(key))
    )
    model.script(call("ping"), "For acme")
    other.script(HttpError(401, body={"error": {"message": "Bad key sk-recognisable-2-bo"}}))

    assert await answer(agent, tenant="acme", context={"user": "al"}) == "For acme"
    with pytest.raises(RunFailed, match=r"Bad key \[redacted\]"):
        await answer(agent, tenant="zeta", context={"user": "bo"})

    sent = [request.headers["authorization"] for request in (*model.requests, *other.requests)]
    assert sent == [f"Bearer sk-recognisable-{end}" for end in ("0-al", "1-al", "2-bo")]
    assert all(name.startswith("toolq-credentials") for name in threads)
    kept = everything_stored(redis_server.client, app) + str(logs)
    assert "recognisable" not in kept and other.url.removeprefix("http://") not in kept


@pytest.mark.slow
async def test_one_tenants_outage_holds_up_no_other_and_its_address_is_not_kept(
    app, start, other, redis_server
):
    urls = {"down": f"http://127.0.0.1:{free_port()}", "up": other.url}
    agent = start(model=at(app, other, base_url=lambda call: urls[call.tenant]))
    runs = [await agent.start("Go", tenant="down") for _ in range(7)]

    async def is_shut():
        return any(limit.is_stopped and limit.waiting >= 6 for limit in (await app.status()).limits)

    await until(is_shut)
    other.respond(lambda _: "Fine")
    assert await answer(agent, tenant="up") == "Fine"
    assert urls["down"].removeprefix("http://") not in everything_stored(redis_server.client, app)

    urls["down"] = other.url
    assert {(await run.result(timeout=30)).text for run in runs} == {"Fine"}


class Challenged(httpx.Auth):
    def auth_flow(self, request):
        refusal = yield request
        request.headers["authorization"] = refusal.json()["challenge"]
        yield request


@pytest.mark.parametrize(
    ("auth", "header", "value"),
    [
        (Header("x-api-key", env("OWN_KEY")), "x-api-key", "from-env"),
        (lambda call: Basic("al", call.tenant), "authorization", "Basic YWw6YWNtZQ=="),
        (Challenged(), "authorization", "open sesame"),
    ],
    ids=["header", "function", "httpx"],
)
async def test_every_kind_of_auth_serves(app, start, model, exits, monkeypatch, auth, header, value):
    monkeypatch.setenv("OWN_KEY", "from-env")
    refusal = 401, {"challenge": "open sesame"}
    server = Recorder(lambda request: model if request.headers.get(header) == value else refusal)
    assert (
        await answer(start("In", model=at(app, exits.enter_context(server), auth=auth)), tenant="acme")
        == "In"
    )


async def test_a_token_is_shared_and_renewed_when_it_is_refused(app, start, other, exits):
    issuer = exits.enter_context(Recorder(lambda _: (200, {"access_token": f"token-{len(issuer.requests)}"})))
    agent = start(model=at(app, other, auth=OAuth2(issuer.url, "id", "secret")))
    other.script("One", "Two", HttpError(401), "Three")

    assert [await answer(agent) for _ in range(3)] == ["One", "Two", "Three"]
    assert [request.headers["authorization"][-1] for request in other.requests] == ["1", "1", "1", "2"]


@pytest.mark.parametrize(
    ("options", "reason", "words"),
    [
        ({"auth": Bearer(env("UNSET_KEY"))}, "configuration", "UNSET_KEY is not set"),
        ({"base_url": lambda call: "gpu-1"}, "configuration", "must look like https://"),
        ({"auth": Bearer(lambda call: {}["sk-secret"])}, "model_error", r"anthropic:own raised KeyError\."),
    ],
)
async def test_what_cannot_be_resolved_fails_the_run_in_a_sentence(
    app, start, other, configure, options, reason, words
):
    configure(model_attempts=2)
    with pytest.raises(RunFailed, match=words) as failed:
        await answer(start(model=at(app, other, **options)))
    assert (failed.value.reason, other.requests) == (reason, [])


@pytest.mark.slow
async def test_an_outage_of_a_vault_is_waited_out_and_shuts_no_model(app, configure, start, model, other):
    configure(model_attempts=1)
    keys = []

    async def from_the_vault(call):
        if not keys:
            raise ConnectionRefusedError
        return keys[0]

    agent = start(model=at(app, other, auth=Bearer(from_the_vault)))
    runs = [await agent.start("Go") for _ in range(6)]

    async def all_say_why():
        return all(["ConnectionRefusedError" in ((await run.record()).stalled or "") for run in runs])

    await until(all_say_why)
    assert not any(limit.is_stopped for limit in (await app.status()).limits)
    other.respond(lambda _: "In")
    keys.append("key")
    assert {(await run.result(timeout=30)).text for run in runs} == {"In"}


async def test_a_header_may_depend_on_the_call_and_the_vendors_key_still_goes(
    app, start, model, redis_server
):
    headers = {"x-team": lambda call: f"recognisable-{call.tenant}-{call.context['user']}", "x-app": "shop"}
    agent = start(model=app.model("anthropic:m", headers=headers))
    model.respond(lambda _: "Fine")  # but not to a request with no key
    for tenant in ("acme", "zeta"):
        await answer(agent, tenant=tenant, context={"user": "al"})

    sent = [(each.headers["x-team"], each.headers["x-app"]) for each in model.requests]
    assert sent == [(f"recognisable-{tenant}-al", "shop") for tenant in ("acme", "zeta")]
    assert "recognisable" not in everything_stored(redis_server.client, app)


@pytest.mark.parametrize(
    ("of_model", "of_agent"),
    [
        ({"auth": Bearer("s3cret-key")}, {"headers": {"x-team": "a"}}),
        ({"headers": {"x-gateway": "Bearer s3cret-key"}}, {}),
        ({"headers": {"x-gateway": lambda call: "Bearer s3cret-key"}}, {}),
        ({}, {"headers": {"x-gateway": "Bearer s3cret-key"}}),
        ({"auth": Bearer("own-key"), "extra": {"api_key": "s3cret-key"}}, {}),
        ({}, {"extra": {"mcp_servers": [{"name": "crm", "authorization_token": "s3cret-key"}]}}),
    ],
)
async def test_a_key_that_the_server_echoes_is_not_kept(app, start, redis_server, of_model, of_agent):
    echo = HttpError(401, body={"error": {"message": "No such key: s3cret-key"}})
    agent = start(echo, model=app.model("anthropic:m", **of_model), **of_agent)

    with pytest.raises(RunFailed, match=r"No such key: \[redacted\]"):
        await answer(agent)
    assert "s3cret-key" not in everything_stored(redis_server.client, app)


@pytest.mark.parametrize(
    "reply",
    [
        HttpError(400, body={"error": {"message": "The prompt is too long: My diagnosis"}}),
        Turn("I will not discuss it: My diagnosis", stop="refusal"),
    ],
)
async def test_what_a_model_quotes_of_a_prompt_goes_to_the_record_and_not_to_the_log(start, logs, reply):
    with pytest.raises(RunFailed, match="My diagnosis"):
        await answer(start(reply, api="openai-chat"), "My diagnosis")
    assert "A run failed" in str(logs) and "My diagnosis" not in str(logs)


@pytest.mark.parametrize(
    ("own", "options"),
    [
        ({"headers": {"x-tenant": lambda call: call.tenant}}, {}),
        ({"extra": {"metadata": {"user_id": "7"}}}, {}),
        ({"price": Price(input=1, output=1)}, {"max_cost": 1}),
    ],
)
async def test_a_model_that_is_gone_is_not_asked_without_its_headers_fields_or_price(
    app, configure, model, exits, own, options
):
    configure(model_attempts=1)
    run = await app.agent("agent", model=app.model("anthropic:old", **own), **options).start("Go", tenant="a")
    deployed = App(app.name, **app.settings.model_dump())
    deployed.agent("agent", model=deployed.model("anthropic:new", **own), **options)
    model.script("Done")
    exits.enter_context(Stack(deployed, model.environ))

    assert (await run.result(timeout=30)).text == "Done"
    assert [request.body["model"] for request in model.requests] == ["new"]


async def test_a_sub_agents_model_has_its_parents_tenant_and_context(app, start, other):
    key = Bearer(lambda call: f"{call.tenant}-{call.context['user']}")
    tool = app.agent("child", model=at(app, other, auth=key)).as_tool("Helps.")
    other.script("Helped")
    boss = start(call("child", prompt="Help"), "Done", tools=[tool])

    await answer(boss, tenant="acme", context={"user": "al"})
    assert other.requests[0].headers["authorization"] == "Bearer acme-al"


async def test_two_servers_with_a_model_of_one_name_have_their_own_limits(app, start, model, other):
    held = app.agent("held", model=at(app, model, rate="1/h"))
    free = start(model=at(app, other, rate="100/s", concurrency=1))
    in_flight = []

    async def slowly(request):
        in_flight.append(request)
        await asyncio.sleep(0.01)
        in_flight.pop()
        return str(len(in_flight))

    model.script("First")
    other.respond(slowly)
    await answer(held)
    second = await held.start("Go")

    assert await asyncio.gather(*(answer(free) for _ in range(4))) == ["0"] * 4

    async def waits_for_the_rate():
        return (waiting := (await second.record()).waiting) and waiting.reason == "rate"

    await until(waits_for_the_rate)
    assert len(model.requests) == 1


async def test_a_run_whose_model_is_gone_goes_to_its_successor_and_never_to_the_vendor(
    app, configure, model, other, exits
):
    configure(model_attempts=3)
    run = await app.agent("agent", model=at(app, other, name="old")).start("Go")
    deployed = App(app.name, **app.settings.model_dump())
    ping = deployed.tool(lambda: "pong", name="ping", description="Ping.")
    deployed.agent("agent", model=at(deployed, other, "openai", name="new"), tools=[ping])
    other.script(call("ping"), "Done")
    exits.enter_context(Stack(deployed, model.environ))

    assert (await run.result(timeout=30)).text == "Done"
    assert ([request.body["model"] for request in other.requests], model.requests) == (["new"] * 2, [])
    assert [event.type async for event in run.events()].count("turn.failed") == 2


@pytest.mark.slow
def test_the_fixture_stands_in_for_every_model(toolq):
    app = App("shop")
    own = app.model("openai-chat:qwen", base_url=lambda call: 1 / 0, auth=Bearer(env("UNSET_KEY")))
    names = ["bedrock:anthropic.claude-x", "vertex:claude-x", "azure:mine", "gemini:gemini-3"]
    agent = app.agent("agent", model=[own, *names])
    sandbox = toolq(app, *[HttpError(503)] * 4, "Last")

    assert asyncio.run(answer(agent)) == "Last"
    formats = [request.format for request in sandbox.model.requests]
    assert formats == ["openai-chat", "anthropic", "anthropic", "openai", "openai-chat"]


def test_an_orchestrator_needs_no_vendors_key_for_a_model_with_its_own(other, logs):
    app = App("shop")
    app.agent("agent", model=["gemini:gemini-3", at(app, other)])
    Orchestrator(app, environ={}).check_keys()
    assert ["GEMINI_API_KEY is not set" in line["event"] for line in logs] == [True]


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda app: app.model("openai:m", base_url="https://me:sk-secret@h/v1"), "cannot have a login"),
        (lambda app: app.model("openai:m", auth="sk-secret"), "must be from toolq.auth"),
        (lambda app: app.model("openai:m", headers={"x": "sk-secret\n"}), "one line"),
        (lambda app: app.model("openai:m", api="anthropic"), "leave out api="),
        (lambda app: app.model("azure:m", api="gemini"), "openai-chat"),
        (lambda app: app.agent("a", model=[]), "or a list of those"),
        (lambda app: app.agent("a", model=["openai:a", "openai:b"], headers={"x": "y"}), "to each"),
        (
            lambda app: app.agent("a", model=["openai:a", app.model("openai:b", extra={"stream": 0})]),
            "Remove",
        ),
    ],
)
def test_a_mistake_is_refused_where_it_is_declared(declare, words):
    with pytest.raises(ConfigurationError, match=words) as refused:
        declare(App("shop"))
    assert "sk-secret" not in str(refused.value)
