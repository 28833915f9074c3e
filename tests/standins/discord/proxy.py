"""A company's HTTP proxy, which leads only to one stand-in."""

import asyncio
from base64 import b64encode
from contextlib import suppress
from urllib.parse import urlsplit

PASSWORD = "proxy-s3cret-pass"


class ForwardProxy:
    """An HTTP proxy that requires a login, and takes one request on each connection."""

    def __init__(self, address):
        self.paths = []  # of the requests that it passed on
        self._address = address

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"http://bot:{PASSWORD}@127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()

    async def _serve(self, reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError):
            head = await reader.readuntil(b"\r\n\r\n")
            method, target = head.decode().split()[:2]
            url = urlsplit(f"//{target}" if method == "CONNECT" else target)
            if url.netloc != self._address or b64encode(f"bot:{PASSWORD}".encode()) not in head:
                writer.write(b"HTTP/1.1 407 Login needed\r\nContent-Length: 0\r\n\r\n")
            elif method == "CONNECT":
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                await self._relay(b"", reader, writer)
            else:
                self.paths.append(url.path)
                await self._relay(
                    head.replace(f"{url.scheme}://{url.netloc}".encode(), b"", 1), reader, writer
                )
        writer.close()

    async def _relay(self, head, reader, writer):
        far_reader, far_writer = await asyncio.open_connection(*self._address.split(":"))
        if b"websocket" not in head.lower():
            head = head.replace(b"\r\n", b"\r\nConnection: close\r\n", 1)
        far_writer.write(head)
        await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))


async def _copy(reader, writer):
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
    writer.close()
