"""What the bot and the programs in a sandbox agree on: the paths, and the frames on the stream.

The stream is the program's standard input and output. A frame is a line of JSON, the header,
followed by as many raw bytes as the header's `size` says.
"""

import json
import os
from collections.abc import Mapping

TYPE_CHECKING = False  # importing it from `typing` would slow the start of every sandbox
if TYPE_CHECKING:
    from typing import Any

WORKSPACE = "/workspace"
HOME = "/home/sandbox"
MIRROR = "/mirror"
ARCHIVE = "/forkbot/inside.zip"
"""The compiled modules of this package that the sandbox's program needs."""
APPLY_PATCH = "/forkbot/bin/apply_patch"
GIT_SHIM = "/forkbot/shims/git"
INDEXES_REFRESHED = "/run/git-indexes-refreshed"
SAVED_OUTPUT = "/var/tmp/forkbot-output"
ADDED_TO_SHARED = "added-to-shared"
"""A file in a session's store, with the size of each file that it added to the shared store."""
JOURNAL_PREFIX = ".forkbot-edits-"
"""Starts the name of each folder in the workspace that records unfinished edits."""
MIRROR_ALTERNATE = f"{MIRROR}/objects\n"
"""The line in `objects/info/alternates` that lets a repository read the mirror's objects."""

JsonDict = dict[str, "Any"]


def python_command(python: str, module: str, function: str) -> list[str]:
    """Return the command line that calls a function of this package in a sandbox."""
    code = f"import sys; sys.path.append({ARCHIVE!r}); from inside.{module} import {function}"
    return [python, "-ISB", "-Xutf8", "-c", f"{code}; {function}()"]


def encode_frame(header: Mapping[str, object], body: bytes = b"") -> bytes:
    return json.dumps({**header, "size": len(body)}).encode() + b"\n" + body


class OperationRefused(Exception):
    """The worker cannot do what was asked. The text tells the person in the thread why."""


class BotConnection:
    """The sandbox's end of the stream. The bot waits for each reply before its next request."""

    def __init__(self) -> None:
        # The stream leaves the standard descriptors, so that no child process can read a request
        # or print into a reply.
        self.descriptor = os.dup(0)
        self.unread = bytearray()
        """What has already been read of the next frame. No selector would report it."""
        self._replies = os.fdopen(os.dup(1), "wb")
        null = os.open(os.devnull, os.O_RDWR)
        os.dup2(null, 0)
        os.dup2(null, 1)
        os.close(null)
        self.send({"type": "ready"})

    def receive(self) -> tuple[JsonDict, bytes]:
        """Return the next frame's header and body, or end the program if the bot has gone."""
        while (end := self.unread.find(b"\n")) < 0:
            self._read_more()
        header = json.loads(self._read_exactly(end + 1))
        return header, self._read_exactly(header.pop("size"))

    def send(self, header: JsonDict, body: bytes = b"") -> None:
        self._replies.write(encode_frame(header, body))
        self._replies.flush()

    def send_data(self, data: bytes) -> None:
        self.send({"type": "data"}, data)

    def send_result(self, result: object) -> None:
        """End the reply to a worker's operation, with its result as JSON."""
        self.send({"type": "done"}, json.dumps(result).encode())

    def _read_exactly(self, size: int) -> bytes:
        while len(self.unread) < size:
            self._read_more()
        data = bytes(self.unread[:size])
        del self.unread[:size]
        return data

    def _read_more(self) -> None:
        if not (piece := os.read(self.descriptor, 1 << 16)):
            raise SystemExit
        self.unread += piece
