"""How the worker reaches back-office systems: HTTP services, OpenAPI operations and MCP servers."""
