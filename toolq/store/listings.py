"""MCP servers' listings of their tools. They are kept among the rules that workers declare."""

from typing import Any

import orjson

from toolq.store.base import BaseStore


def listing_rule(server: str, listing: bytes) -> dict[str, Any]:
    """For `JobStore.declare`, which stores it again on each reconnection."""
    return {f"mcp:{server}": orjson.Fragment(listing)}


async def read_listing(store: BaseStore, server: str) -> bytes | None:
    listing: bytes | None = await store.send("get_listing", server)
    return listing
