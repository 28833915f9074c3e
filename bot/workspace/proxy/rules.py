"""Decides whether a sandbox may reach a host, and by which route. Nothing here connects."""

import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from http import HTTPStatus
from ipaddress import ip_address
from typing import Literal

import anyio

from bot.workspace.api import Verdict
from bot.workspace.proxy.hosts import (
    HostPattern,
    IpAddress,
    PrivateAddress,
    ProxyRefusal,
    ProxyTarget,
    TargetUnreachable,
    as_address,
    denied,
    is_metadata,
    is_plainly_private,
    is_public,
    pending,
)
from bot.workspace.proxy.upstream import UpstreamProxies, UpstreamProxy

Permit = Callable[[str], Awaitable[Verdict]]
"""Judges an unlisted host, for each connection to it. It returns at once."""

Resolve = Callable[[str], Awaitable[Sequence[IpAddress]]]
"""Returns a name's addresses, or none if it has none."""

Route = UpstreamProxy | Sequence[IpAddress]
"""The operator's proxy, or the checked addresses to try."""

_LOOK_UP_SECONDS = 10


@dataclass
class Visit:
    """One connection that a sandbox asked for, and what has come of it so far."""

    target: ProxyTarget
    outcome: Literal["reached", "refused", "unreachable"] = "reached"
    needs_listing: bool = False
    """Whether a thread would be refused it or asked about it, and listing it is the remedy."""


@dataclass(frozen=True)
class ProxyRules:
    """The hosts that one sandbox may reach."""

    allowed: Sequence[HostPattern]
    permit: Permit
    upstream: UpstreamProxies
    resolve: Resolve
    allow_unlisted: bool = False
    """For `doctor`: treat every host but a cloud's metadata server as if it were listed.

    A command usually ends at the first host that it is refused, which hides the others.
    """

    async def admit(self, visit: Visit, *, tunnel: bool) -> Route:
        """Return a visit's route, or raise a `ProxyRefusal`. The visit records the decision."""
        target = visit.target
        try:
            return await self.route(target, tunnel=tunnel)
        except ProxyRefusal as refusal:
            if refusal.status is not HTTPStatus.FORBIDDEN:
                raise
            literal = as_address(target.host)
            addresses: Sequence[IpAddress] = [literal] if literal else []
            if self.allow_unlisted and not literal:
                addresses = await self.resolve(target.host)
            visit.needs_listing = not any(map(is_metadata, addresses))
            if not (self.allow_unlisted and visit.needs_listing):
                visit.outcome = "refused"
                raise

        async def checked_addresses(_: str) -> Sequence[IpAddress]:
            return addresses  # a second look-up could give others

        listing = replace(self, allowed=[HostPattern.parse(str(target))], resolve=checked_addresses)
        return await listing.route(target, tunnel=tunnel)

    async def route(self, target: ProxyTarget, *, tunnel: bool) -> Route:
        """Return the route to a target that is listed or permitted, or raise a `ProxyRefusal`.

        A look-up carries data out, so it comes after the permission.
        """
        matches = [pattern for pattern in self.allowed if pattern.matches(target)]
        may_be_private = any(not pattern.wildcard for pattern in matches)
        if is_plainly_private(target.host) and not may_be_private:
            raise PrivateAddress(target)
        await self._require_permission(target)

        proxy = self.upstream.proxy_for(target, tunnel=tunnel)
        if proxy and may_be_private:
            return proxy
        literal = as_address(target.host)
        addresses = [literal] if literal else await self.resolve(target.host)
        if not may_be_private and not all(map(is_public, addresses)):
            raise PrivateAddress(target)
        if not proxy and not addresses:
            raise TargetUnreachable(target, "the name does not resolve")
        return proxy or addresses

    async def recheck(self, target: ProxyTarget) -> None:
        """Raise a `ProxyRefusal` if people have revoked the permission for an open connection."""
        if not self.allow_unlisted:
            await self._require_permission(target)

    def lists(self, target: ProxyTarget) -> bool:
        """Return whether the settings allow the target, so that nobody need be asked."""
        return any(pattern.matches(target) for pattern in self.allowed)

    async def _require_permission(self, target: ProxyTarget) -> None:
        if not self.lists(target) and (verdict := await self.permit(target.host)) != "allow":
            raise pending(target.host) if verdict == "pending" else denied(target.host)


async def deny_everything(host: str) -> Verdict:
    return "deny"


async def allow_everything(host: str) -> Verdict:
    return "allow"


async def look_up(name: str) -> Sequence[IpAddress]:
    """Return a name's addresses, or none if the look-up fails or takes too long."""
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
