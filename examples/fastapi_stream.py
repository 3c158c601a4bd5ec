"""Stream a run to a browser. The run belongs to no web process, so it finishes even if this one is killed.

Try it with no key: `python examples/fastapi_stream.py`, then

    curl -X PUT localhost:8000/questions/q1 -H 'content-type: application/json' \\
        -d '{"text": "Where is ORD-1042?"}'
    curl -N localhost:8000/questions/q1/events

In production: `uvicorn fastapi_stream:api`, with a `toolq worker` and a `toolq orchestrator` for the app.
It has no login: add yours, and pass the user as `tenant=` to `start` and to `app.run`.
"""

import json
import sys
from typing import Annotated

import uvicorn
from fastapi import Body, FastAPI, Header, Request
from fastapi.responses import JSONResponse, StreamingResponse
from offline import offline
from quickstart import app, support

from toolq import Conflict, InvalidInput, NotFound, ToolqError
from toolq_sandbox.model import call

api = FastAPI()


@api.put("/questions/{id}", status_code=202)
async def ask(id: str, text: Annotated[str, Body(embed=True)]) -> None:
    await support.start(text, id=id)  # the client chooses the id, so it can safely send this again


@api.get("/questions/{id}/events")
async def follow(id: str, last_event_id: Annotated[int, Header(ge=0, lt=2**31)] = 0) -> StreamingResponse:
    run = app.run(id)
    await run.record()  # a 404 has to come before the stream starts

    async def frames():
        async for event in run.events(after=last_event_id):
            yield f"id: {event.id}\nevent: {event.type}\ndata: {json.dumps(event.data)}\n\n"

    return StreamingResponse(frames(), media_type="text/event-stream")


@api.exception_handler(ToolqError)
async def explain(request: Request, error: ToolqError) -> JSONResponse:
    status = {InvalidInput: 422, NotFound: 404, Conflict: 409}.get(type(error))
    return JSONResponse({"detail": str(error) if status else "Try again later."}, status or 503)


if __name__ == "__main__":
    with offline(app) as sandbox:
        sandbox.model.respond(
            lambda request: (
                "It is out for delivery." if request.results else call("get_order", order_id="ORD-1042")
            )
        )
        uvicorn.run(api, port=int(sys.argv[1]) if sys.argv[1:] else 8000)
