"""Opens, reopens and renames threads."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeGuard

import discord

from adapters.discord import outgoing
from adapters.discord.client import Client
from adapters.discord.failures import LOCKED, lacking
from bot.chat.incoming import Place
from bot.chat.lanes import Lanes
from bot.chat.platform import Refused

_ARCHIVED, _ALREADY_HAS_THREAD = 50083, 160004


class Threads:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._lanes = Lanes()

    async def under(self, place: Place, post: str, title: str) -> Place:
        start = partial(
            self.start_under, int(place.channel), int(post), outgoing.thread_name(title)
        )
        await self._client.calls.make(start, place, ["create_public_threads"])
        return Place(place.channel, post)

    async def reopening(self, thread: int, call: Callable[[], Awaitable[object]]) -> None:
        """A new post reopens an archived thread by itself, but nothing else does."""
        try:
            await call()
            return
        except discord.HTTPException as error:
            if error.code != _ARCHIVED:
                raise
        found = await self._client.fetch_channel(thread)
        if isinstance(found, discord.Thread) and found.archived:
            if found.locked:
                raise Refused(LOCKED)
            await found.edit(archived=False)
        await call()

    async def rename(self, place: Place, thread: int, title: str) -> None:
        name = outgoing.thread_name(title)

        async def rename() -> None:
            # A rename outlives a cancelled caller, and must not land on top of a later one.
            async with self._lanes[thread]:
                found = await self._client.find_channel(thread)
                if self._is_own(found) and found.name != name:
                    # The gateway's word of it may reach the cache only after the next rename.
                    found.name = (await found.edit(name=name)).name

        await self._client.calls.make(rename, place)

    async def is_private(self, place: Place, thread: int) -> bool:
        async def is_private() -> bool:
            try:
                found = await self._client.find_channel(thread)
            except (discord.NotFound, discord.Forbidden):
                return True
            return not isinstance(found, discord.Thread) or found.is_private()

        # A thread stays in the cache when the bot loses sight of its channel.
        if lacking(self._client.get_channel(int(place.channel))):
            return True
        return await self._client.calls.make(is_private, place)

    def _is_own(self, channel: object) -> TypeGuard[discord.Thread]:
        me = self._client.user
        return isinstance(channel, discord.Thread) and me is not None and channel.owner_id == me.id

    async def start_under(self, channel: int, post: int, name: str) -> None:
        if self._client.get_channel(post):  # A thread has the id of the post that it hangs from.
            return
        parent = await self._client.find_channel(channel)
        holder = self._client.get_partial_messageable(parent.id, guild_id=parent.guild.id)
        message = holder.get_partial_message(post)
        # Discord's apps apply the channel's archive time, but its API does not.
        minutes = getattr(parent, "default_auto_archive_duration", discord.utils.MISSING)
        try:
            await message.create_thread(name=name, auto_archive_duration=minutes)
        except discord.HTTPException as error:
            if error.code != _ALREADY_HAS_THREAD:
                raise
