"""What a branch writes into the log about its pushes."""

from pydantic import ConfigDict

from bot.coding.describing import WriteUp
from bot.sessions.entries import Record


class Packed(Record):
    """A commit that is ready to push. It is recorded first, so that its commits count as ours."""

    kind = "packed"
    git_branch: str
    base: str
    commit: str
    new: tuple[str, ...]
    ci_files: tuple[str, ...]
    answer: int
    words: WriteUp
    title: str | None = None
    """One that a person gave."""
    replacement: str | None = None
    """The entry of a proposal whose title and description a person has confirmed."""
    merged: str | None = None
    """The head of the branch's earlier pull request, whose work it leaves out."""
    author: str | None = None
    """Who its new commits are by, unless that is the sandbox's placeholder."""


class Pushed(Record):
    kind = "pushed"
    packed: str


class PullOpened(Record):
    """The branch's pull request, at each `!pr`. Chat writes it, with further fields of its own."""

    model_config = ConfigDict(extra="ignore")

    kind = "following"
    url: str
    number: int
    git_branch: str
    closings: int = 0
    """How often it has been closed before, and then reopened."""


class Unfollowed(Record):
    """The pull request was merged or closed."""

    kind = "unfollowed"
    pull: str
    """The key of its `following` record, which holds its address between spaces."""
    how: str = "merged or closed"

    def key(self) -> str:
        return self.pull
