"""Proxy variables, headers and broken answers mean what they mean to httpx."""

import asyncio
import contextlib
import gc
import os
import ssl
import sys

import httpx
import pytest
import trustme

from tests.support.backoffice import Backoffice, outcome, reply
from tests.support.waiting import until
from toolq import RunFailed
from toolq.runtime.http import open_transport
from toolq.runtime.proxies import proxy_for
from toolq_orchestrator.posting import Poster
from toolq_sandbox.model import call


@pytest.fixture
def proxy():
    with Backoffice() as proxy:
        yield proxy


@pytest.fixture
def set_variables(monkeypatch, proxy, office, model):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)

    def set_variables(**variables):
        servers = {"proxy": proxy, "office": office, "model": model}
        addresses = {name: server.url.removeprefix("http://") for name, server in servers.items()}
        for name, value in variables.items():
            monkeypatch.setenv(name, value.format(**addresses))

    return set_variables


@pytest.mark.parametrize(
    ("variables", "is_proxied"),
    [
        ({"HTTP_PROXY": "{proxy}"}, True),
        ({"all_proxy": "http://{proxy}"}, True),
        ({"HTTPS_PROXY": "{proxy}"}, False),
        ({"HTTP_PROXY": "http://{proxy}", "NO_PROXY": "{office}"}, False),
        ({"HTTP_PROXY": "http://{proxy}", "NO_PROXY": "{model}"}, True),
        ({"HTTP_PROXY": "http://{proxy}", "NO_PROXY": "localhost, *"}, False),
    ],
    ids=str,
)
async def test_a_request_goes_where_httpx_sends_it(office, proxy, set_variables, variables, is_proxied):
    set_variables(**variables)
    for transport in (None, open_transport(httpx.URL(office.url), keepalive=1)):
        async with httpx.AsyncClient(transport=transport, verify=False) as client:
            await client.get(f"{office.url}/x")

    assert (len(proxy.seen), len(office.seen)) == ((2, 0) if is_proxied else (0, 2))


@pytest.mark.parametrize(
    "entry",
    [
        *("erp.test", ".erp.test", "*.erp.test", "ERP.test", "erp.test:8443", "rp.test", "localhost", ""),
        *("http://erp.test", "https://*.erp.test", "all://eu.erp.test", "10.0.0.1", "10.0.0.1/8", "::1"),
    ],
)
def test_no_proxy_exempts_the_hosts_that_it_does_for_httpx(set_variables, entry):
    set_variables(ALL_PROXY="{proxy}", NO_PROXY=f"other.test, {entry}")
    hosts = ["erp.test", "eu.erp.test", "erp.test:8443", "localhost:81", "10.0.0.1", "110.0.0.1", "[::1]:81"]
    with httpx.Client(verify=False) as client:
        for url in (httpx.URL(f"{scheme}://{host}") for scheme in ("http", "https") for host in hosts):
            assert (proxy_for(url) is None) == (client._transport_for_url(url) is client._transport), url


@pytest.fixture
def pay(app, serve):
    async def pay(base_url):
        erp = app.service("erp", base_url=base_url, breaker=False)
        app.tool(lambda: erp.sync_http.post("/pay"), name="pay", description="Pay.")
        return await outcome(serve(), call("pay"))

    return pay


async def test_a_service_is_reached_through_the_proxy(office, proxy, set_variables, pay):
    set_variables(HTTP_PROXY="{proxy}", NO_PROXY="{model},fd00::/8")
    assert ((await pay(office.url)).state, len(proxy.seen), office.seen) == ("succeeded", 1, [])


async def test_a_model_is_reached_through_the_proxy(proxy, set_variables, start, model):
    set_variables(ALL_PROXY="{proxy}")
    proxy.default = lambda seen: reply(400, {"error": {"message": "Said the proxy."}})
    run = await start().start("Go")

    with pytest.raises(RunFailed, match="Said the proxy"):
        await run.result(timeout=30)


@pytest.mark.parametrize(
    ("variable", "cause"),
    [
        ("{proxy}", "could not be reached"),  # it refuses the tunnel
        ("ftp://me:hunter22@{proxy}", "HTTPS_PROXY"),
        ("socks5://{proxy}", "httpx[socks]"),
    ],
)
async def test_a_write_that_no_proxy_took_is_not_unknown(
    office, proxy, set_variables, pay, logs, monkeypatch, variable, cause
):
    monkeypatch.setitem(sys.modules, "socksio", None)
    set_variables(HTTPS_PROXY=variable)
    record = await pay(office.url.replace("http:", "https:"))

    assert record.state == "failed"
    assert cause in f"{record.result} {logs}" and "hunter22" not in str(logs)


@contextlib.asynccontextmanager
async def saying(words, hangs_up=True, tls=None):
    """A server that says this to each request. Yields its address and its connections."""
    connections = []

    async def serve(reader, writer):
        connections.append(writer)
        with contextlib.closing(writer), contextlib.suppress(OSError):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(words)
            if not hangs_up:
                await reader.read()

    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", connections


@pytest.mark.parametrize("words", [b"", b"SSH-2.0\r\n\r\n"])
async def test_a_write_whose_proxy_hangs_up_before_the_tunnel_is_not_unknown(
    office, set_variables, pay, words
):
    async with saying(words) as (address, _):
        set_variables(HTTPS_PROXY=address)
        record = await pay(office.url.replace("http:", "https:"))

    assert (record.state, "could not be reached" in record.result) == ("failed", True)


async def test_a_services_own_ca_is_not_asked_about_an_https_proxy(office, set_variables, tmp_path):
    public, proxys = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    public.issue_cert("127.0.0.1").configure_cert(proxys)
    public.cert_pem.write_to_path(tmp_path / "public.pem")
    async with saying(b"HTTP/1.1 204 No Content\r\n\r\n", tls=proxys) as (address, _):
        set_variables(HTTP_PROXY=f"https://{address}", SSL_CERT_FILE=str(tmp_path / "public.pem"))
        own = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        transport = open_transport(httpx.URL(office.url), keepalive=1, tls=own)
        async with httpx.AsyncClient(transport=transport) as client:
            assert (await client.get(office.url)).status_code == 204


@pytest.mark.parametrize("words", [b"", b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nh"])
async def test_an_answer_that_ends_early_raises_what_httpx_raises(set_variables, words):
    async with saying(words) as (address, _):
        url = httpx.URL(f"http://{address}")
        for transport in (None, open_transport(url, keepalive=1)):
            async with httpx.AsyncClient(transport=transport, verify=False) as client:
                with pytest.raises(httpx.RemoteProtocolError):
                    await client.get(url)


async def test_a_stream_that_is_left_open_does_not_keep_its_connection(set_variables):
    async with saying(b"HTTP/1.1 200 OK\r\n\r\nno end", hangs_up=False) as (address, connections):
        url = httpx.URL(f"http://{address}")
        async with httpx.AsyncClient(transport=open_transport(url, keepalive=1), timeout=None) as client:
            await client.send(client.build_request("GET", url), stream=True)
            gc.collect()
            await until(connections[0].is_closing, timeout=10)


async def test_a_login_in_a_models_url_is_sent(office, set_variables):
    poster, url = Poster(silence=20), httpx.URL(office.url).copy_with(username="me", password="p@ss")
    await (await poster.post(url, [], b"{}")).close()
    await poster.close()
    assert office.seen[0].headers["authorization"] == "Basic bWU6cEBzcw=="


async def test_an_answer_that_stops_being_http_halfway_is_an_error_and_no_endless_wait(set_variables):
    has_begun = asyncio.Event()

    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n")
        await has_begun.wait()
        writer.write(b"HTTP/1.1 502 Bad Gateway\r\n\r\n")  # as from a proxy whose server has died
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server, asyncio.timeout(20):
        url = httpx.URL(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        async with (
            httpx.AsyncClient(transport=open_transport(url, keepalive=1)) as client,
            client.stream("GET", url) as response,
        ):
            has_begun.set()
            with pytest.raises(httpx.RemoteProtocolError):
                await response.aread()
