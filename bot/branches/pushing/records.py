"""What a branch writes into the log about its pushes."""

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
    merged: str | None = None
    """The head of the branch's earlier pull request, whose work it leaves out."""


class Pushed(Record):
    kind = "pushed"
    packed: str
