"""What chat writes into a session's log about pushes and pull requests."""

from datetime import UTC, datetime

from pydantic import Field

from bot.chat.incoming import Place
from bot.chat.records import address
from bot.render.page import Page
from bot.sessions.entries import Record


class Proposed(Record):
    """The agent's wish for a pull request."""

    kind = "proposed"
    run: str
    title: str
    description: str


class Following(Record):
    """The thread's pull request, at each `!pr`."""

    kind = "following"
    platform: str
    place: Place
    repo: str
    repository: str
    """Its web address, since the settings may give the name to another."""
    url: str
    number: int
    git_branch: str
    asker: str
    body: str
    """As forkbot wrote it, to tell whether a person has edited it."""
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    closings: int = 0
    """How often it has been closed before, and then reopened."""

    @property
    def name(self) -> str:
        return f"{address(self.platform, self.place.channel, self.place.thread)} {self.url} "

    def key(self) -> str:
        return f"{self.name}{self.closings}"


class Unfollowed(Record):
    """It was merged or closed."""

    kind = "unfollowed"
    pull: str

    def key(self) -> str:
        return self.pull


class Seen(Record):
    """News that the thread has been told."""

    kind = "seen"
    pull: str
    keys: tuple[str, ...]

    def key(self) -> str:
        return self.pull


class Fixable(Record):
    """What a Fix button hands to the agent."""

    kind = "fixable"
    pull: str
    number: int
    task: str
    quotes: tuple[str, ...]
    """The entries of the background that it is about."""


class PushEnded(Record):
    """How a push went, so that a restart only has to say so."""

    kind = "push_ended"
    name: str
    pages: tuple[Page, ...]
