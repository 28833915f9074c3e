"""`Platform`, the interface that an adapter implements, with its errors and rate limits.

An adapter only translates these calls for its chat service. It decides nothing.
"""

from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from typing import Any, Literal, Protocol

from anyio.abc import TaskStatus

from bot.chat.events import (
    AppPostEvent,
    DeletionEvent,
    EditEvent,
    MessageEvent,
    Person,
    Place,
    QuotedMessage,
    UserEvent,
)
from bot.problem import Problem
from bot.render.page import Page
from bot.render.text.blocks import Dialect

CallKind = Literal["post", "edit", "delete", "receipt", "ephemeral", "thread", "upload", "rename"]


class Urgency(IntEnum):
    """What a call is about to show. When calls must wait, the lowest value goes first."""

    FINAL = 0
    FIRST_SIGN = 1
    """The first sign that a message has arrived: its receipt, or whatever stands in for that."""
    FIRST_TEXT = 2
    PROGRESS = 3
    """Progress, and all else that nobody is waiting for, such as a new title."""


@dataclass(frozen=True, eq=False)
class RateLimit:
    """A call goes out only while fewer than `count` of `calls` went out in the last `seconds`."""

    calls: tuple[CallKind, ...]
    per: Literal["bot", "channel", "thread"]
    count: int
    seconds: float
    holds_back: Urgency = Urgency.FINAL
    """The limit holds back calls of this urgency and less urgent ones.

    A tighter limit on the less urgent calls keeps a reserve for the more urgent ones.
    """
    reported: bool = True
    """Whether a `RateLimited` from the adapter can be due to this limit."""
    token_bucket: bool = False
    """Whether a burst of `count` calls is followed by one every `seconds / count` instead."""


Receive = Callable[[UserEvent | DeletionEvent | AppPostEvent], Coroutine[Any, Any, None]]
"""The function to which an adapter passes each event.

It returns once the event is stored or answered, never waits for a run, and never raises.
A thread's events are handled in the order of the calls.
"""


class PlatformRefused(Problem):
    """The platform will not do this, however often it is asked. The text has the remedy."""


class PlatformUnreachable(Problem):
    """`listen` could not connect, for a cause that may pass. It may be called again."""


class PlatformUnavailable(Exception):
    """A server error or a lost connection. The call may work later."""


class RateLimited(Exception):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"rate limited for {seconds:g} s")
        self.seconds = seconds


@dataclass(frozen=True)
class ChannelActivity:
    """What has happened in one channel since some time."""

    messages: Sequence[MessageEvent]
    """The new messages at the top level, oldest first."""
    threads: Sequence[Place]
    """The threads that may have new messages."""
    app_posts: Sequence[AppPostEvent] = ()
    """What other apps have posted at the top level, oldest first, if the channel is watched."""


class Platform(Protocol):
    """A chat service, as its adapter presents it.

    Each call may raise `PlatformRefused`, `PlatformUnavailable` or `RateLimited`, and no exception
    of the service's SDK.
    """

    name: str
    dialect: Dialect
    limits: Sequence[RateLimit]
    frame_seconds: float
    """The least time between two edits of a post in progress."""
    start_hint: str
    """A sentence that tells people how to start a thread here."""
    fork_hint: str
    """A sentence that tells people how to fork an earlier answer here."""

    @property
    def last_alive_at(self) -> datetime | None:
        """When the connection was last known to work, by a frame or the answer to a ping."""

    async def listen(
        self,
        receive: Receive,
        connected: Callable[[], None] = ...,
        *,
        task_status: TaskStatus[str],
    ) -> None:
        """Connect, and pass each event to `receive` until cancelled.

        Once events can arrive, report who the bot is through `task_status`. Call `connected` for
        the first connection, and for each later one that may have missed something. That call must
        come before anything is received over the connection, and before `last_alive_at` moves. If
        the platform rejects the bot, raise a `Problem` with the remedy.
        """

    async def channels(self) -> list[str]:
        """Return the ids of all channels in which people can write to the bot."""

    async def fetch_activity(
        self, channel: str, since: datetime, known: Sequence[Place]
    ) -> ChannelActivity:
        """Return what has happened in a channel since a time.

        `known` lists the bot's own threads there, the most recently used first.
        """

    async def fetch_messages(self, thread: Place, since: datetime) -> list[MessageEvent]:
        """Return a thread's messages since a time, oldest first, as `receive` would get them.

        The post that the thread hangs from counts as one of its messages.
        """

    async def fetch_message(self, place: Place, post: str) -> EditEvent | DeletionEvent | None:
        """Return the edit or the deletion of a person's message, or None if it is unchanged."""

    async def post(self, place: Place, page: Page, key: str, tried: datetime | None = None) -> str:
        """Post a page, and return the post's id.

        `key` is the same for each try at one post, across restarts too. `tried` is the time of the
        first try that may have got through. If a try did get through, return its post and make no
        other.
        """

    async def edit(self, place: Place, post: str, page: Page) -> None: ...

    async def delete(self, place: Place, post: str) -> None: ...

    async def mark_received(self, place: Place, post: str) -> None:
        """Show a person that their message arrived."""

    async def upload(
        self, place: Place, name: str, data: bytes, key: str, tried: datetime | None
    ) -> None:
        """Post a file of at most 8 MB, once. `key` and `tried` are as for `post`."""

    async def open_thread_under(self, place: Place, post: str, title: str) -> Place:
        """Return the thread of a top-level post, opening it if necessary."""

    async def open_thread_beside(
        self,
        place: Place,
        title: str,
        first: Page,
        opener: Person,
        key: str,
        tried: datetime | None = None,
    ) -> Place:
        """Open a thread in the channel of `place`, with the same audience and a first post.

        As with `post`, a later try reuses whatever an earlier one has made.
        """

    async def discussion(self, said: MessageEvent, most: int) -> list[QuotedMessage]:
        """Return what led up to a message, oldest first, without the bot's own posts.

        In a thread, that is the first post and the latest `most` posts before this message. At the
        top level, it is the chain of messages that this one replies to.
        """

    async def rename(self, place: Place, title: str) -> None:
        """Retitle a thread, if threads have titles here and the bot itself opened this one."""

    async def is_private(self, place: Place) -> bool:
        """Return whether a thread is gone, or hidden from some people who see its channel."""

    async def find_person(self, place: Place, user: str) -> Person | None:
        """Return a user with today's roles, or None if they are known to have lost the channel."""

    async def is_shared(self, place: Place) -> bool:
        """Return whether another organisation is in the channel."""

    def link(self, place: Place, post: str | None = None) -> str:
        """Return how to find a thread, or a post in it: its web address, if it has one."""
