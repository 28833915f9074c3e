"""Discord as a `Platform`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from io import BytesIO

import anyio
import discord
from anyio.abc import TaskStatus

from adapters.discord import history, outgoing
from adapters.discord.backlog import Backlog
from adapters.discord.client import Client, permission_to_post
from adapters.discord.connection import stay_connected
from adapters.discord.dialect import DiscordDialect
from adapters.discord.posts import Posts
from adapters.discord.settings import DiscordSettings
from adapters.discord.siblings import Sibling, Siblings
from adapters.discord.threads import Threads
from bot.chat.incoming import Person, Place, Remark, Said
from bot.chat.lanes import Lanes
from bot.chat.limits import Limit, Urgency
from bot.chat.platform import Receive, Sweep
from bot.render.dialect import Dialect
from bot.render.page import Page

RECEIPT = "👀"


class DiscordPlatform:
    name = "discord"
    fork_hint = "Reply to an earlier answer to fork from it."
    limits: Sequence[Limit] = (
        # Discord's window is 5 s. The rest allows for requests that travel at different speeds.
        Limit(("post", "edit", "upload"), "thread", 5, 5.25),
        Limit(("post", "edit", "upload"), "thread", 3, 5, holds_back=Urgency.PROGRESS),
        Limit(("post", "edit", "delete", "receipt", "thread", "upload", "rename"), "bot", 45, 1),
        Limit(("rename",), "thread", 2, 605),
    )

    def __init__(self, settings: DiscordSettings, token: str) -> None:
        self.dialect: Dialect = DiscordDialect()
        self._settings = settings
        self._token = token
        self._edits = Lanes()
        self._take_new_client()

    @property
    def heard_at(self) -> datetime | None:
        return self.client.pulse.heard_at

    async def listen(
        self,
        receive: Receive,
        connected: Callable[[], None] = lambda: None,
        *,
        task_status: TaskStatus[str] = anyio.TASK_STATUS_IGNORED,
    ) -> None:
        if self.client.is_closed():  # discord.py cannot log in again with a client that it closed.
            self._take_new_client()
        self.client.receive = receive
        await stay_connected(self.client, self._settings, self._token, connected, task_status)

    async def channels(self) -> list[str]:
        return await self._backlog.channels()

    async def sweep(self, channel: str, since: datetime, known: Sequence[Place]) -> Sweep:
        """Discord lists a channel's threads with their last messages, so `known` adds nothing."""
        return await self._backlog.sweep(channel, since)

    async def missed(self, thread: Place, since: datetime) -> list[Said]:
        return await self._backlog.missed(thread, since)

    async def post(self, place: Place, page: Page, key: str, tried: datetime | None = None) -> str:
        channel = self.client.get_partial_messageable(int(place.thread or place.channel))
        post = await self._calls.make(
            lambda: self._posts.send(channel, page, key, tried), place, [permission_to_post(place)]
        )
        return str(post)

    async def edit(self, place: Place, post: str, page: Page) -> None:
        async def edit() -> None:
            # An edit outlives a cancelled caller, and must not land on top of a later one.
            async with self._edits[post]:
                # Unlike a whole message's, a partial message's edit leaves previews suppressed.
                message = self._message(place, post)
                content, view = outgoing.content(page), outgoing.buttons(page)
                await self._threads.reopening(
                    message.channel.id, lambda: message.edit(content=content, view=view)
                )

        await self._calls.make(edit, place)

    async def delete(self, place: Place, post: str) -> None:
        async def delete() -> None:
            with suppress(discord.NotFound):
                await self._message(place, post).delete()

        await self._calls.make(delete, place)

    async def receipt(self, place: Place, post: str) -> None:
        message = self._message(place, post)
        await self._calls.make(
            lambda: self._threads.reopening(
                message.channel.id, lambda: message.add_reaction(RECEIPT)
            ),
            place,
            ["add_reactions", "read_message_history"],
        )

    async def upload(self, place: Place, name: str, data: bytes, key: str) -> None:
        channel = self.client.get_partial_messageable(int(place.thread or place.channel))
        await self._calls.make(
            lambda: channel.send(file=discord.File(BytesIO(data), name), nonce=outgoing.nonce(key)),
            place,
            [permission_to_post(place), "attach_files"],
        )

    async def thread_under(self, place: Place, post: str, title: str) -> Place:
        return place if place.thread else await self._threads.under(place, post, title)

    async def thread_beside(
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

    async def discussion(self, said: Said, most: int) -> list[Remark]:
        return await history.discussion(self.client, said, most)

    async def rename(self, place: Place, title: str) -> None:
        if place.thread:
            await self._threads.rename(place, int(place.thread), title)

    async def is_private(self, place: Place) -> bool:
        return place.thread is not None and await self._threads.is_private(place, int(place.thread))

    async def is_shared(self, place: Place) -> bool:
        return False

    def link(self, place: Place, post: str | None = None) -> str:
        channel = self.client.get_channel(int(place.channel))
        if isinstance(channel, discord.abc.GuildChannel):
            server = str(channel.guild.id)
        else:  # The channel is gone, or its server is unavailable.
            server = next((str(guild.id) for guild in self.client.guilds), "@me")
        path = f"{self._holder(place, post)}/{post}" if post else self._holder(place, None)
        return f"https://discord.com/channels/{server}/{path}"

    def _take_new_client(self) -> None:
        self.client = Client()
        self._calls = self.client.calls
        self._backlog = Backlog(self.client)
        self._posts = Posts(self.client)
        self._threads = Threads(self.client)
        self._siblings = Siblings(self.client, self._posts, self._threads)

    def _message(self, place: Place, post: str) -> discord.PartialMessage:
        channel = self.client.get_partial_messageable(int(self._holder(place, post)))
        return channel.get_partial_message(int(post))

    def _holder(self, place: Place, post: str | None) -> str:
        """The post that a thread hangs from stays in the channel, except in a forum."""
        in_forum = isinstance(self.client.get_channel(int(place.channel)), discord.ForumChannel)
        if place.thread is None or (post == place.thread and not in_forum):
            return place.channel
        return place.thread
