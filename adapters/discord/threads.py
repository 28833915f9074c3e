"""Opens and renames threads.

A session's thread hangs from a person's message. Discord nests no threads, so a fork's thread is
opened beside its origin: in the same channel, and with the same audience.
"""

from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import TypeGuard

import discord
from cachetools import LRUCache

from adapters.discord import lookups, outgoing
from adapters.discord.client import DiscordClient, missing_permissions
from adapters.discord.lookups import ThreadParent
from adapters.discord.posting import CLOCK_SKEW, DiscordPosts, names_match, shows_page
from bot.chat.events import Place
from bot.chat.platform import PlatformRefused
from bot.chat.rate_limits import KeyedLock
from bot.render.page import Page

_ALREADY_HAS_THREAD = 160004


@dataclass(frozen=True)
class NewThread:
    """A thread to open beside another. `key` and `tried` are as for `Platform.post`."""

    name: str
    first: Page
    opener: int | None
    key: str
    tried: datetime | None


class DiscordThreads:
    """Opens each thread once, however often that is tried."""

    def __init__(self, client: DiscordClient, posts: DiscordPosts) -> None:
        self._client = client
        self._posts = posts
        self._tries, self._renames = KeyedLock(), KeyedLock()
        self._begun = LRUCache[str, int](1000)
        """By key, the id of the first post or the thread that a try has made.

        It spares a search, and keeps a search from taking another key's thread.
        """

    async def open_under(self, place: Place, post: str, title: str) -> Place:
        """Return the thread under a top-level post, opening it if need be."""
        start = partial(
            self._start_under, int(place.channel), int(post), outgoing.thread_name(title)
        )
        await self._client.calls.make(start, place, ["create_public_threads"])
        return Place(place.channel, post)

    async def open_beside(self, place: Place, new: NewThread) -> Place:
        """Open a thread of the same kind as `place`: public, private, or a post in a forum."""
        calls, find = self._client.calls, self._client.find_channel
        parent = await calls.make(partial(find, int(place.channel)), place)
        origin = await calls.make(partial(find, int(place.thread or place.channel)), place)
        if isinstance(parent, discord.ForumChannel):
            start = partial(self._open_in_forum, parent, origin)
            needs = ["send_messages"]
        elif not isinstance(parent, discord.TextChannel):
            raise PlatformRefused("Discord allows no thread here. Use a text channel or a forum.")
        elif isinstance(origin, discord.Thread) and origin.is_private():
            start = partial(self._open_private, parent, origin)
            needs = ["create_private_threads", "send_messages_in_threads"]
        else:
            start = partial(self._open_public, parent)
            needs = ["send_messages", "create_public_threads"]

        async def one_try_at_a_time() -> int:
            async with self._tries[new.key]:
                return await start(new)

        return Place(place.channel, str(await calls.make(one_try_at_a_time, place, needs)))

    async def rename(self, place: Place, thread: int, title: str) -> None:
        """Retitle a thread, if the bot itself opened it."""
        name = outgoing.thread_name(title)

        async def rename() -> None:
            # A rename outlives a cancelled caller, and must not land on top of a later one.
            async with self._renames[thread]:
                found = await self._client.find_channel(thread)
                if self._is_own(found) and found.name != name:
                    # The gateway's word of it may reach the cache only after the next rename.
                    found.name = (await found.edit(name=name)).name

        await self._client.calls.make(rename, place)

    async def is_private(self, place: Place, thread: int) -> bool:
        """Return whether a thread is private. One that the bot cannot see counts as private."""

        async def is_private() -> bool:
            try:
                found = await self._client.find_channel(thread)
            except (discord.NotFound, discord.Forbidden):
                return True
            return not isinstance(found, discord.Thread) or found.is_private()

        # A thread stays in the cache when the bot loses sight of its channel.
        if missing_permissions(self._client.get_channel(int(place.channel))):
            return True
        return await self._client.calls.make(is_private, place)

    def _is_own(self, channel: object) -> TypeGuard[discord.Thread]:
        me = self._client.user
        return isinstance(channel, discord.Thread) and me is not None and channel.owner_id == me.id

    async def _start_under(self, channel: int, post: int, name: str) -> None:
        if self._client.get_channel(post):  # A thread has the id of the post that it hangs from.
            return
        parent = await self._client.find_channel(channel)
        messageable = self._client.get_partial_messageable(parent.id, guild_id=parent.guild.id)
        message = messageable.get_partial_message(post)
        # Discord's apps apply the channel's archive time, but its API does not.
        minutes = getattr(parent, "default_auto_archive_duration", discord.utils.MISSING)
        try:
            await message.create_thread(name=name, auto_archive_duration=minutes)
        except discord.HTTPException as error:
            if error.code != _ALREADY_HAS_THREAD:
                raise

    async def _open_public(self, parent: discord.TextChannel, new: NewThread) -> int:
        """Post the first page in the channel, and hang the thread from that post."""

        def is_free(post: discord.Message) -> bool:
            return post.thread is None or _is_named(post.thread, new.name)

        root = self._begun.get(new.key)
        if root is None:
            root = await self._posts.send_once(parent, new.first, new.key, new.tried, is_free)
            self._begun[new.key] = root
        try:
            await self._start_under(parent.id, root, new.name)
        except discord.HTTPException as error:
            if error.status < 500 and error.status != 429:  # No thread will ever hang from it.
                self._begun.pop(new.key, None)
                with suppress(discord.HTTPException):
                    await parent.get_partial_message(root).delete()
            raise
        await self._add_opener(root, new)
        return root

    async def _open_in_forum(
        self, forum: discord.ForumChannel, origin: object, new: NewThread
    ) -> int:
        """Open a forum post with those of its origin's tags that the bot may apply."""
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

    async def _open_private(
        self, parent: discord.TextChannel, origin: discord.Thread, new: NewThread
    ) -> int:
        """Open a private thread, and add the members of its origin."""
        others = await _members_of(self._client, origin)
        if made := await self._made_earlier(parent, new):
            thread = await self._client.find_channel(made)
            assert isinstance(thread, discord.Thread)
        else:
            kind, invitable = discord.ChannelType.private_thread, origin.invitable
            thread = await parent.create_thread(name=new.name, type=kind, invitable=invitable)
        self._begun[new.key] = thread.id
        # The post comes before the people. A thread without one could be any fork's, and is safe
        # to take up only while nobody is in it.
        await self._posts.send_once(thread, new.first, new.key, new.tried)
        await self._client.retry_if_archived(
            thread.id, partial(_add_members, thread, new.opener, others)
        )
        return thread.id

    async def _add_opener(self, thread: int, new: NewThread) -> None:
        """Make the opener a member, so that the thread is in their list and notifies them."""
        if new.opener is None:
            return
        add = partial(self._client.http.add_user_to_thread, thread, new.opener)
        with suppress(discord.NotFound, discord.Forbidden):  # They have lost the channel.
            await self._client.retry_if_archived(thread, add)

    async def _made_earlier(self, parent: ThreadParent, new: NewThread) -> int | None:
        """Return the thread that an earlier try with this key opened, if any did."""
        if new.key in self._begun or not new.tried:
            return self._begun.get(new.key)
        taken = self._begun.values()
        return await _find_earlier_thread(parent, new.name, new.first, new.tried, taken)


async def _members_of(client: discord.Client, thread: discord.Thread) -> set[int]:
    """Return the ids of a private thread's members.

    Discord lists them only for a bot whose Server Members Intent is on. Without it, this asks about
    each person who wrote or was mentioned in the latest messages.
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


async def _add_members(thread: discord.Thread, opener: int | None, others: set[int]) -> None:
    if opener:
        await thread.add_user(discord.Object(opener))
    for member in sorted(others - {thread.guild.me.id, opener}):
        with suppress(discord.NotFound, discord.Forbidden):  # They have lost the channel.
            await thread.add_user(discord.Object(member))


async def _find_earlier_thread(
    parent: ThreadParent, name: str, first: Page, tried: datetime, taken: Container[int]
) -> int | None:
    """Find the forum post or private thread that a try opened, although its reply never came.

    A private thread may still lack its first post. The threads in `taken` belong to other keys.
    """
    since, me = tried - CLOCK_SKEW, parent.guild.me.id
    in_forum = isinstance(parent, discord.ForumChannel)
    # Not from the cache, which the gateway may not have told yet.
    threads = await parent.guild.active_threads()
    archived = lookups.archived_public_threads if in_forum else lookups.archived_private_threads
    threads += await archived(parent, since)
    alike = [
        each
        for each in threads
        if (each.parent_id, each.owner_id, each.is_private()) == (parent.id, me, not in_forum)
        and each.id >= discord.utils.time_snowflake(since)
        and each.id not in taken
        and _is_named(each, name)
    ]
    empty = None
    sent = discord.utils.time_snowflake(tried)
    for each in sorted(alike, key=lambda each: (each.id < sent, abs(each.id - sent))):
        message = await (lookups.fetch_message(each, each.id) if in_forum else _first_message(each))
        if message and shows_page(message, first):
            return each.id
        if not message and not in_forum and each.member_count <= 1:
            empty = empty or each.id
    return empty


def _is_named(thread: discord.Thread, name: str) -> bool:
    return names_match(thread.name, name)


async def _first_message(thread: discord.Thread) -> discord.Message | None:
    async for message in thread.history(limit=100, after=thread):
        if message.type is discord.MessageType.default:
            return message
    return None
