"""The console's own sign-in, with a token. An app that has `authorize` has none of these routes."""

import re

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from toolq_console.web.access import SESSION_SECONDS
from toolq_console.web.actions import Field
from toolq_console.web.context import console_of, prefix_of
from toolq_console.web.rendering import link, render

router = APIRouter(include_in_schema=False)
_OWN_PAGE = re.compile(r"/[a-z]+([/?][!-~]*)?")


@router.get("/login")
async def login_form(request: Request, back: str = "") -> Response:
    return render(request, "login.html", back=back, is_refused=False)


@router.post("/login")
async def log_in(request: Request, token: Field = "", back: Field = "") -> Response:
    identity = console_of(request).identity
    cookie = await identity.sign_in(request, token)
    if cookie is None:
        return render(request, "login.html", 401, back=back, is_refused=True)
    response = RedirectResponse(prefix_of(request) + (back if _OWN_PAGE.fullmatch(back) else "/"), 303)
    response.set_cookie(
        identity.cookie,
        cookie,
        max_age=SESSION_SECONDS,
        path=prefix_of(request) or "/",
        # Behind a proxy that ends TLS, only the browser's Origin says so.
        secure=request.headers.get("origin", f"{request.scope['scheme']}:").startswith("https:"),
        httponly=True,
        samesite="lax",
    )
    return response


@router.post("/logout")
async def log_out(request: Request) -> Response:
    identity = console_of(request).identity
    await identity.sign_out(request)
    response = RedirectResponse(link(request, "login"), 303)
    response.delete_cookie(identity.cookie, path=prefix_of(request) or "/")
    return response
