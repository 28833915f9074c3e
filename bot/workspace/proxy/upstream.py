"""The operator's own network: a proxy to go through, and certificate authorities to trust.

The egress proxy uses both. The programs in a sandbox get the authorities too.
"""

import os
import re
import ssl
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_network
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

import certifi

from bot.problem import Problem
from bot.workspace.proxy.hosts import ProxyTarget, as_address

_DEFAULT_PORTS = {"http": 80, "https": 443}
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")  # a proxy would take these to mean itself

BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "npm_config_cafile",  # a cafile in the host's npmrc would overrule the one above
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
)
"""The variables that name a certificate bundle. The bot reads each, and a sandbox gets all."""

_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_DEBIANS_PUBLIC_AUTHORITIES = Path("/usr/share/ca-certificates/mozilla")
# Only these blocks are copied, because a PEM file may hold a private key too.
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


@dataclass(frozen=True)
class UpstreamProxy:
    """One of the operator's proxies."""

    target: ProxyTarget
    tls: bool
    credentials: Sequence[tuple[bytes, bytes]] = field(repr=False)
    """The login, as the headers to send."""


@dataclass(frozen=True)
class UpstreamProxies:
    """The proxies that HTTPS_PROXY and HTTP_PROXY name, and the exceptions in NO_PROXY."""

    for_tunnels: UpstreamProxy | None = None
    for_plain_http: UpstreamProxy | None = None
    exceptions: Sequence[str] = ()

    @classmethod
    def named_in(cls, variables: Mapping[str, str]) -> "UpstreamProxies":
        """Read the proxies from environment variables. A lower-case name takes precedence."""

        def value(name: str) -> str:
            return (variables.get(name.lower()) or variables.get(name, "")).strip()

        tunnels, plain = (_parse_proxy(name, value(name)) for name in ("HTTPS_PROXY", "HTTP_PROXY"))
        return cls(tunnels, plain, re.findall(r"[^,\s]+", value("NO_PROXY").lower()))

    def proxy_for(self, target: ProxyTarget, *, tunnel: bool) -> UpstreamProxy | None:
        """Return the proxy through which to reach a target, or None to connect directly."""
        if any(_no_proxy_covers(entry, target) for entry in (*_THIS_MACHINE, *self.exceptions)):
            return None
        return self.for_tunnels if tunnel else self.for_plain_http


def certificate_bundle(variables: Mapping[str, str], files: Sequence[Path] = ()) -> bytes | None:
    """Return the operator's authorities followed by the system's, or None if all are public.

    Node.js, requests, uv and others bring their own list, and miss what a company adds to a host.
    """
    named = [_read_pem(name, variables[name]) for name in BUNDLE_VARIABLES if variables.get(name)]
    named += [_read_pem("sandbox.ca_files", os.path.expanduser(path)) for path in files]  # noqa: PTH111
    system = _system_bundle()
    if not named and _public_authorities().issuperset(certificates(system)):
        return None
    blocks = _CERTIFICATE.findall(b"".join([*named, system]))
    return b"\n".join(dict.fromkeys(blocks)) + b"\n"


def adds_authority(pem: bytes) -> bool:
    """Return whether PEM text has a certificate that is neither public nor the system's."""
    return bool({*certificates(pem)} - {*certificates(_system_bundle())} - _public_authorities())


def certificates(pem: bytes) -> list[bytes]:
    """Return the certificates in PEM text, as DER. A block that is not Base64 is left out."""
    found = []
    for block in _CERTIFICATE.findall(pem):
        with suppress(ValueError):
            found.append(b64decode(block.split(b"-----")[2]))
    return found


def tls_context(authorities: bytes | None) -> ssl.SSLContext:
    """Return a TLS context that trusts these authorities, or else the system's."""
    return ssl.create_default_context(cadata=authorities.decode() if authorities else None)


def _parse_proxy(variable: str, url: str) -> UpstreamProxy | None:
    if not url:
        return None
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        target = ProxyTarget.parse(parts.netloc.rpartition("@")[2], _DEFAULT_PORTS[parts.scheme])
    except (KeyError, ValueError):
        # The message leaves out the value, which may hold a password.
        raise Problem(
            f"{variable} is not a proxy that forkbot can use. Write it like "
            "`http://user:password@proxy.example.com:3128`, with the password percent-encoded. "
            "SOCKS is not supported."
        ) from None
    credentials = []
    if parts.username is not None:
        login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        credentials.append((b"Proxy-Authorization", b"Basic " + b64encode(login)))
    return UpstreamProxy(target, parts.scheme == "https", credentials)


def _no_proxy_covers(entry: str, target: ProxyTarget) -> bool:
    """Return whether an entry of NO_PROXY applies to a target.

    An entry is `*`, a network, or a domain with its subdomains and perhaps a port.
    """
    if entry == "*":
        return True
    if address := as_address(target.host):
        with suppress(ValueError):
            return address in ip_network(entry.strip("[]"), strict=False)
    suffix = "." + entry.lstrip("*.")
    return f".{target.host}".endswith(suffix) or f".{target}".endswith(suffix)


def _read_pem(variable: str, path: str) -> bytes:
    remedy = "Point it at a file of PEM certificates, or unset it."
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise Problem(f"Cannot read {variable}, {path}: {error.strerror}. {remedy}") from None
    if not _CERTIFICATE.search(content):
        raise Problem(f"{variable}, {path}, holds no certificate. {remedy}")
    return content


def _public_authorities() -> set[bytes]:
    files = [Path(certifi.where()), *_DEBIANS_PUBLIC_AUTHORITIES.glob("*.crt")]
    return {each for file in files for each in certificates(file.read_bytes())}


def _system_bundle() -> bytes:
    for path in _SYSTEM_BUNDLES:
        with suppress(OSError):
            return Path(path).read_bytes()
    return b""
