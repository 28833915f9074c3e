"""The egress proxy's reading of a request. Nothing is looked up or dialled."""

from collections.abc import Iterable

import h11

from bot.workspace.proxy.hosts import ProxyRefusal, ProxyTarget
from bot.workspace.proxy.server import ProxyRequest, onward_request, tunnel_request
from bot.workspace.proxy.upstream import UpstreamProxy
from tests.fuzz.cutting import cut_up

SEEDS = [
    b"CONNECT example.test:443 HTTP/1.1\r\nHost: example.test\r\n\r\n",
    b"CONNECT [2001:db8::1]:443 HTTP/1.0\r\n\r\n",
    b"GET http://192.0.2.1:8080/a?b#c HTTP/1.1\r\nHost: b.test\r\nProxy-Authorization: x\r\n\r\n",
    b"POST http://A.test./ HTTP/1.1\r\nHost: a\r\nConnection: x\r\nContent-Length: 2\r\n\r\n",
    b"PUT http://a.test?b HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\nX: 1\r\n\r\n",
]
WORDS = [
    *b"@ : :0 :80 :65536 [ ] :: . .. / \\ ? # %2e 0x7f , http:// https:// TRACE connect".split(),
    *(b"\r\n", b"\n", b" ", b"Host: c.test\r\n", b"Content-Length: 1\r\n", b"Upgrade: h2c\r\n"),
]
_PROXY = UpstreamProxy(ProxyTarget("proxy.test", 3128), False, [(b"Proxy-Authorization", b"ours")])


def check(data: bytes) -> None:
    """Only a `ProxyRefusal` is raised, and the next server reads the target that was checked."""
    request = _read([data])
    assert _read(cut_up(data)) == request
    if request is None:
        return
    try:
        parsed = ProxyRequest.of(request)
    except ProxyRefusal as refusal:
        assert refusal.status == 400
        return
    assert ProxyTarget.parse(str(parsed.target)) == parsed.target
    if parsed.path is None:
        assert ProxyRequest.of(_as_received(tunnel_request(parsed.target, _PROXY))) == parsed
        return
    for proxy in [None] if parsed.tls else [None, _PROXY]:  # the upstream proxy gets only a tunnel
        onward = _as_received(onward_request(request, parsed, proxy))
        headers = dict(onward.headers)
        assert (
            ProxyTarget.parse(headers[b"host"].decode(), 443 if parsed.tls else 80) == parsed.target
        )
        assert (
            (ProxyRequest.of(onward) == parsed)
            if proxy
            else (onward.target.decode() == parsed.path)
        )
        for_proxy = [value for name, value in onward.headers if name.startswith(b"proxy-")]
        assert for_proxy == ([b"ours"] if proxy else [])
        assert not (b"content-length" in headers and b"transfer-encoding" in headers)
        assert _framing(onward) == _framing(request)


def _read(pieces: Iterable[bytes]) -> h11.Request | None:
    connection = h11.Connection(h11.SERVER, max_incomplete_event_size=64 << 10)
    try:
        for piece in pieces:
            connection.receive_data(piece)
            if isinstance(event := connection.next_event(), h11.Request):
                return event
    except h11.RemoteProtocolError:
        pass
    return None


def _as_received(request: h11.Request) -> h11.Request:
    received = _read([h11.Connection(h11.CLIENT).send(request)])
    assert received
    return received


def _framing(request: h11.Request) -> bytes | None:
    headers = dict(request.headers)
    return headers.get(b"transfer-encoding") or headers.get(b"content-length")
