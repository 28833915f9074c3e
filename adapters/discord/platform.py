"""Discord as a `Platform`.

An event travels from `gateway` through `intake` (ordering) and `incoming` (translation) to the chat
layer. A page travels through `posting` and `outgoing`.
"""

from collections.abc import Callable, Container, Sequence
from datetime import datetime

import anyio
from anyio.abc import TaskStatus

from adapters.discord import lookups, outgoing
from adapters.discord.client import DiscordClient
from adapters.discord.gateway import stay_connected
from adapters.discord.history import DiscordHistory, read_discussion
from adapters.discord.intake import DiscordIntake
from adapters.discord.limits import LIMITS
from adapters.discord.outgoing import DiscordDialect
from adapters.discord.posting import DiscordPosts
from adapters.discord.settings import DiscordSettings
from adapters.discord.threads import DiscordThreads, NewThread
from bot.chat.events import DeletionEvent, EditEvent, MessageEvent, Person, Place, QuotedMessage
from bot.chat.platform import ChannelActivity, RateLimit, Receive
from bot.render.page import Page
from bot.render.text.blocks import Dialect


class DiscordPlatform:
    """Implements `Platform` for Discord. The protocol documents each method."""

    name = "discord"
    frame_seconds = 1.0
    start_hint = "Mention me with a task, or use `/forkbot`."
    fork_hint = "Reply to an earlier answer to fork from it."
    dialect: Dialect = DiscordDialect()
    limits: Sequence[RateLimit] = LIMITS

    def __init__(self, settings: DiscordSettings, token: str, watched: Container[str] = ()) -> None:
        """`watched` holds the channels in which the posts of other apps are reported."""
        self._watched = watched
        self._settings = settings
        self._token = token
        self._build_parts()

    @property
    def last_alive_at(self) -> datetime | None:
        return self.client.liveness.last_alive_at

    async def listen(
        self,
        receive: Receive,
        connected: Callable[[], None] = lambda: None,
        *,
        task_status: TaskStatus[str] = anyio.TASK_STATUS_IGNORED,
    ) -> None:
        if self.client.is_closed():  # discord.py cannot log in again with a client that it closed.
            self._build_parts()
        self.intake.receive = receive
        await stay_connected(self.client, self._settings, self._token, connected, task_status)

    async def channels(self) -> list[str]:
        return await self._history.channels()

    async def fetch_activity(
        self, channel: str, since: datetime, known: Sequence[Place]
    ) -> ChannelActivity:
        # Discord lists a channel's threads with their last messages, so `known` adds nothing.
        return await self._history.fetch_activity(channel, since)

    async def fetch_messages(self, thread: Place, since: datetime) -> list[MessageEvent]:
        return await self._history.fetch_messages(thread, since)

    async def fetch_message(self, place: Place, post: str) -> EditEvent | DeletionEvent | None:
        return await self._history.fetch_message(place, post)

    async def post(self, place: Place, page: Page, key: str, tried: datetime | None = None) -> str:
        return await self._posts.post(place, page, key, tried)

    async def edit(self, place: Place, post: str, page: Page) -> None:
        await self._posts.edit(place, post, page)

    async def delete(self, place: Place, post: str) -> None:
        await self._posts.delete(place, post)

    async def mark_received(self, place: Place, post: str) -> None:
        await self._posts.mark_received(place, post)

    async def upload(
        self, place: Place, name: str, data: bytes, key: str, tried: datetime | None = None
    ) -> None:
        await self._posts.upload(place, name, data, key, tried)

    async def open_thread_under(self, place: Place, post: str, title: str) -> Place:
        return place if place.thread else await self._threads.open_under(place, post, title)

    async def open_thread_beside(
        self,
        place: Place,
        title: str,
        first: Page,
        opener: Person,
        key: str,
        tried: datetime | None = None,
    ) -> Place:
        member = int(opener.id) if opener.id else None
        new = NewThread(outgoing.thread_name(title), first, member, key, tried)
        return await self._threads.open_beside(place, new)

    async def discussion(self, said: MessageEvent, most: int) -> list[QuotedMessage]:
        return await read_discussion(self.client, said, most)

    async def rename(self, place: Place, title: str) -> None:
        if place.thread:
            await self._threads.rename(place, int(place.thread), title)

    async def is_private(self, place: Place) -> bool:
        return place.thread is not None and await self._threads.is_private(place, int(place.thread))

    async def find_person(self, place: Place, user: str) -> Person | None:
        return await lookups.find_person(self.client, place, int(user))

    async def is_shared(self, place: Place) -> bool:
        return False

    def link(self, place: Place, post: str | None = None) -> str:
        messageable = self.client.messageable(place, post)
        # It has no server if the channel is gone, or the server is unavailable.
        server = messageable.guild_id or next((guild.id for guild in self.client.guilds), "@me")
        address = f"https://discord.com/channels/{server}/{messageable.id}"
        return f"{address}/{post}" if post else address

    def _build_parts(self) -> None:
        """Make a new client, and the parts of the adapter that use it."""
        self.client = DiscordClient()
        self.intake = DiscordIntake(self.client, self._watched)
        self._history = DiscordHistory(self.client, self._watched)
        self._posts = DiscordPosts(self.client)
        self._threads = DiscordThreads(self.client, self._posts)
