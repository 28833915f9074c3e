"""Discord's markup for mentions, emoji, commands and times, spelt as a reader sees it."""

import re
from collections.abc import Mapping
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


def spelt(text: str, guild: discord.Guild, names: Mapping[int, str]) -> str:
    """`Message.clean_content` will not do: it alters any `@here`, even in code."""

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
