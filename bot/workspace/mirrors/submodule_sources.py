"""Where a submodule may be fetched from. Its address comes from anyone who can push a commit."""

import posixpath
import re
from collections.abc import Container
from dataclasses import dataclass

from bot.problem import Problem
from bot.workspace.gate.hosts import as_address, is_plainly_private, is_public
from bot.workspace.gate.rules import Resolve
from bot.workspace.git.urls import is_local, public_url

_HOST = r"(?P<host>[a-z0-9][a-z0-9.-]*)"
_PATH = r"(?P<path>[\w.~+%/-]+)"
_WEB = re.compile(rf"(?P<server>https?://{_HOST}(?::(?P<port>\d+))?)/{_PATH}", re.ASCII | re.I)
_OTHER_FORMS = [
    re.compile(rf"(?:ssh|git|http)://(?:[\w.-]+@)?{_HOST}/{_PATH}", re.ASCII | re.I),
    re.compile(rf"(?:[\w.-]+@)?{_HOST}:(?!//)/?{_PATH}", re.ASCII | re.I),
]


class Forbidden(Problem):
    """The text is the reason, for the catcher to put in context."""


@dataclass(frozen=True)
class Source:
    url: str
    anonymous: bool
    """Whether git must run without the operator's credentials and settings."""
    pinned: str | None = None
    """The checked addresses, so that a second look-up cannot give others. In curl's form."""


def absolute(url: str, holder: str) -> str:
    """An address from `.gitmodules`, without credentials. `holder` is where that file came from."""
    if not url.startswith(("./", "../")):
        return public_url(url)
    server = re.match(r"\w+://[^/]*/|[^/]*:/?|/|", holder)
    assert server
    path = posixpath.normpath(f"/{holder[server.end() :]}/{url}")
    return server[0] + path.lstrip("/")


async def source_for(
    url: str, *, holder: str, top: str, listed: Container[str], resolve: Resolve
) -> Source:
    """`top` is the configured repository, and `listed` what the operator allows for it."""
    if url in listed:
        return Source(url, anonymous=False)
    if is_local(url) or url.startswith("file://"):
        return _neighbour(url, holder)

    web, own = _WEB.fullmatch(url), _WEB.fullmatch(top)
    if web and own and web["server"].lower() == own["server"].lower():
        return Source(url, anonymous=True)
    if not (web and url.startswith("https://") and web["port"] in (None, "443")):
        web = next(filter(None, (form.fullmatch(url) for form in _OTHER_FORMS)), None)
    if not web:
        raise Forbidden("only HTTPS on its usual port is allowed")
    return await _public(web["host"].lower(), web["path"], resolve)


def _neighbour(url: str, holder: str) -> Source:
    path, beside = (posixpath.normpath(text.removeprefix("file://")) for text in (url, holder))
    if not beside.startswith("/") or posixpath.dirname(path) != posixpath.dirname(beside):
        raise Forbidden("only a local repository may name a local path, and only one beside it")
    return Source(path, anonymous=True)


async def _public(host: str, path: str, resolve: Resolve) -> Source:
    # Curl reads a name such as 0x7f.1 as an address, whatever a look-up says.
    if is_plainly_private(host) or as_address(host) or not re.search(r"\.[a-z][\w-]*$", host):
        raise Forbidden(f"{host} is not the name of a public host")
    addresses = await resolve(host)
    if not addresses:
        raise Forbidden(f"{host} does not resolve")
    if not all(map(is_public, addresses)):
        raise Forbidden(f"{host} has a private address")
    spelled = (f"[{address}]" if address.version == 6 else str(address) for address in addresses)
    return Source(f"https://{host}/{path}", True, f"{host}:443:{','.join(spelled)}")
