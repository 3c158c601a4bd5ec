"""An MCP server with one write. It takes its port as an argument."""

import sys

from mcp.server.mcpserver import MCPServer

from tests.chaos.ledger import note

server = MCPServer("crm", log_level="ERROR")


@server.tool(structured_output=False)
async def write(op: str) -> str:
    """A write."""
    note("write", op=op)
    return f"ok {op}"


server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
