"""The proxy's HTTP, spoken to directly."""

import socket
from ipaddress import ip_address

import anyio
import pytest
from anyio.abc import UNIXSocketStream

from bot.workspace.proxy.hosts import HostPattern
from bot.workspace.proxy.rules import ProxyRules, deny_everything
from bot.workspace.proxy.server import EgressProxy
from bot.workspace.proxy.upstream import UpstreamProxies, certificate_bundle
from tests.bot.workspace.proxy.servers import ADDRESS

HOST = "uploads.example.com"


async def exchange(request, *listed, variables=None, addresses=(), **limits):
    """All that the proxy says before it hangs up."""

    async def resolve(name):
        return [ip_address(address) for address in addresses]

    patterns = [HostPattern.parse(entry) for entry in listed]
    rules = ProxyRules(
        patterns, deny_everything, UpstreamProxies.named_in(variables or {}), resolve
    )
    ours, theirs = socket.socketpair()
    with ours:
        ours.sendall(request.encode())
        async with await UNIXSocketStream.from_socket(theirs) as stream:
            with anyio.fail_after(60):
                await EgressProxy(rules, lambda note: None, **limits).serve(stream)
        return ours.recv(1 << 16).decode()


def get(url, headers=""):
    return f"GET {url} HTTP/1.1\r\nHost: other.example.com\r\n{headers}\r\n"


async def test_a_server_gets_the_checked_host_and_no_header_meant_for_the_proxy(site):
    headers = "Proxy-Authorization: x\r\nConnection: X-Hop\r\nX-Hop: 1\r\nX-Kept: 1\r\n"
    assert (await exchange(get(site.url, headers), site.host)).endswith("hello")
    [(line, seen)] = site.requests
    assert line == "GET /"
    assert dict(seen) == {"Host": site.host, "X-Kept": "1", "Connection": "close"}


@pytest.mark.parametrize("upstream", [False, True])
async def test_the_proxy_makes_the_tls_connection_for_an_https_url(serve, certificate, upstream):
    site, proxy = serve(certificate), serve()
    proxy.tunnels_to = site
    variables = {"HTTPS_PROXY": f"http://me:pw@{proxy.host}"} if upstream else {}
    trusted = {"authorities": certificate_bundle({"SSL_CERT_FILE": str(certificate)})}
    answer = await exchange(get(site.url), site.host, variables=variables, **trusted)
    assert answer.endswith("hello") and len(proxy.requests) == upstream
    [(line, seen)] = site.requests
    assert (line, dict(seen)) == ("GET /", {"Host": site.host, "Connection": "close"})

    answer = await exchange(get(site.url), site.host, variables=variables)
    assert "its certificate is not trusted" in answer and len(site.requests) == 1


async def test_a_connection_carries_only_one_request(site, serve):
    other = serve()
    answer = await exchange(get(site.url) + get(other.url), site.host)
    assert answer.count("HTTP/1.1") == 1
    assert "Connection: close" in answer
    assert (len(site.requests), other.requests) == (1, [])


async def test_a_tunnel_keeps_bytes_that_came_with_the_request(site):
    request = f"CONNECT {site.host} HTTP/1.0\r\n\r\nGET / HTTP/1.0\r\n\r\n"
    assert (await exchange(request, site.host)).endswith("hello")


async def test_a_name_goes_to_the_first_of_its_addresses_that_answers(site):
    port = site.server_address[1]
    request = get(f"http://db.example.com:{port}/")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.3", port))
        answer = await exchange(request, "db.example.com", addresses=["127.0.0.3", ADDRESS])
    assert answer.endswith("hello")


async def test_a_server_that_is_down_is_reported():
    with socket.socket() as deaf:
        deaf.bind((ADDRESS, 0))
        answer = await exchange(get(f"http://{ADDRESS}:{deaf.getsockname()[1]}"), ADDRESS)
    assert answer.startswith("HTTP/1.1 502")
    assert "allowed but cannot be reached" in answer


@pytest.mark.parametrize(
    "request_text",
    [
        "nonsense\r\n\r\n",
        get("/"),
        get("ftp://example.com/"),
        get("http://example.com@other.example.com/"),
        "CONNECT example.com HTTP/1.0\r\n\r\n",
        "TRACE http://example.com/ HTTP/1.0\r\n\r\n",
        pytest.param(get("http://example.com/", f"X: {'x' * 150_000}\r\n"), id="long header"),
    ],
)
async def test_a_bad_request_is_refused(request_text):
    assert (await exchange(request_text)).startswith("HTTP/1.1 400")


async def test_an_idle_connection_is_closed():
    assert await exchange("GET http://exam", idle_seconds=0.01) == ""


@pytest.mark.parametrize(
    "request_text", [get("http://example.com/"), "CONNECT example.com:443 HTTP/1.0\r\n\r\n"]
)
async def test_an_upstream_proxys_error_page_is_not_passed_on(site, request_text):
    site.wants_login = True
    variables = dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY"], f"http://me:pw@{site.host}")
    answer = await exchange(request_text, "example.com", variables=variables)
    assert "the operator's proxy answered 407" in answer
    assert "Basic" not in answer


@pytest.mark.parametrize(("verdict", "listed"), [("deny", []), ("allow", []), ("deny", [HOST])])
async def test_an_open_tunnel_carries_nothing_once_its_host_is_revoked(serve, verdict, listed):
    site, proxy, notes, verdicts = serve(), serve(), [], ["allow"]
    proxy.tunnels_to = site

    async def permit(host):
        return verdicts[-1]

    async def resolve(name):
        return []

    patterns = [HostPattern.parse(entry) for entry in listed]
    rules = ProxyRules(
        patterns, permit, UpstreamProxies.named_in({"HTTPS_PROXY": proxy.url}), resolve
    )
    near, far = [await UNIXSocketStream.from_socket(end) for end in socket.socketpair()]
    with anyio.fail_after(60):
        async with near, far, anyio.create_task_group() as group:
            group.start_soon(EgressProxy(rules, notes.append, recheck_seconds=0).serve, far)
            await near.send(f"CONNECT {HOST}:443 HTTP/1.0\r\n\r\n".encode())
            assert (await near.receive()).startswith(b"HTTP/1.1 200")
            verdicts.append(verdict)
            await near.send(b"GET / HTTP/1.0\r\n\r\n")
    revoked = verdict == "deny" and not listed
    assert len(site.requests) == (0 if revoked else 1)
    assert ["is denied" in note for note in notes] == ([True] if revoked else [])
