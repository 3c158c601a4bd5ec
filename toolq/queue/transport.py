"""kombu's Redis transport, made to take messages in batches. All use of kombu's internals is in this file."""

import contextlib
from operator import attrgetter
from queue import Empty
from time import monotonic
from typing import Any, Literal

import msgspec
import redis
from kombu import Connection
from kombu.transport import redis as stock
from kombu.utils.json import dumps

from toolq.core.libraries import relying_on
from toolq.core.states import PRIORITIES
from toolq.logs import log
from toolq.queue.intake import Intake, Source
from toolq.store.address import Address

_BATCH = 128
_REPLY_SECONDS = 60
_INTERNALS = (  # that the channel overrides or uses
    *("_brpop_start", "_brpop_read", "_in_poll", "_q_for_pri", "_closing", "_connparams", "_create_client"),
    *("_queue_bind", "_delete", "_size", "_fanout_queues", "_subscribe", "_receive_one", "_in_listen"),
    *("_lookup", "_put"),
)


class _Headers(msgspec.Struct, gc=False):
    task: Literal["toolq.job"]
    id: str
    shadow: str  # the name of its tool or hook


class _Message(msgspec.Struct, gc=False):
    """All that a job's message says. kombu's and Celery's objects would cost a fifth of an empty call."""

    headers: _Headers


_read_message = msgspec.json.Decoder(_Message).decode


def check_kombu() -> None:
    with relying_on("kombu", "take jobs"):
        attrgetter(*_INTERNALS)(stock.Channel)


class Channel(stock.Channel):  # type: ignore[misc]
    def __init__(self, connection: Any, **options: Any) -> None:
        own = connection.client.transport_options
        self._address: Address = own["toolq_address"]
        self._intake: Intake = own["toolq_intake"]
        self._sources: dict[str, Source] = own["toolq_sources"]
        self._block: float = own["toolq_block"]
        self._server = self._address.resolve(own["socket_timeout"])
        self._polled: Source | None = None
        self._served_at = dict.fromkeys(self._sources, 0.0)  # so that queues take turns
        self._popped_at = self._subscribe_after = 0.0
        super().__init__(connection, **options)

    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        """Explicit parameters: given a URL, kombu drops TLS, verification or this transport, by scheme."""
        self.connection_class = getattr(redis, self._address.kind)
        parameters = super()._connparams(asynchronous)
        kombus: Any = parameters["connection_class"]

        class RedisConnection(kombus):  # type: ignore[misc]
            def disconnect(self, *arguments: Any, **for_metrics: Any) -> None:
                """A recent redis-py passes keywords, which kombu's subclass takes only from 5.7 on."""
                super().disconnect(*arguments)

        kept = {name: parameters[name] for name in ("socket_timeout", "max_connections")}
        return {"connection_class": RedisConnection, **kept, **self._server}

    def _queue_bind(self, exchange: str, routing_key: str, pattern: str, queue: str) -> None:
        if self.typeof(exchange).type != "fanout":
            return super()._queue_bind(exchange, routing_key, pattern, queue)  # type: ignore[no-any-return]
        # Broadcasts are heard without a stored binding, which a killed process would leave for ever, and
        # which a full server would refuse.
        self._fanout_queues[queue] = (exchange, routing_key.replace("#", "*"))
        getattr(self, "_expires", {}).pop(queue, None)  # or a timer of kombu 5.7 would store one
        return None

    def _delete(self, queue: str, *binding: Any, **options: Any) -> None:
        if queue not in self._fanout_queues:
            super()._delete(queue, *binding, **options)

    def _size(self, queue: str) -> int:
        """Declaring a queue asks for this. kombu uses a transaction, which a full server refuses."""
        with self.conn_or_acquire() as client:
            return sum(client.llen(self._q_for_pri(queue, priority)) for priority in self.priority_steps)

    def _subscribe(self) -> None:
        if monotonic() >= self._subscribe_after:
            super()._subscribe()

    def _receive_one(self, subscriber: Any) -> Any:
        """A full Redis 8 refuses remote control's subscription. Jobs do not need it, so it can wait."""
        try:
            return super()._receive_one(subscriber)
        except redis.ResponseError:
            self._in_listen, self._subscribe_after = None, monotonic() + self.health_check_interval
            return None

    def _brpop_start(self, *timeout: float) -> None:
        queues = sorted(self.active_queues, key=lambda queue: self._served_at.get(queue, 0))
        source = self._sources.get(queues[0]) if queues else None
        if source is None:
            return super()._brpop_start(*timeout)  # type: ignore[no-any-return]
        room = self._intake.room(source)
        if room > 0:
            keys = [self._q_for_pri(queue, priority) for priority in self.priority_steps for queue in queues]
            self._in_poll, self._popped_at = self.client.connection, monotonic()
            self._in_poll.send_command(
                "BLMPOP", self._block, len(keys), *keys, "RIGHT", "COUNT", min(room, _BATCH)
            )
            self._polled = source
        return None

    def _brpop_read(self, **options: Any) -> Any:
        source = self._polled
        if source is None:
            return super()._brpop_read(**options)
        try:
            popped = self.client.connection.read_response()
        finally:
            self._in_poll = None
        if not popped:
            raise Empty
        key, messages = popped
        queue = key.decode().partition(self.sep)[0]
        room = 0 if self._closing or queue not in self.active_queues else max(self._intake.room(source), 0)
        self._served_at[queue] = monotonic()
        for message in messages[:room]:
            try:
                job = _read_message(message).headers
            except (msgspec.DecodeError, ValueError, RecursionError):
                log.warning("Dropped a message that is not toolq's", queue=queue)
            else:
                self._intake.accept(source, job.id, job.shadow)
        self._intake.hand_over()
        if surplus := messages[room:]:  # slots went while the pop was blocked; upkeep covers a failure here
            with contextlib.suppress(redis.ResponseError):  # the server is full, or the slot is moving
                self._create_client().rpush(key, *reversed(surplus))
        return True

    def check_pop(self) -> None:
        """Raises if a pop is long overdue, as when a firewall has forgotten its connection."""
        is_overdue = monotonic() - self._popped_at > self._block + self.health_check_interval
        if not ((waiting := self._in_poll) and self._polled and is_overdue):
            return
        if not waiting.can_read():
            waiting.disconnect()
            raise redis.ConnectionError("a pop got no reply")
        # This process was paused. `can_read` may have taken the reply off the socket that the hub watches.
        with contextlib.suppress(Empty):
            self._brpop_read()

    def close(self) -> None:
        self._closing = True
        if self._in_poll:
            with contextlib.suppress(Empty, OSError, redis.RedisError):
                self._brpop_read()
        super().close()


class Transport(stock.Transport):  # type: ignore[misc]
    Channel = Channel


class ClusterChannel(Channel):
    """It is connected to one primary. Broadcasts reach every node, and replies have a hash tag of their own.

    kombu's bindings span slots, so none is stored: a reply's queue is named for its routing key.
    """

    def _q_for_pri(self, queue: str, priority: int) -> Any:
        if queue in self._sources:
            return super()._q_for_pri(queue, priority)
        return (
            f"{queue}{self.sep}{self._address.of_remote_control().prefix}"  # kombu cuts it off as a priority
        )

    def _queue_bind(self, exchange: str, routing_key: str, pattern: str, queue: str) -> None:
        getattr(self, "_expires", {}).pop(queue, None)
        if self.typeof(exchange).type == "fanout":
            super()._queue_bind(exchange, routing_key, pattern, queue)

    def _lookup(self, exchange: str, routing_key: str, default: str | None = None) -> list[str]:
        return [f"{routing_key}.{exchange}"]

    def _size(self, queue: str) -> int:
        """Only remote control's queues are declared, and they start empty."""
        return 0

    def _delete(self, queue: str, *binding: Any, **options: Any) -> None:
        """Replies expire."""

    def _put(self, queue: str, message: Any, **options: Any) -> None:
        """Trouble on another shard loses the reply, and must not keep this process from its jobs."""
        key, timeout = self._q_for_pri(queue, 0), self.health_check_interval
        with contextlib.suppress(redis.RedisError, OSError):
            server = self._address.of_remote_control().resolve(timeout)
            kind = getattr(redis, self._address.kind)
            pool = redis.ConnectionPool(connection_class=kind, socket_timeout=timeout, **server)
            with redis.Redis.from_pool(pool) as client:
                client.pipeline().lpush(key, dumps(message)).expire(key, _REPLY_SECONDS).execute()


class ClusterTransport(stock.Transport):  # type: ignore[misc]
    Channel = ClusterChannel


def open_connection(
    address: Address,
    timeout: float,
    block: float = 1,
    intake: Intake | None = None,
    sources: dict[str, Source] | None = None,
) -> Connection:
    """`sources` are keyed by queue name. No URL is passed, so that none is logged."""
    options = {
        "toolq_address": address,
        "toolq_intake": intake,
        "toolq_sources": sources or {},
        "toolq_block": block,  # also how long a shutdown waits for the last pop
        "ack_emulation": False,  # leases do that job, and it halves throughput
        "priority_steps": list(range(len(PRIORITIES))),
        "socket_timeout": timeout + 1,
        "health_check_interval": timeout,
    }
    transport = ClusterTransport if address.cluster else Transport
    return Connection(transport=transport, transport_options=options, connect_timeout=0)
