"""The proxy's two sides: opening a connection to a server, and speaking HTTP on a stream."""

import ssl
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import anyio
import h11
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from bot.workspace.proxy.hosts import IpAddress, ProxyTarget, TargetUnreachable
from bot.workspace.proxy.rules import Route
from bot.workspace.proxy.upstream import UpstreamProxy, tls_context

BROKEN = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, h11.ProtocolError)
"""What a peer raises when it has gone, or does not speak HTTP."""

_MOST_HEADER_BYTES = 64 << 10
_CONNECT_SECONDS = 30
_HEAD_START_SECONDS = 0.25


class Peer:
    """One side of a connection, read as HTTP or, in a tunnel, as bytes."""

    def __init__(
        self,
        stream: ByteStream,
        our_role: type[h11.CLIENT | h11.SERVER],
        on_data: Callable[[], Awaitable[None]],
    ) -> None:
        """`on_data` is awaited whenever bytes have arrived, before they are passed on."""
        self.stream = stream
        self.http = h11.Connection(our_role, max_incomplete_event_size=_MOST_HEADER_BYTES)
        self._on_data = on_data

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
        await self._on_data()
        return data


async def dial(target: ProxyTarget, route: Route, authorities: bytes | None) -> ByteStream:
    """Connect by the route that the rules chose, or raise `TargetUnreachable`."""
    stream = None
    with anyio.move_on_after(_CONNECT_SECONDS), suppress(*BROKEN):
        if isinstance(route, UpstreamProxy):
            stream = await _dial_proxy(route, authorities)
        else:
            stream = await _first_to_answer(route, target.port)
    if stream is None:
        who = "the operator's proxy" if isinstance(route, UpstreamProxy) else "it"
        raise TargetUnreachable(target, f"connecting to {who} failed")
    return stream


async def start_tls(
    stream: ByteStream, target: ProxyTarget, authorities: bytes | None
) -> ByteStream:
    """Wrap a stream in TLS and verify the server, or raise `TargetUnreachable`."""
    tls = await anyio.to_thread.run_sync(tls_context, authorities)
    try:
        return await TLSStream.wrap(
            stream, hostname=target.host, ssl_context=tls, standard_compatible=False
        )
    except ssl.SSLCertVerificationError:
        raise TargetUnreachable(target, "its certificate is not trusted") from None
    except (anyio.EndOfStream, *BROKEN):
        raise TargetUnreachable(target, "the TLS handshake failed") from None


async def _dial_proxy(proxy: UpstreamProxy, authorities: bytes | None) -> ByteStream:
    host, port = proxy.target.host, proxy.target.port
    if not proxy.tls:
        return await anyio.connect_tcp(host, port)
    tls = await anyio.to_thread.run_sync(tls_context, authorities)
    return await anyio.connect_tcp(host, port, ssl_context=tls, tls_standard_compatible=False)


async def _first_to_answer(addresses: Sequence[IpAddress], port: int) -> ByteStream | None:
    """Connect to the first address that answers.

    The attempts overlap, so that a dead IPv6 route costs a moment and not a time-out.
    """
    streams: list[ByteStream] = []

    async def attempt(address: IpAddress) -> None:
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
