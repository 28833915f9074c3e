"""The terminal's markup: a line of JSON for each line of prose and each block of code.

Both ends are ours, so nothing has to be escaped, and no text can pass for a style or a link.
"""

from collections.abc import Iterable, Iterator

from pydantic import TypeAdapter

from bot.render.page import Page
from bot.render.text.blocks import Block, Code, Paragraph, Span
from bot.render.text.characters import presentable
from bot.render.text.dialect import spell_out
from bot.render.text.paging import paginate

_BLOCK: TypeAdapter[Block] = TypeAdapter(Block)


class TerminalDialect:
    limit = 16_000
    """A post is drawn anew at each edit, which this keeps quick."""

    def size(self, text: str) -> int:
        return len(text)

    def escape(self, plain_text: str) -> str:
        return self.prose(Paragraph(spell_out([Span(presentable(plain_text))])))

    def prose(self, line: Paragraph) -> str:
        return _written(line) if line.spans or line.marker else ""

    def code(self, block: Code) -> str:
        return _written(block)


def as_page(blocks: Iterable[Block]) -> Page:
    """For the posts that the terminal makes itself, which are never edited and so have no limit."""
    return Page("\n\n".join(paginate(blocks, TerminalDialect())))


def read(text: str) -> Iterator[Block]:
    """A page's blocks. An empty line comes as a paragraph without spans."""
    for line in text.split("\n"):
        yield _BLOCK.validate_json(line) if line else Paragraph(())


def _written(block: Block) -> str:
    return _BLOCK.dump_json(block, exclude_defaults=True).decode()
