"""The operator's own proxy, through which the gate goes where the environment names one."""

import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_network
from urllib.parse import unquote_to_bytes, urlsplit

from bot.problem import Problem
from bot.workspace.gate.hosts import Target, as_address

_PORTS = {"http": 80, "https": 443}
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")  # a proxy would take these to mean itself


@dataclass(frozen=True)
class Proxy:
    target: Target
    tls: bool
    credentials: Sequence[tuple[bytes, bytes]] = field(repr=False)
    """As headers."""


@dataclass(frozen=True)
class Upstream:
    for_tunnels: Proxy | None = None
    for_plain_http: Proxy | None = None
    exceptions: Sequence[str] = ()

    @classmethod
    def named_in(cls, variables: Mapping[str, str]) -> "Upstream":
        def value(name: str) -> str:
            return (variables.get(name.lower()) or variables.get(name, "")).strip()

        tunnels, plain = (_proxy(name, value(name)) for name in ("HTTPS_PROXY", "HTTP_PROXY"))
        return cls(tunnels, plain, re.findall(r"[^,\s]+", value("NO_PROXY").lower()))

    def proxy_for(self, target: Target, *, tunnel: bool) -> Proxy | None:
        if any(_covers(entry, target) for entry in (*_THIS_MACHINE, *self.exceptions)):
            return None
        return self.for_tunnels if tunnel else self.for_plain_http


def _proxy(variable: str, url: str) -> Proxy | None:
    if not url:
        return None
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        target = Target.parse(parts.netloc.rpartition("@")[2], _PORTS[parts.scheme])
    except (KeyError, ValueError):
        # Without the value, which may hold a password.
        raise Problem(
            f"{variable} is not a proxy that forkbot can use. Write it like "
            "`http://user:password@proxy.example.com:3128`, with the password percent-encoded. "
            "SOCKS is not supported."
        ) from None
    credentials = []
    if parts.username is not None:
        login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        credentials.append((b"Proxy-Authorization", b"Basic " + b64encode(login)))
    return Proxy(target, parts.scheme == "https", credentials)


def _covers(entry: str, target: Target) -> bool:
    """An entry of NO_PROXY is `*`, a network, or a domain with its subdomains and maybe a port."""
    if entry == "*":
        return True
    if address := as_address(target.host):
        with suppress(ValueError):
            return address in ip_network(entry.strip("[]"), strict=False)
    suffix = "." + entry.lstrip("*.")
    return f".{target.host}".endswith(suffix) or f".{target}".endswith(suffix)
