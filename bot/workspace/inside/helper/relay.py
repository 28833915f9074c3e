"""Joins a loopback port to the gate's socket. As threads of process 1, it cannot be killed."""

import socket
import time
from contextlib import suppress
from threading import Semaphore, Thread

SOCKET = "/forkbot/gate.sock"
PORT = 61080
"""Above the ports that the kernel hands out, and the same in every sandbox and so in a fork."""
FORWARDED = "/forkbot/forwarded"
"""Lists servers on the host's loopback. Each gets the same address and port in the sandbox."""

_MOST_CONNECTIONS = 256  # more than the gate takes, and few enough to leave the tools descriptors
_BLOCK = 1 << 16
_LINGER_SECONDS = 2
_RECOVERY_SECONDS = 0.1


def start() -> None:
    places = Semaphore(_MOST_CONNECTIONS)
    _listen("127.0.0.1", PORT, places, None)
    with suppress(FileNotFoundError), open(FORWARDED) as forwarded:
        for target in forwarded.read().split():
            host, _, port = target.rpartition(":")
            with suppress(OSError):  # it is listed twice, or this host has no IPv6
                _listen(host.strip("[]"), int(port), places, target)


def _listen(host: str, port: int, places: Semaphore, target: str | None) -> None:
    """With a target, each connection is a tunnel to it. Without, the client speaks to the gate."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=_MOST_CONNECTIONS)
    Thread(target=_accept, args=[listener, places, target], daemon=True).start()


def _accept(listener: socket.socket, places: Semaphore, target: str | None) -> None:
    while places.acquire():
        try:
            Thread(target=_join, args=[listener.accept()[0], places, target], daemon=True).start()
        except (OSError, RuntimeError):  # out of descriptors or threads, for now
            places.release()
            time.sleep(_RECOVERY_SECONDS)


def _join(client: socket.socket, places: Semaphore, target: str | None) -> None:
    with suppress(OSError, RuntimeError), client, socket.socket(socket.AF_UNIX) as gate:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        gate.connect(SOCKET)
        if target:
            _open_tunnel(gate, target)
        upload = Thread(target=_copy, args=[client, gate], daemon=True)
        upload.start()
        _copy(gate, client)
        upload.join(_LINGER_SECONDS)
        for end in (client, gate):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        upload.join()
    places.release()


def _open_tunnel(gate: socket.socket, target: str) -> None:
    gate.sendall(f"CONNECT {target} HTTP/1.0\r\n\r\n".encode())
    with gate.makefile("rb", buffering=0) as reply:  # a buffer would take the server's first bytes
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
