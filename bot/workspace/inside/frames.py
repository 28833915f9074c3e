"""How the bot and a sandbox talk: a line of JSON, then as many raw bytes as its `size` says."""

import json
import os

TYPE_CHECKING = False  # importing it from `typing` would slow the start of every sandbox
if TYPE_CHECKING:
    from typing import Any

Header = dict[str, "Any"]


def encode(header: Header, body: bytes = b"") -> bytes:
    return json.dumps({**header, "size": len(body)}).encode() + b"\n" + body


class Door:
    """The sandbox's end of the stream. Until a request is answered, the bot sends no other."""

    def __init__(self) -> None:
        # Off the standard descriptors, so that no child reads a request or prints into a reply.
        self.requests = os.dup(0)
        self.unread = bytearray()
        """What has arrived of the next frame, which no selector would report."""
        self._replies = os.fdopen(os.dup(1), "wb")
        null = os.open(os.devnull, os.O_RDWR)
        os.dup2(null, 0)
        os.dup2(null, 1)
        os.close(null)
        self.send({"type": "ready"})

    def receive(self) -> tuple[Header, bytes]:
        """The next request. The program ends here once the bot has gone."""
        while (end := self.unread.find(b"\n")) < 0:
            self._read()
        header = json.loads(self._take(end + 1))
        return header, self._take(header["size"])

    def send(self, header: Header, body: bytes = b"") -> None:
        self._replies.write(encode(header, body))
        self._replies.flush()

    def _take(self, size: int) -> bytes:
        while len(self.unread) < size:
            self._read()
        data = bytes(self.unread[:size])
        del self.unread[:size]
        return data

    def _read(self) -> None:
        if not (piece := os.read(self.requests, 1 << 16)):
            raise SystemExit
        self.unread += piece
