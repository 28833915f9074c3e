"""Notices: what people must see of a run, but what the agent does not know, and so is no event.

`Branch.notify` is the one way to send a notice. It masks the text and hands it to the observer.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Note:
    """A line from forkbot itself, in plain text. During a run, the run's post shows it."""

    text: str


@dataclass(frozen=True)
class Announcement(Note):
    """A note that gets a post of its own, which is made even if forkbot goes down first."""


@dataclass(frozen=True)
class HostRefused(Note):
    """A note on why the sandbox cannot reach a host. It may end with a setting to copy."""


@dataclass(frozen=True)
class Cloning:
    """The progress of a repository's first fetch."""

    text: str | None
    """How far the repository's first fetch is, or None once it is over."""


@dataclass(frozen=True)
class SettingUp:
    """The progress of a repository's `setup` command."""

    text: str | None
    """The latest lines of the repository's `setup`, or None once it is over."""


@dataclass(frozen=True)
class Waiting:
    """The run waits for a slot, because `limits.runs_at_once` has been reached."""

    place: int | None
    """The run's place among those that wait for a slot, or None once it has one."""


@dataclass(frozen=True)
class Summarising:
    """The run has begun, or has ceased, to wait for a summary of its conversation."""

    going_on: bool


Notice = Note | Cloning | SettingUp | Waiting | Summarising
