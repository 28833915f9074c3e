"""The terminal's markup, and how it is drawn.

A page holds one line of JSON for each line of prose and each block of code. Both ends are ours, so
nothing has to be escaped, and no text can pass for a style or a link. Nothing is ever parsed as
Textual's markup.
"""

from collections.abc import Iterable, Iterator

from pydantic import TypeAdapter
from pygments.token import Token
from textual.content import Content
from textual.highlight import HighlightTheme, highlight
from textual.style import Style

from bot.render.page import Page
from bot.render.phrases import strip_controls
from bot.render.text.blocks import (
    MAX_INDENT,
    Block,
    Code,
    Paragraph,
    Span,
    replace_unsendable,
    spell_out_links,
)
from bot.render.text.paging import paginate

_BLOCK: TypeAdapter[Block] = TypeAdapter(Block)

_MIN_WIDTH = 10  # cells


class TerminalDialect:
    """Writes each block as a line of JSON."""

    limit = 16_000
    """A post is drawn anew at each edit, which this keeps quick."""

    def size(self, text: str) -> int:
        return len(text)

    def escape(self, plain_text: str) -> str:
        return self.prose(Paragraph(spell_out_links([Span(replace_unsendable(plain_text))])))

    def prose(self, line: Paragraph) -> str:
        return _to_json(line) if line.spans or line.marker else ""

    def code(self, block: Code) -> str:
        return _to_json(block)


def as_page(blocks: Iterable[Block]) -> Page:
    """Return blocks as one page, for a post of the terminal's own. Such a post has no limit."""
    return Page("\n\n".join(paginate(blocks, TerminalDialect())))


def read_blocks(text: str) -> Iterator[Block]:
    """Yield the blocks of a page's text. An empty line comes as a paragraph without spans."""
    for line in text.split("\n"):
        yield _BLOCK.validate_json(line) if line else Paragraph(())


def _to_json(block: Block) -> str:
    return _BLOCK.dump_json(block, exclude_defaults=True).decode()


class _Colours(HighlightTheme):
    STYLES = HighlightTheme.STYLES | {
        Token.Error: "",  # a fragment of a file is seldom valid
        Token.Name: "",
        Token.Name.Function: "$text-warning",
        Token.Generic.Heading: "bold",
        Token.Generic.Inserted: "$text-success",
        Token.Generic.PostDeleted: "$text-error",
    }


def plain(text: str, style: str = "") -> Content:
    """Return text in one style, with no character that could control the terminal."""
    return Content(strip_controls(text)).stylize(style)


def code(block: Code) -> Content:
    """Return a block of code with its syntax highlighted."""
    # The lexer must leave tabs alone, or the colours would land beside their words.
    language = block.language or "text"
    return highlight(strip_controls(block.text), language=language, theme=_Colours, tab_size=0)


def prose(lines: Iterable[Paragraph], width: int) -> Content:
    """Return styled lines, wrapped so that a list item or a quote keeps its indent on every row."""
    return Content("\n").join(row for line in lines for row in _rows(line, width))


def _rows(line: Paragraph, width: int) -> Iterator[Content]:
    quote = plain("▏ " if line.quote else "", "$text-muted")
    indent = "   " * min(line.depth - bool(line.marker), MAX_INDENT)
    marker = f"{line.marker:>2} " if line.marker else ""
    text = Content("").join(map(_styled, line.spans)).expand_tabs(4)
    if line.heading:
        text = text.stylize_before("bold $text-primary")
    room = max(width - len(quote) - len(indent + marker), _MIN_WIDTH)
    for number, row in enumerate(text.wrap(room)):
        yield quote + Content(indent + (" " * len(marker) if number else marker)) + row


def _styled(span: Span) -> Content:
    text = plain(span.text, "$text-accent" if span.code else "")
    if span.href:
        link = text.stylize(Style(underline=True, link=strip_controls(span.href)))
        # Not every terminal can follow a link, so the address stays there to be copied.
        return link + plain(f" ({span.href})", "$text-muted") if span.titled else link
    marks = {"bold": span.bold, "italic": span.italic, "strike": span.strike}
    return text.stylize(" ".join(name for name, on in marks.items() if on))
