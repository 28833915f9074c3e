"""The plain data that the rest of forkbot gets from a forge. Its text may come from anyone."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from bot.forge.text import mark_in, visible_markdown

Verdict = Literal["commented", "approved", "changes_requested", "dismissed"]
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
class Account:
    """Who forkbot is on a forge."""

    login: str
    commit_author: str
    """As `Name <address>`, with an address that links commits to it and is no private one."""


@dataclass(frozen=True, kw_only=True)
class Topic:
    """What an issue and a pull request have in common."""

    number: int
    url: str
    title: str
    """Without any prefix that marks a draft."""
    body: str
    """Without the proof."""
    author: str
    created: datetime
    labels: tuple[str, ...] = ()
    comment_count: int = 0


@dataclass(frozen=True, kw_only=True)
class Issue(Topic):
    state: str
    """In the forge's own words, such as `closed (not_planned)`."""


@dataclass(frozen=True, kw_only=True)
class PullRequest(Topic):
    state: Literal["open", "closed", "merged"]
    draft: bool
    base: str
    head: str
    """The branch's name, in this repository or in a fork."""
    from_fork: bool
    commit: str
    """The commit at the tip of `head`."""
    proof: ProofPart | None = None
    has_conflict: bool | None = field(default=None, compare=False)
    """Whether it conflicts with its base. None while the forge has not worked that out."""
    file_count: int | None = field(default=None, compare=False)
    """Not in every reply of a forge."""
    ended: datetime | None = None
    merged_by: str | None = None

    @property
    def has_stale_proof(self) -> bool:
        """Whether it shows the proof of another commit than its own."""
        return self.proof is not None and self.proof.commit != self.commit


@dataclass(frozen=True, kw_only=True)
class ChangedFile:
    """A file that a pull request changes."""

    path: str
    old_path: str | None = None
    """Set if it was renamed."""
    status: str
    """Such as `added`, `modified`, `removed` or `renamed`."""
    added: int
    removed: int
    patch: str = ""
    """Its hunks, from the first `@@` on. Empty if it is binary or too large."""


@dataclass(frozen=True, kw_only=True)
class LineComment:
    """A comment on a line or a file of a pull request."""

    id: str
    url: str
    body: str
    path: str
    line: int | None = None
    """The last line that it is about, or None for the whole file."""
    start_line: int | None = None
    is_on_old_side: bool = False
    is_outdated: bool = False
    """Whether its line is one of an earlier commit."""
    hunk: str = ""
    """The part of the diff that leads up to its line, if the forge keeps that."""
    conversation: str = ""
    """What the forge needs in order to put a reply under it."""

    @property
    def location(self) -> str:
        if self.line is None:
            return self.path
        if self.is_outdated:
            return f"{self.path}:{self.line} (of an earlier commit)"
        first = f"{self.start_line}-" if self.start_line else ""
        return f"{self.path}:{first}{self.line}{' (before the change)' * self.is_on_old_side}"


@dataclass(frozen=True, kw_only=True)
class Comment:
    """A comment on an issue or a pull request, or a review with its comments on lines."""

    key: str
    """The same at every poll, and unique within the repository."""
    url: str
    author: str
    by_bot: bool = False
    time: datetime
    body: str
    verdict: Verdict | None = None
    """None unless it is a review."""
    lines: tuple[LineComment, ...] = ()

    @property
    def text(self) -> str:
        """All that its page shows, each comment on a line with its place. It may be empty."""
        on_lines = ((line.location, visible_markdown(line.body)) for line in self.lines)
        texts = [visible_markdown(self.body), *(f"{at}: {said}" for at, said in on_lines if said)]
        is_bare = self.verdict == "changes_requested"
        return (
            "\n\n".join(filter(None, texts)) or "(Changes requested, without a comment.)" * is_bare
        )

    @property
    def is_own(self) -> bool:
        """Whether forkbot wrote all of it."""
        bodies = [*filter(None, [self.body, *(line.body for line in self.lines)])]
        return bool(bodies) and all(map(mark_in, bodies))


@dataclass(frozen=True, kw_only=True)
class NewLineComment:
    """A review's comment on a line of the new file."""

    path: str
    line: int
    body: str
    old_path: str | None = None
    old_line: int | None = None
    """The same line in the old file, unless it was added. `posting.py` fills in these two."""


@dataclass(frozen=True, kw_only=True)
class ForgeEvent:
    """Something that a person did on an issue or a pull request."""

    key: str
    """The same at every poll, also after an edit, and unique within the repository."""
    kind: Literal["opened", "comment", "label"]
    number: int
    is_pull: bool
    author: str
    by_bot: bool = False
    time: datetime
    """When it was first done. An edit does not move that."""
    url: str
    text: str
    """The description, the comment, or the name of the label that was added."""
    is_edited: bool = False
    """Whether the text may have been changed since, perhaps by someone else."""
    line: LineComment | None = None
    """The comment, if it is on a line."""


@dataclass(frozen=True)
class CheckState:
    """Where one check stands."""

    name: str
    state: Literal["passed", "failed", "running", "skipped"]
    """One that waits is running. One that was stopped has failed, unless it is allowed to fail."""


@dataclass(frozen=True)
class CheckFailure:
    """A check that failed, was stopped or is held up. Its log has not been fetched."""

    key: str
    """The same at every poll, and different for a check that ran again."""
    name: str
    url: str
    summary: str = ""
    job: int | None = None
    """The id under which the forge keeps its log, if it has one."""
    how: str = "failed"
    remedy: Remedy = "fix"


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
    lines: tuple[LineComment, ...] = ()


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
