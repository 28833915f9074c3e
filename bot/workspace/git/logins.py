"""A user name and a password for git over HTTP, and the one server that may learn them."""

import re
from dataclasses import dataclass, field

_SERVER = re.compile(r"(https?)://([\w.-]+|\[[0-9a-f:.]+\])(?::(\d+))?(?:/|$)")
_USUAL_PORTS = {"http": "80", "https": "443"}


@dataclass(frozen=True)
class Login:
    server: str
    """Such as `https://github.com`. The scheme, the host and the port must all match."""
    user: str = field(repr=False)
    password: str = field(repr=False)


def server_of(url: str) -> str | None:
    """In one spelling. None unless this is an HTTP or HTTPS address without credentials."""
    if not (found := _SERVER.match(url.lower())):
        return None
    scheme, host, port = found.groups()
    return f"{scheme}://{host}" + ("" if port in (None, _USUAL_PORTS[scheme]) else f":{port}")
