"""What people said while the bot could not hear, as it would have heard it.

Reads what was said before a message.
"""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import datetime
from functools import partial
from typing import TypeVar

import discord
from cachetools import TTLCache

from adapters.discord import incoming
from adapters.discord import incoming as remarks
from adapters.discord import lookups as listings
from adapters.discord import lookups as replies
from adapters.discord.client import Client, require
from adapters.discord.lookups import MAX_LOOKUPS, Parent
from bot.chat.events import DeletionEvent, EditEvent, MessageEvent, Place, QuotedMessage
from bot.chat.platform import ChannelActivity, PlatformUnavailable
from bot.chat.rate_limits import KeyedLock, Pace

T = TypeVar("T")

_PAGE = 100
_READS_A_SECOND = 25
"""Half of what Discord allows a bot, so that answers still get through."""
_MEMBER_SECONDS = 10
"""Enough for one person's messages in many threads. A change of roles goes unannounced."""


class Backlog:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._pace = Pace(_READS_A_SECOND, seconds=1)
        self._members = TTLCache[tuple[int, int], discord.User | discord.Member](
            math.inf, _MEMBER_SECONDS
        )
        self._lanes = KeyedLock()

    async def channels(self) -> list[str]:
        await self._until_settled()
        return [str(each.id) for each in self._client.get_all_channels() if _readable(each)]

    async def fetch_activity(self, channel: str, since: datetime) -> ChannelActivity:
        place, first = Place(channel), discord.utils.time_snowflake(since)
        if not (parent := await self._parent(place)):
            return ChannelActivity((), ())
        said = []
        if isinstance(parent, discord.TextChannel) and (parent.last_message_id or 0) >= first:
            said = await self._said_since(parent, place, first)
        # The active ones count twice: one may be archived or reopened while the lists are read.
        threads = parent.threads
        for listing in listings.public, listings.private:
            threads += await self._read(partial(listing, parent, since), place) or []
        threads += parent.threads
        stirred = {t.id for t in threads if max(t.id, t.last_message_id or 0) >= first}
        return ChannelActivity(said, [Place(channel, str(thread)) for thread in sorted(stirred)])

    async def fetch_messages(self, place: Place, since: datetime) -> list[MessageEvent]:
        if not place.thread or not (parent := await self._parent(place)):
            return []
        thread, first = int(place.thread), discord.utils.time_snowflake(since)
        said, active = [], parent.guild.get_thread(thread)
        may_hang = isinstance(parent, discord.TextChannel) and not (active and active.is_private())
        if may_hang and thread >= first:
            top, home = Place(place.channel), self._client.holder(place, place.thread)
            starter = await self._read(partial(home.fetch_message, thread), top)
            if starter and (heard := await self._hear(starter, top)):
                said.append(heard)
        if not active or (active.last_message_id or thread) >= first:
            said += await self._said_since(self._client.holder(place), place, first)
        return said

    async def fetch_message(self, place: Place, post: str) -> EditEvent | DeletionEvent | None:
        async def fetch() -> discord.Message | DeletionEvent:
            try:
                return await self._client.holder(place, post).fetch_message(int(post))
            except discord.NotFound:
                return DeletionEvent(place, post)

        parent = await self._parent(place)
        message = await self._read(fetch, place) if parent else None
        if not (parent and isinstance(message, discord.Message)):
            return message if isinstance(message, DeletionEvent) else None
        if not incoming.is_edited(message):
            return None
        await self._complete(message, parent.guild, place)
        return await incoming.edited(self._client, message, parent.guild, place)

    async def _until_settled(self) -> None:
        if self._client.user and not self._client.is_closed():
            await self._client.pulse.settled()
        if not self._client.user or self._client.is_closed():
            raise PlatformUnavailable("not connected to Discord")

    async def _parent(self, place: Place) -> Parent | None:
        await self._until_settled()
        return _readable(self._client.get_channel(int(place.channel)))

    async def _said_since(
        self, holder: discord.abc.Messageable, place: Place, first: int
    ) -> list[MessageEvent]:
        messages = self._messages(holder, place, first)
        return [said async for each in messages if (said := await self._hear(each, place))]

    async def _messages(
        self, holder: discord.abc.Messageable, place: Place, first: int
    ) -> AsyncIterator[discord.Message]:
        async def page_after(post: int) -> list[discord.Message]:
            return [each async for each in holder.history(limit=_PAGE, after=discord.Object(post))]

        last = max(first - 1, 0)
        while page := await self._read(partial(page_after, last), place):
            for message in page:
                yield message
            if len(page) < _PAGE:
                return
            last = page[-1].id

    async def _hear(self, message: discord.Message, place: Place) -> MessageEvent | None:
        guild = message.guild
        if guild is None or not incoming.may_matter(message, guild, place):
            return None
        await self._complete(message, guild, place)
        return await incoming.said(self._client, message, guild, place)

    async def _complete(self, message: discord.Message, guild: discord.Guild, place: Place) -> None:
        """Put back what only the gateway sends: who people are in the server."""
        message.author = await self._member(guild, message.author, place)
        named = message.mentions[:MAX_LOOKUPS]
        message.mentions[:MAX_LOOKUPS] = [await self._member(guild, each, place) for each in named]
        reference = message.reference
        if reference and not reference.resolved and incoming.mentions_bot(message, guild):
            reference.resolved = await self._read(partial(replies.target, message), place)

    async def _member(
        self, guild: discord.Guild, user: discord.User | discord.Member, place: Place
    ) -> discord.User | discord.Member:
        """A failure is raised: to go on without their roles would turn their prompt away."""
        if isinstance(user, discord.Member):
            return user
        key = guild.id, user.id
        async with self._lanes[key]:
            if (member := self._members.get(key)) is None:
                fetched = await self._read(partial(guild.fetch_member, user.id), place)
                member = self._members[key] = fetched or user
            return member

    async def _read(self, call: Callable[[], Awaitable[T]], place: Place) -> T | None:
        """None for what is gone or forbidden."""

        async def read() -> T | None:
            try:
                return await call()
            except (discord.NotFound, discord.Forbidden):
                return None

        return await self._pace.make(partial(self._client.calls.make, read, place))


def _readable(channel: object) -> Parent | None:
    if isinstance(channel, Parent):
        held = channel.permissions_for(channel.guild.me)
        if held.view_channel and held.read_message_history:
            return channel
    return None


MAX_CHAIN = 10
_MAX_SKIPPED = 200
"""How many notices and posts of the bot's own to read past."""
_NEEDS = ["read_message_history"]


async def discussion(client: Client, said: MessageEvent, most: int) -> list[QuotedMessage]:
    place, post, calls = said.place, int(said.post), client.calls
    is_reply = said.reply_to or any(quote.post != said.post for quote in said.quotes)
    if said.post == place.thread or not (place.thread or is_reply):
        return []
    # Without the permission, Discord lists no messages and reports no error.
    require(client.get_channel(int(place.channel)), _NEEDS)
    channel = await calls.make(partial(client.find_channel, int(place.channel)), place)
    guild = channel.guild
    if guild.unavailable:
        raise PlatformUnavailable("Discord has not announced this server yet")
    holder = client.holder(place)
    if place.thread:
        read = partial(_in_thread, holder, client.holder(place, place.thread), guild, post, most)
    else:
        read = partial(_chain, holder, post)
    messages = await calls.make(read, place, _NEEDS)
    quotable = [message for message in messages if remarks.is_quotable(message, guild)]
    quoted = [source for message in quotable for source in remarks.sources(message)]
    return await remarks.remarks(calls, guild, place, quoted)


async def _in_thread(
    thread: discord.PartialMessageable,
    starters_home: discord.PartialMessageable,
    guild: discord.Guild,
    before: int,
    most: int,
) -> list[discord.Message]:
    """Its first message that can be quoted, and the latest."""
    starter = await replies.fetch(starters_home, thread.id)
    first = starter if starter and remarks.is_quotable(starter, guild) else None
    latest, cut = await _latest(thread, guild, before, most)
    if cut and not first:
        first = await _oldest(thread, guild, latest[0].id if latest else before)
    return [first, *latest] if first else latest


async def _latest(
    thread: discord.PartialMessageable, guild: discord.Guild, before: int, most: int
) -> tuple[list[discord.Message], bool]:
    """Also whether there may be older ones."""
    found: list[discord.Message] = []
    read, limit = 0, most + _MAX_SKIPPED
    async for message in thread.history(limit=limit, before=discord.Object(before)):
        read += 1
        if message.id != thread.id and remarks.is_quotable(message, guild):
            found.append(message)
        if len(found) >= most:
            return found[:most][::-1], True
    return found[::-1], read == limit


async def _oldest(
    thread: discord.PartialMessageable, guild: discord.Guild, before: int
) -> discord.Message | None:
    async for message in thread.history(limit=_MAX_SKIPPED, after=thread):
        if message.id >= before:
            break
        if remarks.is_quotable(message, guild):
            return message
    return None


async def _chain(channel: discord.PartialMessageable, post: int) -> list[discord.Message]:
    found: list[discord.Message] = []
    message = await replies.fetch(channel, post)
    while message and len(found) < MAX_CHAIN:
        if message := await replies.target(message):
            found.append(message)
    return found[::-1]
