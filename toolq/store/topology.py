"""Which nodes a Redis Cluster has, and which of them is the primary for a hash tag."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import redis
from redis.crc import key_slot

Place = tuple[str, int]

_MOST_OPINIONS = 4  # so that a failover does not have every process ask every node
_QUESTIONS = ("INFO", "NODES", "SLOTS")

# For a slot that is elsewhere, on its way or without a primary. An older redis-py leaves these as text.
_REDIRECTIONS = (
    redis.exceptions.AskError,
    redis.exceptions.TryAgainError,
    redis.exceptions.ClusterDownError,
)
_CODES = ("MOVED ", "ASK ", "TRYAGAIN", "CLUSTERDOWN")


@dataclass(frozen=True)
class Node:
    id: str
    place: Place
    flags: frozenset[str]
    primary: str | None  # of a replica
    has_slots: bool

    def __str__(self) -> str:
        return f"{self.place[0]}:{self.place[1]}"


def slot_of(key: str) -> int:
    return key_slot(key.encode())


def is_redirection(error: BaseException) -> bool:
    return isinstance(error, _REDIRECTIONS) or str(error).startswith(_CODES)


def destination(error: BaseException) -> Place | None:
    """Where the slot is going, if the error says that it is on its way."""
    text = f"ASK {error}" if type(error) is redis.exceptions.AskError else str(error)
    found = re.fullmatch(r"ASK \d+ (.*):(\d+)", text)
    return (found[1], int(found[2])) if found else None


def _endpoint(entry: Sequence[Any], asked: str) -> Place:
    """A node that is not told its own address leaves it out."""
    return (entry[0] or b"").decode() or asked, entry[1]


def read_nodes(listing: bytes, ranges: Sequence[Any], asked: str) -> list[Node]:
    """From CLUSTER NODES, which has them all, and CLUSTER SLOTS, which says where clients should connect."""
    endpoints = {entry[2].decode(): _endpoint(entry, asked) for each in ranges for entry in each[2:]}
    nodes = []
    for line in listing.decode().splitlines():
        id, addresses, flags, primary, _, _, _, _, *slots = line.split()
        address, name, *_ = *addresses.split(","), ""
        host, _, port = address.partition("@")[0].rpartition(":")
        node = Node(
            id,
            (name or host or asked, int(port)),
            frozenset(flags.split(",")),
            None if primary == "-" else primary,
            has_slots=any(not slot.startswith("[") for slot in slots),
        )
        if "handshake" not in node.flags:
            nodes.append(replace(node, place=endpoints.get(id, node.place)))
    return nodes


def _ask_for_ranges(kind: str, parameters: dict[str, Any]) -> tuple[bytes, Any]:
    """The node's id, and who it thinks serves each range of slots."""
    connection = getattr(redis, kind)(**parameters, socket_timeout=parameters["socket_connect_timeout"])
    try:
        connection.send_packed_command(connection.pack_commands([("CLUSTER", each) for each in _QUESTIONS]))
        state, listing, ranges = (connection.read_response() for _ in _QUESTIONS)
        if b"cluster_state:ok" not in state:  # it may be cut off, and behind the times
            raise redis.ConnectionError("the cluster is down")
        return next(line.split()[0] for line in listing.splitlines() if b"myself" in line), ranges
    finally:
        connection.disconnect()


class Cluster:
    """It learns of further nodes, so that it outlasts those in the URL. Any thread may use it."""

    def __init__(self, seeds: Sequence[Place]) -> None:
        self._seeds = list(seeds)
        self._known = list(seeds)  # in the order in which to ask them

    def find_primary(self, slot: int, kind: str, parameters: dict[str, Any]) -> Place:
        """Blocks until a node names itself. Another's word is a hint: a move's target misses failovers."""
        to_ask, answered = list(self._known), 0
        errors: dict[Place, Exception] = {}
        while to_ask and answered < _MOST_OPINIONS:
            if (place := to_ask.pop(0)) in errors:
                continue
            try:
                own_id, ranges = _ask_for_ranges(kind, {**parameters, "host": place[0], "port": place[1]})
            except (redis.RedisError, OSError) as error:
                errors[place] = error
                # A silent one goes last, so that it does not delay each look-up.
                self._known = sorted(self._known, key=place.__eq__)
                continue
            listed = [_endpoint(entry, place[0]) for each in ranges for entry in each[2:]]
            named = [primary for first, last, primary, *_ in ranges if first <= slot <= last]
            if named and named[0][2] == own_id:
                primary = _endpoint(named[0], place[0])
                self._known = list(dict.fromkeys([primary, *listed, *self._seeds]))
                return primary
            errors[place], answered = (
                redis.ConnectionError(f"slot {slot} has no primary that answers"),
                answered + 1,
            )
            to_ask = [*(_endpoint(entry, place[0]) for entry in named), *to_ask, *listed]
        raise max(errors.values(), key=_how_telling)


def _how_telling(error: Exception) -> int:
    """A node that is away must not hide that the others refuse the login, say."""
    if isinstance(error, redis.AuthenticationError | redis.ResponseError) or "CERTIFICATE" in str(error):
        return 2
    return not str(error).startswith(("Error ", "Timeout "))
