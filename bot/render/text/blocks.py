"""Formatted text that belongs to no platform: what parsing yields and paging takes."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Span:
    """Literal text in one style. Nothing in it is markup."""

    text: str
    code: bool = False
    bold: bool = False
    italic: bool = False
    strike: bool = False
    href: str | None = None


@dataclass(frozen=True)
class Paragraph:
    """Prose, a heading or a list item. Its spans may hold newlines."""

    spans: tuple[Span, ...]
    heading: int = 0
    """The level, from 1. Body text has 0."""
    quote: bool = False
    depth: int = 0
    """How many lists enclose it."""
    marker: str = ""
    """`BULLET`, or a number such as "2.", if it starts a list item."""
    tight: bool = False
    """Whether it follows the block before it without an empty line."""
    continues: bool = False
    """Whether it is the next lines of the block before it."""


@dataclass(frozen=True)
class Code:
    text: str
    language: str = ""
    continues: bool = False


Block = Paragraph | Code

BULLET = "•"


def as_line(blocks: Iterable[Block]) -> str:
    """Only the words."""
    texts = (
        block.text if isinstance(block, Code) else "".join(span.text for span in block.spans)
        for block in blocks
    )
    return " ".join(word for text in texts for word in text.split())
