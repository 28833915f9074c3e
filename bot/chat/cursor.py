"""Up to when a platform has been heard, and which of its latest messages are dealt with.

A session's log knows only the messages that it took. One that was refused, ignored or answered
outside any thread must not be acted on when it is fetched again.

Since when a platform's messages may have been missed, and where that is made up for.

Knows what has just happened before: a second delivery, a double click, a refusal.
"""

import logging
import math
import time
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import anyio
from cachetools import TTLCache

from bot.chat.events import DeletionEvent, EditEvent, MessageEvent, Place
from bot.chat.sender import Sender
from bot.chat.tasks import ChatTasks
from bot.disk import replace_text, sync_paths

log = logging.getLogger(__name__)

OVERLAP = 120  # seconds, for messages on their way and for clocks that differ
_TIDY_AT = 1000  # lines
_DELETED = "deleted"


def note_deleted_session(folder: Path, origins: Iterable[str]) -> None:
    """Keep the ids of the messages that a deleted session obeyed, so that no edit reruns one."""
    with suppress(OSError), (folder / _DELETED).open("a") as file:  # no folder, no platform
        file.writelines(f"{origin}\n" for origin in origins)


class ReadCursor:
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


@dataclass(eq=False)
class MissedRange:
    since: datetime
    read: set[Place] = field(default_factory=set)
    """The threads, and the channels with all their threads, that have been read since then."""
    checked_for_edits: set[str] = field(default_factory=set)
    """The branches whose unfinished work has been checked for edits since then."""

    def is_open_in(self, thread: Place) -> bool:
        return thread.thread is not None and self.read.isdisjoint({thread, Place(thread.channel)})


class MissedRanges:
    """Each connection opens a gap, which takes the place of any that is still open."""

    def __init__(self, sender: Sender, tasks: ChatTasks, cursor: ReadCursor, hours: float) -> None:
        """`hours` is how far back a range may reach."""
        self.open: MissedRange | None = None
        self._sender = sender
        self._tasks = tasks
        self._cursor = cursor
        self._hours = hours
        self._opened = anyio.Event()
        self._handling_since: list[datetime] = []

    def connected(self) -> None:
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
        while self.open in (None, known):
            await self._opened.wait()

    async def fetch_messages(self, thread: Place) -> list[MessageEvent]:
        """What must be dealt with before a thread's next message. The caller has its turn there."""
        gap = self.open
        if not (gap and gap.is_open_in(thread)):
            return []
        said = await self._sender.read(
            partial(self._sender.platform.fetch_messages, thread, gap.since)
        )
        gap.read.add(thread)
        return said

    @contextmanager
    def handling(self) -> Iterator[None]:
        """If a crash cuts the block off, the next gap reaches back to its start."""
        self._handling_since.append(began := datetime.now(UTC))
        try:
            yield
        finally:
            self._handling_since.remove(began)

    def advance(self) -> None:
        """With no gap open: the next one need not reach back past what is heard and dealt with."""
        if heard := self._sender.platform.last_alive_at:
            self._advance_to(min([heard, *self._handling_since]))

    def _advance_to(self, heard: datetime) -> None:
        self._cursor.advance(heard)
        self._tasks.start(self._cursor.sync)


_REMEMBERED = 10_000
_VERSIONS = 1000
_LATEST_RETRY = 900  # seconds; Slack tries an event again for five minutes


class SeenSet:
    def __init__(self, seconds: float = math.inf) -> None:
        self._keys = TTLCache[Hashable, None](_REMEMBERED, seconds)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._keys

    def add(self, key: Hashable) -> None:
        self._keys[key] = None

    def is_first(self, key: Hashable) -> bool:
        if key in self:
            return False
        self.add(key)
        return True


class Versions:
    """The latest edit or deletion of each message, which may arrive before an earlier version."""

    def __init__(self) -> None:
        self._changes = TTLCache[str, EditEvent | DeletionEvent](_VERSIONS, _LATEST_RETRY)

    def note(self, origin: str, change: EditEvent | DeletionEvent) -> None:
        if isinstance(change, DeletionEvent) or self.latest(origin, change) is change:
            self._changes[origin] = change

    def latest(self, origin: str, said: MessageEvent) -> MessageEvent | None:
        """Return the message as it reads now, or None if it is deleted."""
        known = self._changes.get(origin)
        if isinstance(known, DeletionEvent):
            return None
        if known and known.edited and not (said.edited and said.edited >= known.edited):
            return said if said.declined else type(said)(**vars(known))
        return said
