"""The `Forge` protocol: all that forkbot asks of GitHub, GitLab or Gitea.

An implementation only translates. It returns texts as they were written, and sends those that it
is given. What is the same on every forge is written once, in `repository.py` and its helpers.

Whatever goes wrong is raised as a `Problem`, of a kind in `errors.py` where one fits. GitLab's
merge requests are pull requests here.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Protocol

from bot.forge.items import (
    Account,
    ChangedFile,
    CheckFailure,
    CheckState,
    Comment,
    ForgeEvent,
    Issue,
    LineComment,
    NewLineComment,
    PullRequest,
    Quotation,
    Topic,
    UnreadableSource,
)
from bot.forge.references import CiReference


class ForgeServer(Protocol):
    """One server, with forkbot's credentials for it."""

    @property
    def has_credentials(self) -> bool: ...

    def forge_of(self, name: str) -> "Forge":
        """Return the API of the repository with this path. This sends nothing."""


class Forge(Protocol):
    """The API of one repository."""

    # The repository and its people

    async def present_name(self) -> str:
        """Return the repository's path, which may have changed."""

    async def account(self) -> Account | None:
        """Return who forkbot is there, or None if its token may not ask."""

    async def may_write(self, login: str) -> bool:
        """Return whether someone has write access. A login that is gone has none."""

    async def require_right_to_open_pulls(self, head: str) -> None:
        """Raise a `Problem` unless pull requests can be opened from that repository. Open none."""

    # Reading issues and pull requests

    async def issue(self, number: int) -> Issue | PullRequest:
        """Return an issue or, where the two share their numbers, the pull request of that one."""

    async def pull(self, number: int) -> PullRequest: ...

    async def closed_by(self, number: int) -> str | None:
        """Return who closed a pull request without a merge, if that can be found out."""

    async def files(self, number: int) -> list[ChangedFile]:
        """Return the files that a pull request changes, up to a thousand."""

    async def comments(self, topic: Topic) -> list[Comment]:
        """Return the comments that are on no line and in no review, without hidden ones."""

    async def reviews(self, number: int) -> list[Comment]:
        """Return a pull request's submitted reviews.

        Each comment on a line is in one. A new reply comes with a key that is new too.
        """

    async def events(self, since: datetime) -> list[ForgeEvent]:
        """Return what was opened, said and labelled from a time on. Older events may come too."""

    # Checks

    async def checks(self, pull: PullRequest) -> list[CheckState]:
        """Return every check of a pull request's head, each in its latest attempt."""

    async def failed_checks(self, pull: PullRequest) -> list[CheckFailure]:
        """Return those that failed, were stopped or are held up, and that matter."""

    def unreadable_checks(self) -> list[UnreadableSource]:
        """Return the sources of checks that the token was recently denied."""

    async def log(self, failure: CheckFailure) -> str:
        """Return the end of a check's log, or else its summary, or else why there is neither."""

    async def quote_ci(self, reference: CiReference) -> list[Quotation]:
        """Return a run or a job of the forge's own CI, with the ends of its failed logs."""

    # Writing. No request is repeated after a failure, since it may have landed.

    async def open_pull(
        self, head: str, branch: str, *, base: str, title: str, body: str
    ) -> PullRequest:
        """Open a pull request from a branch of the repository `head`, as a draft if it can be.

        If one is open already, it is returned unchanged.
        """

    async def edit_pull(self, number: int, title: str | None, body: str | None) -> PullRequest:
        """Change a title or a body. None leaves one as it is, and a draft stays a draft."""

    async def mark_ready(self, number: int) -> None:
        """Turn a draft into a pull request that is ready for review."""

    async def post_comment(self, topic: Topic, body: str) -> str:
        """Comment on an issue or a pull request, and return the comment's web address."""

    async def post_reply(self, pull: PullRequest, to: LineComment, body: str) -> str:
        """Answer a comment on a line, in its conversation, and return the web address."""

    async def post_review(
        self, pull: PullRequest, commit: str, body: str, comments: Sequence[NewLineComment]
    ) -> str:
        """Post a review of a commit that neither approves nor blocks, and return its address.

        `body` must show in `reviews` only once the whole review is there.
        """
