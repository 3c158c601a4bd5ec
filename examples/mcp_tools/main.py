"""An agent whose tools come from an MCP server. It needs no key: python -m examples.mcp_tools.main"""

import asyncio
import sys
from pathlib import Path

from examples.offline import offline
from toolq import App
from toolq_sandbox.model import call

app = App("accounts")
crm = app.mcp(
    "crm",
    command=[sys.executable, Path(__file__).with_name("server.py")],
    overrides={"find_customer": {"effect": "read"}, "change_plan": {"key": "{email}"}},
    timeout=30,
)
support = app.agent("support", model="anthropic:claude-sonnet-5-6", tools=[crm])


async def main():
    run = await support.start("Move ada@example.com to the pro plan.")
    result = await run.result(timeout=60)
    for each in await run.calls():
        print(f"{each.tool} ({each.effect}): {each.result}")
    print(result.text)


if __name__ == "__main__":
    script = [
        call("crm_find_customer", email="ada@example.com"),
        call("crm_change_plan", email="ada@example.com", plan="pro"),
        "Ada is on the pro plan now.",
    ]
    with offline(app, *script):
        asyncio.run(main())
