"""The terminal as a `Platform`, and the one person who uses it."""

import math
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import anyio
from anyio.abc import TaskStatus

from adapters.terminal.dialect import TerminalDialect, as_page
from adapters.terminal.store import LOBBY, Post, TerminalChannel
from bot.chat.events import ButtonEvent, MessageEvent, Person, Place, QuotedMessage, UserEvent
from bot.chat.platform import ChannelActivity, PlatformRefused, RateLimit, Receive
from bot.render.page import Button, Page
from bot.render.text.blocks import Block, Code, Dialect, Paragraph, Span
from bot.secrets import Secrets
from bot.sessions.entries import new_id

_PREVIEW_CHARACTERS = 8000
_BINARY_DATA = re.compile(r"(?<=^GIT binary patch\n).*?(?=^diff --git |\Z)", re.M | re.S)


class TerminalUser:
    """The person at the keyboard. Turns what they type and press into the chat layer's events."""

    def __init__(self, channel: TerminalChannel, user: str, secrets: Secrets) -> None:
        self._channel = channel
        self._person = Person(user, user, member=True)
        self._mask = secrets.mask
        self._pending = 0
        self._sender, self._events = anyio.create_memory_object_stream[UserEvent](math.inf)

    async def deliver_events(self, receive: Receive) -> None:
        """Pass each event to the chat layer, until cancelled."""

        async def deliver(event: UserEvent) -> None:
            await receive(event)
            self._pending -= 1

        async with anyio.create_task_group() as tasks:
            async for event in self._events:
                tasks.start_soon(deliver, event)

    async def wait_until_delivered(self) -> None:
        """Wait until the chat layer has stored or answered every event so far."""
        while self._pending:
            await anyio.sleep(0.05)

    def say(self, thread: str, text: str, footer: str = "") -> None:
        """Show a typed message and send it. All of them are for the bot, as in a direct message."""
        page = replace(as_page([Paragraph((Span(self._mask(text)),))]), footer=footer)
        post = Post(new_id(), thread, page, self._person.name)
        self._channel.show(post)
        self._send(
            MessageEvent(
                place=self._place(post),
                author=self._person,
                reply_ephemeral=self._ephemeral_reply_to(post),
                post=post.id,
                text=text,
                to_bot=True,
                direct=True,
            )
        )

    def press(self, post: Post, button: Button) -> None:
        """Send a click on one of a post's buttons."""
        self._send(
            ButtonEvent(
                place=self._place(post),
                author=self._person,
                reply_ephemeral=self._ephemeral_reply_to(post),
                id=new_id(),
                post=post.id,
                action=button.action,
            )
        )

    def _send(self, event: UserEvent) -> None:
        self._pending += 1
        self._sender.send_nowait(event)

    def _place(self, post: Post) -> Place:
        return Place(self._channel.store.channel, None if post.thread == LOBBY else post.thread)

    def _ephemeral_reply_to(self, post: Post) -> Callable[[Page], Awaitable[None]]:
        async def reply_ephemeral(page: Page) -> None:
            current = self._channel.store.find(post.id) or post  # it may have begun a thread
            self._channel.show(Post(new_id(), current.thread, page))

        return reply_ephemeral


class TerminalPlatform:
    """Implements `Platform` on a channel that the app draws. The protocol documents each method."""

    dialect: Dialect = TerminalDialect()
    limits: Sequence[RateLimit] = ()
    frame_seconds = 0.1
    start_hint = "Write a task under “New thread”."
    fork_hint = "To fork, press Ctrl+F and choose an answer."

    def __init__(self, channel: TerminalChannel, user: TerminalUser) -> None:
        self.name = platform_name(channel.store.channel)
        self._channel = channel
        self._store = channel.store
        self._user = user

    @property
    def last_alive_at(self) -> datetime:
        return datetime.now(UTC)

    async def listen(
        self,
        receive: Receive,
        connected: Callable[[], None] = lambda: None,
        *,
        task_status: TaskStatus[str],
    ) -> None:
        connected()
        task_status.started("forkbot")
        await self._user.deliver_events(receive)

    # Nobody can write here while the bot is down, or to anyone but the bot.

    async def channels(self) -> list[str]:
        return [self._store.channel]

    async def fetch_activity(
        self, channel: str, since: datetime, known: Sequence[Place]
    ) -> ChannelActivity:
        return ChannelActivity(messages=(), threads=())

    async def fetch_messages(self, thread: Place, since: datetime) -> list[MessageEvent]:
        return []

    async def fetch_message(self, place: Place, post: str) -> None:
        """Return None, because nothing that was typed here can be edited."""

    async def discussion(self, said: MessageEvent, most: int) -> list[QuotedMessage]:
        return []

    async def is_private(self, place: Place) -> bool:
        return False

    async def find_person(self, place: Place, user: str) -> Person | None:
        return Person(user, user, member=True)

    async def is_shared(self, place: Place) -> bool:
        return False

    async def post(self, place: Place, page: Page, key: str, tried: datetime | None = None) -> str:
        self._channel.show(Post(key, place.thread or LOBBY, page))
        return key

    async def edit(self, place: Place, post: str, page: Page) -> None:
        self._channel.show(replace(self._find(post), page=page))

    async def delete(self, place: Place, post: str) -> None:
        self._channel.delete(self._find(post))

    async def mark_received(self, place: Place, post: str) -> None:
        self._channel.show(replace(self._find(post), received=True))

    async def upload(
        self, place: Place, name: str, data: bytes, key: str, tried: datetime | None = None
    ) -> None:
        path = self._store.save_file(place.thread or LOBBY, key, name, data)
        await self.post(place, as_page(describe_file(path, data)), f"{key}.file")

    async def open_thread_under(self, place: Place, post: str, title: str) -> Place:
        self._channel.open_thread(self._find(post), title)
        return Place(place.channel, post)

    async def open_thread_beside(
        self,
        place: Place,
        title: str,
        first: Page,
        opener: Person,
        key: str,
        tried: datetime | None = None,
    ) -> Place:
        self._channel.open_thread(Post(key, place.thread or LOBBY, first), title)
        return Place(place.channel, key)

    async def rename(self, place: Place, title: str) -> None:
        self._channel.rename(place.thread or LOBBY, title)

    def link(self, place: Place, post: str | None = None) -> str:
        numbers = {thread.id: thread.number for thread in self._store.threads()}
        return f"thread {numbers.get(place.thread or LOBBY, '(gone)')}"

    def _find(self, post: str) -> Post:
        if found := self._store.find(post):
            return found
        raise PlatformRefused("That post has been deleted.")


def platform_name(channel: str) -> str:
    """Return the platform name of a channel.

    Each channel has a process of its own, which must not take up another's unfinished jobs.
    """
    return f"terminal-{channel}"


def describe_file(path: Path, data: bytes) -> list[Block]:
    """Return the post that stands for an uploaded file: its path, after a preview of a patch.

    The path is code, which is copied in one piece however it wraps.
    """
    saved: list[Block] = [Paragraph((Span("Saved as"),)), Code(str(path))]
    if path.suffix != ".patch":
        return saved
    patch = _BINARY_DATA.sub("", data.decode(errors="replace")).rstrip("\n")
    if len(patch) > _PREVIEW_CHARACTERS:
        patch = patch[:_PREVIEW_CHARACTERS].rpartition("\n")[0] + "\n… The file has the rest."
    return [Code(patch, "diff"), *saved]
