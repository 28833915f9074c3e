"""Relays connections from loopback ports in the sandbox to the egress proxy's unix socket.

The relay runs as threads of process 1, so no command can kill it.
"""

import _socket
import time
from _queue import SimpleQueue
from _thread import allocate_lock, start_new_thread

from ..cheap import suppress
from .sockets import Socket

SOCKET = "/forkbot/proxy.sock"
PORT = 61080
"""The proxy's port. The kernel hands out none so high, and a fork finds the proxy there too."""
FORWARDED = "/forkbot/forwarded"
"""A file that lists servers on the host's loopback. Each gets the same address in the sandbox."""

_MAX_CONNECTIONS = 256  # more than the proxy accepts, yet the tools keep enough descriptors
_BLOCK = 1 << 16
_LINGER_SECONDS = 2
_RECOVERY_SECONDS = 0.1

Slots = SimpleQueue[None]
"""Holds one item for each further connection that may be open. `threading` is slow to import."""


def start() -> None:
    """Listen on the proxy's port and on each forwarded one, in background threads."""
    slots = Slots()
    for _ in range(_MAX_CONNECTIONS):
        slots.put(None)
    _listen("127.0.0.1", PORT, slots, None)
    with suppress(FileNotFoundError), open(FORWARDED) as forwarded:
        for target in forwarded.read().split():
            host, _colon, port = target.rpartition(":")
            with suppress(OSError):  # it is listed twice, or this host has no IPv6
                _listen(host.strip("[]"), int(port), slots, target)


def _listen(host: str, port: int, slots: Slots, target: str | None) -> None:
    """Relay a port's connections to the proxy, or through the proxy to `target` if it is given."""
    listener = Socket(_socket.AF_INET6 if ":" in host else _socket.AF_INET)
    listener.bind((host, port))
    listener.listen(_MAX_CONNECTIONS)
    start_new_thread(_accept, (listener, slots, target))


def _accept(listener: Socket, slots: Slots, target: str | None) -> None:
    while True:
        slots.get()
        try:
            start_new_thread(_relay, (listener.accept(), slots, target))
        except (OSError, RuntimeError):  # out of descriptors or threads, for now
            slots.put(None)
            time.sleep(_RECOVERY_SECONDS)


def _relay(client: Socket, slots: Slots, target: str | None) -> None:
    with suppress(OSError, RuntimeError), client, Socket(_socket.AF_UNIX) as proxy:
        client.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, True)
        proxy.connect(SOCKET)
        if target:
            _open_tunnel(proxy, target)
        _copy_both_ways(client, proxy)
    slots.put(None)


def _open_tunnel(proxy: Socket, target: str) -> None:
    proxy.sendall(f"CONNECT {target} HTTP/1.0\r\n\r\n".encode())
    # A buffer would take the server's first bytes.
    with open(proxy.fileno(), "rb", buffering=0, closefd=False) as reply:
        if b" 200 " not in reply.readline():
            raise ConnectionRefusedError
        while reply.readline().strip():
            pass


def _copy_both_ways(client: Socket, proxy: Socket) -> None:
    """Copy until the proxy has finished, and the client has too or has had a moment to."""
    uploading = allocate_lock()

    def upload() -> None:
        try:
            _copy(client, proxy)
        finally:
            uploading.release()

    uploading.acquire()
    start_new_thread(upload, ())
    _copy(proxy, client)
    has_finished = uploading.acquire(timeout=_LINGER_SECONDS)
    for end in (client, proxy):
        with suppress(OSError):
            end.shutdown(_socket.SHUT_RDWR)
    if not has_finished:
        uploading.acquire()


def _copy(source: Socket, sink: Socket) -> None:
    with suppress(OSError):
        while data := source.recv(_BLOCK):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(_socket.SHUT_WR)
