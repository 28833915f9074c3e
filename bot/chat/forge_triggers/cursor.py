"""Stores how far one repository's events have been read, in a file that outlasts the sessions."""

import json
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from hashlib import sha256
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime

from bot.agent.messages import Frozen
from bot.disk import sync_paths
from bot.forge.items import ForgeEvent
from bot.problem import Problem

_OVERLAP = timedelta(minutes=10)  # a forge may list an event only after a later one
_MEMORY = timedelta(days=3)  # a review's comment may show long after it was drafted


def version_key(event: ForgeEvent) -> str:
    """Return a key that changes with each edit of an event's text, which may add a mention."""
    if not event.is_edited:
        return event.key
    return f"{event.key} {sha256(event.text.encode(errors='replace')).hexdigest()[:8]}"


class Trouble(Frozen):
    """A failure that lasts until a person mends it."""

    reason: str
    time: AwareDatetime
    is_told: bool = False


class EventCursor(Frozen):
    """The content of the file. No field's name may change."""

    format: Literal[1] = 1
    repository: str
    """Its web address."""
    since: AwareDatetime
    """The time from which the forge is asked."""
    horizon: AwareDatetime
    """Events from before this time start nothing. At first, it is the time of the first start."""
    handled: dict[str, AwareDatetime] = {}  # noqa: RUF012 - pydantic copies it
    """The time of each event and trigger since the horizon that needs nothing more, by its key."""
    day: date | None = None
    count: int = 0
    """How many triggers were started or refused on that day."""
    trouble: Trouble | None = None

    def unhandled(self, events: Sequence[ForgeEvent]) -> list[ForgeEvent]:
        """Return the events that are new, oldest first. A label follows what came with it."""
        recent = (event for event in events if event.time >= self.horizon)
        new = {event.key: event for event in recent if version_key(event) not in self.handled}
        return sorted(new.values(), key=lambda event: (event.time, event.kind == "label"))

    def count_on(self, day: date) -> int:
        return self.count if day == self.day else 0

    def with_handled(self, key: str, time: datetime) -> "EventCursor":
        return self.model_copy(update={"handled": self.handled | {key: time}})

    def with_counted(self, day: date) -> "EventCursor":
        return self.model_copy(update={"day": day, "count": self.count_on(day) + 1})

    def advanced(self, events: Sequence[ForgeEvent], now: datetime) -> "EventCursor":
        """Return the cursor past these events, but not past one that still waits.

        It moves by the forge's times. So the clocks need not agree, and the requests about a quiet
        repository stay the same, which lets the forge answer that nothing has changed.
        """
        latest = max((event.time for event in events), default=self.since)
        waiting = (event.time for event in self.unhandled(events))
        since = max(self.since, min(latest, now, *waiting) - _OVERLAP)
        horizon = max(self.horizon, since - _MEMORY)
        handled = {key: time for key, time in self.handled.items() if time >= horizon}
        return self.model_copy(update={"since": since, "horizon": horizon, "handled": handled})


class CursorFile:
    """The file of one repository's cursor."""

    def __init__(self, data_dir: Path, repository_url: str) -> None:
        self._url = repository_url
        name = sha256(repository_url.lower().encode()).hexdigest()[:16]
        self._path = data_dir / "inbox" / "forge" / f"{name}.json"

    async def load(self) -> EventCursor:
        """Return the stored cursor. The first call stores one that leaves out all history."""
        try:
            stored = json.loads(self._path.read_bytes())
            if isinstance(stored, dict) and stored.get("format", 1) != 1:
                raise Problem(f"{self._path} was written by a newer forkbot. Upgrade this one.")
            return EventCursor.model_validate(stored)
        except FileNotFoundError:
            now = datetime.now(UTC).replace(microsecond=0)  # most forges count whole seconds
            await self.save(cursor := EventCursor(repository=self._url, since=now, horizon=now))
            return cursor
        except ValueError:
            raise Problem(
                f"{self._path} is damaged. Restore it, or delete it to start from now."
            ) from None
        except OSError as error:
            raise Problem(f"{self._path} cannot be read ({error.strerror}).") from None

    async def save(self, cursor: EventCursor) -> None:
        """Replace the file. A power cut leaves the old one or the new one."""
        try:
            self._path.parents[1].mkdir(mode=0o700, exist_ok=True)
            self._path.parent.mkdir(exist_ok=True)
            draft = self._path.with_suffix(".draft")
            draft.write_text(cursor.model_dump_json(indent=2), "utf-8")
            await sync_paths(draft)
            draft.replace(self._path)
            await sync_paths(*self._path.parents[:3])
        except OSError as error:
            raise Problem(
                f"Could not save {self._path} ({error.strerror}). Check that forkbot's data "
                "folder is writable and not full."
            ) from None
