"""Formatted text that belongs to no platform: what parsing yields and paging takes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Link:
    """A link that shows its title in place of its address.

    The address must be one that forkbot chose. The title may be anyone's text, and stays text.
    """

    title: str
    address: str


Text = str | tuple[str | Link, ...]
"""One of forkbot's own messages. No string can pass for a titled link, whoever wrote it."""


def parts_of(text: Text) -> tuple[str | Link, ...]:
    return (text,) if isinstance(text, str) else text


def masked(text: Text, mask: Callable[[str], str]) -> tuple[str | Link, ...]:
    return tuple(
        mask(part) if isinstance(part, str) else Link(mask(part.title), mask(part.address))
        for part in parts_of(text)
    )


@dataclass(frozen=True)
class Span:
    """Literal text in one style. Nothing in it is markup."""

    text: str
    code: bool = False
    bold: bool = False
    italic: bool = False
    strike: bool = False
    href: str | None = None
    titled: bool = False
    """Whether it is a `Link`, whose text hides its `href`. A model's links never are."""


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
