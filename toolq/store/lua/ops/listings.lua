-- The tools of an MCP server, as the worker that declared them last found them.

function ops.get_listing(server) return redis_call('HGET', P .. 'rules', 'mcp:' .. server) end
