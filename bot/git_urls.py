"""Reads the addresses of git repositories, and the names of pull requests' refs."""

import re
from dataclasses import dataclass, field
from typing import Protocol
from urllib.parse import unquote

_CREDENTIALS = re.compile(r"(?P<scheme>\w+://)(?P<user>[^/:]*)(?::(?!\d+/)(?P<password>.*))?@")


class TokenIssuer(Protocol):
    """Gives git a short-lived password for one repository at a time."""

    advice: str
    """What to check if the server refuses a new token."""

    async def token(self, url: str, *, writes: bool) -> str:
        """Return a token that outlasts a transfer, or raise a `Problem` that has the remedy."""

    def discard(self, token: str) -> None:
        """Never return this token again, since the server has refused it."""


@dataclass(frozen=True)
class Login:
    """A user name and a password for git over HTTP, and the one server that may learn them."""

    server: str
    """Such as `https://github.com`. The scheme, the host, the port and any path must match."""
    user: str = field(repr=False)
    password: str | TokenIssuer = field(repr=False)


def is_local(url: str) -> bool:
    """Return whether git takes the address for a path: no colon comes before the first slash."""
    return ":" not in url.partition("/")[0]


def public_url(url: str) -> str:
    """Return the URL without its password. Over HTTP the user name goes too: it may be a token."""
    if not (found := _CREDENTIALS.match(url)):
        return url
    user = "" if url.startswith("http") else f"{found['user']}@"
    return found["scheme"] + user + url[found.end() :]


def credentials_in(url: str) -> tuple[str, str]:
    """Return the URL's user name and password, decoded. Either may be empty."""
    found = _CREDENTIALS.match(url)
    return (unquote(found["user"]), unquote(found["password"] or "")) if found else ("", "")


def pull_ref(number: int) -> str:
    """Return the ref under which the forge serves a pull request's head."""
    return f"refs/pull/{number}/head"


def pull_number(ref: str) -> int | None:
    """Return the number of the pull request that a ref names, if it names one."""
    found = re.fullmatch(r"refs/pull/([1-9][0-9]{0,9})/head", ref)
    return int(found[1]) if found else None
