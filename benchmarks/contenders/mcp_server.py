"""An ordinary MCP server with the benchmarks' tool: over HTTP if it is given a port, and else over stdio."""

import sys

from mcp.server.mcpserver import MCPServer

from benchmarks.workload import work

server = MCPServer("bench", log_level="WARNING")
server.tool(structured_output=False)(work)

if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
