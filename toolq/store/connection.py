"""Opening a connection to Redis, and sending it commands and scripts."""

import asyncio
import functools
import re
from typing import Any

import hiredis
import redis.asyncio
from redis import exceptions
from redis.asyncio.connection import AbstractConnection

from toolq.store.address import Address
from toolq.store.script import Library, Script

# A connection that raised one of these is dropped, and a new one may well work.
CONNECTION_ERRORS = (exceptions.ConnectionError, exceptions.TimeoutError, exceptions.InvalidResponse, OSError)
_MISSING_COMMAND = re.compile(r"^unknown command|ACL failure in script|The user executing the script")
_NO_FUNCTION = re.compile(r"^Function not found|'fcall'", re.IGNORECASE)


class Connection(AbstractConnection):
    declared_keys: tuple[Any, ...] = (0,)  # as EVALSHA takes them, with their number first
    has_library: bool | None = None  # until it has been looked for


@functools.cache
def _connection_class(kind: str) -> Any:
    return type(kind, (getattr(redis.asyncio, kind), Connection), {})


async def locate(address: Address, timeout: float) -> dict[str, Any]:
    if address.is_looked_up:
        return await asyncio.to_thread(address.resolve, timeout)
    return address.resolve(timeout)


async def connect(address: Address, parameters: dict[str, Any]) -> Connection:
    """A bare connection: it never retries or times out by itself, since only the store knows when it may."""
    kind = _connection_class(address.kind)
    connection: Connection = kind(**parameters, socket_timeout=None, socket_read_size=2**18)
    if address.cluster:
        # Scripts touch keys that they do not declare, and a move may have taken any of those. With two keys
        # that never exist, both ends of a move refuse the script from its start to its end.
        connection.declared_keys = (2, f"{address.prefix}absent:1", f"{address.prefix}absent:2")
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


async def _run(connection: Connection, command: str, name: str, arguments: tuple[Any, ...]) -> Any:
    await connection.send_packed_command(
        hiredis.pack_command((command, name, *connection.declared_keys, *arguments))  # type: ignore[arg-type]
    )
    return await connection.read_response()


async def evaluate(connection: Connection, script: Script, *arguments: Any) -> Any:
    """Run a Lua script, whose source is sent only if the server lacks it."""
    try:
        return await _run(connection, "EVALSHA", script.sha, arguments)
    except exceptions.NoScriptError:
        await ask(connection, "SCRIPT", "LOAD", script.source)
        return await _run(connection, "EVALSHA", script.sha, arguments)


async def call_or_evaluate(connection: Connection, script: Script, *arguments: Any) -> Any:
    """Run the joined script as a function, which is faster, unless the server will not have that."""
    if connection.has_library is None:
        connection.has_library = await _install(connection, script.library)
    if connection.has_library:
        try:
            return await _run(connection, "FCALL", script.library.function, arguments)
        except exceptions.ResponseError as error:
            if not _NO_FUNCTION.search(str(error)):
                raise
            connection.has_library = False if is_missing_command(error) else None
    return await evaluate(connection, script, *arguments)


async def _install(connection: Connection, library: Library) -> bool:
    try:
        if not await ask(connection, "FUNCTION", "LIST", "LIBRARYNAME", library.name):
            await ask(connection, "FUNCTION", "LOAD", "REPLACE", library.source)
    except exceptions.ResponseError:  # it has no functions, forbids them, or is full
        return False
    return True


def is_missing_command(error: Exception) -> bool:
    """Whether the server has renamed or disabled the command, or forbids it to this user."""
    return isinstance(error, exceptions.NoPermissionError) or bool(_MISSING_COMMAND.search(str(error)))
