"""Sockets and a selector, on the C modules, since `socket` and `selectors` are slow to import."""

import _socket
import select

from ..cheap import Callable


class Socket(_socket.socket):
    """The part of `socket.socket` that the tool server uses."""

    def __enter__(self) -> "Socket":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def accept(self) -> "Socket":
        descriptor, _ = self._accept()  # type: ignore[attr-defined]
        return Socket(self.family, self.type, self.proto, descriptor)


class Selector:
    """Waits until descriptors can be read, and calls the handler of each."""

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._handlers: dict[int, Callable[[], None] | None] = {}

    def register(self, descriptor: int, handler: Callable[[], None] | None = None) -> None:
        self._epoll.register(descriptor, select.EPOLLIN)
        self._handlers[descriptor] = handler

    def unregister(self, descriptor: int) -> None:
        self._epoll.unregister(descriptor)
        del self._handlers[descriptor]

    def handle_ready(self, timeout: float | None) -> list[int]:
        """Wait, call the handler of each descriptor that is ready, and return those descriptors."""
        events = self._epoll.poll(None if timeout is None else max(timeout, 0))
        ready = [descriptor for descriptor, _ in events]
        for handler in [self._handlers[descriptor] for descriptor in ready]:
            if handler:
                handler()
        return ready
