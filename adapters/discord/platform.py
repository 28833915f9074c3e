"""Discord as a `Platform`."""

from collections.abc import Callable, Sequence
from datetime import datetime

import anyio
from anyio.abc import TaskStatus

from adapters.discord import outgoing
from adapters.discord.client import Client
from adapters.discord.gateway import stay_connected
from adapters.discord.history import Backlog, discussion
from adapters.discord.intake import Intake
from adapters.discord.limits import LIMITS
from adapters.discord.outgoing import DiscordDialect
from adapters.discord.posting import Posting, Sibling, Siblings
from adapters.discord.settings import DiscordSettings
from adapters.discord.threads import Threads
from bot.chat.events import DeletionEvent, EditEvent, MessageEvent, Person, Place, QuotedMessage
from bot.chat.platform import ChannelActivity, RateLimit, Receive
from bot.render.page import Page
from bot.render.text.blocks import Dialect


class DiscordPlatform:
    name = "discord"
    frame_seconds = 1.0
    start_hint = "Mention me with a task, or use `/forkbot`."
    fork_hint = "Reply to an earlier answer to fork from it."
    dialect: Dialect = DiscordDialect()
    limits: Sequence[RateLimit] = LIMITS

    def __init__(self, settings: DiscordSettings, token: str) -> None:
        self._settings = settings
        self._token = token
        self._take_new_client()

    @property
    def last_alive_at(self) -> datetime | None:
        return self.client.pulse.last_alive_at

    async def listen(
        self,
        receive: Receive,
        connected: Callable[[], None] = lambda: None,
        *,
        task_status: TaskStatus[str] = anyio.TASK_STATUS_IGNORED,
    ) -> None:
        if self.client.is_closed():  # discord.py cannot log in again with a client that it closed.
            self._take_new_client()
        self.intake.receive = receive
        await stay_connected(self.client, self._settings, self._token, connected, task_status)

    async def channels(self) -> list[str]:
        return await self._backlog.channels()

    async def fetch_activity(
        self, channel: str, since: datetime, known: Sequence[Place]
    ) -> ChannelActivity:
        """Discord lists a channel's threads with their last messages, so `known` adds nothing."""
        return await self._backlog.fetch_activity(channel, since)

    async def fetch_messages(self, thread: Place, since: datetime) -> list[MessageEvent]:
        return await self._backlog.fetch_messages(thread, since)

    async def fetch_message(self, place: Place, post: str) -> EditEvent | DeletionEvent | None:
        return await self._backlog.fetch_message(place, post)

    async def post(self, place: Place, page: Page, key: str, tried: datetime | None = None) -> str:
        return await self._posting.post(place, page, key, tried)

    async def edit(self, place: Place, post: str, page: Page) -> None:
        await self._posting.edit(place, post, page)

    async def delete(self, place: Place, post: str) -> None:
        await self._posting.delete(place, post)

    async def mark_received(self, place: Place, post: str) -> None:
        await self._posting.mark_received(place, post)

    async def upload(
        self, place: Place, name: str, data: bytes, key: str, tried: datetime | None = None
    ) -> None:
        await self._posting.upload(place, name, data, key, tried)

    async def open_thread_under(self, place: Place, post: str, title: str) -> Place:
        return place if place.thread else await self._threads.under(place, post, title)

    async def open_thread_beside(
        self,
        place: Place,
        title: str,
        first: Page,
        opener: Person,
        key: str,
        tried: datetime | None = None,
    ) -> Place:
        new = Sibling(outgoing.thread_name(title), first, int(opener.id), key, tried)
        return await self._siblings.open(place, new)

    async def discussion(self, said: MessageEvent, most: int) -> list[QuotedMessage]:
        return await discussion(self.client, said, most)

    async def rename(self, place: Place, title: str) -> None:
        if place.thread:
            await self._threads.rename(place, int(place.thread), title)

    async def is_private(self, place: Place) -> bool:
        return place.thread is not None and await self._threads.is_private(place, int(place.thread))

    async def is_shared(self, place: Place) -> bool:
        return False

    def link(self, place: Place, post: str | None = None) -> str:
        holder = self.client.holder(place, post)
        # It has no server if the channel is gone, or the server is unavailable.
        server = holder.guild_id or next((guild.id for guild in self.client.guilds), "@me")
        address = f"https://discord.com/channels/{server}/{holder.id}"
        return f"{address}/{post}" if post else address

    def _take_new_client(self) -> None:
        self.client = Client()
        self.intake = Intake(self.client)
        self._backlog = Backlog(self.client)
        self._threads = Threads(self.client)
        self._posting = Posting(self.client, self._threads)
        self._siblings = Siblings(self.client, self._posting, self._threads)
