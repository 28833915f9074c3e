"""Discord's messages, in the terms of `bot.chat`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, cast

import discord

from adapters.discord import markup, posting, remarks, replies
from adapters.discord.attachments import with_paste
from adapters.discord.client import Client
from adapters.discord.people import person
from bot.chat.incoming import Edited, Place, Said
from bot.chat.platform import RateLimited, Refused, Unavailable

_MENTION = re.compile(r"<@[!&]?(\d+)>")


def place_of(channel: discord.abc.Snowflake) -> Place:
    if isinstance(channel, discord.Thread):
        return Place(str(channel.parent_id), str(channel.id))
    return Place(str(channel.id))


def is_from_a_person(message: discord.Message) -> bool:
    """Notices of renames, pins and new threads have a person as their author too."""
    written = message.type in (discord.MessageType.default, discord.MessageType.reply)
    return written and not message.author.bot and message.webhook_id is None


def mentions_bot(message: discord.Message, guild: discord.Guild) -> bool:
    """The ping that comes with a reply counts."""
    mentioned = {user.id for user in message.mentions}.union(message.raw_role_mentions)
    return not mentioned.isdisjoint(_own_ids(guild))


def may_matter(message: discord.Message, guild: discord.Guild, place: Place) -> bool:
    return is_from_a_person(message) and (bool(place.thread) or mentions_bot(message, guild))


async def said(
    client: Client, message: discord.Message, guild: discord.Guild, place: Place
) -> Said | None:
    """None for a message that the chat layer has no use for."""
    return await _said(client, message, guild, place) if may_matter(message, guild, place) else None


def is_edited(message: discord.Message) -> bool:
    """An unfurl and a pin update a message too, but give it no time of editing."""
    return message.edited_at is not None and is_from_a_person(message)


async def edited(
    client: Client, message: discord.Message, guild: discord.Guild, place: Place
) -> Edited | None:
    """It may matter even without a mention, since the edit may have removed one."""
    found = await _said(client, message, guild, place)
    return Edited(**vars(found)) if found else None


async def _said(
    client: Client, message: discord.Message, guild: discord.Guild, place: Place
) -> Said | None:
    names = {user.id: user.display_name for user in message.mentions}
    text, files = await with_paste(as_typed(message.content, guild, names), message.attachments)
    to_bot = mentions_bot(message, guild)
    if not (text or to_bot or files or message.message_snapshots):
        return None

    opening = _MENTION.match(message.content)
    to_other = opening is not None and int(opening[1]) not in _own_ids(guild)
    reply_to, quoted = None, remarks.forwarded(message)
    target = await _replied_to(client, message, place) if to_bot else replies.resolved(message)
    if target and target.author.id != guild.me.id:
        to_other |= target.author.id != message.author.id and not to_bot
        if remarks.is_quotable(target, guild):
            quoted = remarks.sources(target) + quoted
    elif post := replies.target_id(message):
        reply_to = str(post)

    # What people quote to each other never reaches the model, so it is worth no request.
    present, ask = [message.author, *message.mentions], to_bot or not to_other
    quotes = await remarks.remarks(client.calls, guild, place, quoted, present, ask=ask)
    return Said(
        place=place,
        author=person(message.author),
        whisper=partial(posting.reply, client, place, message),
        post=str(message.id),
        text=text,
        to_bot=to_bot,
        to_other=to_other,
        reply_to=reply_to,
        attachments=files,
        edited=message.edited_at,
        quotes=(*quotes, *remarks.beside_text(message, guild, names)),
    )


def as_typed(text: str, guild: discord.Guild, names: Mapping[int, str]) -> str:
    text = text.strip()
    while (opening := _MENTION.match(text)) and int(opening[1]) in _own_ids(guild):
        text = text[opening.end() :].lstrip()
    return markup.spelt(text, guild, names)


def named_users(interaction: discord.Interaction) -> dict[int, str]:
    """Those whom a command's text mentions. discord.py resolves only options of the user type."""
    users = cast(dict[str, Any], interaction.data).get("resolved", {}).get("users", {})
    return {int(key): user.get("global_name") or user["username"] for key, user in users.items()}


async def _replied_to(
    client: Client, message: discord.Message, place: Place
) -> discord.Message | None:
    if replies.target_id(message) and not replies.resolved(message):
        with suppress(Refused, Unavailable, RateLimited):  # The message still counts without it.
            return await client.calls.make(partial(replies.target, message), place)
    return replies.resolved(message)


def _own_ids(guild: discord.Guild) -> set[int]:
    """The mention picker offers the bot's managed role beside the bot, under the same name."""
    return {each.id for each in (guild.me, guild.self_role) if each}
