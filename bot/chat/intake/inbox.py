"""Up to when a platform has been heard, and which of its latest messages are dealt with.

A session's log knows only the messages that it took. One that was refused, ignored or answered
outside any thread must not be acted on when it is fetched again.
"""

import logging
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from bot.workspace.host.atomic_writes import replace_text
from bot.workspace.host.durability import sync_paths

log = logging.getLogger(__name__)

OVERLAP = 120  # seconds, for messages on their way and for clocks that differ
_TIDY_AT = 1000  # lines
_DELETED = "deleted"


def note_deleted_session(folder: Path, origins: Iterable[str]) -> None:
    """Keep the ids of the messages that a deleted session obeyed, so that no edit reruns one."""
    with suppress(OSError), (folder / _DELETED).open("a") as file:  # no folder, no platform
        file.writelines(f"{origin}\n" for origin in origins)


class Inbox:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._cursor = path.with_suffix(".since")
        self._lines: list[tuple[float, str, str]] = []  # when, "begun" or "done", and the origin
        self._since: float | None = None
        with suppress(FileNotFoundError, ValueError):
            self._since = float(self._cursor.read_text())
        with suppress(FileNotFoundError):
            for line in path.read_text(errors="replace").splitlines():
                with suppress(ValueError):
                    when, state, origin = line.split(" ", 2)
                    self._lines.append((float(when), state, origin))
        self._shutdown_marker = path.with_suffix(".shutdown")
        self.after_crash = not self._shutdown_marker.exists()
        """Whether the last process to serve the platform ended without being shut down."""
        if not self.after_crash:
            self._shutdown_marker.unlink()
            self._lines = [line for line in self._lines if line[1] == "done"]
        self._counts = Counter((state, origin) for _, state, origin in self._lines)
        self._tidy()

    def note_shutdown(self) -> None:
        """Tell the next process that whatever is left unfinished did not crash this one."""
        self._replace(self._shutdown_marker, "")

    @property
    def since(self) -> datetime | None:
        """From when a message may have been missed. None before the first connection."""
        return None if self._since is None else datetime.fromtimestamp(self._since, UTC)

    def is_done(self, origin: str) -> bool:
        return ("done", origin) in self._counts

    def was_in_deleted_session(self, origin: str) -> bool:
        with suppress(FileNotFoundError), self._path.with_name(_DELETED).open() as lines:
            return f"{origin}\n" in lines
        return False

    def begin(self, origin: str) -> int:
        """Returns how often that has been begun."""
        self._note("begun", origin)
        return self._counts["begun", origin]

    def finish(self, origin: str) -> None:
        self._note("done", origin)

    def advance(self, heard: datetime) -> None:
        """All up to this time is dealt with. What came before the very first is never fetched."""
        now = heard.timestamp()
        self._since = now if self._since is None else max(self._since, now - OVERLAP)
        self._replace(self._cursor, repr(self._since))
        if len(self._lines) > _TIDY_AT and self._lines[_TIDY_AT // 2][0] < self._since - OVERLAP:
            self._tidy()

    async def sync(self) -> None:
        """Write the cursor to the disk. Without one, no missed message is fetched."""
        with suppress(OSError):  # whoever wrote it has logged that the disk is failing
            await sync_paths(self._cursor, *self._cursor.parents[:2])

    def _note(self, state: str, origin: str) -> None:
        self._lines.append(line := (time.time(), state, origin))
        self._counts[state, origin] += 1
        try:
            with self._path.open("a") as file:
                file.write(_written(line))
        except OSError as error:
            log.warning("%s cannot be written: %s", self._path, error.strerror)

    def _tidy(self) -> None:
        self._lines = [line for line in self._lines if line[0] >= (self._since or 0) - OVERLAP]
        self._counts = Counter((state, origin) for _, state, origin in self._lines)
        self._replace(self._path, "".join(map(_written, self._lines)))

    def _replace(self, path: Path, text: str) -> None:
        try:
            path.parent.mkdir(mode=0o700, exist_ok=True)
            replace_text(path, text)
        except OSError as error:
            log.warning("%s cannot be written: %s", path, error.strerror)


def _written(line: tuple[float, str, str]) -> str:
    return "{:.0f} {} {}\n".format(*line)
