"""Serves one connection from a sandbox. It carries one request, so it reaches only one host."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

import anyio
import h11
from anyio.abc import ByteStream
from anyio.lowlevel import checkpoint

from bot.workspace.gate import refusals
from bot.workspace.gate.background import is_background
from bot.workspace.gate.dial import dial, start_tls
from bot.workspace.gate.hosts import Target
from bot.workspace.gate.peer import BROKEN, Peer
from bot.workspace.gate.refusals import Refusal
from bot.workspace.gate.requests import CLOSE, Wish, onward_headers, onward_request, tunnel_request
from bot.workspace.gate.rules import Rules
from bot.workspace.gate.upstream import Proxy

Flow = Callable[[], Awaitable[None]]


@dataclass(frozen=True)
class Gate:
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
        wish = Wish.of(request)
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

    def __init__(self, gate: Gate, scope: anyio.CancelScope) -> None:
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
