"""What routes ask for: the app, the caller, and ids from the path.

`TheApp` finds only what the caller's tenant may see, and `TheFleet` refuses a tenant.
"""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPBearer
from pydantic import AfterValidator

from toolq import App, CallRecord, Event, NotFound, Service, Unavailable
from toolq.client.finder import Finder
from toolq.client.schedules import Schedule
from toolq.declare.tools.tool import AnyTool
from toolq_console.web.identity import Identity
from toolq_console.web.principals import APPROVERS_ACTIONS, Principal, Role, approver_roles, may, role_for


@dataclass(slots=True)
class Console:
    app: App
    identity: Identity
    hosts: frozenset[str]
    waits: set[asyncio.Timeout] = field(default_factory=set)  # of open event streams
    is_closing: bool = False

    async def unless_closing(self, events: AsyncIterator[Event]) -> Event | None:
        """The next event. None after the last, or as soon as the server begins to stop."""
        wait = asyncio.timeout(None)
        try:
            async with wait:
                self.waits.add(wait)
                return None if self.is_closing else await anext(events, None)
        except TimeoutError:
            return None
        finally:
            self.waits.discard(wait)

    def end_streams(self) -> None:
        self.is_closing = True
        for wait in self.waits:
            wait.reschedule(0)


def console_of(request: Request) -> Console:
    console: Console = request.app.state.console
    return console


def caller_of(request: Request) -> Principal | None:
    caller: Principal | None = request.scope.get("toolq.caller")
    return caller


def prefix_of(request: Request) -> str:
    """Where the console is mounted."""
    return str(request.scope.get("root_path", "")).rstrip("/")


def require(request: Request, role: Role) -> Principal:
    """A role that a tool names passes for `approve` here, and `allow` then looks at the call."""
    caller = caller_of(request)
    enough = {role, *approver_roles(console_of(request).app)} if role == "approve" else {role}
    if caller is None or enough.isdisjoint(caller.roles):
        raise HTTPException(403, f"This needs the role {role!r}.")
    return caller


class _Needs(HTTPBearer):
    """The guard has checked the token. The base class only puts the scheme into the OpenAPI document."""

    def __init__(self, role: Role) -> None:
        super().__init__(scheme_name="HTTPBearer")
        self._role = role

    async def __call__(self, request: Request) -> Principal:  # type: ignore[override]
        return require(request, self._role)


def needs(role: Role) -> Any:
    return Depends(_Needs(role))


def decider(request: Request, action: str) -> Principal:
    """The caller, if there is any call on which it may take this action."""
    return require(request, "approve" if action in APPROVERS_ACTIONS else "admin")


def allow(caller: Principal, action: str, call: CallRecord) -> None:
    if not may(caller, action, call):
        raise HTTPException(403, f"Deciding this call needs the role {role_for(action, call)!r}.")


def service_named(app: App, name: str) -> Service:
    if name not in app.services:
        raise NotFound(f"The app has no service {name!r:.80}.")
    return app.services[name]


def schedule_named(app: App, name: str) -> Schedule:
    if name not in app.schedules:
        raise NotFound(f"The app has no schedule {name!r:.80}.")
    return app.schedules[name]


async def tool_named(app: App, name: str) -> AnyTool:
    if name in app.tools:
        return app.tools[name]
    unlisted = None
    for server in sorted(app.mcp_servers.values(), key=lambda server: not name.startswith(server.name)):
        try:
            if found := [tool for tool in await server.tools() if tool.name == name]:
                return found[0]
        except Unavailable:
            unlisted = unlisted or server.name
    if unlisted:
        raise HTTPException(
            503, f"No worker has listed the tools of MCP server {unlisted!r}, or Redis is out of reach."
        )
    raise NotFound(f"The app has no tool {name!r:.80}.")


def known_caller(request: Request) -> Principal:
    if (caller := caller_of(request)) is None:
        raise HTTPException(401, "Sign in first.")
    return caller


async def _finder(request: Request) -> Finder:
    app, tenant = console_of(request).app, known_caller(request).tenant
    return app if tenant is None else app.for_tenant(tenant)


async def _fleet(request: Request) -> App:
    if known_caller(request).tenant is not None:
        raise HTTPException(403, "This concerns every tenant, so it is for operators only.")
    return console_of(request).app


TheApp = Annotated[Finder, Depends(_finder)]
TheFleet = Annotated[App, Depends(_fleet)]
Starter = Annotated[Principal, needs("start")]
Approver = Annotated[Principal, needs("approve")]
Admin = Annotated[Principal, needs("admin")]
Id = Annotated[str, AfterValidator(lambda id: unquote(id))]  # the guard leaves "/" and "%" escaped
