"""Opens and renames threads. Discord nests none, so a fork is a sibling of its origin."""

from contextlib import suppress
from functools import partial
from typing import TypeGuard

import discord

from adapters.discord import outgoing
from adapters.discord.client import Client
from bot.chat.incoming import Person, Place
from bot.chat.lanes import Lanes
from bot.chat.platform import Refused
from bot.render.page import Page

_ALREADY_HAS_THREAD = 160004
_REMEMBERED = 1000


class Threads:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._lanes = Lanes()
        # Each key's first step. Opening a thread has no nonce, and its rate limit can outlast
        # the nonce of the post before it.
        self._begun: dict[str, int] = {}

    async def under(self, place: Place, post: str, title: str) -> Place:
        start = partial(self._start_under, place, int(post), outgoing.thread_name(title))
        await self._client.calls.make(start, place, ["create_public_threads"])
        return Place(place.channel, post)

    async def beside(
        self, place: Place, title: str, first: Page, opener: Person, key: str
    ) -> Place:
        name, calls = outgoing.thread_name(title), self._client.calls
        find = self._client.find_channel
        parent = await calls.make(partial(find, int(place.channel)), place)
        origin = await calls.make(partial(find, int(place.thread or place.channel)), place)
        if isinstance(parent, discord.ForumChannel):
            start = partial(self._in_forum, parent, origin, name, first, key)
            needs = ["send_messages"]
        elif not isinstance(parent, discord.TextChannel):
            raise Refused("Discord allows no thread here. Use a text channel or a forum.")
        elif isinstance(origin, discord.Thread) and origin.is_private():
            start = partial(self._in_private, parent, origin, name, first, opener, key)
            needs = ["create_private_threads", "send_messages_in_threads"]
        else:
            start = partial(self._in_public, parent, name, first, key)
            needs = ["send_messages", "create_public_threads"]

        async def one_try_at_a_time() -> int:
            async with self._lanes[key]:
                return await start()

        return Place(place.channel, str(await calls.make(one_try_at_a_time, place, needs)))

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

        calls = self._client.calls
        # A thread stays in the cache when the bot loses sight of its channel.
        return bool(calls.lacking(place)) or await calls.make(is_private, place)

    def _is_own(self, channel: object) -> TypeGuard[discord.Thread]:
        me = self._client.user
        return isinstance(channel, discord.Thread) and me is not None and channel.owner_id == me.id

    async def _start_under(self, place: Place, post: int, name: str) -> None:
        if self._client.get_channel(post):  # A thread has the id of the post that it hangs from.
            return
        parent = await self._client.find_channel(int(place.channel))
        channel = self._client.get_partial_messageable(parent.id, guild_id=parent.guild.id)
        try:
            await channel.get_partial_message(post).create_thread(name=name)
        except discord.HTTPException as error:
            if error.code != _ALREADY_HAS_THREAD:
                raise

    async def _in_public(
        self, parent: discord.TextChannel, name: str, first: Page, key: str
    ) -> int:
        if key not in self._begun:
            post = await parent.send(nonce=outgoing.nonce(key), **outgoing.new_message(first))
            self._remember(key, post.id)
        root = self._begun[key]
        try:
            await self._start_under(Place(str(parent.id)), root, name)
        except discord.HTTPException as error:
            if error.status < 500 and error.status != 429:  # No thread will ever hang from it.
                del self._begun[key]
                with suppress(discord.HTTPException):
                    await parent.get_partial_message(root).delete()
            raise
        return root

    async def _in_forum(
        self, forum: discord.ForumChannel, origin: object, name: str, first: Page, key: str
    ) -> int:
        if key not in self._begun:
            tags = origin.applied_tags if isinstance(origin, discord.Thread) else []
            if not forum.permissions_for(forum.guild.me).manage_threads:
                tags = [tag for tag in tags if not tag.moderated]
            message = outgoing.new_message(first)
            made = await forum.create_thread(name=name, applied_tags=tags, **message)
            self._remember(key, made.thread.id)
        return self._begun[key]

    async def _in_private(
        self,
        parent: discord.TextChannel,
        origin: discord.Thread,
        name: str,
        first: Page,
        opener: Person,
        key: str,
    ) -> int:
        others = await self._members(origin) - {parent.guild.me.id, int(opener.id)}
        if key in self._begun:
            thread = await self._client.find_channel(self._begun[key])
            assert isinstance(thread, discord.Thread)
        else:
            kind = discord.ChannelType.private_thread
            thread = await parent.create_thread(name=name, type=kind, invitable=origin.invitable)
            self._remember(key, thread.id)
        await thread.add_user(discord.Object(opener.id))
        for member in sorted(others):
            with suppress(discord.NotFound, discord.Forbidden):  # They have lost the channel.
                await thread.add_user(discord.Object(member))
        await thread.send(nonce=outgoing.nonce(key), **outgoing.new_message(first))
        return thread.id

    async def _members(self, thread: discord.Thread) -> set[int]:
        """Discord lists them only for a bot whose Server Members Intent is on.

        Without it, ask about each person who wrote or was mentioned in the latest messages.
        """
        flags = self._client.application_flags
        if flags.gateway_guild_members or flags.gateway_guild_members_limited:
            return {member.id for member in await thread.fetch_members()}
        seen = {thread.owner_id}
        async for message in thread.history(limit=100):
            seen.update(user.id for user in (message.author, *message.mentions))
        members = set()
        for user in seen - {thread.guild.me.id}:
            with suppress(discord.NotFound):
                members.add((await thread.fetch_member(user)).id)
        return members

    def _remember(self, key: str, made: int) -> None:
        self._begun[key] = made
        if len(self._begun) > _REMEMBERED:
            del self._begun[next(iter(self._begun))]
