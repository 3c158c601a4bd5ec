"""What toolq asks of a server, and the errors that say how one falls short."""

import functools
import re
from contextlib import suppress

from redis import exceptions

from toolq.errors import ConfigurationError
from toolq.logs import log
from toolq.store.address import Address
from toolq.store.connection import Connection, ask, evaluate, read_info
from toolq.store.replicas import has_had_replica, replica_offsets
from toolq.store.script import Script, script

_CALLED_IN_LUA = re.compile(r"(?:redis_call\(|write\(|with\(|send\(run, |\{)'([A-Z]+)'(?:, '(NUMSUB)')?")
_ON_A_CLUSTER = ("SPUBLISH", "SSUBSCRIBE", "PUBSUB CHANNELS")
_ADVICE = "toolq needs its commands under their own names, and the ACL rules `~* &* +@all -@admin`"

# Returns the commands that are missing or forbidden, and runs none. ARGV[1] stands for every key and channel.
# Newer servers insist on a command's number of arguments. Older ones do not check it, so start with plenty.
_FIND_MISSING = Script(b"""#!lua flags=no-writes
local missing = {}
for i = 2, #ARGV do
  for count = 4, 0, -1 do
    local words = {}
    for word in ARGV[i]:gmatch('%S+') do words[#words + 1] = word end
    for _ = 1, count do words[#words + 1] = ARGV[1] end
    local exists, is_allowed = pcall(redis.acl_check_cmd, unpack(words))
    if exists and is_allowed then break end
    if exists or count == 0 then
      missing[#missing + 1] = ARGV[i]
      break
    end
  end
end
return missing""")


class MissingCommand(ConfigurationError):
    """The server has renamed or disabled a command, or forbids it to this user."""

    def __init__(self, label: str, cause: str) -> None:
        super().__init__(f"{label} {cause}; {_ADVICE}.")


class IsACluster(ConfigurationError):
    def __init__(self, label: str) -> None:
        super().__init__(
            f"{label} is a node of a Redis Cluster; begin TOOLQ_REDIS_URL with redis+cluster:// "
            "(rediss+cluster:// for TLS), and give it no database number."
        )


@functools.cache
def common_commands() -> list[str]:
    """Those that every connection needs. A client too, since it does upkeep while it waits."""
    calls = _CALLED_IN_LUA.findall(script(when_full=True).source.decode())
    used = {" ".join(words).strip() for words in calls} - {"SCAN"}  # which only `toolq encrypt` needs
    return sorted(used | {"PUBLISH", "SCRIPT LOAD", "SUBSCRIBE"})


async def check_abilities(
    connection: Connection, address: Address, info: dict[str, str], *, will_take_jobs: bool
) -> None:
    """Refuse a server on which a transition would fail halfway."""
    label = address.label
    if int(info["redis_version"].split(".")[0]) < 7:
        raise ConfigurationError(
            f"{label} is Redis {info['redis_version']}; toolq needs 7.0 or later, or Valkey."
        )
    if info.get("cluster_enabled") == "1" and not address.cluster:
        raise IsACluster(label)
    commands = [*common_commands(), *(_ON_A_CLUSTER if address.cluster else ())]
    if will_take_jobs:
        commands = [*commands, "BLMPOP", *(["WAIT"] if _has_replica(info) else [])]
    missing = await evaluate(connection, _FIND_MISSING, f"{address.prefix}inbox:", *commands)
    if missing[:2] == [b"PUBLISH", b"SUBSCRIBE"]:  # a new ACL user has no channels
        raise MissingCommand(label, "has a user that may not subscribe or publish")
    if missing:
        raise MissingCommand(label, f"does not allow {b', '.join(missing).decode()}")


def _appends_to_a_loaded_file(info: dict[str, str]) -> bool:
    return info.get("aof_enabled") == "1" and info.get("aof_rewrites") == "0"


async def leave_torn_file(connection: Connection, info: dict[str, str]) -> None:
    """Have a restarted server begin a new append-only file, before a script is appended to the one it loaded.

    A crash can leave half a script at that file's end. Redis skips it, but keeps it there, and the next
    restart replays it as part of whichever script follows. Valkey has mended this in 9.1.2.
    """
    if _appends_to_a_loaded_file(info):
        with suppress(exceptions.ResponseError):  # another process was first, or see warn_of_risks
            await ask(connection, "BGREWRITEAOF")


def _has_replica(info: dict[str, str]) -> bool:
    """Also one that is still making its first copy, as when the servers and toolq start together."""
    return info.get("connected_slaves", "0") != "0"


async def check_durability(connection: Connection, label: str, prefix: str, *, allow_data_loss: bool) -> None:
    """Refuse a server that would lose live runs, by evicting them or by restarting."""
    info = await read_info(connection)
    policy = info.get("maxmemory_policy", "noeviction")
    if policy.startswith("allkeys"):
        raise ConfigurationError(
            f"{label} may evict live runs ({policy}); set maxmemory-policy to noeviction."
        )
    was_replicated = await has_had_replica(connection, prefix, has_one_now=bool(replica_offsets(info)))
    if not (info.get("aof_enabled") == "1" or _has_replica(info) or was_replicated or allow_data_loss):
        raise ConfigurationError(
            f"{label} has neither an append-only file nor a replica, so a restart would lose runs and repeat "
            "writes: run `redis-cli CONFIG SET appendonly yes` and put `appendonly yes` in its "
            "configuration, or set TOOLQ_ALLOW_DATA_LOSS=1 if its data does not matter."
        )


async def warn_of_risks(connection: Connection, label: str) -> None:
    """Name what an accepted server can still lose."""
    info, sync = await read_info(connection), "unknown"
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        log.warning(
            "Redis may evict finished runs and rate windows early; set noeviction", redis=label, policy=policy
        )
    if _appends_to_a_loaded_file(info) and info.get("aof_rewrite_scheduled") != "1":
        log.warning("Redis can replay half a transition after two crashes; allow BGREWRITEAOF", redis=label)
    with suppress(exceptions.ResponseError, IndexError):  # managed servers hide CONFIG
        sync = (await ask(connection, "CONFIG", "GET", "appendfsync"))[1].decode()
    if info.get("aof_enabled") != "1" or sync != "always":
        log.warning(
            "Redis can forget acknowledged writes if it crashes; set appendonly yes and appendfsync always",
            redis=label,
            appendonly="yes" if info.get("aof_enabled") == "1" else "no",
            appendfsync=sync,
        )
