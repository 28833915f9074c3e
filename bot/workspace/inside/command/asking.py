"""How a process in the sandbox has the bot run an errand."""

import json
import socket
from contextlib import suppress

from ..frames import Header
from ..helper.desk import ADDRESS


def ask(errand: Header, data: bytes = b"") -> tuple[int, str]:
    """The exit code that the answer stands for, and its text."""
    answer = b""
    with socket.socket(socket.AF_UNIX) as desk:
        desk.connect(ADDRESS)
        with suppress(ConnectionError):  # the answer then says why
            desk.sendall(json.dumps({**errand, "size": len(data)}).encode() + b"\n" + data)
            desk.shutdown(socket.SHUT_WR)
        with suppress(ConnectionError):
            while piece := desk.recv(1 << 16):
                answer += piece
    if not answer:
        raise OSError("The bot gave no answer.")
    return int(answer[:1]), answer[1:].decode(errors="replace")
