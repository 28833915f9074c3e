"""What chat writes into a session's log about pushes and pull requests."""

from datetime import UTC, datetime

from pydantic import Field

from bot.agent.messages import Frozen
from bot.branches.pushing.records import PullOpened
from bot.chat.incoming import Place
from bot.chat.records import address
from bot.render.page import Page
from bot.sessions.entries import Record


class PullText(Frozen):
    """An open pull request's text at the time of a proposal."""

    number: int
    title: str
    description: str
    """Empty if a person has edited it."""


class Proposed(Record):
    """A proposal to open a pull request or to update one. Its title or description may be empty."""

    kind = "proposed"
    run: str | None
    """None for a description that forkbot offers after a push."""
    title: str
    description: str
    opens: bool = False
    """No pull request was open. forkbot 0.3.0 recorded neither this nor `updates`."""
    updates: PullText | None = None
    note: str | None = None
    """Why the description that the agent gave was dropped."""


class Following(PullOpened):
    """The thread's pull request, at each `!pr`."""

    platform: str
    place: Place
    repo: str
    repository: str
    """Its web address, since the settings may give the name to another."""
    asker: str
    body: str
    """As forkbot wrote it, to tell whether a person has edited it. Empty if one had by then."""
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))

    @property
    def name(self) -> str:
        return f"{address(self.platform, self.place.channel, self.place.thread)} {self.url} "

    def key(self) -> str:
        return f"{self.name}{self.closings}"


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
