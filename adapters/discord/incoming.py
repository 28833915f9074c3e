"""Turns Discord's messages into the chat layer's events and quotes, with their attachments."""

import asyncio
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import aiohttp
import anyio
import discord

from adapters.discord import lookups, markup, posting
from adapters.discord.client import CONNECTION_ERRORS, DiscordClient, RestCalls, proxy_for
from adapters.discord.lookups import to_person
from adapters.discord.markup import AnyMessage, embed_text, extra_text, visible_text
from bot.chat.events import (
    AppPostEvent,
    Attachment,
    EditEvent,
    MessageEvent,
    Person,
    Place,
    QuotedMessage,
)
from bot.chat.platform import PlatformRefused, PlatformUnavailable, RateLimited
from bot.problem import Problem

MAX_PASTE_BYTES = 200_000
DOWNLOAD_SECONDS = 30.0
_PASTE_NAME = "message.txt"
"""The file that Discord's apps make of a text that is too long for a message."""
_PASTE_SECONDS = 10
"""Shorter than other downloads, because the thread's later messages wait for a paste."""

_UNKNOWN_AUTHOR = Person("", "someone")
"""A forward does not say who wrote the original, and its words are not the forwarder's."""
_PREVIEW_AUTHOR = Person("", "link preview", bot=True)
"""The embeds under a person's message hold the words of the pages that it links to."""
_WRITTEN_TYPES = (
    discord.MessageType.default,
    discord.MessageType.reply,
    discord.MessageType.chat_input_command,
    discord.MessageType.context_menu_command,
)

_MENTION = re.compile(r"<@[!&]?(\d+)>")


async def message_event(
    client: DiscordClient, message: discord.Message, guild: discord.Guild, place: Place
) -> MessageEvent | None:
    """Return the event for a new message, or None if the chat layer has no use for it."""
    if not may_concern_bot(message, guild, place):
        return None
    return await _to_event(client, message, guild, place)


async def edit_event(
    client: DiscordClient, message: discord.Message, guild: discord.Guild, place: Place
) -> EditEvent | None:
    """Return the event for an edited message, or None if the message is now empty.

    An edit may matter even without a mention, since it may have removed one.
    """
    event = await _to_event(client, message, guild, place)
    return EditEvent(**vars(event)) if event else None


async def app_post_event(
    client: DiscordClient, message: discord.Message, guild: discord.Guild, place: Place
) -> AppPostEvent | None:
    """Return the event for a message if another app has posted it at the top level.

    The first message of a post in a forum counts as that too.
    """
    if not is_from_an_app(message) or message.author.id == guild.me.id:
        return None
    if place.thread not in (None, str(message.id)):
        return None
    source = quote_sources(message)[0]
    quotes = await quote(client.calls, guild, place, [source], look_up=False)
    if not quotes:
        return None
    return AppPostEvent(place=Place(place.channel), ids=app_ids(message), message=quotes[0])


async def _to_event(
    client: DiscordClient, message: discord.Message, guild: discord.Guild, place: Place
) -> MessageEvent | None:
    names = {user.id: user.display_name for user in message.mentions}
    text, files = await _with_paste(prompt_text(message.content, guild, names), message.attachments)
    to_bot = mentions_bot(message, guild)
    if not (text or to_bot or files or message.message_snapshots):
        return None

    opening = _MENTION.match(message.content)
    to_other = opening is not None and int(opening[1]) not in _own_ids(guild)
    reply_to, quoted = None, _forwarded_sources(message)
    if to_bot:
        target = await _replied_to(client, message, place)
    else:
        target = lookups.resolved_replied_to(message)
    if target and target.author.id != guild.me.id:
        to_other |= target.author.id != message.author.id and not to_bot
        if is_quotable(target, guild):
            quoted = quote_sources(target) + quoted
    elif post := lookups.replied_to_id(message):
        reply_to = str(post)

    # What people quote to each other never reaches the model, so it is worth no request.
    present, look_up = [message.author, *message.mentions], to_bot or not to_other
    quotes = await quote(client.calls, guild, place, quoted, present, look_up=look_up)
    return MessageEvent(
        place=place,
        author=to_person(message.author),
        reply_ephemeral=partial(posting.reply_publicly, client, place, message),
        post=str(message.id),
        text=text,
        to_bot=to_bot,
        to_other=to_other,
        reply_to=reply_to,
        attachments=files,
        edited=message.edited_at,
        quotes=(*quotes, *_quote_extras(message, guild, names)),
    )


async def _replied_to(
    client: DiscordClient, message: discord.Message, place: Place
) -> discord.Message | None:
    """Return the message that this one replies to, fetching it if Discord did not send it along."""
    if lookups.replied_to_id(message) and not lookups.resolved_replied_to(message):
        # The message still counts without its target.
        with suppress(PlatformRefused, PlatformUnavailable, RateLimited):
            return await client.calls.make(partial(lookups.fetch_replied_to, message), place)
    return lookups.resolved_replied_to(message)


def place_of(channel: discord.abc.Snowflake) -> Place:
    if isinstance(channel, discord.Thread):
        return Place(str(channel.parent_id), str(channel.id))
    return Place(str(channel.id))


def is_from_a_person(message: discord.Message) -> bool:
    """Return whether a person wrote this message.

    Notices of renames, pins and new threads have a person as their author too.
    """
    written = message.type in (discord.MessageType.default, discord.MessageType.reply)
    return written and not message.author.bot and message.webhook_id is None


def is_from_an_app(message: discord.Message) -> bool:
    """Return whether a bot or a webhook wrote this message by itself.

    A response to a command does not count, since anyone in the server may have asked for it.
    """
    written = message.type in (discord.MessageType.default, discord.MessageType.reply)
    is_app = message.author.bot or message.webhook_id is not None
    return written and is_app and message.interaction_metadata is None


def app_ids(message: discord.Message) -> frozenset[str]:
    """Return the ids of the bot or the webhook that wrote a message, and of its application."""
    ids = message.author.id, message.webhook_id, message.application_id
    return frozenset(str(each) for each in ids if each)


def is_edited(message: discord.Message) -> bool:
    """Return whether a person has edited this message.

    An unfurl and a pin update a message too, but give it no time of editing.
    """
    return message.edited_at is not None and is_from_a_person(message)


def mentions_bot(message: discord.Message, guild: discord.Guild) -> bool:
    """Return whether a message mentions the bot. The ping that comes with a reply counts."""
    mentioned = {user.id for user in message.mentions}.union(message.raw_role_mentions)
    return not mentioned.isdisjoint(_own_ids(guild))


def may_concern_bot(message: discord.Message, guild: discord.Guild, place: Place) -> bool:
    """Return whether a person wrote this in a thread, or with a mention of the bot."""
    return is_from_a_person(message) and (bool(place.thread) or mentions_bot(message, guild))


def _own_ids(guild: discord.Guild) -> set[int]:
    """Return the ids by which the bot can be mentioned.

    The mention picker offers the bot's managed role beside the bot, under the same name.
    """
    return {each.id for each in (guild.me, guild.self_role) if each}


def prompt_text(text: str, guild: discord.Guild, names: Mapping[int, str]) -> str:
    """Return a text as it was typed, without the mentions of the bot at its start."""
    text = text.strip()
    while (opening := _MENTION.match(text)) and int(opening[1]) in _own_ids(guild):
        text = text[opening.end() :].lstrip()
    return markup.to_plain_text(text, guild, names)


def named_users(interaction: discord.Interaction) -> dict[int, str]:
    """Return the names of the users whom a command's text mentions, by id.

    discord.py resolves only options of the user type.
    """
    users = cast(dict[str, Any], interaction.data).get("resolved", {}).get("users", {})
    return {int(key): user.get("global_name") or user["username"] for key, user in users.items()}


@dataclass(frozen=True)
class QuoteSource:
    """A message, or a forwarded copy of one, that is to be quoted."""

    post: int
    author: Person
    message: AnyMessage


async def quote(
    calls: RestCalls,
    guild: discord.Guild,
    place: Place,
    quoted: Sequence[QuoteSource],
    present: Sequence[discord.User | discord.Member] = (),
    *,
    look_up: bool = True,
) -> list[QuotedMessage]:
    """Return a quote of each source that shows anything, in the same order.

    `present` are the people whose details came with a message. Discord is asked about the others,
    unless `look_up` is false.
    """
    names = {
        user.id: user.display_name
        for source in quoted
        if isinstance(source.message, discord.Message)
        for user in source.message.mentions
    }
    members = {each.id: to_person(each) for each in present if isinstance(each, discord.Member)}
    if look_up:
        unknown = [user for user in _users_to_look_up(quoted, names) if user not in members]
        members |= await lookups.fetch_people(calls, guild, place, unknown)
    names |= {user: member.name for user, member in members.items()}

    async def quote_one(source: QuoteSource) -> QuotedMessage:
        message, user = source.message, _author_id(source)
        text = markup.to_plain_text(visible_text(message), guild, names)
        text, attachments = await _with_paste(text, message.attachments)
        return QuotedMessage(
            post=str(source.post),
            author=members.get(user, source.author) if user else source.author,
            time=message.created_at,
            text=text,
            attachments=attachments,
        )

    quotes = await asyncio.gather(*map(quote_one, quoted))
    return [each for each in quotes if each.text or each.attachments]


def is_quotable(message: discord.Message, guild: discord.Guild) -> bool:
    """Return whether a message was written by someone other than the bot, and is no notice."""
    return message.type in _WRITTEN_TYPES and message.author.id != guild.me.id


def quote_sources(message: discord.Message) -> list[QuoteSource]:
    """Return a message and what it forwards, as sources for `quote`."""
    author = to_person(message.author)
    if message.webhook_id:
        author = replace(author, bot=True)
    return [QuoteSource(message.id, author, message), *_forwarded_sources(message)]


def _forwarded_sources(message: discord.Message) -> list[QuoteSource]:
    original = (message.reference and message.reference.message_id) or message.id
    return [QuoteSource(original, _UNKNOWN_AUTHOR, copy) for copy in message.message_snapshots]


def _quote_extras(
    message: discord.Message, guild: discord.Guild, names: Mapping[int, str]
) -> list[QuotedMessage]:
    """Return what a person's message shows besides its text and files.

    It is quoted, so that it cannot become part of a command.
    """
    parts = (_PREVIEW_AUTHOR, embed_text(message)), (to_person(message.author), extra_text(message))
    post, time = str(message.id), message.created_at
    return [
        QuotedMessage(
            post=post, author=author, time=time, text=markup.to_plain_text(text, guild, names)
        )
        for author, text in parts
        if text
    ]


def _users_to_look_up(quoted: Sequence[QuoteSource], named: Mapping[int, str]) -> Iterator[int]:
    """Yield the users that a quote needs, the most important first.

    That is the first author, the latest authors, then those whom only an embed or a forward
    mentions.
    """
    yield from filter(None, map(_author_id, [*quoted[:1], *reversed(quoted)]))
    for source in quoted:
        mentioned = markup.mentioned_users(visible_text(source.message))
        yield from (user for user in mentioned if user not in named)


def _author_id(source: QuoteSource) -> int | None:
    """Return the id of a source's author, if the author can be looked up as a member.

    A webhook is no member, and may take another name for each message.
    """
    if isinstance(source.message, discord.Message) and not source.message.webhook_id:
        return source.message.author.id
    return None


async def _with_paste(
    text: str, uploads: Sequence[discord.Attachment]
) -> tuple[str, tuple[Attachment, ...]]:
    """Return a message's text with its long paste put back, and the attachments that remain."""
    parts, attachments = [text], []
    for upload in uploads:
        if (paste := await _read_paste(upload)) is None:
            fetch = partial(_download, upload.url)
            attachments.append(Attachment(upload.filename, upload.size, fetch))
        else:
            parts.append(paste)
    return "\n\n".join(filter(None, parts)), tuple(attachments)


async def _read_paste(upload: discord.Attachment) -> str | None:
    if upload.filename == _PASTE_NAME and upload.size <= MAX_PASTE_BYTES:
        with anyio.move_on_after(_PASTE_SECONDS), suppress(Problem, UnicodeDecodeError):
            data = await _download(upload.url, MAX_PASTE_BYTES)
            if len(data) <= MAX_PASTE_BYTES:
                return data.decode("utf-8-sig")
    return None


async def _download(url: str, limit: int) -> bytes:
    """Return at most `limit` + 1 bytes of an attachment. Its signed address takes no token.

    discord.py's own download reads a file whole, and Discord takes files of 500 MB.
    """
    try:
        with anyio.fail_after(DOWNLOAD_SECONDS):
            request = aiohttp.request("GET", url, allow_redirects=False, proxy=proxy_for(url))
            async with request as response:
                if response.status == 404:
                    raise Problem("Discord no longer has it")
                if response.status != 200:
                    raise Problem(f"Discord answered with status {response.status}")
                return await response.content.readexactly(limit + 1)
    except asyncio.IncompleteReadError as end:
        return end.partial
    except TimeoutError:
        raise Problem(f"the download took more than {DOWNLOAD_SECONDS:g} s") from None
    except CONNECTION_ERRORS:
        raise Problem("the connection to Discord failed") from None
