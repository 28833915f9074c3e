"""Host calls: how a process in the sandbox asks the bot for something, through the tool server.

The caller connects to a unix socket, writes one frame and closes its side. The answer is one digit,
the outcome, followed by a text.
"""

import selectors
import socket
from contextlib import suppress
from functools import partial

from ..protocol import BotConnection, JsonDict, encode_frame

MAX_SENT_FILE = 8 << 20
"""The size of the largest file that `forkbot send` accepts."""
MAX_CONCURRENT_CALLS = 8
"""How many calls are in progress at most. Further callers wait in the listener's backlog."""

# The outcomes of a call.
DONE, FAILED, NOT_LISTENING = 0, 1, 2

_ADDRESS = "\0forkbot"
"""An abstract address, so it belongs to this sandbox's network, and no command can delete it."""
_MAX_CALL = MAX_SENT_FILE + (1 << 20)
_SEND_SECONDS = 5
_WHY_NOT_LISTENING = (
    b"The bot listens only while a tool call runs: not between two, in setup or in start."
)
_TOO_LATE = b"The tool call ended before the bot answered, so this may not have been done."


def call_host(request: JsonDict, data: bytes = b"") -> tuple[int, str]:
    """Make a host call, and return its outcome and the text of the answer."""
    answer = b""
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(_ADDRESS)
        with suppress(ConnectionError):  # the answer then says why
            server.sendall(encode_frame(request, data))
            server.shutdown(socket.SHUT_WR)
        with suppress(ConnectionError):
            while piece := server.recv(1 << 16):
                answer += piece
    if not answer:
        raise OSError("The bot gave no answer.")
    return int(answer[:1]), answer[1:].decode(errors="replace")


def call_or_fail(request: JsonDict, data: bytes = b"") -> str:
    """Make a host call, and return the answer. Raise it as an `OSError` if the call failed."""
    outcome, answer = call_host(request, data)
    if outcome:
        raise OSError(answer)
    return answer


class HostCallSocket:
    """Passes host calls to the bot and the answers back, and never waits long for a caller."""

    def __init__(self, connection: BotConnection, selector: selectors.BaseSelector) -> None:
        self._connection = connection
        self._selector = selector
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(_ADDRESS)
        self._listener.listen(256)
        self._listener.setblocking(False)
        selector.register(self._listener, selectors.EVENT_READ, self._accept)
        self._callers = 0
        self._last_ticket = 0
        self._waiting: dict[int, socket.socket] = {}
        self._is_bot_listening = False

    def start_forwarding(self) -> None:
        self._is_bot_listening = True

    def stop_forwarding(self) -> None:
        """Fail the calls that still wait for the bot, and refuse new ones."""
        self._is_bot_listening = False
        for ticket in [*self._waiting]:
            self.answer(ticket, False, _TOO_LATE)

    def answer(self, ticket: int, ok: bool, text: bytes) -> None:
        """Give the bot's answer to the call with this ticket, if the call still waits."""
        if caller := self._waiting.pop(ticket, None):
            self._reply_and_close(caller, DONE if ok else FAILED, text)

    def _accept(self) -> None:
        with suppress(OSError):
            caller, _ = self._listener.accept()
            caller.setblocking(False)
            read = partial(self._read_call, caller, bytearray())
            self._selector.register(caller, selectors.EVENT_READ, read)
            self._callers += 1
            if self._callers == MAX_CONCURRENT_CALLS:
                self._selector.unregister(self._listener)

    def _read_call(self, caller: socket.socket, call: bytearray) -> None:
        """Read the next piece of a call, and forward the call once it is complete."""
        try:
            piece = caller.recv(1 << 20)
        except OSError:
            piece = b""
        call += piece
        if piece and len(call) <= _MAX_CALL:
            return
        self._selector.unregister(caller)
        if piece:
            self._reply_and_close(caller, FAILED, b"That is too much to send.")
        elif not self._is_bot_listening:
            self._reply_and_close(caller, NOT_LISTENING, _WHY_NOT_LISTENING)
        else:
            self._last_ticket += 1
            self._waiting[self._last_ticket] = caller
            self._connection.send({"type": "host_call", "ticket": self._last_ticket}, bytes(call))

    def _reply_and_close(self, caller: socket.socket, outcome: int, text: bytes) -> None:
        with suppress(OSError), caller:
            caller.settimeout(_SEND_SECONDS)  # only a long MCP result has to wait for its reader
            caller.sendall(b"%d%b" % (outcome, text))
        if self._callers == MAX_CONCURRENT_CALLS:
            self._selector.register(self._listener, selectors.EVENT_READ, self._accept)
        self._callers -= 1
