"""Looks up what the gateway does not send: members, the targets of replies, archived threads."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from functools import partial

import anyio
import discord

from adapters.discord.client import DiscordClient, RestCalls
from bot.chat.events import Person, Place
from bot.chat.platform import PlatformRefused, PlatformUnavailable, RateLimited

MAX_LOOKUPS = 30
_LOOKUP_SECONDS = 10

ThreadParent = discord.TextChannel | discord.ForumChannel

_MAX_PRIVATE_THREADS = 1000


def to_person(user: discord.User | discord.Member) -> Person:
    """Return a user as a `Person`. Only a member, as in the gateway's messages, has roles."""
    roles = user.roles if isinstance(user, discord.Member) else []
    ids = frozenset(str(role.id) for role in roles)
    return Person(str(user.id), user.display_name, ids, bot=user.bot)


async def fetch_people(
    calls: RestCalls, guild: discord.Guild, place: Place, users: Iterable[int]
) -> dict[int, Person]:
    """Look up users in the order given, and return the members that can be had quickly.

    Nothing is cached: without Server Members Intent, a change of roles goes unannounced.
    """
    found: dict[int, Person] = {}
    with anyio.move_on_after(_LOOKUP_SECONDS), suppress(RateLimited):
        for user in list(dict.fromkeys(users))[:MAX_LOOKUPS]:
            with suppress(PlatformRefused, PlatformUnavailable):
                found[user] = to_person(await calls.make(partial(guild.fetch_member, user), place))
    return found


async def find_person(client: DiscordClient, place: Place, user: int) -> Person | None:
    """Return a member with today's roles, or None if they have left or cannot see the channel."""

    async def find() -> Person | None:
        channel = await client.find_channel(int(place.channel))
        try:
            member = await channel.guild.fetch_member(user)
        except discord.NotFound:
            return None
        return to_person(member) if channel.permissions_for(member).view_channel else None

    return await client.calls.make(find, place)


def replied_to_id(message: discord.Message) -> int | None:
    """Return the id of the message that this one replies to.

    A reference alone is no reply, because forwards and notices carry one too.
    """
    if message.type is discord.MessageType.reply and message.reference:
        return message.reference.message_id
    return None


def resolved_replied_to(message: discord.Message) -> discord.Message | None:
    """Return the message that this one replies to, if Discord sent it along, as it need not."""
    target = message.reference.resolved if message.reference and replied_to_id(message) else None
    return target if isinstance(target, discord.Message) else None


async def fetch_replied_to(message: discord.Message) -> discord.Message | None:
    """Return the message that this one replies to, or None if there is none or it was deleted."""
    post = replied_to_id(message)
    if post and message.reference and message.reference.resolved is None:
        return await fetch_message(message.channel, post)
    return resolved_replied_to(message)


async def fetch_message(channel: discord.abc.Messageable, post: int) -> discord.Message | None:
    """Return a message, or None if it does not exist."""
    try:
        return await channel.fetch_message(post)
    except discord.NotFound:
        return None


async def archived_public_threads(parent: ThreadParent, since: datetime) -> list[discord.Thread]:
    """Return a channel's public threads that were archived since a time."""
    found = []
    with suppress(discord.NotFound, discord.Forbidden):
        async for thread in parent.archived_threads(limit=None):
            if thread.archive_timestamp < since:
                break
            found.append(thread)
    return found


async def archived_private_threads(parent: ThreadParent, since: datetime) -> list[discord.Thread]:
    """Return the private threads that the bot is in and that were archived since a time.

    Discord sorts these by their age, not by when they were archived, so all must be read.
    """
    if isinstance(parent, discord.TextChannel) and not parent.is_news():
        with suppress(discord.NotFound, discord.Forbidden):
            listed = parent.archived_threads(private=True, joined=True, limit=_MAX_PRIVATE_THREADS)
            return [thread async for thread in listed if thread.archive_timestamp >= since]
    return []
