"""The official SDKs are the judges of whether the scripted model speaks each API."""

import asyncio
import json
import threading
from dataclasses import dataclass

import anthropic
import httpx
import openai
import pytest

from toolq.errors import ConfigurationError
from toolq_sandbox.model import HttpError, ScriptedCall, ScriptedModel, Turn, Usage, call, say

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
SDK_ERRORS = (anthropic.APIStatusError, openai.APIStatusError)


@dataclass
class Seen:
    text: str
    calls: list
    stop: str
    usage: tuple
    model: str
    echo: list


class MessagesClient:
    format, path = "anthropic", "/v1/messages"

    def __init__(self, environ):
        self.sdk = anthropic.Anthropic(
            base_url=environ["ANTHROPIC_BASE_URL"], api_key=environ["ANTHROPIC_API_KEY"], max_retries=0
        )

    def ask(self, history, stream=False):
        tools = [{"name": "weather", "input_schema": SCHEMA}]
        options = {"model": "m", "max_tokens": 99, "system": "Be brief.", "tools": tools, "messages": history}
        if stream:
            with self.sdk.messages.stream(**options) as events:
                reply = events.get_final_message()
        else:
            reply = self.sdk.messages.create(**options)
            anthropic.types.Message.model_validate(reply.to_dict())
        used = reply.usage
        total = used.input_tokens + used.cache_read_input_tokens + used.cache_creation_input_tokens
        return Seen(
            "".join(block.text for block in reply.content if block.type == "text"),
            [(block.id, block.name, block.input) for block in reply.content if block.type == "tool_use"],
            reply.stop_reason,
            (total, used.output_tokens, used.cache_read_input_tokens),
            reply.model,
            [{"role": "assistant", "content": [block.to_dict() for block in reply.content]}],
        )

    def results(self, texts):
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in texts.items()]
        return [{"role": "user", "content": blocks}]


class ChatClient:
    format, path = "openai-chat", "/v1/chat/completions"

    def __init__(self, environ):
        self.sdk = openai.OpenAI(
            base_url=environ["OPENAI_BASE_URL"], api_key=environ["OPENAI_API_KEY"], max_retries=0
        )

    def ask(self, history, stream=False):
        options = {
            "model": "m",
            "tools": [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}],
            "messages": [{"role": "system", "content": "Be brief."}, *history],
        }
        if stream:
            with self.sdk.chat.completions.stream(
                **options, stream_options={"include_usage": True}
            ) as events:
                reply = events.until_done().current_completion_snapshot
        else:
            reply = self.sdk.chat.completions.create(**options)
            openai.types.chat.ChatCompletion.model_validate(reply.to_dict())
        message, used = reply.choices[0].message, reply.usage
        return Seen(
            message.content or "",
            [(c.id, c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or ()],
            message.refusal or reply.choices[0].finish_reason,
            (used.prompt_tokens, used.completion_tokens, used.prompt_tokens_details.cached_tokens),
            reply.model,
            [message.to_dict()],
        )

    def results(self, texts):
        return [{"role": "tool", "tool_call_id": id, "content": text} for id, text in texts.items()]


class ResponsesClient(ChatClient):
    format, path = "openai", "/v1/responses"

    def ask(self, history, stream=False):
        tools = [{"type": "function", "name": "weather", "parameters": SCHEMA, "strict": False}]
        options = {
            "model": "m",
            "instructions": "Be brief.",
            "tools": tools,
            "input": history,
            "store": False,
        }
        if stream:
            with self.sdk.responses.stream(**options) as events:
                reply = list(events)[-1].response
        else:
            reply = self.sdk.responses.create(**options)
            openai.types.responses.Response.model_validate(reply.to_dict())
        parts = [part for item in reply.output if item.type == "message" for part in item.content]
        refusal = "".join(part.refusal for part in parts if part.type == "refusal")
        used = reply.usage
        return Seen(
            reply.output_text,
            [(i.call_id, i.name, json.loads(i.arguments)) for i in reply.output if i.type == "function_call"],
            refusal or (reply.incomplete_details.reason if reply.incomplete_details else reply.status),
            (used.input_tokens, used.output_tokens, used.input_tokens_details.cached_tokens),
            reply.model,
            [item.to_dict(warnings=False) for item in reply.output],
        )

    def results(self, texts):
        return [{"type": "function_call_output", "call_id": id, "output": text} for id, text in texts.items()]


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture(scope="module")
def server():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def model(server):
    server.reset()
    return server


@pytest.fixture(scope="module", params=[MessagesClient, ChatClient, ResponsesClient])
def client(request, server):
    client = request.param(server.environ)
    with client.sdk:
        yield client


@pytest.fixture(scope="module")
def http(server):
    headers = {"authorization": "Bearer key", "anthropic-version": "2023-06-01"}
    with httpx.Client(base_url=server.url, headers=headers, trust_env=False) as http:
        yield http


def plain_body(stream):
    return {"model": "m", "max_tokens": 9, "stream": stream, "messages": [user("Hi")], "input": "Hi"}


@pytest.mark.parametrize("stream", [False, True])
def test_an_sdk_holds_a_conversation_with_parallel_calls_and_reasoning(model, client, stream):
    calls = [call("weather", city="Zürich"), call("weather", city="東京")]
    model.script(
        Turn("Let me look.", calls, thinking=True, usage=Usage(100, 20, 30, 10)),
        lambda request: " and ".join(f"{r.arguments['city']}: {r.text}" for r in request.results),
        say("Bye."),
    )
    history = [user("Weather?")]
    first = client.ask(history, stream)
    assert (first.text, first.usage, first.model) == ("Let me look.", (100, 20, 30), "scripted-model")
    assert [made[1:] for made in first.calls] == [
        ("weather", {"city": "Zürich"}),
        ("weather", {"city": "東京"}),
    ]

    history += first.echo + client.results({first.calls[0][0]: "rain", first.calls[1][0]: "sun"})
    second = client.ask(history, stream)
    assert second.text == "Zürich: rain and 東京: sun"

    assert client.ask([*history, *second.echo, user("Thanks")], stream).text == "Bye."
    assert [(r.prompt, r.turn, len(r.results), len(r.all_results)) for r in model.requests] == [
        ("Weather?", 0, 0, 0),
        ("Weather?", 1, 2, 2),
        ("Thanks", 0, 0, 2),
    ]
    last = model.requests[-1]
    assert (last.format, last.system, last.tools) == (client.format, "Be brief.", ["weather"])
    assert last.prompts == ["Weather?", "Thanks"]
    assert model.violations == []


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("turn", "reasons"),
    [
        (Turn("Hi"), ("end_turn", "stop", "completed")),
        (Turn(calls=[call("weather")]), ("tool_use", "tool_calls", "completed")),
        (Turn("Hi", [call("weather")], stop="max_tokens"), ("max_tokens", "length", "max_output_tokens")),
        (Turn("No.", stop="refusal"), ("refusal", "No.", "No.")),
        (Turn(stop="refusal"), ("refusal", "content_filter", "content_filter")),
    ],
)
def test_stop_reasons_are_in_each_vendors_words(model, client, stream, turn, reasons):
    model.script(turn)
    expected = dict(zip(("anthropic", "openai-chat", "openai"), reasons, strict=True))
    assert client.ask([user("Hi")], stream).stop == expected[client.format]


def test_a_full_context_is_a_stop_reason_or_an_error_as_the_vendor_has_it(model, client):
    model.script(Turn("Hi", stop="context_full"))
    if client.format == "anthropic":
        assert client.ask([user("Hi")]).stop == "model_context_window_exceeded"
    else:
        with pytest.raises(openai.BadRequestError) as caught:
            client.ask([user("Hi")])
        assert caught.value.code == "context_length_exceeded"


def test_an_unknown_stop_reason_a_raw_id_and_broken_arguments_go_out_as_written(model, client, http):
    model.script(Turn(calls=[ScriptedCall("weather", "{oops", id="call_0")], stop="novel"))
    text = http.post(client.path, json=plain_body(stream=False)).text
    assert all(f'"{written}"' in text for written in ("{oops", "call_0", "novel"))


def test_http_errors_reach_the_sdk_with_their_headers(model, client):
    model.script(HttpError(429, {"retry-after": "3"}), HttpError(502, body="<html>Bad gateway</html>"))
    with pytest.raises((anthropic.RateLimitError, openai.RateLimitError)) as caught:
        client.ask([user("Hi")])
    assert caught.value.response.headers["retry-after"] == "3"
    assert "rate_limit" in caught.value.response.text
    with pytest.raises(SDK_ERRORS) as caught:
        client.ask([user("Hi")])
    assert (caught.value.status_code, caught.value.response.text) == (502, "<html>Bad gateway</html>")


@pytest.mark.parametrize("stream", [False, True])
def test_a_cut_reply_drops_the_connection_before_the_stop_reason(model, client, http, stream):
    model.script(Turn("Hello", [call("weather", city="Oslo")], cut=True))
    received = []
    with (
        http.stream("POST", client.path, json=plain_body(stream)) as response,
        pytest.raises(httpx.RemoteProtocolError),
    ):
        for chunk in response.iter_text():
            received.append(chunk)
    text = "".join(received)
    assert not stream or "weather" in text
    assert not any(end in text for end in ("message_delta", '"finish_reason":"', "response.completed"))


@pytest.mark.parametrize("error_after", [0, 3, 1000])
def test_an_error_event_ends_a_stream_that_began_with_200(model, client, http, error_after):
    model.script(Turn("Hello there", error_after=error_after))
    response = http.post(client.path, json=plain_body(stream=True))
    events = [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: ")]
    assert response.status_code == 200
    assert "error" in events[-1] or events[-1]["type"] == "error"
    assert len(events) == error_after + 1 or error_after == 1000


def test_a_gate_holds_the_stream_after_its_text_while_others_are_served(model, client, http):
    gate = threading.Event()
    model.script(Turn("abc§", [call("weather")], gate=gate), "Meanwhile")
    with http.stream("POST", client.path, json=plain_body(stream=True)) as response:
        chunks, before = response.iter_text(), ""
        while "§" not in before:
            before += next(chunks)
        assert client.ask([user("Hi")]).text == "Meanwhile"
        gate.set()
        assert "weather" not in before
        assert "weather" in "".join(chunks)


def test_the_queue_comes_first_then_the_function_and_with_neither_it_says_so(model, client):
    async def echo(request):
        await asyncio.sleep(0)
        return request.prompt.upper()

    model.respond(echo)
    model.script("queued")
    assert [client.ask([user("hi")]).text for _ in range(3)] == ["queued", "HI", "HI"]
    model.respond(None)
    with pytest.raises(SDK_ERRORS, match="script ran out") as caught:
        client.ask([user("hi")])
    assert caught.value.status_code == 400


def test_a_mistake_in_the_script_is_reported_and_not_retryable(model, client):
    model.script(lambda request: request.results[0].text)
    with pytest.raises(SDK_ERRORS) as caught:
        client.ask([user("Hi")])
    assert caught.value.status_code == 400
    assert "The script raised IndexError" in model.violations[0]
    with pytest.raises(TypeError, match="A reply is"):
        model.script({"text": "Hi"})


def test_health_says_that_it_is_scripted(http):
    assert http.get("/health").json()["scripted"] is True


def test_it_stops_with_a_reply_held_and_restarts_on_its_port_without_recording(http):
    with ScriptedModel(lambda request: "Hi", record=False) as model:
        url = model.url + "/v1/responses"
        model.script(Turn("Held", gate=threading.Event()))
        with http.stream("POST", url, json=plain_body(stream=True)) as response:
            model.stop()
            with pytest.raises(httpx.TransportError):
                response.read()
        model.start()
        assert http.post(url, json=plain_body(stream=False)).status_code == 200
        assert model.requests == []


def test_a_port_in_use_is_a_clear_error(server):
    with pytest.raises(ConfigurationError, match=f"cannot listen on 127.0.0.1:{server.port}"):
        ScriptedModel(port=server.port).start()
