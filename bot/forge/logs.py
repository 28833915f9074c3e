"""Finds the part of a CI log that says why its job failed."""

import re
from collections import deque

from bot.forge.text import last_lines
from bot.secrets import Secrets

_MAX_LINES = 60
_MAX_CHARACTERS = 6000
_LINE_CHARACTERS = 500
_LINE_BYTES = 8000  # room for colour codes, and for a secret that the cut would split

_TIMESTAMP = r"\ufeff?(?:\d{4}-\d\d-\d\dT[\d:.]+Z ?)?"
_NOISE = re.compile(
    rf"^{_TIMESTAMP}(?:##\[(?:group|endgroup|command)\])?"
    r"|\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|[\x00-\x08\x0b\x0c\x0e-\x1f]"
)
_CLEAN_UP = (b"Post job cleanup.", b"Cleaning up orphan processes")


class LogTail:
    """Reads a log of any size in pieces, and keeps the lines that lead up to its last error."""

    def __init__(self) -> None:
        self._recent: deque[bytes] = deque(maxlen=_MAX_LINES)
        self._unfinished = b""
        self._to_error: list[bytes] = []
        self._to_clean_up: list[bytes] = []
        self.is_complete = False

    def feed(self, piece: bytes) -> None:
        """Add the next piece of the log. Once `is_complete` is set, the rest is not needed."""
        *lines, rest = (self._unfinished + piece).split(b"\n")
        self._unfinished = rest[:_LINE_BYTES]
        for line in lines:
            if self.is_complete:
                return
            self._add_line(line[:_LINE_BYTES].rstrip())

    def _add_line(self, line: bytes) -> None:
        if line.endswith(_CLEAN_UP):
            self._to_clean_up = self._to_clean_up or list(self._recent)
            self.is_complete = bool(self._to_error)  # later errors are the failure's aftermath
        if line:
            self._recent.append(line)
        if b"##[error]" in line[:50]:
            self._to_error = list(self._recent)

    def text(self, secrets: Secrets) -> str:
        """Return the kept lines without time stamps, colour codes and secrets."""
        self.feed(b"\n")
        lines = []
        for raw in self._to_error or self._to_clean_up or self._recent:
            line = secrets.mask(_NOISE.sub("", raw.decode(errors="replace")))
            line = line.rpartition("\r")[2]  # a progress bar's last state
            lines.append(line if len(line) <= _LINE_CHARACTERS else f"{line[:_LINE_CHARACTERS]}…")
        return last_lines("\n".join(filter(None, lines)), _MAX_CHARACTERS)
