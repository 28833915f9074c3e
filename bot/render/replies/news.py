"""Failed checks and reviews, in short."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bot.render.phrases import clip, inert
from bot.render.text.blocks import Block, Code, Paragraph, Span, Text, masked
from bot.render.text.markdown import parse_plain

_WITH_TEXT = 2
_LISTED = 8
_LOG_LINES = 12
_QUOTE = 600  # characters
_SPACES = re.compile(r"\s+")


@dataclass(frozen=True)
class Item:
    heading: Text
    text: str = ""
    is_log: bool = False


def news_blocks(items: Sequence[Item], mask: Callable[[str], str]) -> list[Block]:
    blocks: list[Block] = []
    for number, item in enumerate(items[:_LISTED]):
        blocks += parse_plain(masked(item.heading, lambda part: _SPACES.sub(" ", mask(part))))
        text = inert(mask(item.text)).strip() if number < _WITH_TEXT else ""
        if item.is_log:
            lines = text.splitlines()[-_LOG_LINES:]
            blocks.append(Code("\n".join(clip(line, 110) for line in lines)))
        elif text:
            blocks.append(Paragraph((Span(clip(text, _QUOTE)),), quote=True, tight=True))
    more = len(items) - _LISTED
    return blocks + parse_plain(f"And {more} more." if more > 0 else "")
