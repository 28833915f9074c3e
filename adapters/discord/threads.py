"""Opens, reopens and renames threads.

Who is in a private thread, and letting them into another.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeGuard

import discord

from adapters.discord import outgoing
from adapters.discord.client import LOCKED, Client, lacking
from bot.chat.events import Place
from bot.chat.platform import PlatformRefused
from bot.chat.rate_limits import KeyedLock

_ARCHIVED, _ALREADY_HAS_THREAD = 50083, 160004


class Threads:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._lanes = KeyedLock()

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
                raise PlatformRefused(LOCKED)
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


async def members(client: discord.Client, thread: discord.Thread) -> set[int]:
    """Discord lists them only for a bot whose Server Members Intent is on.

    Without it, ask about each person who wrote or was mentioned in the latest messages.
    """
    flags = client.application_flags
    if flags.gateway_guild_members or flags.gateway_guild_members_limited:
        return {member.id for member in await thread.fetch_members()}
    seen = {thread.owner_id}
    async for message in thread.history(limit=100):
        seen.update(user.id for user in (message.author, *message.mentions))
    found = set()
    for user in seen - {thread.guild.me.id}:
        with suppress(discord.NotFound):
            found.add((await thread.fetch_member(user)).id)
    return found


async def admit(thread: discord.Thread, opener: int, others: set[int]) -> None:
    await thread.add_user(discord.Object(opener))
    for member in sorted(others - {thread.guild.me.id, opener}):
        with suppress(discord.NotFound, discord.Forbidden):  # They have lost the channel.
            await thread.add_user(discord.Object(member))
