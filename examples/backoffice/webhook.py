"""The endpoint that the ERP calls back, in your own site. `toolq serve` has one built in."""

from aiohttp import web

from examples.backoffice.app import app
from toolq import NotFound


async def statement_is_ready(request: web.Request) -> web.Response:
    try:
        call = await app.call_by_token(request.match_info["token"])
    except NotFound:
        raise web.HTTPNotFound from None
    await call.complete(await request.json(), by="erp")
    return web.Response(status=204)


site = web.Application()
site.router.add_post("/statements/{token}", statement_is_ready)
