"""Tracks how far a platform's messages are handled, so that none is missed or handled twice.

`ReadCursor` is the part that outlasts a restart. `MissedRanges` uses it at each connection, to
tell from when messages must be fetched, and `backfill.py` then fetches them.
"""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anyio

from bot.chat.events import MessageEvent, Place
from bot.chat.sender import Sender
from bot.chat.tasks import ChatTasks
from bot.disk import replace_text, sync_paths

log = logging.getLogger(__name__)

_OVERLAP = 120  # seconds, for messages on their way and for clocks that differ
_PRUNE_AT = 1000  # lines
_DELETED = "deleted"  # the file that lists the messages of deleted sessions


class _Line(NamedTuple):
    time: float
    state: str
    """Either "begun" or "done"."""
    origin: str

    def as_text(self) -> str:
        return f"{self.time:.0f} {self.state} {self.origin}\n"


class ReadCursor:
    """The time up to which a platform's messages are handled, and the ids of the latest ones.

    A session's log knows only the messages that it accepted. The ids here also cover those that
    were refused, ignored or answered outside any thread, which must not be acted on when they are
    fetched again. A file that cannot be written is logged, and the bot serves on.
    """

    def __init__(self, path: Path) -> None:
        """`path` holds the ids. The time and the mark of a shutdown are in files beside it."""
        self._path = path
        self._since_path = path.with_suffix(".since")
        self._shutdown_marker = path.with_suffix(".shutdown")
        self._since: float | None = None
        with suppress(FileNotFoundError, ValueError):
            self._since = float(self._since_path.read_text())
        self._lines = _read_lines(path)
        self._counts = Counter[tuple[str, str]]()
        self.after_crash = not self._shutdown_marker.exists()
        """Whether the last process to serve the platform ended without being shut down."""
        if not self.after_crash:  # a try that a shutdown cut off does not count
            self._shutdown_marker.unlink()
            self._lines = [line for line in self._lines if line.state == "done"]
        self._prune()

    @property
    def since(self) -> datetime | None:
        """The time from which a message may have been missed. None before the first connection."""
        return None if self._since is None else datetime.fromtimestamp(self._since, UTC)

    def advance(self, handled_until: datetime) -> None:
        """Move the cursor to a little before a time up to which all messages are handled.

        The first call sets it to that very time, so nothing older is ever fetched.
        """
        until = handled_until.timestamp()
        self._since = until if self._since is None else max(self._since, until - _OVERLAP)
        _replace_file(self._since_path, repr(self._since))
        lines = self._lines
        if len(lines) > _PRUNE_AT and lines[_PRUNE_AT // 2].time < self._since - _OVERLAP:
            self._prune()

    async def sync(self) -> None:
        """Flush the cursor to the disk. Without a cursor, no missed message is fetched."""
        with suppress(OSError):  # `advance` has logged that the disk is failing
            await sync_paths(self._since_path, *self._since_path.parents[:2])

    def begin(self, origin: str) -> int:
        """Note that the handling of a message begins, and return which try that is."""
        self._append("begun", origin)
        return self._counts["begun", origin]

    def finish(self, origin: str) -> None:
        """Note that a message is handled."""
        self._append("done", origin)

    def is_done(self, origin: str) -> bool:
        return ("done", origin) in self._counts

    def was_in_deleted_session(self, origin: str) -> bool:
        with suppress(FileNotFoundError), self._path.with_name(_DELETED).open() as lines:
            return f"{origin}\n" in lines
        return False

    def note_shutdown(self) -> None:
        """Tell the next process that whatever is left unfinished did not crash this one."""
        _replace_file(self._shutdown_marker, "")

    def _append(self, state: str, origin: str) -> None:
        self._lines.append(line := _Line(time.time(), state, origin))
        self._counts[state, origin] += 1
        try:
            with self._path.open("a") as file:
                file.write(line.as_text())
        except OSError as error:
            log.warning("%s cannot be written: %s", self._path, error.strerror)

    def _prune(self) -> None:
        """Forget the messages that are too old to be fetched again."""
        self._lines = [line for line in self._lines if line.time >= (self._since or 0) - _OVERLAP]
        self._counts = Counter((line.state, line.origin) for line in self._lines)
        _replace_file(self._path, "".join(line.as_text() for line in self._lines))


def note_deleted_session(folder: Path, origins: Iterable[str]) -> None:
    """Keep the ids of the messages that a deleted session handled, so that no edit reruns one."""
    # The folder is missing if no platform was ever served.
    with suppress(OSError), (folder / _DELETED).open("a") as file:
        file.writelines(f"{origin}\n" for origin in origins)


def _read_lines(path: Path) -> list[_Line]:
    lines = []
    with suppress(FileNotFoundError):
        for line in path.read_text(errors="replace").splitlines():
            with suppress(ValueError):  # a crash has torn the line
                when, state, origin = line.split(" ", 2)
                lines.append(_Line(float(when), state, origin))
    return lines


def _replace_file(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        replace_text(path, text)
    except OSError as error:
        log.warning("%s cannot be written: %s", path, error.strerror)


@dataclass(eq=False)
class MissedRange:
    """A time in which messages may have been missed, and how far the catching up has got."""

    since: datetime
    read: set[Place] = field(default_factory=set)
    """The threads, and the channels with all their threads, whose messages have been fetched."""
    checked_for_edits: set[str] = field(default_factory=set)
    """The names of the branches whose unfinished work has been checked for edits."""

    def is_unread_in(self, thread: Place) -> bool:
        """Return whether this range has yet to be read in a thread."""
        return thread.thread is not None and self.read.isdisjoint({thread, Place(thread.channel)})


class MissedRanges:
    """Opens a missed range at each connection, in place of any that is still open."""

    def __init__(self, sender: Sender, tasks: ChatTasks, cursor: ReadCursor, hours: float) -> None:
        """`hours` is how far back a range may reach."""
        self.open: MissedRange | None = None
        """The range that is yet to be read. The backfill clears this once it has read it."""
        self._sender = sender
        self._tasks = tasks
        self._cursor = cursor
        self._hours = hours
        self._opened = anyio.Event()
        self._handling_since: list[datetime] = []

    def connected(self) -> None:
        """Open a range from the cursor on. The very first connection only sets the cursor."""
        now, since = datetime.now(UTC), self._cursor.since
        if since is None:
            self._advance_to(now)
            return
        oldest = now - timedelta(hours=self._hours)
        if since < oldest < now:
            log.warning("Messages from before %s UTC are not fetched.", f"{oldest:%F %R}")
        if oldest < now:
            self.open = MissedRange(max(since, oldest))
            self._opened.set()
            self._opened = anyio.Event()

    async def wait_for_another(self, known: MissedRange | None) -> None:
        """Wait until a range other than `known` is open."""
        while self.open in (None, known):
            await self._opened.wait()

    async def fetch_messages(self, thread: Place) -> list[MessageEvent]:
        """Return a thread's missed messages, once for each range. The caller has its turn there."""
        missed = self.open
        if not (missed and missed.is_unread_in(thread)):
            return []
        fetch = partial(self._sender.platform.fetch_messages, thread, missed.since)
        messages = await self._sender.read(fetch)
        missed.read.add(thread)
        return messages

    @contextmanager
    def handling(self) -> Iterator[None]:
        """Hold the cursor back during the block, so that its event is fetched after a crash."""
        self._handling_since.append(began := datetime.now(UTC))
        try:
            yield
        finally:
            self._handling_since.remove(began)

    def advance(self) -> None:
        """Move the cursor past all that has arrived and is handled. No range may be open."""
        if alive := self._sender.platform.last_alive_at:
            self._advance_to(min([alive, *self._handling_since]))

    def _advance_to(self, handled_until: datetime) -> None:
        self._cursor.advance(handled_until)
        self._tasks.start(self._cursor.sync)
