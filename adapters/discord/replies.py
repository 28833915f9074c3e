"""Finds the message that another replies to."""

import discord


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
