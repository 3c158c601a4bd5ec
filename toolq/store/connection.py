"""Opening a connection to Redis, and reading what a server says of itself."""

import asyncio
from typing import Any

import redis.asyncio
from redis import exceptions
from redis.asyncio.connection import AbstractConnection

from toolq.errors import ConfigurationError
from toolq.logs import log
from toolq.store.address import Address

Connection = AbstractConnection

# A connection that raised one of these is dropped, and a new one may well work.
CONNECTION_ERRORS = (exceptions.ConnectionError, exceptions.TimeoutError, exceptions.InvalidResponse, OSError)


async def locate(address: Address, timeout: float) -> dict[str, Any]:
    return (
        await asyncio.to_thread(address.resolve, timeout) if address.sentinels else address.resolve(timeout)
    )


async def connect(address: Address, parameters: dict[str, Any]) -> Connection:
    """A bare connection: it never retries or times out by itself, since only the store knows when it may."""
    kind = getattr(redis.asyncio, address.kind)
    connection: Connection = kind(**parameters, socket_timeout=None, socket_read_size=2**18)
    try:
        async with asyncio.timeout(2 * parameters["socket_connect_timeout"]):
            await connection.connect()  # type: ignore[no-untyped-call]
            await ask(connection, "PING")  # without a login, a long command is only a "protocol error"
    except BaseException:
        await connection.disconnect(nowait=True)
        raise
    return connection


async def ask(connection: Connection, *command: Any) -> Any:
    await connection.send_command(*command)
    return await connection.read_response()


async def read_info(connection: Connection, *sections: str) -> dict[str, str]:
    lines = (await ask(connection, "INFO", *sections)).decode().splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)


async def check_server(connection: Connection, label: str) -> None:
    """Refuse a server that would lose live records, and name one that can forget acknowledged writes."""
    info = await read_info(connection)
    if int(info["redis_version"].split(".")[0]) < 7:
        raise ConfigurationError(
            f"{label} is Redis {info['redis_version']}; toolq needs 7.0 or later, or Valkey."
        )
    if info.get("cluster_enabled") == "1":
        raise ConfigurationError(f"{label} is a Redis Cluster; give toolq a single server, or Sentinel.")
    policy = info.get("maxmemory_policy", "noeviction")
    if policy.startswith("allkeys"):
        raise ConfigurationError(
            f"{label} may evict live runs ({policy}); set maxmemory-policy to noeviction."
        )
    if policy != "noeviction":
        log.warning(
            "Redis may evict finished runs and rate windows early; set noeviction", redis=label, policy=policy
        )
    try:
        sync = (await ask(connection, "CONFIG", "GET", "appendfsync"))[1].decode()
    except (exceptions.ResponseError, IndexError):  # managed servers hide CONFIG
        sync = "unknown"
    if info.get("aof_enabled") != "1" or sync != "always":
        log.warning(
            "Redis can forget acknowledged writes if it crashes; set appendonly yes and appendfsync always",
            redis=label,
            appendonly="yes" if info.get("aof_enabled") == "1" else "no",
            appendfsync=sync,
        )
