"""Puts the routes together, and serves them."""

import os
import re
import secrets
import socket
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from toolq import App, ConfigurationError
from toolq.core.checks import check_function
from toolq.runtime.tuning import tune_process
from toolq_console.web import (
    actions,
    api,
    api_deleting,
    api_inbox,
    deciding,
    inbox,
    mcp_endpoint,
    monitoring,
    pages,
    signing_in,
    usage,
    webhooks,
)
from toolq_console.web.access import Access
from toolq_console.web.context import Console
from toolq_console.web.guard import Guard, host_name
from toolq_console.web.identity import Authorize, Identity
from toolq_console.web.principals import approver_roles
from toolq_console.web.problems import handle_errors

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_EVERY_ADDRESS = ("0.0.0.0", "::", "")
_BODY_BYTES = 64 * 2**10  # routes that take a prompt or a result allow more
_SHUTDOWN_SECONDS = 5


def _read_hosts(given: Iterable[str] | None) -> set[str]:
    given = os.environ.get("TOOLQ_ALLOWED_HOSTS", "") if given is None else given
    hosts = set(_LOOPBACK)
    for host in filter(None, map(str.strip, given.split(",") if isinstance(given, str) else given)):
        if not (name := host_name(host)):
            raise ConfigurationError(
                f"TOOLQ_ALLOWED_HOSTS takes names like ops.example.com, with no scheme or *, not {host!r}."
            )
        hosts.add(name)
    return hosts


def _console(app: App, tokens: str | None, hosts: set[str], authorize: Authorize | None = None) -> Console:
    tokens = os.environ.get("TOOLQ_TOKENS", "") if tokens is None else tokens
    # `toolq dev` sets this one, so that a browser stays signed in across its reloads.
    fallback = None if authorize else os.environ.get("TOOLQ_DEV_TOKEN") or secrets.token_urlsafe(24)
    access = Access(tokens, approver_roles(app), fallback)
    return Console(app, Identity(app, access, authorize), frozenset(hosts))


def _assemble(console: Console, prefix: str = "") -> FastAPI:
    web = FastAPI(
        title=f"toolq: {console.app.name}",
        version=version("toolq"),
        root_path=prefix,
        docs_url=None,  # both pages load scripts from other hosts
        redoc_url=None,
        redirect_slashes=False,
        max_body_size=_BODY_BYTES,
        generate_unique_id_function=lambda route: route.name,
        # A request's span continues the caller's trace. It holds the path: for a webhook, a credential.
        telemetry={
            "logs": False,
            "operation_spans": False,
            "exclude": lambda scope: "/api/" not in scope["path"] or "/webhooks/" in scope["path"],
        },
    )
    web.state.console = console
    if console.app.exposed:  # so that a missing extra stops the start, and no request waits for the import
        mcp_endpoint.server_of(web)
    web.add_middleware(Guard, console=console)
    handle_errors(web)
    for router in (
        api.router,
        api_inbox.router,
        api_deleting.router,
        webhooks.router,
        mcp_endpoint.router,
        monitoring.router,
        usage.api_router,
        usage.page_router,
        pages.router,
        inbox.router,
        actions.router,
        deciding.router,
    ):
        web.include_router(router)
    if console.identity.has_own_login:
        web.include_router(signing_in.router)
    web.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    return web


def _login_path(console: Console) -> str:
    """A browser never sends the fragment, so the token reaches no access log."""
    return f"/login#token={console.identity.access.generated}"


def create_app(
    app: App,
    *,
    authorize: Authorize | None = None,
    tokens: str | None = None,
    allowed_hosts: Iterable[str] | None = None,
) -> FastAPI:
    """The API and the dashboard as an ASGI app, which can be mounted under any prefix.

    `authorize(request)` gives the `Principal` of your own application's session, or None. It may be async.
    `tokens` is "name:role+role@tenant:secret,…" and overrides TOOLQ_TOKENS. With none of the three, a token
    is generated and printed. `allowed_hosts` overrides TOOLQ_ALLOWED_HOSTS; loopback is always allowed.
    """
    if authorize is not None:
        check_function("authorize=", authorize, "request")
    console = _console(app, tokens, _read_hosts(allowed_hosts), authorize)
    if console.identity.access.generated:
        print(
            f"TOOLQ_TOKENS is not set. Sign in under the console's URL at {_login_path(console)}", flush=True
        )
    return _assemble(console)


class _Server(uvicorn.Server):
    def __init__(self, console: Console, prefix: str) -> None:
        # The access log is off: a dashboard that is left open would fill it.
        config = uvicorn.Config(
            _assemble(console, prefix),
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        super().__init__(config)
        self._console = console

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._console.end_streams()  # they would never end by themselves; listeners resume elsewhere
        await super().shutdown(sockets)
        await self._console.app.close()


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise ConfigurationError(
            f"Cannot serve on {host}:{port}; choose another host or port. {error}"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(
    app: App,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    prefix: str = "",
    tokens: str | None = None,
    allowed_hosts: Iterable[str] | None = None,
) -> None:
    """Serve `create_app` until SIGINT or SIGTERM. Prints its URL: a login link, if it generated the token.

    `prefix` is the path under which a proxy offers it, such as "/ops/toolq".
    """
    if not re.fullmatch(r"(/[\w~-][\w.~-]*)*", prefix := prefix.removesuffix("/"), re.ASCII):
        raise ConfigurationError(f"The prefix must be a path such as /ops/toolq, not {prefix!r}.")
    name = "127.0.0.1" if host in _EVERY_ADDRESS else host.lower()
    console = _console(app, tokens, _read_hosts(allowed_hosts) | {name})
    server = _Server(console, prefix)
    tune_process()
    with _listen(host, port) as listener:
        url = f"http://{f'[{name}]' if ':' in name else name}:{listener.getsockname()[1]}{prefix}"
        print(
            f"Dashboard: {url}{_login_path(console) if console.identity.access.generated else '/'}",
            flush=True,
        )
        server.run([listener])
