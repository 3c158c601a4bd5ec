"""Whether a replica has what a connection has written, so that a failover cannot forget it."""

import math
import time

from toolq.logs import log
from toolq.store.connection import Connection, ask, read_info

_WAIT_MS = 250
_EXPECTED_LEASES = 3


class Replicas:
    """Those of one master."""

    def __init__(self, prefix: str, label: str, lease: float) -> None:
        self._channel, self._label, self._lease = f"{prefix}replicate", label, lease
        self._seen = self._warned = -math.inf
        self._is_lagging = False

    async def look(self, connection: Connection) -> tuple[int, int]:
        """The master's offset, and the furthest that a replica has acknowledged."""
        info = await read_info(connection, "replication")
        offsets = [
            int(value.partition("offset=")[2].partition(",")[0])
            for name, value in info.items()
            if name.startswith("slave") and "state=online" in value
        ]
        if offsets:
            self._seen = time.monotonic()
        return int(info.get("master_repl_offset", 0)), max(offsets, default=-1)

    async def confirm(self, connection: Connection, earlier: int | None) -> tuple[int, int] | None:
        """None if everything is safe, else what `look` gives. `earlier` is the least offset still awaited."""
        now = time.monotonic()
        # A replica that has just gone may have been promoted, so it is expected for a while.
        if now - self._seen > _EXPECTED_LEASES * self._lease:
            self._is_lagging = False
            return None
        if not self._is_lagging:  # WAIT holds up the whole connection, reads included
            # It covers this connection's writes only, and a replayed operation may have made none.
            await ask(connection, "PUBLISH", self._channel, "")
            if await ask(connection, "WAIT", 1, _WAIT_MS):
                return None
        if now - self._warned > self._lease:
            self._warned = now
            log.warning("No replica is keeping up; writes wait for one", redis=self._label)
        written, acknowledged = await self.look(connection)
        self._is_lagging = earlier is None or acknowledged < earlier
        return written, acknowledged
