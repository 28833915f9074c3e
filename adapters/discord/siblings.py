"""Opens the thread of a fork, once for each key. Discord nests none, so it is a sibling."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import discord
from cachetools import LRUCache

from adapters.discord import audience, earlier_tries, outgoing
from adapters.discord.client import Client
from adapters.discord.listings import Parent
from adapters.discord.posting import Posting
from adapters.discord.threads import Threads
from bot.chat.incoming import Place
from bot.chat.lanes import Lanes
from bot.chat.platform import Refused
from bot.render.page import Page


@dataclass(frozen=True)
class Sibling:
    name: str
    first: Page
    opener: int
    key: str
    tried: datetime | None


class Siblings:
    def __init__(self, client: Client, posting: Posting, threads: Threads) -> None:
        self._client = client
        self._posting = posting
        self._threads = threads
        self._lanes = Lanes()
        # Each key's first step. It spares a search, and keeps a search from another key's thread.
        self._begun = LRUCache[str, int](1000)

    async def open(self, place: Place, new: Sibling) -> Place:
        calls, find = self._client.calls, self._client.find_channel
        parent = await calls.make(partial(find, int(place.channel)), place)
        origin = await calls.make(partial(find, int(place.thread or place.channel)), place)
        if isinstance(parent, discord.ForumChannel):
            start = partial(self._in_forum, parent, origin)
            needs = ["send_messages"]
        elif not isinstance(parent, discord.TextChannel):
            raise Refused("Discord allows no thread here. Use a text channel or a forum.")
        elif isinstance(origin, discord.Thread) and origin.is_private():
            start = partial(self._in_private, parent, origin)
            needs = ["create_private_threads", "send_messages_in_threads"]
        else:
            start = partial(self._in_public, parent)
            needs = ["send_messages", "create_public_threads"]

        async def one_try_at_a_time() -> int:
            async with self._lanes[new.key]:
                return await start(new)

        return Place(place.channel, str(await calls.make(one_try_at_a_time, place, needs)))

    async def _in_public(self, parent: discord.TextChannel, new: Sibling) -> int:
        def is_free(post: discord.Message) -> bool:
            return post.thread is None or earlier_tries.is_named(post.thread, new.name)

        root = self._begun.get(new.key)
        if root is None:
            root = await self._posting.send_once(parent, new.first, new.key, new.tried, is_free)
            self._begun[new.key] = root
        try:
            await self._threads.start_under(parent.id, root, new.name)
        except discord.HTTPException as error:
            if error.status < 500 and error.status != 429:  # No thread will ever hang from it.
                self._begun.pop(new.key, None)
                with suppress(discord.HTTPException):
                    await parent.get_partial_message(root).delete()
            raise
        await self._add_opener(root, new)
        return root

    async def _in_forum(self, forum: discord.ForumChannel, origin: object, new: Sibling) -> int:
        thread = await self._made_earlier(forum, new)
        if thread is None:
            tags = origin.applied_tags if isinstance(origin, discord.Thread) else []
            if not forum.permissions_for(forum.guild.me).manage_threads:
                tags = [tag for tag in tags if not tag.moderated]
            message = outgoing.new_message(new.first)
            made = await forum.create_thread(name=new.name, applied_tags=tags, **message)
            thread = made.thread.id
        self._begun[new.key] = thread
        await self._add_opener(thread, new)
        return thread

    async def _in_private(
        self, parent: discord.TextChannel, origin: discord.Thread, new: Sibling
    ) -> int:
        others = await audience.members(self._client, origin)
        if made := await self._made_earlier(parent, new):
            thread = await self._client.find_channel(made)
            assert isinstance(thread, discord.Thread)
        else:
            kind, invitable = discord.ChannelType.private_thread, origin.invitable
            thread = await parent.create_thread(name=new.name, type=kind, invitable=invitable)
        self._begun[new.key] = thread.id
        # The post comes before the people. A thread without one could be any fork's, and is safe
        # to take up only while nobody is in it.
        await self._posting.send_once(thread, new.first, new.key, new.tried)
        await self._threads.reopening(
            thread.id, partial(audience.admit, thread, new.opener, others)
        )
        return thread.id

    async def _add_opener(self, thread: int, new: Sibling) -> None:
        """Make the opener a member, so that the thread is in their list and notifies them."""
        add = partial(self._client.http.add_user_to_thread, thread, new.opener)
        with suppress(discord.NotFound, discord.Forbidden):  # They have lost the channel.
            await self._threads.reopening(thread, add)

    async def _made_earlier(self, parent: Parent, new: Sibling) -> int | None:
        if new.key in self._begun or not new.tried:
            return self._begun.get(new.key)
        taken = self._begun.values()
        return await earlier_tries.thread(parent, new.name, new.first, new.tried, taken)
