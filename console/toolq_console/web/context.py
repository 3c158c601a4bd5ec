"""What routes ask for: the app, the caller, and ids from the path."""

import asyncio
from dataclasses import dataclass, field
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, HTTPException, Request
from pydantic import AfterValidator

from toolq import App, NotFound, Service
from toolq_console.web.access import Access, Role, Token


@dataclass(slots=True)
class Console:
    app: App
    access: Access
    hosts: frozenset[str]
    waits: set[asyncio.Future[Any]] = field(default_factory=set)  # of open event streams
    is_closing: bool = False

    @property
    def cookie(self) -> str:
        """Browsers share cookies between ports, so each app has its own."""
        return f"toolq-{self.app.name}"

    def end_streams(self) -> None:
        self.is_closing = True
        for wait in self.waits:
            wait.cancel()


def console_of(request: Request) -> Console:
    console: Console = request.app.state.console
    return console


def caller_of(request: Request) -> Token | None:
    caller: Token | None = request.scope.get("toolq.caller")
    return caller


def prefix_of(request: Request) -> str:
    """Where the console is mounted."""
    return str(request.scope.get("root_path", "")).rstrip("/")


def require(request: Request, role: Role) -> Token:
    caller = caller_of(request)
    if caller is None or role not in caller.roles:
        raise HTTPException(403, f"This needs a token with the role {role!r}.")
    return caller


def needs(role: Role) -> Any:
    async def caller(request: Request) -> Token:
        return require(request, role)

    return Depends(caller)


def service_named(app: App, name: str) -> Service:
    if name not in app.services:
        raise NotFound(f"The app has no service {name!r:.80}.")
    return app.services[name]


async def _app(request: Request) -> App:
    return console_of(request).app


TheApp = Annotated[App, Depends(_app)]
Approver = Annotated[Token, needs("approve")]
Admin = Annotated[Token, needs("admin")]
Id = Annotated[str, AfterValidator(lambda id: unquote(id))]  # the guard leaves "/" and "%" escaped
