"""Takes errands from the `forkbot` command to the bot, and brings the answers back.

A caller writes its errand and closes its side. The answer is a digit, the exit code, and a text.
"""

import selectors
import socket
from contextlib import suppress
from functools import partial

from ..frames import Door

ADDRESS = "\0forkbot"
"""Abstract, so it belongs to this sandbox's network, and no command can delete it."""
MAX_FILE = 8 << 20
MAX_ERRAND = MAX_FILE + (1 << 20)
MOST_AT_ONCE = 8
DONE, FAILED, UNATTENDED = 0, 1, 2

_UNATTENDED = b"The bot listens only while a tool call runs: not between two, in setup or in start."
_TOO_LATE = b"The tool call ended before the bot answered, so this may not have been done."


class Desk:
    """It never blocks on a caller. Those beyond the first few wait in the listener's backlog."""

    def __init__(self, door: Door, selector: selectors.BaseSelector) -> None:
        self._door = door
        self._selector = selector
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(ADDRESS)
        self._listener.listen(256)
        self._listener.setblocking(False)
        selector.register(self._listener, selectors.EVENT_READ, self._accept)
        self._callers = 0
        self._tickets = 0
        self._waiting: dict[int, socket.socket] = {}
        self.is_open = False

    def answer(self, ticket: int, ok: bool, text: bytes) -> None:
        if caller := self._waiting.pop(ticket, None):
            self._dismiss(caller, DONE if ok else FAILED, text)

    def close(self) -> None:
        self.is_open = False
        for ticket in [*self._waiting]:
            self.answer(ticket, False, _TOO_LATE)

    def _accept(self) -> None:
        with suppress(OSError):
            caller, _ = self._listener.accept()
            caller.setblocking(False)
            listen = partial(self._listen, caller, bytearray())
            self._selector.register(caller, selectors.EVENT_READ, listen)
            self._callers += 1
            if self._callers == MOST_AT_ONCE:
                self._selector.unregister(self._listener)

    def _listen(self, caller: socket.socket, errand: bytearray) -> None:
        try:
            piece = caller.recv(1 << 20)
        except OSError:
            piece = b""
        errand += piece
        if piece and len(errand) <= MAX_ERRAND:
            return
        self._selector.unregister(caller)
        if piece:
            self._dismiss(caller, FAILED, b"That is too much to send.")
        elif not self.is_open:
            self._dismiss(caller, UNATTENDED, _UNATTENDED)
        else:
            self._tickets += 1
            self._waiting[self._tickets] = caller
            self._door.send({"type": "errand", "ticket": self._tickets}, bytes(errand))

    def _dismiss(self, caller: socket.socket, code: int, text: bytes) -> None:
        with suppress(OSError), caller:
            caller.send(b"%d%b" % (code, text))
        if self._callers == MOST_AT_ONCE:
            self._selector.register(self._listener, selectors.EVENT_READ, self._accept)
        self._callers -= 1
