"""Finds the threads that were archived since some time, which the gateway does not announce."""

from contextlib import suppress
from datetime import datetime

import discord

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
