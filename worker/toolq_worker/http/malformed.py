"""Finds what is wrong with a request before a byte of it leaves, so that it puts no write in doubt."""

import re

import httpx

from toolq.core.checks import TOKEN

_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


def flaw_in(request: httpx.Request) -> str | None:
    """Of a request whose body has been read. It quotes no value, which may be a credential."""
    if not TOKEN.fullmatch(request.method.encode(errors="replace")):
        return "its method is not one word"
    if request.url.userinfo:
        return "its URL has a login, which belongs in the service's auth="
    for name, value in request.headers.raw:
        if not TOKEN.fullmatch(name):
            return "the name of one of its headers is empty or has an illegal character"
        if _CONTROL.search(value):
            return f"its {name.decode()} header has a line break or another control character"
        if name.lower() == b"content-length" and value != b"%d" % len(request.content):
            return "its Content-Length header is not the length of its body"
    for seconds in request.extensions.get("timeout", {}).values():
        if not (seconds is None or isinstance(seconds, int | float)):
            return "its timeout is not a number"
    return None
