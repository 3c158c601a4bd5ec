"""The stand-in's HTTP server. At /down, it is always overloaded."""

import asyncio
import sys
import time
from typing import Any

import httptools
import orjson
import uvloop

from benchmarks.model import formats
from benchmarks.model.formats import WORD, Stream
from benchmarks.workload import result

_ROUTES = {
    b"/v1/messages": formats.messages,
    b"/v1/chat/completions": formats.chat,
    b"/v1/responses": formats.responses,
}
_HEAD = b"HTTP/1.1 %d -\r\ncontent-type: %s\r\ncontent-length: %d\r\n\r\n"
_JSON, _TEXT, _EVENTS = b"application/json", b"text/plain", b"text/event-stream"
_OVERLOADED = orjson.dumps({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})


def _timed_word() -> bytes:
    """The time at which it is sent, so that a listener can tell how late it is. All are of one length."""
    return WORD % (b"%.3f" % time.time())


class _Connection(asyncio.Protocol):
    def connection_made(self, transport: Any) -> None:
        self._transport, self._parser = transport, httptools.HttpRequestParser(self)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, target: bytes) -> None:
        self._path, self._body = target.partition(b"?")[0], bytearray()

    def on_body(self, chunk: bytes) -> None:
        self._body += chunk

    def on_message_complete(self) -> None:
        try:
            self._respond()
        except (ValueError, LookupError) as error:
            self._send(400, _TEXT, repr(error).encode())

    def _send(self, status: int, kind: bytes, content: bytes) -> None:
        self._transport.write(_HEAD % (status, kind, len(content)) + content)

    def _respond(self) -> None:
        if self._path.startswith(b"/work/"):
            n, size = map(int, self._path.split(b"/")[2:])
            return self._send(200, _TEXT, result(n, size).encode())
        if self._path.startswith(b"/down/"):
            return self._send(529, _JSON, _OVERLOADED)
        reply = _ROUTES[self._path](orjson.loads(self._body), len(self._body) // 4)
        if not isinstance(reply, Stream):
            return self._send(200, _JSON, orjson.dumps(reply))
        if not reply.pace:
            return self._send(200, _EVENTS, reply.opening + WORD % b"word" * reply.words + reply.ending)
        length = len(reply.opening) + len(_timed_word()) * reply.words + len(reply.ending)
        self._transport.write(_HEAD % (200, _EVENTS, length) + reply.opening)
        return self._say(reply, reply.words, time.monotonic())

    def _say(self, stream: Stream, left: int, due: float) -> None:
        if self._transport.is_closing():
            return
        self._transport.write(_timed_word() if left else stream.ending)
        if left:
            due += 1 / stream.pace
            asyncio.get_running_loop().call_later(due - time.monotonic(), self._say, stream, left - 1, due)


async def _serve(port: int) -> None:
    await asyncio.get_running_loop().create_server(_Connection, "127.0.0.1", port, backlog=8192)
    await asyncio.Event().wait()


uvloop.run(_serve(int(sys.argv[1])))
