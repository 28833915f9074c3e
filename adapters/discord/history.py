"""Reads Discord's history: the messages that the bot missed, and what led up to a message."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Container
from datetime import datetime
from functools import partial
from typing import TypeVar

import discord
from cachetools import TTLCache

from adapters.discord import incoming, lookups
from adapters.discord.client import DiscordClient, require_permissions
from adapters.discord.lookups import MAX_LOOKUPS, ThreadParent
from bot.chat.events import (
    AppPostEvent,
    DeletionEvent,
    EditEvent,
    MessageEvent,
    Place,
    QuotedMessage,
)
from bot.chat.platform import ChannelActivity, PlatformUnavailable
from bot.chat.rate_limits import KeyedLock, Throttle

T = TypeVar("T")

_PAGE_SIZE = 100
_READS_A_SECOND = 25
"""Half of what Discord allows a bot, so that answers still get through."""
_MEMBER_SECONDS = 10
"""How long a member is cached: enough for one person's messages in many threads.

It is short because Discord does not announce a change of roles.
"""

MAX_CHAIN = 10
"""How many messages of a chain of replies are read."""
_MAX_SKIPPED = 200
"""How many notices and posts of the bot's own to read past."""
_HISTORY_PERMISSIONS = ["read_message_history"]


class DiscordHistory:
    """Fetches what the bot missed while it was away, within a share of the rate limit.

    The public methods are those of `Platform`.
    """

    def __init__(self, client: DiscordClient, watched: Container[str]) -> None:
        self._client = client
        self._watched = watched
        self._throttle = Throttle(_READS_A_SECOND, seconds=1)
        self._members = TTLCache[tuple[int, int], discord.User | discord.Member](
            math.inf, _MEMBER_SECONDS
        )
        self._locks = KeyedLock()

    async def channels(self) -> list[str]:
        await self._until_connected()
        return [str(each.id) for each in self._client.get_all_channels() if _readable(each)]

    async def fetch_activity(self, channel: str, since: datetime) -> ChannelActivity:
        place, first = Place(channel), discord.utils.time_snowflake(since)
        if not (parent := await self._readable_parent(place)):
            return ChannelActivity((), ())
        top = []
        if isinstance(parent, discord.TextChannel) and (parent.last_message_id or 0) >= first:
            top = [each async for each in self._messages(parent, place, first)]
        events = [event for each in top if (event := await self._to_event(each, place))]
        # Take the active threads before and after, as one may be archived or reopened meanwhile.
        threads = parent.threads
        for listing in lookups.archived_public_threads, lookups.archived_private_threads:
            threads += await self._read(partial(listing, parent, since), place) or []
        threads += parent.threads
        active = {t.id for t in threads if max(t.id, t.last_message_id or 0) >= first}
        places = [Place(channel, str(thread)) for thread in sorted(active)]
        if channel not in self._watched:
            return ChannelActivity(events, places)
        if isinstance(parent, discord.ForumChannel):
            top = await self._first_messages(channel, [t for t in sorted(active) if t >= first])
        return ChannelActivity(events, places, await self._app_posts(top, parent.guild, place))

    async def fetch_messages(self, place: Place, since: datetime) -> list[MessageEvent]:
        if not place.thread or not (parent := await self._readable_parent(place)):
            return []
        thread, first = int(place.thread), discord.utils.time_snowflake(since)
        events, active = [], parent.guild.get_thread(thread)
        is_private = active and active.is_private()
        if isinstance(parent, discord.TextChannel) and not is_private and thread >= first:
            # The post that the thread hangs from is new too, and is kept in the channel.
            top = Place(place.channel)
            starter_channel = self._client.messageable(place, place.thread)
            starter = await self._read(partial(starter_channel.fetch_message, thread), top)
            if starter and (event := await self._to_event(starter, top)):
                events.append(event)
        if not active or (active.last_message_id or thread) >= first:
            events += await self._events_since(self._client.messageable(place), place, first)
        return events

    async def fetch_message(self, place: Place, post: str) -> EditEvent | DeletionEvent | None:
        async def fetch() -> discord.Message | DeletionEvent:
            try:
                return await self._client.messageable(place, post).fetch_message(int(post))
            except discord.NotFound:
                return DeletionEvent(place, post)

        parent = await self._readable_parent(place)
        message = await self._read(fetch, place) if parent else None
        if not (parent and isinstance(message, discord.Message)):
            return message if isinstance(message, DeletionEvent) else None
        if not incoming.is_edited(message):
            return None
        await self._add_member_details(message, parent.guild, place)
        return await incoming.edit_event(self._client, message, parent.guild, place)

    async def _until_connected(self) -> None:
        if self._client.user and not self._client.is_closed():
            await self._client.liveness.wait_until_ready()
        if not self._client.user or self._client.is_closed():
            raise PlatformUnavailable("not connected to Discord")

    async def _readable_parent(self, place: Place) -> ThreadParent | None:
        await self._until_connected()
        return _readable(self._client.get_channel(int(place.channel)))

    async def _first_messages(self, forum: str, threads: list[int]) -> list[discord.Message]:
        """Return the messages that opened some posts in a forum. Each has its thread's id."""
        found = []
        for thread in threads:
            place = Place(forum, str(thread))
            fetch = partial(self._client.messageable(place).fetch_message, thread)
            found.append(await self._read(fetch, place))
        return [message for message in found if message]

    async def _app_posts(
        self, messages: list[discord.Message], guild: discord.Guild, place: Place
    ) -> list[AppPostEvent]:
        events = [await incoming.app_post_event(self._client, m, guild, place) for m in messages]
        return [event for event in events if event]

    async def _events_since(
        self, messageable: discord.abc.Messageable, place: Place, first: int
    ) -> list[MessageEvent]:
        messages = self._messages(messageable, place, first)
        return [event async for each in messages if (event := await self._to_event(each, place))]

    async def _messages(
        self, messageable: discord.abc.Messageable, place: Place, first: int
    ) -> AsyncIterator[discord.Message]:
        async def page_after(post: int) -> list[discord.Message]:
            history = messageable.history(limit=_PAGE_SIZE, after=discord.Object(post))
            return [each async for each in history]

        last = max(first - 1, 0)
        while page := await self._read(partial(page_after, last), place):
            for message in page:
                yield message
            if len(page) < _PAGE_SIZE:
                return
            last = page[-1].id

    async def _to_event(self, message: discord.Message, place: Place) -> MessageEvent | None:
        guild = message.guild
        if guild is None or not incoming.may_concern_bot(message, guild, place):
            return None
        await self._add_member_details(message, guild, place)
        return await incoming.message_event(self._client, message, guild, place)

    async def _add_member_details(
        self, message: discord.Message, guild: discord.Guild, place: Place
    ) -> None:
        """Add what only the gateway sends: the roles and names of people, and a reply's target."""
        message.author = await self._member(guild, message.author, place)
        named = message.mentions[:MAX_LOOKUPS]
        message.mentions[:MAX_LOOKUPS] = [await self._member(guild, each, place) for each in named]
        reference = message.reference
        if reference and not reference.resolved and incoming.mentions_bot(message, guild):
            reference.resolved = await self._read(partial(lookups.fetch_replied_to, message), place)

    async def _member(
        self, guild: discord.Guild, user: discord.User | discord.Member, place: Place
    ) -> discord.User | discord.Member:
        """Return a user as a member of the server, or unchanged if they have left it.

        A failure is raised, because to go on without their roles would turn their prompt away.
        """
        if isinstance(user, discord.Member):
            return user
        key = guild.id, user.id
        async with self._locks[key]:
            if (member := self._members.get(key)) is None:
                fetched = await self._read(partial(guild.fetch_member, user.id), place)
                member = self._members[key] = fetched or user
            return member

    async def _read(self, call: Callable[[], Awaitable[T]], place: Place) -> T | None:
        """Make a paced call. Return None if what it asks for is gone or forbidden."""

        async def read() -> T | None:
            try:
                return await call()
            except (discord.NotFound, discord.Forbidden):
                return None

        return await self._throttle.call(partial(self._client.calls.make, read, place))


def _readable(channel: object) -> ThreadParent | None:
    """Return the channel if it can hold threads and the bot may read its history."""
    if isinstance(channel, ThreadParent):
        held = channel.permissions_for(channel.guild.me)
        if held.view_channel and held.read_message_history:
            return channel
    return None


async def read_discussion(
    client: DiscordClient, event: MessageEvent, most: int
) -> list[QuotedMessage]:
    """Return what led up to a message: its thread so far, or the chain that it replies to."""
    place, post, calls = event.place, int(event.post), client.calls
    is_reply = event.reply_to or any(quote.post != event.post for quote in event.quotes)
    if event.post == place.thread or not (place.thread or is_reply):
        return []
    # Without the permission, Discord lists no messages and reports no error.
    require_permissions(client.get_channel(int(place.channel)), _HISTORY_PERMISSIONS)
    channel = await calls.make(partial(client.find_channel, int(place.channel)), place)
    guild = channel.guild
    if guild.unavailable:
        raise PlatformUnavailable("Discord has not announced this server yet")
    messageable = client.messageable(place)
    if place.thread:
        starter_channel = client.messageable(place, place.thread)
        read = partial(_earlier_in_thread, messageable, starter_channel, guild, post, most)
    else:
        read = partial(_reply_chain, messageable, post)
    messages = await calls.make(read, place, _HISTORY_PERMISSIONS)
    quotable = [message for message in messages if incoming.is_quotable(message, guild)]
    quoted = [source for message in quotable for source in incoming.quote_sources(message)]
    return await incoming.quote(calls, guild, place, quoted)


async def _earlier_in_thread(
    thread: discord.PartialMessageable,
    starter_channel: discord.PartialMessageable,
    guild: discord.Guild,
    before: int,
    most: int,
) -> list[discord.Message]:
    """Return a thread's first quotable message and its latest `most`, oldest first."""
    starter = await lookups.fetch_message(starter_channel, thread.id)
    first = starter if starter and incoming.is_quotable(starter, guild) else None
    latest, has_older = await _latest_quotable(thread, guild, before, most)
    if has_older and not first:
        first = await _oldest_quotable(thread, guild, latest[0].id if latest else before)
    return [first, *latest] if first else latest


async def _latest_quotable(
    thread: discord.PartialMessageable, guild: discord.Guild, before: int, most: int
) -> tuple[list[discord.Message], bool]:
    """Return the latest `most` quotable messages, and whether there may be older ones."""
    found: list[discord.Message] = []
    read, limit = 0, most + _MAX_SKIPPED
    async for message in thread.history(limit=limit, before=discord.Object(before)):
        read += 1
        if message.id != thread.id and incoming.is_quotable(message, guild):
            found.append(message)
        if len(found) >= most:
            return found[:most][::-1], True
    return found[::-1], read == limit


async def _oldest_quotable(
    thread: discord.PartialMessageable, guild: discord.Guild, before: int
) -> discord.Message | None:
    async for message in thread.history(limit=_MAX_SKIPPED, after=thread):
        if message.id >= before:
            break
        if incoming.is_quotable(message, guild):
            return message
    return None


async def _reply_chain(channel: discord.PartialMessageable, post: int) -> list[discord.Message]:
    """Return the messages that a post replies to, directly or not, oldest first."""
    found: list[discord.Message] = []
    message = await lookups.fetch_message(channel, post)
    while message and len(found) < MAX_CHAIN:
        if message := await lookups.fetch_replied_to(message):
            found.append(message)
    return found[::-1]
