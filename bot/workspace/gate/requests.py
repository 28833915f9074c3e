"""What a request to the gate asks for, and what of it is passed on."""

import re
from dataclasses import dataclass

import h11

from bot.workspace.gate import refusals
from bot.workspace.gate.hosts import Target
from bot.workspace.gate.upstream import Proxy

Headers = list[tuple[bytes, bytes]]

CLOSE = (b"Connection", b"close")

_URL = re.compile(r"http(?P<tls>s?)://(?P<authority>[^/?#]*)(?P<path>[^#]*)", re.IGNORECASE)
_FRAMING = {b"content-length", b"transfer-encoding"}  # without them, a body reads as a request
_FOR_ONE_HOP = {b"connection", b"host", b"keep-alive", b"te", b"trailer", b"upgrade"}


@dataclass(frozen=True)
class Wish:
    target: Target
    path: str | None
    """With the query. A tunnel has none."""
    tls: bool = False
    """Whether the gate must make the TLS connection. axios and BusyBox's wget leave that to it."""

    @classmethod
    def of(cls, request: h11.Request) -> "Wish":
        if request.method.upper() == b"TRACE":
            # The operator's proxy would echo its credentials.
            raise refusals.malformed("TRACE is not supported")
        try:
            if request.method == b"CONNECT":
                return cls(Target.parse(request.target.decode()), None)
            if url := _URL.match(request.target.decode()):
                target = Target.parse(url["authority"], 443 if url["tls"] else 80)
                return cls(target, "/" + url["path"].removeprefix("/"), bool(url["tls"]))
        except ValueError as error:
            raise refusals.malformed(f"the host is not valid, as {error}") from None
        raise refusals.malformed("it takes only CONNECT, and http:// and https:// URLs")


def tunnel_request(target: Target, proxy: Proxy) -> h11.Request:
    headers = [(b"Host", str(target).encode()), *proxy.credentials]
    return h11.Request(method="CONNECT", target=str(target), headers=headers)


def onward_request(request: h11.Request, wish: Wish, proxy: Proxy | None) -> h11.Request:
    """It names the host that was checked, whatever the sandbox's own Host header said."""
    host = str(wish.target).removesuffix(":443" if wish.tls else ":80")
    headers = [(b"Host", host.encode()), *onward_headers(request), CLOSE]
    if proxy:
        headers += proxy.credentials
    origin = f"http://{host}" if proxy else ""
    return h11.Request(method=request.method, target=f"{origin}{wish.path}", headers=headers)


def onward_headers(message: h11.Request | h11.Response) -> Headers:
    dropped = set(_FOR_ONE_HOP)
    for name, value in message.headers:
        if name == b"connection":
            dropped |= {word.strip() for word in value.lower().split(b",")} - _FRAMING
        elif name == b"transfer-encoding":
            dropped.add(b"content-length")  # with both, two servers may disagree on the body
        elif name.startswith(b"proxy-"):
            dropped.add(name)
    return [header for header in message.headers.raw_items() if header[0].lower() not in dropped]
