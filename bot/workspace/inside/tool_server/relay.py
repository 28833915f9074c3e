"""Relays connections from loopback ports in the sandbox to the egress proxy's unix socket.

The relay runs as threads of process 1, so no command can kill it.
"""

import socket
import time
from contextlib import suppress
from threading import Semaphore, Thread

SOCKET = "/forkbot/proxy.sock"
PORT = 61080
"""The proxy's port. The kernel hands out none so high, and a fork finds the proxy there too."""
FORWARDED = "/forkbot/forwarded"
"""A file that lists servers on the host's loopback. Each gets the same address in the sandbox."""

_MAX_CONNECTIONS = 256  # more than the proxy accepts, yet the tools keep enough descriptors
_BLOCK = 1 << 16
_LINGER_SECONDS = 2
_RECOVERY_SECONDS = 0.1


def start() -> None:
    """Listen on the proxy's port and on each forwarded one, in background threads."""
    slots = Semaphore(_MAX_CONNECTIONS)
    _listen("127.0.0.1", PORT, slots, None)
    with suppress(FileNotFoundError), open(FORWARDED) as forwarded:
        for target in forwarded.read().split():
            host, _, port = target.rpartition(":")
            with suppress(OSError):  # it is listed twice, or this host has no IPv6
                _listen(host.strip("[]"), int(port), slots, target)


def _listen(host: str, port: int, slots: Semaphore, target: str | None) -> None:
    """Relay a port's connections to the proxy, or through the proxy to `target` if it is given."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=_MAX_CONNECTIONS)
    Thread(target=_accept, args=[listener, slots, target], daemon=True).start()


def _accept(listener: socket.socket, slots: Semaphore, target: str | None) -> None:
    while slots.acquire():
        try:
            Thread(target=_relay, args=[listener.accept()[0], slots, target], daemon=True).start()
        except (OSError, RuntimeError):  # out of descriptors or threads, for now
            slots.release()
            time.sleep(_RECOVERY_SECONDS)


def _relay(client: socket.socket, slots: Semaphore, target: str | None) -> None:
    with suppress(OSError, RuntimeError), client, socket.socket(socket.AF_UNIX) as proxy:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        proxy.connect(SOCKET)
        if target:
            _open_tunnel(proxy, target)
        upload = Thread(target=_copy, args=[client, proxy], daemon=True)
        upload.start()
        _copy(proxy, client)
        upload.join(_LINGER_SECONDS)
        for end in (client, proxy):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        upload.join()
    slots.release()


def _open_tunnel(proxy: socket.socket, target: str) -> None:
    proxy.sendall(f"CONNECT {target} HTTP/1.0\r\n\r\n".encode())
    with proxy.makefile("rb", buffering=0) as reply:  # a buffer would take the server's first bytes
        if b" 200 " not in reply.readline():
            raise ConnectionRefusedError
        while reply.readline().strip():
            pass


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(_BLOCK):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
