"""Reads what a Discord message shows as plain text: its markup, embeds and components."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime

import discord

_MARKUP = re.compile(
    r"""
      <(?P<kind>@[!&]?|\#)(?P<id>\d{1,20})>
    | <a?(?P<emoji>:\w+:)\d+>
    | <(?P<command>/[-\w ]+):\d+>
    | <t:(?P<time>\d{1,10})(?::[a-zA-Z])?>
    """,
    re.VERBOSE,
)
_HIDDEN = "___hidden___"
"""The gateway's name for each channel that the bot cannot see. discord.py drops its flag."""

AnyMessage = discord.Message | discord.MessageSnapshot


def to_plain_text(text: str, guild: discord.Guild, names: Mapping[int, str]) -> str:
    """Return a text with its mentions, emoji, commands and times as a reader sees them.

    `Message.clean_content` will not do, because it alters any `@here`, even in code.
    """

    def spell(markup: re.Match[str]) -> str:
        if markup["time"]:
            return f"{datetime.fromtimestamp(int(markup['time']), UTC):%Y-%m-%d %H:%M:%S} UTC"
        if not markup["id"]:
            return markup["emoji"] or markup["command"]
        target = int(markup["id"])
        if markup["kind"] == "#":
            return channel_name(guild.get_channel_or_thread(target)) or markup[0]
        role = guild.get_role(target)
        name = role.name if role else names.get(target)
        return f"@{name}" if name else markup[0]

    return _MARKUP.sub(spell, text)


def channel_name(channel: object) -> str | None:
    """Return `#name`, or None if the bot does not know it."""
    return f"#{channel}" if channel and str(channel) != _HIDDEN else None


def mentioned_users(text: str) -> list[int]:
    return [int(found["id"]) for found in _MARKUP.finditer(text) if found["kind"] in ("@", "@!")]


def visible_text(message: AnyMessage) -> str:
    """Return all the text that a message shows. Apps often put none of it in the content."""
    return _paragraphs([message.content, embed_text(message), extra_text(message)])


def embed_text(message: AnyMessage) -> str:
    return _paragraphs(map(_embed, message.embeds))


def extra_text(message: AnyMessage) -> str:
    """Return the text of a message's components, poll and stickers, and its files' alt text."""
    parts = [_lines(_components(message.components))]
    if isinstance(message, discord.Message) and message.poll:
        parts.append(_lines(_poll(message.poll)))
    parts += [f"Sticker: {sticker.name}" for sticker in message.stickers]
    described = (file for file in message.attachments if file.description)
    parts += [f"Alt text of {file.filename}: {file.description}" for file in described]
    return _paragraphs(parts)


def _embed(embed: discord.Embed) -> str:
    fields = [_labelled(field.name, field.value) for field in embed.fields]
    head = embed.provider.name, embed.author.name, embed.title, embed.url, embed.description
    image = embed.image.url and _labelled("Image", embed.image.url)
    return _lines([*head, *fields, image, embed.footer.text])


def _components(components: Iterable[discord.Component]) -> Iterator[str]:
    for component in components:
        match component:
            case discord.TextDisplay():
                yield component.content
            case discord.Button() if component.url:
                yield _labelled(component.label, component.url)
            case discord.Button() if component.label:
                yield _labelled("Button", component.label)
            case discord.SelectMenu():
                options = ", ".join(option.label for option in component.options)
                yield _labelled("Menu", component.placeholder, options)
            case discord.ThumbnailComponent():
                yield _labelled("Image", component.description, component.media.url)
            case discord.MediaGalleryComponent():
                for item in component.items:
                    yield _labelled("Image", item.description, item.media.url)
            case discord.FileComponent():
                yield _labelled("File", component.name, component.media.url)
            case discord.SectionComponent():
                yield from _components([*component.children, component.accessory])
            case discord.ActionRow() | discord.Container():
                yield from _components(component.children)


def _poll(poll: discord.Poll) -> Iterator[str]:
    yield f"Poll: {poll.question}"
    for answer in poll.answers:
        votes = f" (votes: {answer.vote_count})" if answer.vote_count else ""
        emoji = f"{answer.emoji.name} " if answer.emoji else ""
        yield f"- {emoji}{answer.text}{votes}"


def _labelled(*parts: str | None) -> str:
    return ": ".join(filter(None, parts))


def _paragraphs(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, parts))


def _lines(lines: Iterable[str | None]) -> str:
    return "\n".join(filter(None, lines))
