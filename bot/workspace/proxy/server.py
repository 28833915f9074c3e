"""One side of a connection through the gate, read as HTTP or, in a tunnel, as bytes.

Opening the connection that the rules have allowed.

What a request to the gate asks for, and what of it is passed on.

Serves one connection from a sandbox. It carries one request, so it reaches only one host.

A gate for a trial run. It lists each connection, and can let unlisted hosts through.

A command usually ends at the first host that it is refused, which hides the others.
"""

import re
import ssl
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Literal

import anyio
import h11
from anyio.abc import ByteStream
from anyio.lowlevel import checkpoint
from anyio.streams.tls import TLSStream

from bot.workspace.config import allow_everything
from bot.workspace.proxy import hosts as refusals
from bot.workspace.proxy import upstream as trust
from bot.workspace.proxy.clients import is_background
from bot.workspace.proxy.hosts import (
    Address,
    HostPattern,
    Refusal,
    Target,
    Unreachable,
    as_address,
    is_metadata,
)
from bot.workspace.proxy.rules import Route, Rules
from bot.workspace.proxy.upstream import Proxy

BROKEN = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, h11.ProtocolError)
"""What a peer raises when it has gone, or does not speak HTTP."""

_MOST_HEADER_BYTES = 64 << 10


class Peer:
    def __init__(
        self,
        stream: ByteStream,
        our_role: type[h11.CLIENT | h11.SERVER],
        heard: Callable[[], Awaitable[None]],
    ) -> None:
        self.stream = stream
        self.http = h11.Connection(our_role, max_incomplete_event_size=_MOST_HEADER_BYTES)
        self._heard = heard

    async def next_event(self) -> h11.Event:
        while not isinstance(event := self.http.next_event(), h11.Event):
            self.http.receive_data(await self._receive())
        return event

    async def send(self, *events: h11.Event) -> None:
        if data := b"".join(self.http.send(event) or b"" for event in events):
            await self.stream.send(data)

    async def pass_body_to(self, other: "Peer") -> None:
        while isinstance(event := await self.next_event(), h11.Data):
            await other.send(event)
        await other.send(h11.EndOfMessage())

    async def pass_bytes_to(self, other: "Peer") -> None:
        data, _ = self.http.trailing_data
        while data := data or await self._receive():
            await other.stream.send(data)
            data = b""

    async def _receive(self) -> bytes:
        try:
            data = await self.stream.receive()
        except anyio.EndOfStream:
            return b""
        await self._heard()
        return data


_SECONDS = 30
_HEAD_START_SECONDS = 0.25


async def dial(target: Target, route: Route, authorities: bytes | None) -> ByteStream:
    stream = None
    with anyio.move_on_after(_SECONDS), suppress(*BROKEN):
        if isinstance(route, Proxy):
            stream = await _dial_proxy(route, authorities)
        else:
            stream = await _first_to_answer(route, target.port)
    if stream is None:
        who = "the operator's proxy" if isinstance(route, Proxy) else "it"
        raise refusals.Unreachable(target, f"connecting to {who} failed")
    return stream


async def start_tls(stream: ByteStream, target: Target, authorities: bytes | None) -> ByteStream:
    context = await anyio.to_thread.run_sync(trust.context, authorities)
    try:
        return await TLSStream.wrap(
            stream, hostname=target.host, ssl_context=context, standard_compatible=False
        )
    except ssl.SSLCertVerificationError:
        raise refusals.Unreachable(target, "its certificate is not trusted") from None
    except (anyio.EndOfStream, *BROKEN):
        raise refusals.Unreachable(target, "the TLS handshake failed") from None


async def _dial_proxy(proxy: Proxy, authorities: bytes | None) -> ByteStream:
    host, port = proxy.target.host, proxy.target.port
    if not proxy.tls:
        return await anyio.connect_tcp(host, port)
    context = await anyio.to_thread.run_sync(trust.context, authorities)
    return await anyio.connect_tcp(host, port, ssl_context=context, tls_standard_compatible=False)


async def _first_to_answer(addresses: Sequence[Address], port: int) -> ByteStream | None:
    """The attempts overlap, so that a dead IPv6 route costs a moment and not a time-out."""
    streams: list[ByteStream] = []

    async def attempt(address: Address) -> None:
        with suppress(OSError):
            streams.append(await anyio.connect_tcp(address, port))
            attempts.cancel_scope.cancel()

    try:
        async with anyio.create_task_group() as attempts:
            for position, address in enumerate(addresses):
                await anyio.sleep(_HEAD_START_SECONDS if position else 0)
                attempts.start_soon(attempt, address)
        return streams.pop(0) if streams else None
    finally:
        for spare in streams:
            await anyio.aclose_forcefully(spare)


Headers = list[tuple[bytes, bytes]]

CLOSE = (b"Connection", b"close")

_URL = re.compile(r"http(?P<tls>s?)://(?P<authority>[^/?#]*)(?P<path>[^#]*)", re.IGNORECASE)
_FRAMING = {b"content-length", b"transfer-encoding"}  # without them, a body reads as a request
_FOR_ONE_HOP = {b"connection", b"host", b"keep-alive", b"te", b"trailer", b"upgrade"}


@dataclass(frozen=True)
class ProxyRequest:
    target: Target
    path: str | None
    """With the query. A tunnel has none."""
    tls: bool = False
    """Whether the gate must make the TLS connection. axios and BusyBox's wget leave that to it."""

    @classmethod
    def of(cls, request: h11.Request) -> "ProxyRequest":
        if request.method.upper() == b"TRACE":
            # The operator's proxy would echo its credentials.
            raise refusals.malformed("TRACE is not supported")
        try:
            if request.method == b"CONNECT":
                return cls(Target.parse(request.target.decode()), None)
            if url := _URL.match(request.target.decode()):
                target = Target.parse(url["authority"], 443 if url["tls"] else 80)
                return cls(target, "/" + url["path"].removeprefix("/"), bool(url["tls"]))
        except ValueError as error:
            raise refusals.malformed(f"the host is not valid, as {error}") from None
        raise refusals.malformed("it takes only CONNECT, and http:// and https:// URLs")


def tunnel_request(target: Target, proxy: Proxy) -> h11.Request:
    headers = [(b"Host", str(target).encode()), *proxy.credentials]
    return h11.Request(method="CONNECT", target=str(target), headers=headers)


def onward_request(request: h11.Request, wish: ProxyRequest, proxy: Proxy | None) -> h11.Request:
    """It names the host that was checked, whatever the sandbox's own Host header said."""
    host = str(wish.target).removesuffix(":443" if wish.tls else ":80")
    headers = [(b"Host", host.encode()), *onward_headers(request), CLOSE]
    if proxy:
        headers += proxy.credentials
    origin = f"http://{host}" if proxy else ""
    return h11.Request(method=request.method, target=f"{origin}{wish.path}", headers=headers)


def onward_headers(message: h11.Request | h11.Response) -> Headers:
    dropped = set(_FOR_ONE_HOP)
    for name, value in message.headers:
        if name == b"connection":
            dropped |= {word.strip() for word in value.lower().split(b",")} - _FRAMING
        elif name == b"transfer-encoding":
            dropped.add(b"content-length")  # with both, two servers may disagree on the body
        elif name.startswith(b"proxy-"):
            dropped.add(name)
    return [header for header in message.headers.raw_items() if header[0].lower() not in dropped]


Flow = Callable[[], Awaitable[None]]


@dataclass(frozen=True)
class EgressProxy:
    rules: Rules
    note: Callable[[str], None]
    """Gets each refusal too, because clients hide the body of a refused CONNECT."""
    authorities: bytes | None = None
    on_refusal: Callable[[Refusal], None] = lambda refusal: None
    """Gets each refusal of a request, so that people can be told."""
    most_connections: int = 128
    idle_seconds: float = 300
    recheck_seconds: float = 1
    """For how long an open connection may rely on a permission, which people can revoke."""

    async def serve(self, stream: ByteStream) -> None:
        with anyio.move_on_after(self.idle_seconds) as scope, suppress(*BROKEN):
            connection = _Connection(self, scope)
            client = Peer(stream, h11.SERVER, connection.heard)
            try:
                await self._serve(client, connection)
            except Refusal as refusal:
                await self._refuse(client, refusal)

    async def turn_away(self, stream: ByteStream) -> None:
        with suppress(*BROKEN):
            client = Peer(stream, h11.SERVER, checkpoint)
            await self._refuse(client, refusals.crowded(self.most_connections))

    async def _serve(self, client: Peer, connection: "_Connection") -> None:
        try:
            request = await client.next_event()
        except h11.RemoteProtocolError:
            raise refusals.malformed("it is not valid HTTP, or its headers are too long") from None
        if not isinstance(request, h11.Request):
            return
        wish = ProxyRequest.of(request)
        is_listed = any(pattern.matches(wish.target) for pattern in self.rules.allowed)
        if is_background(wish.target) and not is_listed:
            reason = f"{wish.target.host} serves telemetry or updates, and is not in allow_hosts."
            await _answer(client, Refusal(HTTPStatus.FORBIDDEN, reason))  # and nobody is told
            return
        is_tunnel = wish.path is None or wish.tls
        route = await self.rules.route(wish.target, tunnel=is_tunnel)
        connection.permitted(wish.target)
        proxy = route if isinstance(route, Proxy) else None
        async with await dial(wish.target, route, self.authorities) as stream:
            server = Peer(stream, h11.CLIENT, connection.heard)
            if proxy and is_tunnel:
                await _open_upstream_tunnel(client, server, wish.target, proxy)
                proxy = None
            if wish.tls:
                secured = await start_tls(stream, wish.target, self.authorities)
                server = Peer(secured, h11.CLIENT, connection.heard)
            if wish.path is None:
                await _tunnel(client, server)
            else:
                await server.send(onward_request(request, wish, proxy))
                await _exchange(client, server, wish.target, proxy)

    async def _refuse(self, client: Peer, refusal: Refusal) -> None:
        self.note(str(refusal))
        self.on_refusal(refusal)
        await _answer(client, refusal)


class _Connection:
    """Cancels a connection's scope once it falls silent, or its host is no longer allowed."""

    def __init__(self, gate: EgressProxy, scope: anyio.CancelScope) -> None:
        self._gate = gate
        self._scope = scope
        self._target: Target | None = None
        self._recheck_at = 0.0

    def permitted(self, target: Target) -> None:
        self._target = target
        self._recheck_at = anyio.current_time() + self._gate.recheck_seconds

    async def heard(self) -> None:
        """Return only if the bytes that have just arrived may be passed on."""
        now = anyio.current_time()
        self._scope.deadline = now + self._gate.idle_seconds
        if self._target and now >= self._recheck_at:
            try:
                await self._gate.rules.require_permission(self._target)
            except Refusal as refusal:
                self._gate.note(str(refusal))
                self._scope.cancel()
                await anyio.sleep_forever()
            self.permitted(self._target)


async def _answer(client: Peer, refusal: Refusal) -> None:
    status, body = refusal.status, f"{refusal}\n".encode()
    headers = [(b"Content-Type", b"text/plain"), (b"Content-Length", b"%d" % len(body)), CLOSE]
    headers.append((b"Proxy-Status", b"forkbot"))  # RFC 9209. A server's own is not passed on
    await client.send(h11.Response(status_code=status, reason=status.phrase, headers=headers))
    await client.send(h11.Data(body), h11.EndOfMessage())


async def _open_upstream_tunnel(client: Peer, server: Peer, target: Target, proxy: Proxy) -> None:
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


async def _exchange(client: Peer, server: Peer, target: Target, proxy: Proxy | None) -> None:
    async def download() -> None:
        response = await _response(server, client, target)
        if proxy and _is_from_the_proxy(response):
            raise _refused_upstream(target, response)
        status, headers = response.status_code, [*onward_headers(response), CLOSE]
        await client.send(h11.Response(status_code=status, reason=response.reason, headers=headers))
        await server.pass_body_to(client)

    await _both_ways(lambda: client.pass_body_to(server), download)


async def _both_ways(upload: Flow, download: Flow) -> None:
    """Until the download ends. A server may stop reading and still have something to say."""

    async def upload_while_possible() -> None:
        with suppress(*BROKEN):
            await upload()

    failure = None
    async with anyio.create_task_group() as group:
        group.start_soon(upload_while_possible)
        try:
            await download()
        except (Refusal, *BROKEN) as error:
            failure = error  # raised in here, it would come out in an exception group
        group.cancel_scope.cancel()
    if failure:
        raise failure


async def _response(server: Peer, client: Peer, target: Target) -> h11.Response:
    with suppress(*BROKEN):
        while isinstance(event := await server.next_event(), h11.InformationalResponse):
            if client.http.they_are_waiting_for_100_continue:
                await client.send(h11.InformationalResponse(status_code=100, headers=[]))
        if isinstance(event, h11.Response):
            return event
    raise refusals.Unreachable(target, "no valid HTTP answer came back")


def _is_from_the_proxy(response: h11.Response) -> bool:
    """Its error pages may quote the request, credentials included, so they are not passed on."""
    wants_login = response.status_code == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED
    return wants_login or b"x-squid-error" in dict(response.headers)


def _refused_upstream(target: Target, response: h11.Response) -> Refusal:
    return refusals.Unreachable(target, f"the operator's proxy answered {response.status_code}")


@dataclass
class Visit:
    target: Target
    outcome: Literal["reached", "refused", "unreachable"] = "reached"
    needs_listing: bool = False
    """Whether a thread would be refused it or asked about it, and listing it is the remedy."""


_visit = ContextVar[Visit]("visit")  # each connection has a task of its own


def watched(gate: EgressProxy, visits: list[Visit], *, allow_unlisted: bool) -> EgressProxy:
    class Watched(Rules):
        async def route(self, target: Target, *, tunnel: bool) -> Route:
            visits.append(visit := Visit(target))
            _visit.set(visit)
            try:
                return await gate.rules.route(target, tunnel=tunnel)
            except Refusal as refusal:
                if refusal.status is not HTTPStatus.FORBIDDEN:
                    raise
                literal = as_address(target.host)
                addresses: Sequence[Address] = [literal] if literal else []
                if allow_unlisted and not literal:
                    addresses = await self.resolve(target.host)
                visit.needs_listing = not any(map(is_metadata, addresses))
                if not (allow_unlisted and visit.needs_listing):
                    visit.outcome = "refused"
                    raise
            return await _listing(self, target, addresses).route(target, tunnel=tunnel)

    def on_refusal(refusal: Refusal) -> None:
        if isinstance(refusal, Unreachable):
            _visit.get().outcome = "unreachable"

    # The gate asks `permit` again while a connection is open.
    rules = replace(gate.rules, permit=allow_everything) if allow_unlisted else gate.rules
    return replace(gate, rules=Watched(**vars(rules)), on_refusal=on_refusal)


def _listing(rules: Rules, target: Target, addresses: Sequence[Address]) -> Rules:
    """Return rules that list the target. A second look-up could give unchecked addresses."""

    async def resolve(_: str) -> Sequence[Address]:
        return addresses

    return Rules([HostPattern.parse(str(target))], rules.permit, rules.upstream, resolve)
