"""Finds what is wrong with a request before it leaves. `runtime/wire.py` checks its characters."""

import httpx


def flaw_in(request: httpx.Request) -> str | None:
    """Of a request whose body has been read. It quotes no value, which may be a credential."""
    if request.url.userinfo:
        return "its URL has a login, which belongs in the service's auth="
    for name, value in request.headers.raw:
        if name.lower() == b"content-length" and value != b"%d" % len(request.content):
            return "its Content-Length header is not the length of its body"
    for seconds in request.extensions.get("timeout", {}).values():
        if not (seconds is None or isinstance(seconds, int | float)):
            return "its timeout is not a number"
    return None
