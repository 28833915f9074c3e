"""Whether a sandbox may reach a host, and by which route. Nothing here connects."""

import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from ipaddress import ip_address

import anyio

from bot.workspace.config import Permit
from bot.workspace.proxy import hosts as refusals
from bot.workspace.proxy.hosts import (
    Address,
    HostPattern,
    Target,
    as_address,
    is_plainly_private,
    is_public,
)
from bot.workspace.proxy.upstream import Proxy, Upstream

Resolve = Callable[[str], Awaitable[Sequence[Address]]]
"""A name's addresses, or none if it has none."""

Route = Proxy | Sequence[Address]
"""The operator's proxy, or the checked addresses to try."""

_LOOK_UP_SECONDS = 10


async def look_up(name: str) -> Sequence[Address]:
    if name.endswith(".invalid"):  # RFC 6761 asks that no name server hear of these
        return []
    ask = partial(socket.getaddrinfo, name, None, type=socket.SOCK_STREAM)
    # Outside the shared pools of threads, which slow look-ups would take from the rest of the bot.
    alone = anyio.CapacityLimiter(1)
    with anyio.move_on_after(_LOOK_UP_SECONDS), suppress(OSError):
        found = await anyio.to_thread.run_sync(ask, abandon_on_cancel=True, limiter=alone)
        return [ip_address(address[0]) for *_, address in found]
    return []


async def has_private_address(host: str, resolve: Resolve = look_up) -> bool:
    """Look a host up. Call this only once it is allowed, since a look-up carries data out."""
    if as_address(host) or is_plainly_private(host):
        return is_plainly_private(host)
    return not all(map(is_public, await resolve(host)))


@dataclass(frozen=True)
class Rules:
    allowed: Sequence[HostPattern]
    permit: Permit
    upstream: Upstream
    resolve: Resolve

    async def route(self, target: Target, *, tunnel: bool) -> Route:
        """Raises a `Refusal`. A look-up carries data out, so it comes after the permission."""
        matches = [pattern for pattern in self.allowed if pattern.matches(target)]
        may_be_private = any(not pattern.wildcard for pattern in matches)
        if is_plainly_private(target.host) and not may_be_private:
            raise refusals.PrivateAddress(target)
        await self.require_permission(target)

        proxy = self.upstream.proxy_for(target, tunnel=tunnel)
        if proxy and may_be_private:
            return proxy
        literal = as_address(target.host)
        addresses = [literal] if literal else await self.resolve(target.host)
        if not may_be_private and not all(map(is_public, addresses)):
            raise refusals.PrivateAddress(target)
        if not proxy and not addresses:
            raise refusals.Unreachable(target, "the name does not resolve")
        return proxy or addresses

    async def require_permission(self, target: Target) -> None:
        """Raise a `Refusal` unless the operator lists the host or the thread allows it."""
        if any(pattern.matches(target) for pattern in self.allowed):
            return
        host = target.host
        verdict = await self.permit(host)
        if verdict != "allow":
            raise refusals.pending(host) if verdict == "pending" else refusals.denied(host)
