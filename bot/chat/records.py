"""The records that the chat layer writes into a session's log, apart from those of jobs.

Each `kind` and each field name is stored, so none may change.
"""

from datetime import UTC, datetime

from pydantic import Field

from bot.agent.events import Outcome
from bot.agent.messages import Frozen
from bot.branches.branch import Branch
from bot.branches.records import AcceptedMessage, PullOpened
from bot.chat.events import AppPostEvent, DeletionEvent, MessageEvent, Place, UserEvent
from bot.render.page import Page
from bot.render.text.blocks import MessageText
from bot.sessions.entries import Record


def address(platform: str, channel: str, name: str | None) -> str:
    """Return a name for a thread, a post or a click that is unique across all platforms."""
    return f"{platform}:{channel}:{name}"


def origin_of(platform: str, event: UserEvent | DeletionEvent | AppPostEvent) -> str:
    """Return the address of the message, the click or the slash command that an event is about."""
    name = (
        event.post if isinstance(event, MessageEvent | DeletionEvent | AppPostEvent) else event.id
    )
    return address(platform, event.place.channel, name)


# Threads, events and posts


class ThreadBound(Record):
    """Binds the branch to its thread."""

    kind = "thread"
    platform: str
    place: Place
    opener: str

    def key(self) -> str:
        return address(self.platform, self.place.channel, self.place.thread)


class ThreadRefused(Record):
    """The thread of an unattended run could not be opened, so the run never began."""

    kind = "thread_refused"
    reason: str


class UnattendedStarted(Record):
    """The session began with an unattended run, and its origin starts no other."""

    kind = "unattended"
    origin: str

    def key(self) -> str:
        return self.origin


class Sending(Record):
    """A post is about to be made. This entry's id is the key that prevents a second copy."""

    kind = "sending"
    run: str
    page: Page


class Posted(Record):
    """The bot has made a post for a run or a job, or has marked that post as outdated."""

    kind = "post"
    run: str
    post: str
    sending: str | None = None
    """The entry of the post's `Sending` record."""
    outdated: bool = False
    """The post is to be deleted."""


class RunEnded(Record):
    """What a run's last post shows beyond its messages."""

    kind = "run_ended"
    run: str
    outcome: Outcome
    error: str | None = None
    notes: tuple[MessageText, ...] = ()
    seconds: float = 0


class EventHandled(Record):
    """A message, a command or a click was handled, so a second delivery of it is ignored."""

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
    """A reply started a fork. "Continue here instead" brings its prompt back from this record."""

    kind = "forked_by_reply"
    place: Place
    said: AcceptedMessage


class HostQuestion(Record):
    """The thread was asked whether the sandbox may reach these hosts."""

    kind = "host_question"
    hosts: tuple[str, ...]
    for_race: bool
    """Only racers or checks had asked for these hosts, and not the thread's own branch."""


class Muted(Record):
    """The thread was muted or unmuted. In a muted thread, the bot answers only mentions."""

    kind = "muted"
    on: bool


def is_muted(branch: Branch) -> bool:
    """Return whether the branch's thread is muted."""
    muted = branch.own_entries.latest(Muted)
    return bool(muted and muted.on)


# Pushes and pull requests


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
    """The thread's pull request, which forkbot polls for news. Each `!pr` records it again."""

    platform: str
    place: Place
    repo: str
    repository: str
    """The repository's web address, since the settings may later give `repo` to another one."""
    asker: str
    """Whom to mention when there is something to do. Empty if nobody in chat has asked."""
    body: str
    """The body as forkbot wrote it, to detect a person's edit. Empty if it was already edited."""
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))

    @property
    def name(self) -> str:
        """Identifies the pull request in this thread, however often it was closed and reopened."""
        return f"{address(self.platform, self.place.channel, self.place.thread)} {self.url} "

    def key(self) -> str:
        return f"{self.name}{self.closings}"


class Seen(Record):
    """News of a pull request that has been posted in the thread."""

    kind = "seen"
    pull: str
    keys: tuple[str, ...]

    def key(self) -> str:
        return self.pull


class Fixable(Record):
    """The task that a Fix button gives to the agent."""

    kind = "fixable"
    pull: str
    number: int
    task: str
    quotes: tuple[str, ...]
    """The entries of the quoted checks or reviews that the task is about."""
    comments: dict[str, str] = Field(default_factory=dict)
    """The addresses of the comments to answer once the fix is pushed, by their ids."""
    is_conflict: bool = False
    """Whether the task is to merge the base."""


class FixAnswered(Record):
    """The replies of a fix's run have been queued, or offered for a person to confirm."""

    kind = "fix_answered"
    run: str


class PushEnded(Record):
    """The outcome of a push job, so that a restart only has to post it."""

    kind = "push_ended"
    name: str
    pages: tuple[Page, ...]


# Comments on the forge


class NewComment(Frozen):
    """A comment to post."""

    body: str
    """Markdown that is masked, and safe to post as it is."""
    reply_to: str | None = None
    """The id of the comment on a line that it answers, or the key of another comment."""
    is_notice: bool = False
    """Whether it only says where things stand, so that the thread need not hear of it."""


class CommentsPosted(Record):
    """The comments of a `PostComments` job are on the forge."""

    kind = "comments_posted"
    name: str
    """The job's key."""
