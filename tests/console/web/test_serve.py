"""`serve`, as a process."""

import re
import signal
import socket
import sys

import pytest

from tests.support.fleet import Member
from tests.support.waiting import until
from tests.support.web import client_for
from toolq import ConfigurationError
from toolq_console.web import serve

PROGRAM = """
import sys, toolq, toolq_console.web
toolq_console.web.serve(toolq.App(sys.argv[1], redis_url=sys.argv[2]), port=0)
"""


async def test_it_prints_a_login_link_and_stops_cleanly_with_a_listener_attached(app, exits, tmp_path):
    run = await app.agent("agent", model="anthropic:x").start("Go")
    command = [sys.executable, "-c", PROGRAM, app.name, app.settings.redis_url]
    server = Member(command, {"TOOLQ_TOKENS": ""}, tmp_path / "log")
    exits.callback(server.kill)
    link = await until(lambda: re.search(r"(http://127.0.0.1:\d+)/login#token=(\S{32})\n", server.log), 60)

    async with client_for(link[1]) as client:
        assert (await client.get("/api/runs")).status_code == 401
        client.headers["authorization"] = f"Bearer {link[2]}"
        async with client.stream("GET", f"/api/runs/{run.id}/events") as response:
            server.signal(signal.SIGTERM)
            await response.aread()  # raises if the stream is cut off rather than ended
    await server.exited()
    assert "Traceback" not in server.log
    assert server.log.count(link[2]) == 1


def test_a_port_in_use_is_named(app):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(ConfigurationError, match=f"Cannot serve on 127.0.0.1:{port}"):
            serve(app, port=port)
