"""Writes what the bot sends to Discord: text as its markdown, and pages and titles to fit."""

import re
from collections.abc import Sequence
from hashlib import sha256
from itertools import pairwise
from typing import TypedDict

import discord

from bot.render.page import Page
from bot.render.text.blocks import (
    BULLET,
    MAX_INDENT,
    ZERO_WIDTH_SPACE,
    Code,
    Paragraph,
    Span,
    break_fences,
    defuse_broadcasts,
    enclose,
    spell_out_links,
)

_MARKUP = re.compile(
    r"""
      [\\*~`]
    | (?<![A-Za-z0-9])_ | _(?![A-Za-z0-9])  # inside a word, an underscore ends no italics
    | \|(?=\|) | (?<=\|)\|                  # spoilers
    | <(?=\S)                               # mentions, channels, times, commands, emoji
    | (?<=\])\(                             # masked links
    """,
    re.VERBOSE,
)
# Discord's apps would draw the one in main.rs:100:5 as an emoji. A time of day holds none.
_SHORTCODE = re.compile(r":(?!\d\d?:)[\w+-]+:")
# Matches up to where a backslash stops a quote, a heading, small print or a list.
_LINE_MARKUP = re.compile(r"^\s*(?:(?=>|(?:\#+|-\#?)(?:\s|$))|\d+(?=\.(?:\s|$)))")
_LANGUAGE = re.compile(r"[A-Za-z0-9_+#.-]{1,20}")
_PLACE_IN_DISCORD = re.compile(r"https://discord\.com/channels/\d+/\d+(?:/\d+)?")
_BROADCAST_IN_ADDRESS = re.compile(r"(?<=@)(?:e(?=veryone)|h(?=ere))")
# In a masked link's label no escape works, and an emoji or an address undoes the whole link.
_LABEL = re.compile(
    r"(?:[^\W_]|[ #.,;!?'\"‘’“”()/+=%&…-]|:(?= )|(?<=[A-Za-z0-9])_(?=[A-Za-z0-9]))+"
)

_MAX_CONTENT, _MAX_NAME, _MAX_LABEL, _MAX_BUTTONS, _MAX_NONCE = 2000, 100, 80, 25, 25
_NEEDS_LINE_START = re.compile(r"[\s#>`-]|\d+\.")
_LIST_OR_QUOTE = re.compile(r" |> |- |\d+\. ")


class DiscordDialect:
    """Discord's markdown."""

    limit = 1750
    """A message holds 2,000 characters. The rest is for the footer and a mention."""

    def size(self, text: str) -> int:
        return len(text.encode("utf-16-le", errors="surrogatepass")) // 2

    def escape(self, plain_text: str) -> str:
        return self.prose(Paragraph(spell_out_links([Span(plain_text)])))

    def prose(self, line: Paragraph) -> str:
        quote = "> " if line.quote else ""
        indent = "   " * min(line.depth - bool(line.marker), MAX_INDENT)
        marker = f"{line.marker.replace(BULLET, '-')} " if line.marker else ""
        text = _write_spans(line.spans)
        heading = f"{'#' * min(line.heading, 3)} " if line.heading and text else ""
        if line.quote and not (marker or text.strip()):  # A lone ">" would show as itself.
            text = ZERO_WIDTH_SPACE
        return f"{quote}{indent}{marker}{heading}{text}"

    def code(self, block: Code) -> str:
        language = block.language if _LANGUAGE.fullmatch(block.language) else ""
        return f"```{language}\n{break_fences(block.text)}\n```"


_DIALECT = DiscordDialect()


def _write_spans(spans: Sequence[Span]) -> str:
    line = ""
    for span, following in pairwise([*spans, Span(" ")]):
        if span.href and span.titled:
            text = enclose(_titled_link(span.text, span.href, line), "**" * span.bold)
        elif span.href:
            stands_apart = not line[-1:].strip() and following.text[:1].isspace()
            text = _bare_link(span.href, stands_apart=stands_apart)
        elif span.code:
            text = _inline_code(span.text)
        else:
            marks = "~~" * span.strike + "**" * span.bold + "*" * span.italic
            text = enclose(_literal(span.text, starts_line=not line.strip()), marks)
        if text[0] in "*~`" and line.endswith(text[0]):  # Two marks would read as a longer one.
            line += ZERO_WIDTH_SPACE
        line += text
    return line


def _literal(text: str, *, starts_line: bool) -> str:
    """Escape a text so that it shows as itself and notifies nobody."""
    text = _MARKUP.sub(r"\\\g<0>", text)
    text = re.sub(r"\S+", _without_shortcodes, text)
    if starts_line:
        text = _LINE_MARKUP.sub(r"\g<0>\\", text)
    # A backslash changes how a mention looks, but not whom it notifies.
    return defuse_broadcasts(text).replace("<@", f"<{ZERO_WIDTH_SPACE}@")


def _without_shortcodes(word: re.Match[str]) -> str:
    return word[0].replace(":", "\\:") if _SHORTCODE.search(word[0]) else word[0]


def _inline_code(text: str) -> str:
    if "`" not in text:
        return enclose(text, "`")
    return "`` " + re.sub("`(?=`)", f"`{ZERO_WIDTH_SPACE}", text) + " ``"


def _titled_link(title: str, url: str, before: str) -> str:
    """Write a masked link. A title that cannot be its label stands before it, as text."""
    target = _bare_link(url, stands_apart=False)
    if _LABEL.fullmatch(title):
        return f"[{title}]({target})"
    return f"{_literal(title, starts_line=not before.strip())} ([open]({target}))"


def _bare_link(url: str, *, stands_apart: bool) -> str:
    """Write an address in angle brackets, which mark its end and stop its preview.

    A letter of any `@everyone` or `@here` in it is percent-encoded, which means the same address.
    """
    if stands_apart and _PLACE_IN_DISCORD.fullmatch(url):
        return url  # Only without brackets does it show as the thread's name. It has no preview.
    return f"<{_BROADCAST_IN_ADDRESS.sub(lambda letter: f'%{ord(letter[0]):X}', url)}>"


class NewMessage(TypedDict):
    """The arguments that a post, a forum post and a follow-up have in common."""

    content: str
    view: discord.ui.View
    allowed_mentions: discord.AllowedMentions
    suppress_embeds: bool


def new_message(page: Page) -> NewMessage:
    """Return the arguments that send a page. Only the person in its `mention` is notified."""
    allowed = discord.AllowedMentions.none()
    if page.mention:
        allowed.users = [discord.Object(page.mention)]
    return NewMessage(
        content=content(page), view=buttons(page), allowed_mentions=allowed, suppress_embeds=True
    )


def content(page: Page) -> str:
    """Return a page's mention, text and footer as one text. The footer is cut to fit."""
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
    """Return a page's buttons as a view."""
    view = discord.ui.View(timeout=None)
    for button in page.buttons[:_MAX_BUTTONS]:
        label = _shorten(button.label, _MAX_LABEL)
        view.add_item(discord.ui.Button(label=label, custom_id=button.action))
    # discord.py would keep a live view for ever. Clicks arrive as plain interactions instead,
    # which is also why they work after a restart.
    view.stop()
    return view


def actions(page: Page) -> list[str]:
    """Return the actions of the buttons that `buttons` shows."""
    return [button.action for button in page.buttons[:_MAX_BUTTONS]]


def nonce(key: str) -> str:
    """Return the nonce for a post's key.

    For a few minutes, Discord answers a repeated nonce with the earlier message.
    """
    return sha256(key.encode()).hexdigest()[:_MAX_NONCE]


def thread_name(title: str) -> str:
    """Return a title as the name of a thread: one line that fits, and is never empty."""
    return _shorten(" ".join(title.split()), _MAX_NAME) or "forkbot"


def _shorten(text: str, units: int) -> str:
    """Cut a text to this many UTF-16 code units, in which Discord counts a thread's name."""
    encoded = text.encode("utf-16-le", errors="ignore")
    if len(encoded) <= 2 * units:
        return encoded.decode("utf-16-le")
    return encoded[: 2 * (units - 1)].decode("utf-16-le", errors="ignore") + "…"
