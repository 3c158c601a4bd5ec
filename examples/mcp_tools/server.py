"""An ordinary MCP server, which knows nothing of toolq."""

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("crm", log_level="WARNING")
CUSTOMERS = {"ada@example.com": {"name": "Ada", "plan": "basic"}}


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def find_customer(email: str) -> dict[str, str]:
    """Look up a customer."""
    return CUSTOMERS[email]


@server.tool()
def change_plan(email: str, plan: str) -> str:
    """Move a customer to another plan."""
    CUSTOMERS[email]["plan"] = plan
    return f"{CUSTOMERS[email]['name']} is now on the {plan} plan."


if __name__ == "__main__":
    server.run()
