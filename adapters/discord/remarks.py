"""Messages that were not written to the bot, made ready for quoting."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import discord

from adapters.discord import markup, people
from adapters.discord.attachments import with_paste
from adapters.discord.calls import Calls
from adapters.discord.visible import Shown, embed_text, extra_text, visible_text
from bot.chat.incoming import Person, Place, Remark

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
) -> list[Remark]:
    """Return what a person's message shows besides its text and files.

    It is quoted, so that it cannot become part of a command.
    """
    parts = (_PREVIEW, embed_text(message)), (people.person(message.author), extra_text(message))
    post, time = str(message.id), message.created_at
    return [
        Remark(post=post, author=author, time=time, text=markup.spelt(text, guild, names))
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
) -> list[Remark]:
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

    async def remark(source: Source) -> Remark:
        shown, user = source.shown, _account(source)
        text = markup.spelt(visible_text(shown), guild, names)
        text, attachments = await with_paste(text, shown.attachments)
        return Remark(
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
