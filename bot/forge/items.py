"""The plain data that the rest of forkbot gets from a forge. Its text may come from anyone."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

Remedy = Literal["fix", "approve", "rerun", "wait"]
"""What a check that has not passed calls for. The agent can help only with `fix`."""


@dataclass(frozen=True)
class Quotation:
    """A text from the forge, to be quoted to the model."""

    about: str
    """Such as `issue #12` or `comment on pull request #7`. It never holds a user's own text."""
    author: str
    time: datetime
    text: str
    by_bystander: bool = False
    """Whether this is a comment that was neither linked to nor written by the topic's author."""


@dataclass(frozen=True)
class ProofPart:
    """The part of a pull request's body in which forkbot says what it has observed."""

    commit: str
    table: str
    """An HTML table, on one line."""


@dataclass(frozen=True)
class PullRequest:
    number: int
    url: str
    title: str
    body: str
    """Without the proof."""
    state: Literal["open", "closed", "merged"]
    draft: bool
    base: str
    head: str
    """The branch's name, in this repository or in a fork."""
    from_fork: bool
    commit: str
    """The commit at the tip of `head`."""
    proof: ProofPart | None = None

    @property
    def has_stale_proof(self) -> bool:
        """Whether it shows the proof of another commit than its own."""
        return self.proof is not None and self.proof.commit != self.commit


@dataclass(frozen=True)
class FailedCheck:
    """A check that failed, was stopped or is held up."""

    key: str
    """The same at every poll, and different for a check that ran again."""
    name: str
    url: str
    commit: str
    log: str
    """The end of the log, or else the check's own summary, or else why there is neither."""
    how: str = "failed"
    """Words to follow the name, such as `timed out`. They never hold text that a user wrote."""
    remedy: Remedy = "fix"


@dataclass(frozen=True)
class PullReview:
    """A review or a comment by a person with write access."""

    key: str
    author: str
    url: str
    text: str
    """Each comment on a line comes with its file and line."""
    asks_changes: bool
    approves: bool
    """Whether this is an approval with no comments on lines, so with nothing to fix."""


@dataclass(frozen=True)
class PullEnded:
    """The pull request was merged or closed."""

    key: str
    merged: bool
    by: str | None


@dataclass(frozen=True)
class UnreadableSource:
    """One source of news cannot be read, because the token lacks a permission. The others can."""

    key: str
    text: str
    """What forkbot cannot see, why, and what to do about it."""


PullNews = FailedCheck | PullReview | PullEnded | UnreadableSource
"""Something that happened to a pull request. Its `key` lets a caller report it only once."""
