"""Stores schedules, each in a file of its own, so that they outlast the sessions that they start.

Only one process serves a platform, so locks within the process are enough.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import anyio
from pydantic import AwareDatetime, ValidationError

from bot.agent.messages import Frozen
from bot.chat.job_records import Requester
from bot.chat.rate_limits import KeyedLock
from bot.chat.schedules.times import Timing
from bot.disk import sync_paths
from bot.problem import Problem

log = logging.getLogger(__name__)

MOST_FAILURES = 3
_locks = KeyedLock()


class Pause(Frozen):
    """Why a schedule no longer fires."""

    reason: str
    time: AwareDatetime
    is_told: bool = False
    """Whether its maker has been told."""


class Schedule(Frozen):
    """A prompt that runs at set times, as its file holds it. No field's name may change."""

    id: str
    maker: Requester
    timing: Timing
    prompt: str
    repo: str
    others: tuple[str, ...] = ()
    """The further repositories that were named, to be read only."""
    ref: str | None = None
    model: str | None = None

    due: AwareDatetime | None
    """When it fires next. None once it has fired for the last time."""
    running: str | None = None
    """The origin of the firing whose end has yet to be counted."""
    failures: int = 0
    """How many firings in a row have failed."""
    last_failure: str | None = None
    """Why the last firing failed, if it did."""
    pause: Pause | None = None

    def fired(self, origin: str | None, now: datetime) -> "Schedule":
        """Return this schedule past all its times so far. `origin` names the run, if one began."""
        assert self.due
        due = self.timing.next_after(self.due, now)
        return self.model_copy(update={"due": due, "running": origin})

    def ended(self, failure: str | None, now: datetime) -> "Schedule":
        """Return this schedule with a firing's end counted. A last firing that fails pauses it."""
        failures, pause = self.failures + 1 if failure else 0, None
        if failure and (failures >= MOST_FAILURES or self.due is None):
            pause = Pause(reason=failure, time=now)
        counted = {"failures": failures, "last_failure": failure, "pause": pause}
        return self.model_copy(update={"running": None, **counted})

    def told(self) -> "Schedule":
        """Return this schedule once its maker knows of its pause."""
        assert self.pause
        return self.model_copy(update={"pause": self.pause.model_copy(update={"is_told": True})})

    def resumed(self, now: datetime) -> "Schedule":
        """Return this schedule due at its next time, or at once if it has no further one."""
        due = self.due
        if due and due <= now:
            due = self.timing.next_after(due, now)
        cleared = {"failures": 0, "last_failure": None, "pause": None}
        return self.model_copy(update={"due": due or now, **cleared})


class ScheduleStore:
    """The schedules of one platform."""

    def __init__(self, data_dir: Path, platform: str) -> None:
        self._folder = data_dir / "schedules" / platform

    def lock(self, name: str) -> anyio.Lock:
        """Return the lock to hold from reading a schedule until its change is saved."""
        return _locks[self._file(name)]

    def all(self) -> list[Schedule]:
        """Return the schedules that can be read, in the order of their ids."""
        found = (self.find(file.stem) for file in sorted(self._folder.glob("*.json")))
        return [schedule for schedule in found if schedule]

    def find(self, name: str) -> Schedule | None:
        """Return the schedule with an id. A damaged file is logged, and left for the operator."""
        file = self._file(name)
        try:
            return Schedule.model_validate_json(file.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            log.warning("%s is damaged, and does not fire. Restore it or delete it.", file)
            return None

    async def save(self, schedule: Schedule) -> None:
        """Add or replace a schedule. A power cut leaves the old one or the new one."""
        file = self._file(schedule.id)
        with _reporting_disk_errors():
            self._folder.parent.mkdir(mode=0o700, exist_ok=True)
            self._folder.mkdir(exist_ok=True)
            draft = file.with_suffix(".draft")
            draft.write_text(schedule.model_dump_json(indent=2), "utf-8")
            await sync_paths(draft)
            draft.replace(file)
            await sync_paths(*file.parents[:3])

    async def remove(self, name: str) -> None:
        with _reporting_disk_errors():
            self._file(name).unlink(missing_ok=True)
            await sync_paths(self._folder)

    def _file(self, name: str) -> Path:
        return self._folder / f"{name}.json"


@contextmanager
def _reporting_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Problem(
            f"Could not save the schedules ({error.strerror}). Check that forkbot's data folder "
            "is writable and not full."
        ) from None
