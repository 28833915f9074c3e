"""Opening the connection that the rules have allowed."""

import ssl
from collections.abc import Sequence
from contextlib import suppress

import anyio
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from bot.workspace.gate import refusals, trust
from bot.workspace.gate.hosts import Address, Target
from bot.workspace.gate.peer import BROKEN
from bot.workspace.gate.rules import Route
from bot.workspace.gate.upstream import Proxy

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
