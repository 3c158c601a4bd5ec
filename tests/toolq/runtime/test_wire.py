"""What goes over a connection, and when the connection is used again."""

import asyncio
import contextlib
import socket
import ssl
import struct

import aiohttp
import httpx
import pytest
import trustme
import uvloop

from tests.support.waiting import until
from toolq.runtime.wire import Malformed, Origin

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
    [(b"a", b"b\r\nc: d"), (b"a", b"b\n"), (b"a", b"\0"), (b"a: b", b"c"), (b"", b"c"), (b"Host", b"\r")],
)
async def test_a_header_cannot_add_a_line(listen, header):
    origin, connections = await listen(answering(OK))
    with pytest.raises(Malformed, match="character"):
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


async def test_silence_after_an_interim_answer_is_a_timeout(listen):
    origin, _ = await listen(answering(b"HTTP/1.1 102 Processing\r\n\r\n"))
    with pytest.raises(aiohttp.SocketTimeoutError):
        await asyncio.wait_for(fetch(origin, "POST", read=0.2), 20)


async def test_an_upload_that_the_server_does_not_read_is_a_timeout(listen):
    is_over = asyncio.Event()
    origin, _ = await listen(lambda *_: is_over.wait())
    with pytest.raises(httpx.WriteTimeout):
        await asyncio.wait_for(fetch(origin, "POST", body=LARGE, write=0.05), 20)
    is_over.set()


async def test_a_large_body_arrives_whole_and_its_connection_is_used_again(listen):
    body, received = bytes(range(251)) * 40_000, []

    async def serve(reader, writer):
        while await reader.readuntil(b"\r\n\r\n"):
            received.append(await reader.readexactly(len(body)) == body)
            writer.write(OK)

    origin, connections = await listen(serve)
    for _ in range(2):
        await fetch(origin, "POST", body=body)
    assert (received, len(connections)) == ([True, True], 1)


@pytest.mark.parametrize("has_heard", [True, False], ids=["the loop has heard", "the loop was busy"])
@pytest.mark.parametrize("unasked", [b"HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n", b""])
async def test_a_connection_on_which_the_server_has_spoken_or_hung_up_is_not_used(listen, unasked, has_heard):
    origin, connections = await listen(answering(OK, OK))
    await fetch(origin)
    if unasked:
        connections[0].write(unasked)
    else:
        connections[0].write_eof()
    for _ in range(5 * has_heard):
        await asyncio.sleep(0)

    assert (await fetch(origin, "POST"), len(connections)) == ((200, b"hi"), 2)


async def test_an_answer_may_have_long_and_many_headers(listen):
    headers = b"Link: %b\r\n" % (b"a" * 20_000) + b"Set-Cookie: a=b\r\n" * 200
    origin, _ = await listen(answering(OK.replace(b"Content", headers + b"Content")))
    assert await fetch(origin) == (200, b"hi")


async def test_a_reset_is_not_the_end_of_a_body_that_has_no_length(listen):
    origin, connections = await listen(answering(b"HTTP/1.1 200 OK\r\n\r\nhalf"))
    answer = await origin.send("GET", b"/", (), b"", {})
    connections[0].get_extra_info("socket").setsockopt(
        socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
    )
    connections[0].transport.abort()

    with pytest.raises(aiohttp.ClientOSError):
        await answer.body.read()
    await answer.close()


@pytest.mark.parametrize("is_chunked", [True, False], ids=["chunked", "with no length"])
def test_a_slow_reader_gets_the_whole_body_from_a_tls_server_that_has_hung_up(is_chunked):
    authority, piece = trustme.CA(), b"x" * 1000
    ours, theirs = ssl.create_default_context(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.configure_trust(ours)
    authority.issue_cert("127.0.0.1").configure_cert(theirs)

    def serve(server, count):
        chunked = b"Transfer-Encoding: chunked\r\n\r\n%b0\r\n\r\n" % (b"3e8\r\n%b\r\n" % piece * count)
        with theirs.wrap_socket(server.accept()[0], server_side=True) as connection:
            connection.recv(2**14)
            connection.sendall(b"HTTP/1.1 200 OK\r\n" + (chunked if is_chunked else b"\r\n" + piece * count))

    async def download(count):
        with socket.create_server(("127.0.0.1", 0)) as server:
            serving = asyncio.create_task(asyncio.to_thread(serve, server, count))
            origin = Origin(httpx.URL(f"https://127.0.0.1:{server.getsockname()[1]}"), 60, ours)
            answer, size = await origin.send("GET", b"/", (), b"", {}), 0
            while chunk := await answer.body.read(2**14):
                size += len(chunk)
                await asyncio.sleep(0.001)
            await asyncio.gather(serving, origin.close())
            return size

    for count in range(600, 1300, 200):  # where the end falls among the buffers matters
        assert uvloop.run(download(count)) == len(piece) * count  # the loop that toolq's processes run on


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
