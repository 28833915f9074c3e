"""What a search found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from bot.render.phrases import clip, inert, one_line
from bot.render.text.blocks import Block, Paragraph, Span
from bot.render.text.markdown import parse_plain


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
        title = Span(mask(find.title) or "Untitled", bold=True)
        link = Span(find.link, href=find.link)
        blocks.append(Paragraph((title, Span(f" · {find.updated:%Y-%m-%d} · "), link)))
        if (excerpt := one_line(find.excerpt)) != find.title:
            shown = Span(clip(inert(mask(excerpt)), 200))
            blocks.append(Paragraph((shown,), quote=True, tight=True))
    return blocks + parse_plain("There are more. Add a word to narrow it down." if more else "")
