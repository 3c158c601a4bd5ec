"""A model that searches for ever is stopped, by name."""

import asyncio

from offline import offline

from toolq import App, RunFailed
from toolq_sandbox.model import call

app = App("budget")


@app.tool(effect="read")
async def search(query: str) -> list[str]:
    """Search the help centre."""
    return []


researcher = app.agent(
    "researcher",
    model="anthropic:claude-sonnet-5-6",
    tools=[search],
    max_turns=10,
    max_calls=3,
    max_total_tokens=200_000,
)


async def main() -> None:
    run = await researcher.start("What is our policy on comets?")
    try:
        await run.result(timeout=60)
    except RunFailed as failure:
        print(failure.reason, failure.message)
    print([str(each.state) for each in await run.calls()])


if __name__ == "__main__":
    with offline(app, *[call("search", query="comets")] * 4):
        asyncio.run(main())
