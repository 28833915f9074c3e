"""All the text that a message shows. Apps often put none of it in the content."""

from collections.abc import Iterable, Iterator

import discord

Shown = discord.Message | discord.MessageSnapshot


def visible_text(message: Shown) -> str:
    parts = [message.content, *map(_embed, message.embeds), _lines(_components(message.components))]
    if isinstance(message, discord.Message) and message.poll:
        parts.append(_lines(_poll(message.poll)))
    parts += [f"Sticker: {sticker.name}" for sticker in message.stickers]
    return "\n\n".join(filter(None, parts))


def _embed(embed: discord.Embed) -> str:
    fields = [_labelled(field.name, field.value) for field in embed.fields]
    head = embed.author.name, embed.title, embed.url, embed.description
    return _lines([*head, *fields, embed.footer.text])


def _components(components: Iterable[discord.Component]) -> Iterator[str]:
    for component in components:
        match component:
            case discord.TextDisplay():
                yield component.content
            case discord.Button() if component.url:
                yield _labelled(component.label, component.url)
            case discord.SectionComponent():
                yield from _components([*component.children, component.accessory])
            case discord.ActionRow() | discord.Container():
                yield from _components(component.children)


def _poll(poll: discord.Poll) -> Iterator[str]:
    yield f"Poll: {poll.question}"
    for answer in poll.answers:
        votes = f" (votes: {answer.vote_count})" if answer.vote_count else ""
        yield f"- {answer.text}{votes}"


def _labelled(label: str | None, value: str | None) -> str:
    return ": ".join(filter(None, (label, value)))


def _lines(lines: Iterable[str | None]) -> str:
    return "\n".join(filter(None, lines))
