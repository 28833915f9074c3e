"""Finds the post, file or thread that an earlier try made, although its reply never came."""

from collections.abc import Callable, Container
from contextlib import suppress
from datetime import datetime, timedelta

import discord

from adapters.discord import listings, outgoing, replies
from adapters.discord.listings import Parent
from bot.render.page import Page

_SKEW = timedelta(seconds=10)
"""How far this machine's clock may be ahead of Discord's."""
_MOST_MESSAGES = 2000


async def post(
    holder: discord.abc.Messageable,
    page: Page,
    tried: datetime,
    may_be: Callable[[discord.Message], bool],
) -> int | None:
    """The first since `tried` that shows this page, or else the last just before."""
    found, sent = None, discord.utils.time_snowflake(tried)
    with suppress(discord.Forbidden):  # The bot may be allowed to post all the same.
        async for message in holder.history(limit=_MOST_MESSAGES, after=tried - _SKEW):
            if may_be(message) and shows(message, page):
                found = message.id
                if found >= sent:
                    break
    return found


async def has_file(
    holder: discord.abc.Messageable,
    name: str,
    size: int,
    tried: datetime,
    me: discord.ClientUser | None,
) -> bool:
    """Return whether the bot has posted a file of this name and size since `tried`."""
    with suppress(discord.Forbidden):  # The bot may be allowed to post all the same.
        async for message in holder.history(limit=_MOST_MESSAGES, after=tried - _SKEW):
            files = message.attachments if message.author == me else ()
            if any(each.size == size and _are_alike(each.filename, name) for each in files):
                return True
    return False


async def thread(
    parent: Parent, name: str, first: Page, tried: datetime, taken: Container[int]
) -> int | None:
    """A forum post or a private thread. The latter may still lack its first post."""
    since, me = tried - _SKEW, parent.guild.me.id
    in_forum = isinstance(parent, discord.ForumChannel)
    # Not from the cache, which the gateway may not have told yet.
    threads = await parent.guild.active_threads()
    threads += await (listings.public if in_forum else listings.private)(parent, since)
    alike = [
        each
        for each in threads
        if (each.parent_id, each.owner_id, each.is_private()) == (parent.id, me, not in_forum)
        and each.id >= discord.utils.time_snowflake(since)
        and each.id not in taken
        and is_named(each, name)
    ]
    empty = None
    sent = discord.utils.time_snowflake(tried)
    for each in sorted(alike, key=lambda each: (each.id < sent, abs(each.id - sent))):
        opening = await (replies.fetch(each, each.id) if in_forum else _opening(each))
        if opening and shows(opening, first):
            return each.id
        if not opening and not in_forum and each.member_count <= 1:
            empty = empty or each.id
    return empty


def shows(message: discord.Message, page: Page) -> bool:
    actions = [
        child.custom_id
        for row in message.components
        if isinstance(row, discord.ActionRow)
        for child in row.children
    ]
    same_text = message.content.strip() == outgoing.content(page).strip()
    return same_text and actions == outgoing.actions(page)


def is_named(thread: discord.Thread, name: str) -> bool:
    return _are_alike(thread.name, name)


def _are_alike(shown: str, name: str) -> bool:
    """Compare two names by letters and digits alone, in case Discord has tidied one."""
    return [*filter(str.isalnum, shown)] == [*filter(str.isalnum, name)]


async def _opening(thread: discord.Thread) -> discord.Message | None:
    async for message in thread.history(limit=100, after=thread):
        if message.type is discord.MessageType.default:
            return message
    return None
