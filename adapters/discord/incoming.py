"""Attachments. Their addresses are signed, so a download takes no token.

Messages that were not written to the bot, made ready for quoting.

Discord's messages, in the terms of `bot.chat`.
"""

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

from adapters.discord import lookups as people
from adapters.discord import lookups as replies
from adapters.discord import markup, posting
from adapters.discord.client import CONNECTION_ERRORS, Calls, Client, proxy_for
from adapters.discord.lookups import person
from adapters.discord.markup import Shown, embed_text, extra_text, visible_text
from bot.chat.events import Attachment, EditEvent, MessageEvent, Person, Place, QuotedMessage
from bot.chat.platform import PlatformRefused, PlatformUnavailable, RateLimited
from bot.problem import Problem

MAX_PASTE_BYTES = 200_000
DOWNLOAD_SECONDS = 30.0
_PASTE = "message.txt"
"""What Discord's apps make of a text that is too long for a message."""
_PASTE_SECONDS = 10
"""Shorter, because the thread's later messages wait for it."""


async def with_paste(
    text: str, uploads: Sequence[discord.Attachment]
) -> tuple[str, tuple[Attachment, ...]]:
    """A message's text with its long paste put back, and the attachments that remain."""
    parts, attachments = [text], []
    for upload in uploads:
        if (paste := await _read_paste(upload)) is None:
            fetch = partial(_download, upload.url)
            attachments.append(Attachment(upload.filename, upload.size, fetch))
        else:
            parts.append(paste)
    return "\n\n".join(filter(None, parts)), tuple(attachments)


async def _read_paste(upload: discord.Attachment) -> str | None:
    if upload.filename == _PASTE and upload.size <= MAX_PASTE_BYTES:
        with anyio.move_on_after(_PASTE_SECONDS), suppress(Problem, UnicodeDecodeError):
            data = await _download(upload.url, MAX_PASTE_BYTES)
            if len(data) <= MAX_PASTE_BYTES:
                return data.decode("utf-8-sig")
    return None


async def _download(url: str, limit: int) -> bytes:
    """discord.py's own download reads a file whole, and Discord takes files of 500 MB."""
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


SOMEONE = Person("", "someone")
"""A forward does not say who wrote the original, and it is not the words of who forwards it."""
_PREVIEW = Person("", "link preview", bot=True)
"""The embeds under a person's message hold the words of the pages that it links to."""
_WRITTEN = (
    discord.MessageType.default,
    discord.MessageType.reply,
    discord.MessageType.chat_input_command,
    discord.MessageType.context_menu_command,
)


@dataclass(frozen=True)
class Source:
    post: int
    author: Person
    shown: Shown


def is_quotable(message: discord.Message, guild: discord.Guild) -> bool:
    return message.type in _WRITTEN and message.author.id != guild.me.id


def sources(message: discord.Message) -> list[Source]:
    author = people.person(message.author)
    if message.webhook_id:
        author = replace(author, bot=True)
    return [Source(message.id, author, message), *forwarded(message)]


def forwarded(message: discord.Message) -> list[Source]:
    original = (message.reference and message.reference.message_id) or message.id
    return [Source(original, SOMEONE, copy) for copy in message.message_snapshots]


def beside_text(
    message: discord.Message, guild: discord.Guild, names: Mapping[int, str]
) -> list[QuotedMessage]:
    """Return what a person's message shows besides its text and files.

    It is quoted, so that it cannot become part of a command.
    """
    parts = (_PREVIEW, embed_text(message)), (people.person(message.author), extra_text(message))
    post, time = str(message.id), message.created_at
    return [
        QuotedMessage(post=post, author=author, time=time, text=markup.spelt(text, guild, names))
        for author, text in parts
        if text
    ]


async def remarks(
    calls: Calls,
    guild: discord.Guild,
    place: Place,
    quoted: Sequence[Source],
    present: Sequence[discord.User | discord.Member] = (),
    *,
    ask: bool = True,
) -> list[QuotedMessage]:
    """One for each source that shows anything, in the same order.

    `present` came with a message. Discord is asked about the others, unless `ask` is off.
    """
    names = {
        user.id: user.display_name
        for source in quoted
        if isinstance(source.shown, discord.Message)
        for user in source.shown.mentions
    }
    members = {each.id: people.person(each) for each in present if isinstance(each, discord.Member)}
    if ask:
        unknown = [user for user in _worth_looking_up(quoted, names) if user not in members]
        members |= await people.look_up(calls, guild, place, unknown)
    names |= {user: member.name for user, member in members.items()}

    async def remark(source: Source) -> QuotedMessage:
        shown, user = source.shown, _account(source)
        text = markup.spelt(visible_text(shown), guild, names)
        text, attachments = await with_paste(text, shown.attachments)
        return QuotedMessage(
            post=str(source.post),
            author=members.get(user, source.author) if user else source.author,
            time=shown.created_at,
            text=text,
            attachments=attachments,
        )

    made = await asyncio.gather(*map(remark, quoted))
    return [each for each in made if each.text or each.attachments]


def _worth_looking_up(quoted: Sequence[Source], named: Mapping[int, str]) -> Iterator[int]:
    """The first author, the latest ones, then those whom only an embed or a forward mentions."""
    yield from filter(None, map(_account, [*quoted[:1], *reversed(quoted)]))
    for source in quoted:
        mentioned = markup.mentioned_users(visible_text(source.shown))
        yield from (user for user in mentioned if user not in named)


def _account(source: Source) -> int | None:
    """A webhook is no member, and may take another name for each message."""
    if isinstance(source.shown, discord.Message) and not source.shown.webhook_id:
        return source.shown.author.id
    return None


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
) -> MessageEvent | None:
    """None for a message that the chat layer has no use for."""
    return await _said(client, message, guild, place) if may_matter(message, guild, place) else None


def is_edited(message: discord.Message) -> bool:
    """An unfurl and a pin update a message too, but give it no time of editing."""
    return message.edited_at is not None and is_from_a_person(message)


async def edited(
    client: Client, message: discord.Message, guild: discord.Guild, place: Place
) -> EditEvent | None:
    """It may matter even without a mention, since the edit may have removed one."""
    found = await _said(client, message, guild, place)
    return EditEvent(**vars(found)) if found else None


async def _said(
    client: Client, message: discord.Message, guild: discord.Guild, place: Place
) -> MessageEvent | None:
    names = {user.id: user.display_name for user in message.mentions}
    text, files = await with_paste(as_typed(message.content, guild, names), message.attachments)
    to_bot = mentions_bot(message, guild)
    if not (text or to_bot or files or message.message_snapshots):
        return None

    opening = _MENTION.match(message.content)
    to_other = opening is not None and int(opening[1]) not in _own_ids(guild)
    reply_to, quoted = None, forwarded(message)
    target = await _replied_to(client, message, place) if to_bot else replies.resolved(message)
    if target and target.author.id != guild.me.id:
        to_other |= target.author.id != message.author.id and not to_bot
        if is_quotable(target, guild):
            quoted = sources(target) + quoted
    elif post := replies.target_id(message):
        reply_to = str(post)

    # What people quote to each other never reaches the model, so it is worth no request.
    present, ask = [message.author, *message.mentions], to_bot or not to_other
    quotes = await remarks(client.calls, guild, place, quoted, present, ask=ask)
    return MessageEvent(
        place=place,
        author=person(message.author),
        reply_ephemeral=partial(posting.reply, client, place, message),
        post=str(message.id),
        text=text,
        to_bot=to_bot,
        to_other=to_other,
        reply_to=reply_to,
        attachments=files,
        edited=message.edited_at,
        quotes=(*quotes, *beside_text(message, guild, names)),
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
        with suppress(
            PlatformRefused, PlatformUnavailable, RateLimited
        ):  # The message still counts without it.
            return await client.calls.make(partial(replies.target, message), place)
    return replies.resolved(message)


def _own_ids(guild: discord.Guild) -> set[int]:
    """The mention picker offers the bot's managed role beside the bot, under the same name."""
    return {each.id for each in (guild.me, guild.self_role) if each}
