"""Joins a loopback port to the gate's socket. As threads of process 1, it cannot be killed."""

import socket
import time
from contextlib import suppress
from threading import Semaphore, Thread

SOCKET = "/forkbot/gate.sock"
PORT = 61080
"""Above the ports that the kernel hands out, and the same in every sandbox and so in a fork."""

_MOST_CONNECTIONS = 256  # more than the gate takes, and few enough to leave the tools descriptors
_BLOCK = 1 << 16
_LINGER_SECONDS = 2
_RECOVERY_SECONDS = 0.1


def start() -> None:
    listener = socket.create_server(("127.0.0.1", PORT), backlog=_MOST_CONNECTIONS)
    Thread(target=_accept, args=[listener], daemon=True).start()


def _accept(listener: socket.socket) -> None:
    places = Semaphore(_MOST_CONNECTIONS)
    while places.acquire():
        try:
            Thread(target=_join, args=[listener.accept()[0], places], daemon=True).start()
        except (OSError, RuntimeError):  # out of descriptors or threads, for now
            places.release()
            time.sleep(_RECOVERY_SECONDS)


def _join(client: socket.socket, places: Semaphore) -> None:
    with suppress(OSError, RuntimeError), client, socket.socket(socket.AF_UNIX) as gate:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        gate.connect(SOCKET)
        upload = Thread(target=_copy, args=[client, gate], daemon=True)
        upload.start()
        _copy(gate, client)
        upload.join(_LINGER_SECONDS)
        for end in (client, gate):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        upload.join()
    places.release()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(_BLOCK):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
