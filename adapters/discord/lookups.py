"""Who someone is in a server. Only the gateway's messages come with their author's roles.

Finds the message that another replies to.

Finds the threads that were archived since some time, which the gateway does not announce.
"""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from functools import partial

import anyio
import discord

from adapters.discord.client import Calls
from bot.chat.events import Person, Place
from bot.chat.platform import PlatformRefused, PlatformUnavailable, RateLimited

MAX_LOOKUPS = 30
_LOOKUP_SECONDS = 10


def person(user: discord.User | discord.Member) -> Person:
    roles = user.roles if isinstance(user, discord.Member) else []
    ids = frozenset(str(role.id) for role in roles)
    return Person(str(user.id), user.display_name, ids, bot=user.bot)


async def look_up(
    calls: Calls, guild: discord.Guild, place: Place, users: Iterable[int]
) -> dict[int, Person]:
    """As many of them as are still in the server and can be had quickly, first things first.

    Nothing is kept for later: without Server Members Intent, a change of roles goes unannounced.
    """
    found: dict[int, Person] = {}
    with anyio.move_on_after(_LOOKUP_SECONDS), suppress(RateLimited):
        for user in list(dict.fromkeys(users))[:MAX_LOOKUPS]:
            with suppress(PlatformRefused, PlatformUnavailable):
                found[user] = person(await calls.make(partial(guild.fetch_member, user), place))
    return found


def target_id(message: discord.Message) -> int | None:
    """Forwards and notices carry a reference too."""
    if message.type is discord.MessageType.reply and message.reference:
        return message.reference.message_id
    return None


def resolved(message: discord.Message) -> discord.Message | None:
    """The target, if Discord sent it along. It does not promise to."""
    target = message.reference.resolved if message.reference and target_id(message) else None
    return target if isinstance(target, discord.Message) else None


async def target(message: discord.Message) -> discord.Message | None:
    """None if it replies to nothing, or to a message that was deleted."""
    post = target_id(message)
    if post and message.reference and message.reference.resolved is None:
        return await fetch(message.channel, post)
    return resolved(message)


async def fetch(channel: discord.abc.Messageable, post: int) -> discord.Message | None:
    try:
        return await channel.fetch_message(post)
    except discord.NotFound:
        return None


Parent = discord.TextChannel | discord.ForumChannel

_MOST_PRIVATE = 1000


async def public(parent: Parent, since: datetime) -> list[discord.Thread]:
    found = []
    with suppress(discord.NotFound, discord.Forbidden):
        async for thread in parent.archived_threads(limit=None):
            if thread.archive_timestamp < since:
                break
            found.append(thread)
    return found


async def private(parent: Parent, since: datetime) -> list[discord.Thread]:
    """Those that the bot is in. Discord sorts them by their age, not by when they were archived."""
    if isinstance(parent, discord.TextChannel) and not parent.is_news():
        with suppress(discord.NotFound, discord.Forbidden):
            listed = parent.archived_threads(private=True, joined=True, limit=_MOST_PRIVATE)
            return [thread async for thread in listed if thread.archive_timestamp >= since]
    return []
