"""What a search found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from bot.render.phrases import clip, inert, one_line
from bot.render.text.blocks import Block, Link, Paragraph, Span
from bot.render.text.markdown import link_span, parse_plain


@dataclass(frozen=True)
class Find:
    title: str
    updated: datetime
    excerpt: str
    link: str


def find_blocks(finds: Sequence[Find], mask: Callable[[str], str], *, more: bool) -> list[Block]:
    if not finds:
        return parse_plain("No thread of mine in this channel has those words in one message.")
    blocks: list[Block] = []
    for find in finds:
        title = replace(link_span(Link(mask(find.title), find.link)), bold=True)
        blocks.append(Paragraph((title, Span(f" · {find.updated:%Y-%m-%d}"))))
        if (excerpt := one_line(find.excerpt)) != find.title:
            shown = Span(clip(inert(mask(excerpt)), 200))
            blocks.append(Paragraph((shown,), quote=True, tight=True))
    return blocks + parse_plain("There are more. Add a word to narrow it down." if more else "")
