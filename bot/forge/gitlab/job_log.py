"""Takes the marks of GitLab's runner out of a job's log."""

import re

from bot.forge.logs import LogTail
from bot.secrets import Secrets

_LINE_BYTES = 16_000
# A time, the number of a stream, O or E for its kind, and a plus if the line goes on from the last.
_HEADER = re.compile(rb"\d{4}-\d\d-\d\dT[\d:.]+Z [0-9a-f]{2}[OE]([ +]|$)")
_SECTION = re.compile(rb"section_(start|end):\d+:([\w.-]+)(?:\[[^\]]*\])?\r?")
_AFTERMATH = re.compile(rb"after_script|(archive_cache|upload_artifacts)\w*|cleanup_file_variables")


class JobLog:
    """Reads a log of any size in pieces, and keeps the end of the job's own script."""

    def __init__(self) -> None:
        self._tail = LogTail()
        self._unfinished = b""
        self._last = b""
        """The last whole line, which the next may continue."""
        self._skipped_section: bytes | None = None

    def feed(self, piece: bytes) -> None:
        *lines, rest = (self._unfinished + piece).split(b"\n")
        self._unfinished = rest[:_LINE_BYTES]
        for line in lines:
            header = _HEADER.match(line)
            if not (header and header[1] == b"+"):
                self._flush()
            self._last = (self._last + line[header.end() if header else 0 :])[:_LINE_BYTES]

    def text(self, secrets: Secrets) -> str:
        self.feed(b"\n")
        self._flush()
        return self._tail.text(secrets)

    def _flush(self) -> None:
        kept, *marked = _SECTION.split(self._last)
        kept = b"" if self._skipped_section else kept
        for edge, name, after in zip(marked[::3], marked[1::3], marked[2::3], strict=True):
            if edge == b"start" and not self._skipped_section and _AFTERMATH.fullmatch(name):
                self._skipped_section = name
            elif edge == b"end" and name == self._skipped_section:
                self._skipped_section = None
            kept += b"" if self._skipped_section else after
        self._tail.feed(kept + b"\n")
        self._last = b""
