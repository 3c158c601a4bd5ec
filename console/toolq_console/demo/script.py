"""Plays the shop's model. The prompt's keywords choose the calls, whose real results make the answer."""

import json
import re

from toolq_sandbox.model import Reply, Request, Result, Turn, call

_THINKING_SECONDS = 0.2
_HELP = (
    'I follow a script. Ask "Where is order ORD-1042?", "Refund 4.50 of ORD-1042", '
    '"Refund 240 of ORD-2077" (which needs approval) or "What is the weather in Paris, Tokyo and Lima?"'
)
_ORDER = re.compile(r"ORD-\d+", re.IGNORECASE)


def respond(request: Request) -> Reply:
    if request.results:
        return _say(" ".join(map(_report, request.results)))
    prompt = request.prompt
    orders = [order.upper() for order in _ORDER.findall(" ".join(request.prompts))]
    amount = re.search(r"\d+(\.\d+)?", _ORDER.sub("", prompt))
    if weather := re.search(r"weather (?:like )?in ([^?.]+)", prompt, re.IGNORECASE):
        cities = filter(None, map(str.strip, re.split(r",|\band\b", weather[1])))
        calls = [call("get_weather", city=city) for city in cities]
    elif "refund" in prompt.lower():
        calls = [call("refund", order_id=orders[-1], amount=amount[0])] if orders and amount else []
    else:
        calls = [call("get_order", order_id=orders[-1])] if _ORDER.search(prompt) else []
    return Turn(calls=calls, delay=_THINKING_SECONDS) if calls else _say(_HELP)


def _say(answer: str) -> Turn:
    return Turn(f"(scripted) {answer}", delay=_THINKING_SECONDS)


def _report(result: Result) -> str:
    if result.is_error:
        return result.text
    if result.name == "get_weather":
        return f"{result.arguments['city']}: {result.text}."
    if not result.text.startswith("{"):  # a dry run, or what an operator typed
        return result.text
    data, order = json.loads(result.text), result.arguments["order_id"]
    if result.name == "refund":
        return f"I have refunded {data.get('refunded', result.arguments['amount'])} of order {order}."
    return f"Order {order} is {data['status']}: {' and '.join(data['items'])}, {data['total']} in all."
