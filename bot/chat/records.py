"""What chat writes into a session's log, beside its branch's own records.

What chat writes into a session's log about pushes and pull requests.
"""

from datetime import UTC, datetime

from pydantic import Field

from bot.agent.events import Outcome
from bot.agent.messages import Frozen
from bot.branches.branch import Branch
from bot.branches.records import Accepted, PullOpened
from bot.chat.events import DeletionEvent, MessageEvent, Place, UserEvent
from bot.render.page import Page
from bot.render.text.blocks import MessageText
from bot.sessions.entries import Record


def address(platform: str, channel: str, name: str | None) -> str:
    """Names a thread, a post or a click among those of all platforms."""
    return f"{platform}:{channel}:{name}"


def origin_of(platform: str, event: UserEvent | DeletionEvent) -> str:
    """Return the address of the message, the click or the slash command that an event is about."""
    name = event.post if isinstance(event, MessageEvent | DeletionEvent) else event.id
    return address(platform, event.place.channel, name)


class ThreadBound(Record):
    """The branch's thread."""

    kind = "thread"
    platform: str
    place: Place
    opener: str

    def key(self) -> str:
        return address(self.platform, self.place.channel, self.place.thread)


class Sending(Record):
    """A post is about to be made. This entry's id is its key."""

    kind = "sending"
    run: str
    page: Page


class Posted(Record):
    kind = "post"
    run: str
    post: str
    sending: str | None = None
    outdated: bool = False
    """It is to be deleted."""


class RunEnded(Record):
    """What a run's last post shows beyond its messages."""

    kind = "run_ended"
    run: str
    outcome: Outcome
    error: str | None = None
    notes: tuple[MessageText, ...] = ()
    seconds: float = 0


class EventHandled(Record):
    """A command or a click that was carried out, so that a second delivery of it is known."""

    kind = "obeyed"
    origin: str
    edited: datetime | None = None
    """When the message was edited to say what was carried out."""
    blank: bool = False
    """The message was only a mention, so an edit may still add its task."""

    def key(self) -> str:
        return self.origin


class Retracted(Record):
    """The work that a chat message asked for was withdrawn."""

    kind = "retracted"
    origin: str
    edited: datetime | None
    """None if no later edit can bring it back, as after a deletion."""


class Participant(Record):
    """Someone has addressed the bot in this thread, or else has been told how to."""

    kind = "met"
    user: str
    addressed: bool


class ForkedByReply(Record):
    """Kept so that "Continue here instead" can bring the prompt back."""

    kind = "forked_by_reply"
    place: Place
    said: Accepted


class HostQuestion(Record):
    kind = "host_question"
    hosts: tuple[str, ...]
    for_race: bool


class Muted(Record):
    kind = "muted"
    on: bool


def is_muted(branch: Branch) -> bool:
    """Whether its thread answers only mentions."""
    muted = branch.own_entries.latest(Muted)
    return bool(muted and muted.on)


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
