"""The egress proxy, which is a sandbox's only way to the network."""

import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

import anyio
import h11
from anyio.abc import ByteStream, SocketListener
from anyio.lowlevel import checkpoint

from bot.workspace.proxy.clients import is_background
from bot.workspace.proxy.hosts import (
    ProxyRefusal,
    ProxyTarget,
    TargetUnreachable,
    malformed,
    too_many_connections,
)
from bot.workspace.proxy.rules import ProxyRules, Visit
from bot.workspace.proxy.transport import BROKEN, Peer, dial, start_tls
from bot.workspace.proxy.upstream import UpstreamProxy

Headers = list[tuple[bytes, bytes]]

CLOSE = (b"Connection", b"close")

_URL = re.compile(r"http(?P<tls>s?)://(?P<authority>[^/?#]*)(?P<path>[^#]*)", re.IGNORECASE)
_FRAMING = {b"content-length", b"transfer-encoding"}  # without them, a body reads as a request
_FOR_ONE_HOP = {b"connection", b"host", b"keep-alive", b"te", b"trailer", b"upgrade"}
_ACCEPT_RETRY_SECONDS = 0.5

Flow = Callable[[], Awaitable[None]]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EgressProxy:
    """Serves the connections of a sandbox. Each carries one request, so it reaches one host."""

    rules: ProxyRules
    note: Callable[[str], None]
    """Gets each refusal's text for the model, since clients hide a refused CONNECT's body."""
    authorities: bytes | None = None
    on_refusal: Callable[[ProxyRefusal], None] = lambda refusal: None
    """Gets each refusal of a request, so that people can be told."""
    on_connection: Callable[[Visit], None] = lambda visit: None
    """Gets each connection as it is asked for. The proxy then records its outcome in the visit."""
    most_connections: int = 128
    idle_seconds: float = 300
    recheck_seconds: float = 1
    """For how long an open connection may rely on a permission, which people can revoke."""

    async def listen(self, listener: SocketListener) -> None:
        """Serve every connection to the listener until cancelled, and then close them all."""
        open_streams: set[ByteStream] = set()

        async def handle(stream: ByteStream) -> None:
            open_streams.add(stream)
            try:
                if len(open_streams) > self.most_connections:
                    await self._turn_away(stream)
                else:
                    await self.serve(stream)
            except Exception:
                log.exception("A connection through the proxy failed")
            finally:
                open_streams.remove(stream)
                await anyio.aclose_forcefully(stream)

        async with listener, anyio.create_task_group() as connections:
            while True:
                try:
                    connections.start_soon(handle, await listener.accept())
                except OSError as error:
                    log.warning("The proxy cannot accept a connection: %s", error)
                    await anyio.sleep(_ACCEPT_RETRY_SECONDS)

    async def serve(self, stream: ByteStream) -> None:
        """Serve one connection to its end."""
        with anyio.move_on_after(self.idle_seconds) as scope, suppress(*BROKEN):
            connection = _Connection(self, scope)
            client = Peer(stream, h11.SERVER, connection.on_data)
            try:
                await self._serve(client, connection)
            except ProxyRefusal as refusal:
                await self._refuse(client, refusal)

    async def _turn_away(self, stream: ByteStream) -> None:
        with suppress(*BROKEN):
            client = Peer(stream, h11.SERVER, checkpoint)
            await self._refuse(client, too_many_connections(self.most_connections))

    async def _serve(self, client: Peer, connection: "_Connection") -> None:
        try:
            request = await client.next_event()
        except h11.RemoteProtocolError:
            raise malformed("it is not valid HTTP, or its headers are too long") from None
        if not isinstance(request, h11.Request):
            return
        asked = ProxyRequest.of(request)
        if is_background(asked.target) and not self.rules.lists(asked.target):
            reason = f"{asked.target.host} serves telemetry or updates, and is not in allow_hosts."
            await _answer(client, ProxyRefusal(HTTPStatus.FORBIDDEN, reason))  # and nobody is told
            return
        self.on_connection(visit := Visit(asked.target))
        try:
            await self._forward(client, connection, request, asked, visit)
        except TargetUnreachable:
            visit.outcome = "unreachable"
            raise

    async def _forward(
        self,
        client: Peer,
        connection: "_Connection",
        request: h11.Request,
        asked: "ProxyRequest",
        visit: Visit,
    ) -> None:
        is_tunnel = asked.path is None or asked.tls
        route = await self.rules.admit(visit, tunnel=is_tunnel)
        connection.permitted(asked.target)
        proxy = route if isinstance(route, UpstreamProxy) else None
        async with await dial(asked.target, route, self.authorities) as stream:
            server = Peer(stream, h11.CLIENT, connection.on_data)
            if proxy and is_tunnel:
                await _open_upstream_tunnel(client, server, asked.target, proxy)
                proxy = None
            if asked.tls:
                secured = await start_tls(stream, asked.target, self.authorities)
                server = Peer(secured, h11.CLIENT, connection.on_data)
            if asked.path is None:
                await _tunnel(client, server)
            else:
                await server.send(onward_request(request, asked, proxy))
                await _exchange(client, server, asked.target, proxy)

    async def _refuse(self, client: Peer, refusal: ProxyRefusal) -> None:
        self.note(str(refusal))
        self.on_refusal(refusal)
        await _answer(client, refusal)


class _Connection:
    """Cancels a connection's scope once it falls silent, or its host is no longer allowed."""

    def __init__(self, proxy: EgressProxy, scope: anyio.CancelScope) -> None:
        self._proxy = proxy
        self._scope = scope
        self._target: ProxyTarget | None = None
        self._recheck_at = 0.0

    def permitted(self, target: ProxyTarget) -> None:
        self._target = target
        self._recheck_at = anyio.current_time() + self._proxy.recheck_seconds

    async def on_data(self) -> None:
        """Return only if the bytes that have just arrived may be passed on."""
        now = anyio.current_time()
        self._scope.deadline = now + self._proxy.idle_seconds
        if self._target and now >= self._recheck_at:
            try:
                await self._proxy.rules.recheck(self._target)
            except ProxyRefusal as refusal:
                self._proxy.note(str(refusal))
                self._scope.cancel()
                await anyio.sleep_forever()
            self.permitted(self._target)


async def _answer(client: Peer, refusal: ProxyRefusal) -> None:
    status, body = refusal.status, f"{refusal}\n".encode()
    headers = [(b"Content-Type", b"text/plain"), (b"Content-Length", b"%d" % len(body)), CLOSE]
    headers.append((b"Proxy-Status", b"forkbot"))  # RFC 9209. A server's own is not passed on
    await client.send(h11.Response(status_code=status, reason=status.phrase, headers=headers))
    await client.send(h11.Data(body), h11.EndOfMessage())


async def _open_upstream_tunnel(
    client: Peer, server: Peer, target: ProxyTarget, proxy: UpstreamProxy
) -> None:
    await server.send(tunnel_request(target, proxy), h11.EndOfMessage())
    response = await _response(server, client, target)
    if response.status_code >= HTTPStatus.MULTIPLE_CHOICES:
        raise _refused_upstream(target, response)


async def _tunnel(client: Peer, server: Peer) -> None:
    await client.send(h11.Response(status_code=200, reason="Connection established", headers=[]))

    async def upload() -> None:
        await client.pass_bytes_to(server)
        with suppress(NotImplementedError):  # TLS, to the operator's proxy, has no half-close
            await server.stream.send_eof()

    await _both_ways(upload, lambda: server.pass_bytes_to(client))


async def _exchange(
    client: Peer, server: Peer, target: ProxyTarget, proxy: UpstreamProxy | None
) -> None:
    async def download() -> None:
        response = await _response(server, client, target)
        if proxy and _is_from_the_proxy(response):
            raise _refused_upstream(target, response)
        status, headers = response.status_code, [*onward_headers(response), CLOSE]
        await client.send(h11.Response(status_code=status, reason=response.reason, headers=headers))
        await server.pass_body_to(client)

    await _both_ways(lambda: client.pass_body_to(server), download)


async def _both_ways(upload: Flow, download: Flow) -> None:
    """Run both flows until the download ends. A server may stop reading and still answer."""

    async def upload_while_possible() -> None:
        with suppress(*BROKEN):
            await upload()

    failure = None
    async with anyio.create_task_group() as group:
        group.start_soon(upload_while_possible)
        try:
            await download()
        except (ProxyRefusal, *BROKEN) as error:
            failure = error  # raised in here, it would come out in an exception group
        group.cancel_scope.cancel()
    if failure:
        raise failure


async def _response(server: Peer, client: Peer, target: ProxyTarget) -> h11.Response:
    with suppress(*BROKEN):
        while isinstance(event := await server.next_event(), h11.InformationalResponse):
            if client.http.they_are_waiting_for_100_continue:
                await client.send(h11.InformationalResponse(status_code=100, headers=[]))
        if isinstance(event, h11.Response):
            return event
    raise TargetUnreachable(target, "no valid HTTP answer came back")


def _is_from_the_proxy(response: h11.Response) -> bool:
    """Return whether the operator's proxy wrote this. Its error pages may quote credentials."""
    wants_login = response.status_code == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED
    return wants_login or b"x-squid-error" in dict(response.headers)


def _refused_upstream(target: ProxyTarget, response: h11.Response) -> ProxyRefusal:
    return TargetUnreachable(target, f"the operator's proxy answered {response.status_code}")


@dataclass(frozen=True)
class ProxyRequest:
    """What an HTTP request to the proxy asks for."""

    target: ProxyTarget
    path: str | None
    """The path with the query, or None for a tunnel."""
    tls: bool = False
    """Whether the proxy must make the TLS connection. axios and BusyBox leave that to it."""

    @classmethod
    def of(cls, request: h11.Request) -> "ProxyRequest":
        """Parse a request, or raise a `ProxyRefusal`."""
        if request.method.upper() == b"TRACE":
            # The operator's proxy would echo its credentials.
            raise malformed("TRACE is not supported")
        try:
            if request.method == b"CONNECT":
                return cls(ProxyTarget.parse(request.target.decode()), None)
            if url := _URL.match(request.target.decode()):
                target = ProxyTarget.parse(url["authority"], 443 if url["tls"] else 80)
                return cls(target, "/" + url["path"].removeprefix("/"), bool(url["tls"]))
        except ValueError as error:
            raise malformed(f"the host is not valid, as {error}") from None
        raise malformed("it takes only CONNECT, and http:// and https:// URLs")


def tunnel_request(target: ProxyTarget, proxy: UpstreamProxy) -> h11.Request:
    """Return the CONNECT request for the operator's proxy."""
    headers = [(b"Host", str(target).encode()), *proxy.credentials]
    return h11.Request(method="CONNECT", target=str(target), headers=headers)


def onward_request(
    request: h11.Request, asked: ProxyRequest, proxy: UpstreamProxy | None
) -> h11.Request:
    """Return the request to pass on. It names the checked host, whatever its Host header said."""
    host = str(asked.target).removesuffix(":443" if asked.tls else ":80")
    headers = [(b"Host", host.encode()), *onward_headers(request), CLOSE]
    if proxy:
        headers += proxy.credentials
    origin = f"http://{host}" if proxy else ""
    return h11.Request(method=request.method, target=f"{origin}{asked.path}", headers=headers)


def onward_headers(message: h11.Request | h11.Response) -> Headers:
    """Return the message's headers without those that are meant for one hop."""
    dropped = set(_FOR_ONE_HOP)
    for name, value in message.headers:
        if name == b"connection":
            dropped |= {word.strip() for word in value.lower().split(b",")} - _FRAMING
        elif name == b"transfer-encoding":
            dropped.add(b"content-length")  # with both, two servers may disagree on the body
        elif name.startswith(b"proxy-"):
            dropped.add(name)
    return [header for header in message.headers.raw_items() if header[0].lower() not in dropped]
