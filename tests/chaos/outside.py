"""What a long run adds: an MCP server, a Celery worker and an OpenAPI spec as tools, and the HTTP API."""

import asyncio
import contextlib
import os
import secrets
import socket
import sys

import httpx

from tests.chaos import office, tasks
from tests.support.fleet import TOOLQ, Member
from tests.support.redis_server import RedisServer, free_port
from tests.support.waiting import until

CRM = "CHAOS_CRM"
MCP_TOOL = "crm_write"
_OPERATION = {
    "operationId": "write_by_spec",
    "parameters": [{"name": "op", "in": "query", "required": True, "schema": {"type": "string"}}],
    "responses": {"200": {"description": "Entered"}},
}
_SPEC = {
    "openapi": "3.1.0",
    "info": {"title": "Books", "version": "1"},
    "paths": {"/entries": {"post": _OPERATION}},
}


def declare(app):
    """Returns the MCP server, whose tools are not among the app's."""
    app.service("books", base_url=os.environ[office.VARIABLE]).openapi(_SPEC)
    app.tool(tasks.celery.tasks[tasks.write_by_task.name], pending_timeout=20, poll_interval=1)
    return app.mcp("crm", url=os.environ[CRM])


def _is_listening(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


class Outside:
    """Its processes are not among those that faults fall on."""

    def __init__(self, directory, exits):
        self._directory, self._exits = directory, exits
        self._crm_port, self._api_port, self._token = free_port(), free_port(), secrets.token_hex(24)
        broker = exits.enter_context(RedisServer(directory / "broker"))
        self.environ = {tasks.BROKER: broker.url, CRM: f"http://127.0.0.1:{self._crm_port}/mcp"}
        self._api = httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{self._api_port}",
            headers={"Authorization": f"Bearer {self._token}"},
            trust_env=False,
            timeout=90,
        )

    def _launch(self, name, *command, **environ):
        member = Member(command, os.environ | environ, self._directory / f"{name}.log")
        self._exits.callback(member.kill)

    async def start(self, target):
        self._launch("crm", sys.executable, "-m", "tests.chaos.crm", str(self._crm_port))
        alone = ("--pool=solo", "--without-gossip", "--without-mingle", "--without-heartbeat")
        self._launch("celery", sys.executable, "-m", "celery", "-A", tasks.__name__, "worker", *alone)
        tokens = f"bulk:start:{self._token}"
        self._launch("api", TOOLQ, "serve", target, "--port", str(self._api_port), TOOLQ_TOKENS=tokens)
        await until(lambda: _is_listening(self._crm_port) and _is_listening(self._api_port), 60)

    async def start_run(self, **request):
        """Asks again while it is refused for an outage, or gets no answer."""
        while True:
            with contextlib.suppress(httpx.TransportError):
                response = await self._api.post("/api/runs", json=request)
                if response.status_code != 503:
                    return response.raise_for_status()
            await asyncio.sleep(0.2)
