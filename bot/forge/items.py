"""What GitHub holds, as far as forkbot cares. Anyone may have written any text in it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal


@dataclass(frozen=True)
class Passage:
    """Something to quote to the model."""

    about: str
    """Such as `issue #12` or `comment on pull request #7`. It holds nobody's own words."""
    author: str
    time: datetime
    text: str
    by_bystander: bool = False
    """It is a remark that was not linked to, and not by whoever opened the topic."""


@dataclass(frozen=True)
class Pull:
    number: int
    url: str
    title: str
    body: str
    state: Literal["open", "closed", "merged"]
    draft: bool
    base: str
    head: str
    """The branch's name, in this repository or in a fork."""
    from_fork: bool
    commit: str
    """Its head."""


Remedy = Literal["fix", "approve", "rerun", "wait"]
"""What a check that has not passed calls for. The agent can help only with the first."""


@dataclass(frozen=True)
class FailedCheck:
    """A check that failed, was stopped or is held up."""

    key: str
    """The same at every poll, and different for a check that ran again."""
    name: str
    url: str
    commit: str
    log: str
    """The end of it, or else what the check says of itself, or why there is neither."""
    how: str = "failed"
    """Words that follow its name, such as `timed out`. They hold nobody's own words."""
    remedy: Remedy = "fix"


@dataclass(frozen=True)
class Review:
    """What one person with write access wrote in one go."""

    key: str
    author: str
    url: str
    text: str
    """Each comment on a line comes with its file and line."""
    asks_changes: bool
    approves: bool
    """An approval with no comments on lines, so with nothing to fix."""


@dataclass(frozen=True)
class Ended:
    key: str
    merged: bool
    by: str | None


@dataclass(frozen=True)
class Trouble:
    """One source of news cannot be read, for want of a permission. The others still are."""

    key: str
    text: str
    """What goes unheard, why, and what to do."""


News = FailedCheck | Review | Ended | Trouble
