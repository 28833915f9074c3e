"""Network destinations: their canonical spelling, which are public, and why one is refused.

The refusals are worded for the model, which reads them in the output of its commands.
"""

import re
from dataclasses import dataclass
from http import HTTPStatus
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

from bot.problem import Problem

IpAddress = IPv4Address | IPv6Address

_AUTHORITY = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[^:]+))(?::(?P<port>[0-9]{1,5}))?")
_LABEL = re.compile(r"(?!-)[a-z0-9_-]{1,63}(?<!-)")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_LONGEST_NAME = 253
_LOWEST_UNPRIVILEGED_PORT = 1024
_PRIVATE_SUFFIXES = (".localhost", ".localdomain", ".local", ".internal", ".home.arpa")

_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
_NOT_QUITE_GLOBAL = (
    IPv4Network("192.0.0.0/24"),  # reserved, though older Pythons call most of it global
    IPv4Network("168.63.129.16/32"),  # Azure's service for each virtual machine
)
_METADATA_SERVERS = {  # those of AWS, Google, Azure and Alibaba that are not link-local
    *map(ip_address, ["fd00:ec2::254", "fd20:ce::254", "168.63.129.16", "100.100.100.200"])
}


@dataclass(frozen=True)
class ProxyTarget:
    """A host and a port that a sandbox connects to, in canonical spelling."""

    host: str
    port: int

    @classmethod
    def parse(cls, authority: str, default_port: int | None = None) -> "ProxyTarget":
        """Parse `HOST:PORT`, or a bare host if there is a default port. Raise `ValueError`."""
        host, port = _split_authority(authority)
        if not (port := port or default_port):
            raise ValueError("it names no port")
        return cls(host, port)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def entry(self) -> str:
        """The target as an entry of `allow_hosts`. A server's usual web port is left out."""
        is_usual = self.port in (80, 443) and not is_loopback(self.host)
        return str(self).rpartition(":")[0] if is_usual else str(self)


@dataclass(frozen=True)
class HostPattern:
    """One entry of `allow_hosts`."""

    host: str
    port: int | None
    wildcard: bool

    @classmethod
    def parse(cls, entry: str) -> "HostPattern":
        """Parse an entry. Raise a `Problem` that says how to write one, if it is not valid."""
        wildcard = entry.startswith("*.")
        try:
            host, port = _split_authority(entry.removeprefix("*."))
            if wildcard and as_address(host):
                raise ValueError("an address has no subdomains")
        except ValueError as error:
            raise Problem(
                f"`{entry}` cannot be in allow_hosts: {error}. "
                "Write it like `example.com`, `example.com:8443` or `*.example.com`."
            ) from None
        return cls(host, port, wildcard)

    def matches(self, target: ProxyTarget) -> bool:
        named = target.host.endswith(f".{self.host}") if self.wildcard else target.host == self.host
        return named and self.port in (None, target.port)

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self.host) and not self.wildcard

    @property
    def forwarded(self) -> ProxyTarget | None:
        """The server on the host's loopback that takes the same address inside each sandbox.

        Clients skip any proxy for loopback, and no sandbox can listen on a port below 1024.
        """
        if self.is_loopback and self.port and self.port >= _LOWEST_UNPRIVILEGED_PORT:
            return ProxyTarget(self.host, self.port)
        return None


def as_address(host: str) -> IpAddress | None:
    """Return the host as an IP address, or None if it is a name."""
    try:
        return ip_address(host)
    except ValueError:
        return None


def is_public(address: IpAddress) -> bool:
    """Return whether an address is on the public internet, also if IPv6 wraps an IPv4 one."""
    if isinstance(address, IPv6Address):
        if inner := _ipv4_within(address):
            return is_public(inner)
        return address in _GLOBAL_UNICAST and address.is_global
    special = address.is_multicast or any(address in network for network in _NOT_QUITE_GLOBAL)
    return address.is_global and not special


def is_metadata(address: IpAddress) -> bool:
    """Return whether a cloud may serve a machine's credentials at this address."""
    if isinstance(address, IPv6Address) and (inner := _ipv4_within(address)):
        return is_metadata(inner)
    return address.is_link_local or address in _METADATA_SERVERS


def is_loopback(host: str) -> bool:
    return address.is_loopback if (address := as_address(host)) else host == "localhost"


def is_plainly_private(host: str) -> bool:
    """Return whether a host is known to be private without a DNS look-up."""
    if address := as_address(host):
        return not is_public(address)
    return "." not in host or host.endswith(_PRIVATE_SUFFIXES)


def _ipv4_within(address: IPv6Address) -> IPv4Address | None:
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour


def _split_authority(authority: str) -> tuple[str, int | None]:
    found = _AUTHORITY.fullmatch(authority.lower()) if authority.isascii() else None
    if not found:
        raise ValueError("it is not an ASCII host name or an address")
    port = int(found["port"]) if found["port"] else None
    if port is not None and not 0 < port < 1 << 16:
        raise ValueError("its port is out of range")
    host = str(IPv6Address(found["ipv6"])) if found["ipv6"] else _checked_name(found["name"])
    return host, port


def _checked_name(text: str) -> str:
    name = text.removesuffix(".")
    labels = name.split(".")
    if len(name) > _LONGEST_NAME or not all(map(_LABEL.fullmatch, labels)):
        raise ValueError("it is not a host name")
    # Resolvers read 127.1, 0x7f000001 and 0177.0.0.1 as addresses, and not all in the same way.
    if _NUMBER.fullmatch(labels[-1]) and not as_address(name):
        raise ValueError("an IPv4 address must be four plain decimal numbers")
    return name


class ProxyRefusal(Exception):
    """The proxy does not serve a request. The client gets the status and the message."""

    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(f"[Network: {reason}]")
        self.status = status


class PrivateAddress(ProxyRefusal):
    """The target has a private address. Only a setting can allow it, not an answer in chat."""

    def __init__(self, target: ProxyTarget) -> None:
        super().__init__(
            HTTPStatus.FORBIDDEN,
            f"{target} is refused, because its address is private. Only the operator can allow it, "
            "by listing it in allow_hosts.",
        )
        self.target = target


class TargetUnreachable(ProxyRefusal):
    """The target is allowed, but the proxy could not connect to it."""

    def __init__(self, target: ProxyTarget, why: str) -> None:
        reason = f"{target} is allowed but cannot be reached: {why}."
        super().__init__(HTTPStatus.BAD_GATEWAY, reason)
        self.target, self.why = target, why


def pending(host: str) -> ProxyRefusal:
    """Return the refusal for a host about which the team has been asked."""
    return ProxyRefusal(
        HTTPStatus.FORBIDDEN,
        f"approval to reach {host} is pending; the team was asked in the thread. "
        "Do what you can without it, or end your answer; you will be told.",
    )


def denied(host: str) -> ProxyRefusal:
    """Return the refusal for a host to which access is denied."""
    return ProxyRefusal(
        HTTPStatus.FORBIDDEN,
        f"access to {host} is denied. Do not look for a way around that. "
        "Do what you can without it, and say what you needed it for.",
    )


def malformed(why: str) -> ProxyRefusal:
    """Return the refusal for a request that the proxy does not accept as it is written."""
    return ProxyRefusal(HTTPStatus.BAD_REQUEST, f"the proxy refused a request: {why}.")


def too_many_connections(limit: int) -> ProxyRefusal:
    """Return the refusal for a sandbox that has too many connections open."""
    return ProxyRefusal(
        HTTPStatus.SERVICE_UNAVAILABLE,
        f"at most {limit} connections can be open at once. Run fewer downloads in parallel.",
    )
