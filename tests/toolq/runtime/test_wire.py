"""What goes over a connection, and when the connection is used again."""

import asyncio
import contextlib

import aiohttp
import httpx
import pytest

from tests.support.waiting import until
from toolq.runtime.wire import Origin

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"
LARGE = b"x" * 2**25  # more than the sockets' buffers take


@pytest.fixture
async def listen():
    """Each connection is handed to `serve`. Returns the origin, and the list of those connections."""
    async with contextlib.AsyncExitStack() as exits:

        async def listen(serve):
            connections = []

            async def accept(reader, writer):
                connections.append(writer)
                with contextlib.closing(writer), contextlib.suppress(EOFError, OSError):
                    await serve(reader, writer)

            server = await exits.enter_async_context(await asyncio.start_server(accept, "127.0.0.1", 0))
            origin = Origin(httpx.URL(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"), keepalive=60)
            exits.push_async_callback(origin.close)
            return origin, connections

        yield listen


def answering(*answers, heard=None):
    """Hangs up when it has no more."""
    left = list(answers)

    async def serve(reader, writer):
        while head := await reader.readuntil(b"\r\n\r\n"):
            if heard is not None:
                heard.append(head)
            if not left:
                return
            writer.write(left.pop(0))

    return serve


async def fetch(origin, method="GET", headers=(), body=b"", **timeout):
    answer = await origin.send(method, b"/a?b", headers, body, timeout)
    return answer.head.code, await answer.body.read()


async def test_a_request_has_its_own_headers_one_host_and_the_true_length(listen):
    heard = []
    origin, _ = await listen(answering(OK, heard=heard))
    own = [(b"X-Tag", b"a"), (b"x-tag", b"\xe9"), (b"host", b"erp.test"), (b"Transfer-Encoding", b"chunked")]
    await fetch(origin, "POST", own, b"{}")

    assert heard == [
        b"POST /a?b HTTP/1.1\r\nHost: erp.test\r\nX-Tag: a\r\nx-tag: \xe9\r\nContent-Length: 2\r\n\r\n"
    ]


@pytest.mark.parametrize(
    "header",
    [(b"a", b"b\r\nc: d"), (b"a", b"b\n"), (b"a", b"\0"), (b"a b", b"c"), (b"", b"c"), (b"Host", b"\r")],
)
async def test_a_header_cannot_add_a_line(listen, header):
    origin, connections = await listen(answering(OK))
    with pytest.raises(ValueError, match="illegal character"):
        await fetch(origin, headers=[header])
    assert not connections


async def test_one_connection_serves_answers_with_and_without_a_body(listen):
    interim, empty = b"HTTP/1.1 103 Early Hints\r\n\r\n", b"HTTP/1.1 204 No Content\r\n\r\n"
    origin, connections = await listen(answering(interim + OK, OK[:-2], empty, OK))
    answers = [await fetch(origin, method) for method in ("GET", "HEAD", "DELETE", "GET")]

    assert (answers, len(connections)) == ([(200, b"hi"), (200, b""), (204, b""), (200, b"hi")], 1)


async def test_a_request_is_not_sent_again_after_a_dropped_connection(listen):
    heard = []
    origin, _ = await listen(answering(OK, heard=heard))
    await fetch(origin, "PUT")
    with pytest.raises(aiohttp.ServerDisconnectedError):
        await fetch(origin, "PUT")
    assert len(heard) == 2


async def test_the_rest_of_an_answer_that_was_left_is_not_taken_for_the_next(listen):
    origin, connections = await listen(answering(OK[:-1], OK))
    left = await origin.send("GET", b"/", (), b"", {})
    await left.close()

    assert (await fetch(origin), len(connections)) == ((200, b"hi"), 2)
    with pytest.raises(aiohttp.ClientConnectionError):
        await left.body.read()


@pytest.mark.parametrize("body", [b"", LARGE], ids=["no body", "a large body"])
async def test_silence_after_a_request_has_left_is_a_timeout(listen, body):
    async def serve(reader, writer):
        while await reader.read(2**20):
            pass

    origin, _ = await listen(serve)
    with pytest.raises(aiohttp.SocketTimeoutError):
        await fetch(origin, "POST", body=body, read=0.05)


@pytest.mark.parametrize("is_answered", [True, False], ids=["answered early", "cancelled"])
async def test_a_request_that_is_over_sends_no_more_of_its_body(listen, is_answered):
    is_over, received = asyncio.Event(), []

    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        received.append(0)
        if is_answered:
            writer.write(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
        await is_over.wait()
        while chunk := await reader.read(2**20):
            received.append(len(chunk))

    origin, connections = await listen(serve)
    request = asyncio.create_task(fetch(origin, "POST", body=LARGE))
    await until(lambda: received)
    if is_answered:
        assert await request == (413, b"")
    request.cancel()
    await asyncio.wait([request])
    is_over.set()

    await until(connections[0].is_closing)
    assert sum(received) < len(LARGE)
