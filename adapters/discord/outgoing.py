"""Pages and titles, in the form that Discord takes them."""

import re
from hashlib import sha256
from typing import TypedDict

import discord

from adapters.discord.dialect import DiscordDialect
from bot.render.page import Page
from bot.render.text.dialect import ZERO_WIDTH_SPACE

_MAX_CONTENT, _MAX_NAME, _MAX_LABEL, _MAX_BUTTONS, _MAX_NONCE = 2000, 100, 80, 25, 25
_NEEDS_LINE_START = re.compile(r"[\s#>`-]|\d+\.")
_LIST_OR_QUOTE = re.compile(r" |> |- |\d+\. ")
_DIALECT = DiscordDialect()


class NewMessage(TypedDict):
    """The arguments that a post, a forum post and a follow-up have in common."""

    content: str
    view: discord.ui.View
    allowed_mentions: discord.AllowedMentions
    suppress_embeds: bool


def new_message(page: Page) -> NewMessage:
    allowed = discord.AllowedMentions.none()
    if page.mention:
        allowed.users = [discord.Object(page.mention)]
    return NewMessage(
        content=content(page), view=buttons(page), allowed_mentions=allowed, suppress_embeds=True
    )


def content(page: Page) -> str:
    text = page.text
    if page.mention:
        gap = "\n" if _NEEDS_LINE_START.match(text) else " "
        text = f"<@{page.mention}>{gap}{text}"
    footer = " ".join(page.footer.split())
    # Without an empty line, the footer would read as the rest of that item.
    gap = "\n\n" if _LIST_OR_QUOTE.match(page.text.rpartition("\n")[2]) else "\n"
    while footer:
        whole = f"{text}{gap}-# {_DIALECT.escape(footer)}"
        if _DIALECT.size(whole) <= _MAX_CONTENT:
            return whole.lstrip("\n")
        footer = footer[:-10]
    return text if text.strip() else ZERO_WIDTH_SPACE  # Discord refuses an empty message.


def buttons(page: Page) -> discord.ui.View:
    view = discord.ui.View(timeout=None)
    for button in page.buttons[:_MAX_BUTTONS]:
        label = _shorten(button.label, _MAX_LABEL)
        view.add_item(discord.ui.Button(label=label, custom_id=button.action))
    # discord.py would keep a live view for ever. Clicks arrive as plain interactions instead,
    # which is also why they work after a restart.
    view.stop()
    return view


def actions(page: Page) -> list[str]:
    return [button.action for button in page.buttons[:_MAX_BUTTONS]]


def nonce(key: str) -> str:
    """For a few minutes, Discord answers a repeated nonce with the earlier message."""
    return sha256(key.encode()).hexdigest()[:_MAX_NONCE]


def thread_name(title: str) -> str:
    return _shorten(" ".join(title.split()), _MAX_NAME) or "forkbot"


def _shorten(text: str, units: int) -> str:
    encoded = text.encode("utf-16-le", errors="ignore")
    if len(encoded) <= 2 * units:
        return encoded.decode("utf-16-le")
    return encoded[: 2 * (units - 1)].decode("utf-16-le", errors="ignore") + "…"
