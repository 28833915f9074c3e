"""What people do, as an adapter reports it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime

from bot.render.page import Page


@dataclass(frozen=True)
class Place:
    channel: str
    """Inside a thread too, this is the channel that holds it."""
    thread: str | None = None


@dataclass(frozen=True)
class Person:
    id: str
    name: str
    roles: frozenset[str] = frozenset()
    member: bool = False
    """Whether the platform vouches for them: on Slack, a full member of our own workspace."""
    bot: bool = False
    """An app, a webhook or a workflow. It can be quoted, but it never acts."""


@dataclass(frozen=True)
class Attachment:
    name: str
    size: int | None
    """As the platform gives it, before any download."""
    fetch: Callable[[int], Awaitable[bytes]] = field(compare=False, repr=False)
    """Reads at most one byte more than it is told to. Raises only a `Problem`, with the cause."""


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
    place: Place
    author: Person
    shared: bool = False
    """Whether another organisation is in this channel."""
    reply_ephemeral: Callable[[Page], Awaitable[None]] = field(compare=False, repr=False)
    """Answers the author alone where the platform can, even in a channel that the bot is not in."""


@dataclass(frozen=True, kw_only=True)
class MessageEvent(ChatEvent):
    """A message."""

    post: str
    text: str
    """As it was typed: no platform markup, people as `@name`, no leading mention of the bot."""
    to_bot: bool = False
    """It mentions the bot, or is a direct message."""
    direct: bool = False
    """It is in a conversation with the bot alone."""
    declined: bool = False
    """The adapter has told its author that it is not acted on. No later copy may be, either."""
    to_other: bool = False
    """It starts with a mention of someone else."""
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
class SlashCommandEvent(ChatEvent):
    """The `/forkbot` command, which leaves no post behind."""

    id: str
    text: str


@dataclass(frozen=True, kw_only=True)
class ButtonEvent(ChatEvent):
    """A button, or the message menu's "Fork from here"."""

    id: str
    """Of the click: the same when the platform delivers it twice."""
    post: str
    action: str | None
    """The button's action. None for the menu."""


UserEvent = MessageEvent | SlashCommandEvent | ButtonEvent
