"""The events that an adapter reports: messages, edits, deletions, commands, clicks and alerts."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime

from bot.render.page import Page


@dataclass(frozen=True)
class Place:
    """A channel, or a thread in a channel."""

    channel: str
    """For a thread, this is the channel that holds the thread."""
    thread: str | None = None


@dataclass(frozen=True)
class Person:
    """The author of an event or of a quoted message."""

    id: str
    name: str
    roles: frozenset[str] = frozenset()
    member: bool = False
    """Whether the platform vouches for them: on Slack, a full member of our own workspace."""
    bot: bool = False
    """Whether this is an app, a webhook or a workflow. Those can be quoted, but never obeyed."""

    @property
    def mention(self) -> str | None:
        """The id with which a post notifies them. An app is never notified."""
        return None if self.bot else self.id


NOBODY = Person("", "nobody")
"""The opener of a thread that is to notify nobody."""


@dataclass(frozen=True)
class Attachment:
    """A file on a message. It is downloaded only when `fetch` is called."""

    name: str
    size: int | None
    """The size in bytes that the platform states, before any download."""
    fetch: Callable[[int], Awaitable[bytes]] = field(compare=False, repr=False)
    """Downloads up to the given number of bytes, plus one. Any failure is a `Problem`."""


@dataclass(frozen=True, kw_only=True)
class QuotedMessage:
    """A message that was not written to the bot, and that it may quote to the model."""

    post: str
    author: Person
    time: datetime
    text: str
    """All that a reader sees, blocks and embeds included, without platform markup."""
    attachments: tuple[Attachment, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ChatEvent:
    """What all events that have an author share: where, who, and how to reply in private."""

    place: Place
    author: Person
    shared: bool = False
    """Whether another organisation is in this channel."""
    unattended: bool = False
    """Whether it stands for a watch or a schedule, so that its author pays but is not there."""
    reply_ephemeral: Callable[[Page], Awaitable[None]] = field(compare=False, repr=False)
    """Answers the author alone where the platform can, even in a channel that the bot is not in."""


@dataclass(frozen=True, kw_only=True)
class MessageEvent(ChatEvent):
    """A message that someone wrote in a channel, in a thread or to the bot directly."""

    post: str
    text: str
    """The text as typed: no platform markup, people as `@name`, no leading mention of the bot."""
    to_bot: bool = False
    """Whether it mentions the bot, or is a direct message."""
    direct: bool = False
    """Whether it is in a conversation with the bot alone."""
    declined: bool = False
    """Whether the adapter has told the author that it is ignored. Later copies are ignored too."""
    to_other: bool = False
    """Whether it starts with a mention of someone else."""
    reply_to: str | None = None
    """The post of this thread that it replies to, or starts with a link to."""
    attachments: tuple[Attachment, ...] = ()
    quotes: tuple[QuotedMessage, ...] = ()
    """What it forwards or replies to, unless that is a post of the bot's own in this thread."""
    edited: datetime | None = None
    """When its author last changed it, by the platform's clock."""


@dataclass(frozen=True, kw_only=True)
class EditEvent(MessageEvent):
    """A message whose author has changed it, as it reads now.

    It may come twice, after a later edit, or before the message itself.
    """


@dataclass(frozen=True)
class DeletionEvent:
    """A message is gone. Discord does not say who wrote it, or who deleted it."""

    place: Place
    """Without a thread if the platform does not name one."""
    post: str


@dataclass(frozen=True, kw_only=True)
class AppPostEvent:
    """Another app has posted at the top level of a watched channel. It is never the bot itself."""

    place: Place
    ids: frozenset[str]
    """Each id that the platform gives for the app, its bot user or its webhook."""
    message: QuotedMessage
    shared: bool = False
    """Whether another organisation is in this channel."""

    @property
    def post(self) -> str:
        return self.message.post


@dataclass(frozen=True, kw_only=True)
class SlashCommandEvent(ChatEvent):
    """The `/forkbot` command, which leaves no post behind."""

    id: str
    text: str


@dataclass(frozen=True, kw_only=True)
class ButtonEvent(ChatEvent):
    """A button, or the message menu's "Fork from here"."""

    id: str
    """The click's id, which stays the same if the platform delivers the click twice."""
    post: str
    action: str | None
    """The button's action. None for the menu."""


UserEvent = MessageEvent | SlashCommandEvent | ButtonEvent
"""An event that can ask the bot for something."""
