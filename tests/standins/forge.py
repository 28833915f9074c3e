"""What the three forges' test servers share, so that one test can drive any of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass


@dataclass(frozen=True)
class Said:
    """A comment, a review's summary or a comment on a line, as the server holds it."""

    author: str
    text: str
    path: str | None = None
    line: int | None = None


@dataclass(frozen=True)
class PullView:
    """A pull request as its page shows it. The title has no prefix for a draft."""

    number: int
    title: str
    body: str
    state: str  # open, closed or merged
    draft: bool
    head: str
    commit: str


class ForgeWorld(ABC):
    """A forge on loopback, with what people do there. Use it as an async context manager.

    `carol` may write to its repositories. `alice` and `mallory` may only read and comment. Issues
    and pull requests go to the repository that was hosted first. `number` is that of a pull
    request, or of an issue where `issue=True` is given.
    """

    kind: str  # the name of its table in forkbot.toml
    login: str  # of the account that forkbot's token belongs to
    bot_login: str | None = None  # a bot's account that may write, if the forge has such accounts
    env: dict[str, str]  # the token, under forkbot's variable

    @abstractmethod
    def settings(self):
        """Its table for forkbot.toml, with quick polls. It ends inside, so keys can be added."""

    @abstractmethod
    def host(self, name, source):
        """Copy a repository to a private `OWNER/NAME`, and return its address."""

    @abstractmethod
    def fork(self, name, fork):
        """Fork a hosted repository to `OWNER/NAME`, and return its address."""

    @abstractmethod
    def commit(self, branch, files, *, force=False, fork=None):
        """Have carol push a commit with these texts by path, and return its id.

        A new branch starts from the default branch. With `force`, so does an existing one.
        """

    @abstractmethod
    def git(self, *arguments):
        """Run a git command that only reads in the first repository, and return its output."""

    @abstractmethod
    def add_issue(self, title, body, author="alice"):
        """Open an issue, and return its number."""

    @abstractmethod
    def add_pull(self, branch, title="A change", body="", author="alice", base=None, fork=None):
        """Open a pull request that is no draft, and return its number."""

    @abstractmethod
    def comment(self, number, author, text, *, issue=False):
        """Add a comment, and return its web address."""

    @abstractmethod
    def review(self, number, author, text, path=None, line=None):
        """Submit a review. With `path`, the text is a comment on that line of the new file."""

    @abstractmethod
    def edit_comments(self, number, author, text, *, by):
        """Have `by` replace the text of each of a person's plain comments on a pull request."""

    @abstractmethod
    def delete_comments(self, number, author):
        """Delete all that a person has said on a pull request."""

    @abstractmethod
    def label(self, number, by, name, *, issue=False): ...

    @abstractmethod
    def add_status(self, number, context, state, description):
        """Report an outside check of the head: `pending`, `success` or `failure`."""

    @abstractmethod
    def merge(self, number, by="carol"): ...

    @abstractmethod
    def close(self, number, by="carol"): ...

    @abstractmethod
    def expire_token(self): ...

    @abstractmethod
    def renew_token(self):
        """Make the same token work again."""

    @abstractmethod
    def deny_writes(self):
        """Leave the token only the right to read."""

    @abstractmethod
    def pull_views(self):
        """Return a `PullView` of each pull request, oldest first."""

    @abstractmethod
    def said(self, number, *, issue=False):
        """Return a `Said` for all that is written under a topic, oldest first."""
