"""Reads what was said before a message."""

from functools import partial

import discord

from adapters.discord import remarks, replies
from adapters.discord.client import Client
from adapters.discord.failures import require
from bot.chat.incoming import Remark, Said
from bot.chat.platform import Unavailable

MAX_CHAIN = 10
_MAX_SKIPPED = 200
"""How many notices and posts of the bot's own to read past."""
_NEEDS = ["read_message_history"]


async def discussion(client: Client, said: Said, most: int) -> list[Remark]:
    place, post, calls = said.place, int(said.post), client.calls
    is_reply = said.reply_to or any(quote.post != said.post for quote in said.quotes)
    if said.post == place.thread or not (place.thread or is_reply):
        return []
    # Without the permission, Discord lists no messages and reports no error.
    require(client.get_channel(int(place.channel)), _NEEDS)
    channel = await calls.make(partial(client.find_channel, int(place.channel)), place)
    guild = channel.guild
    if guild.unavailable:
        raise Unavailable("Discord has not announced this server yet")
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
