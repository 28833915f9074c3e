"""A platform's rate limits, as its adapter declares them.

What a chat service must do. An adapter translates these calls and decides nothing.
"""

from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from typing import Any, Literal, Protocol

from anyio.abc import TaskStatus

from bot.chat.events import (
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

CallKind = Literal["post", "edit", "delete", "receipt", "thread", "upload", "rename"]


class Urgency(IntEnum):
    FINAL = 0
    FIRST_TEXT = 1
    PROGRESS = 2


@dataclass(frozen=True)
class RateLimit:
    """A call goes out only while fewer than `count` of `calls` went out in the last `seconds`."""

    calls: tuple[CallKind, ...]
    per: Literal["bot", "channel", "thread"]
    count: int
    seconds: float
    holds_back: Urgency = Urgency.FINAL
    """This urgency and the lower ones. A tighter limit for those keeps a reserve for the rest."""
    reported: bool = True
    """Whether a `RateLimited` from the adapter can be due to this limit."""


Receive = Callable[[UserEvent | DeletionEvent], Coroutine[Any, Any, None]]
"""Returns once the act is stored or answered, never waits for a run, and never raises.

A thread's acts are handled in the order of the calls.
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

    said: Sequence[MessageEvent]
    """At the top level, oldest first."""
    threads: Sequence[Place]
    """Those that may have new messages."""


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
    """How to start a thread here, as a sentence."""
    fork_hint: str
    """How to fork an earlier answer here, likewise."""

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
        """Stay connected until cancelled. Report who the bot is once it can hear people.

        `connected` is called for the first connection, and for each later one that may have missed
        something, before anything is received over it and before `heard_at` moves.
        Raises a `Problem` with the remedy if the platform turns the bot away.
        """

    async def channels(self) -> list[str]:
        """All in which the bot can be spoken to."""

    async def fetch_activity(
        self, channel: str, since: datetime, known: Sequence[Place]
    ) -> ChannelActivity:
        """`known` are the bot's own threads there, the latest in use first."""

    async def fetch_messages(self, thread: Place, since: datetime) -> list[MessageEvent]:
        """Oldest first, as `receive` would have got them. The post that it hangs from counts."""

    async def fetch_message(self, place: Place, post: str) -> EditEvent | DeletionEvent | None:
        """Look a person's message up again. None if it was never edited."""

    async def post(self, place: Place, page: Page, key: str, tried: datetime | None = None) -> str:
        """Return the post's id. `key` is the same for each try at one post, across restarts too.

        `tried` is the time of a first try that may have got through. If one did, none is made.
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
        """The thread of a top-level post, opened if need be."""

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

        As with `post`, a later try takes up what an earlier one has made.
        """

    async def discussion(self, said: MessageEvent, most: int) -> list[QuotedMessage]:
        """What led up to a message, oldest first, without the bot's own posts.

        In a thread that is its first post and the latest `most` before this one. At the top level
        it is the chain of messages that this one replies to.
        """

    async def rename(self, place: Place, title: str) -> None:
        """Retitle a thread, if threads have titles here and the bot itself opened this one."""

    async def is_private(self, place: Place) -> bool:
        """Whether some who see the channel may not see the thread. True of one that is gone."""

    async def is_shared(self, place: Place) -> bool:
        """Whether another organisation is in the channel."""

    def link(self, place: Place, post: str | None = None) -> str:
        """How to find a thread, or a post in it: its web address, if it has one."""
