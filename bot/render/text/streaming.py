"""Pages a model's text while it streams, so that each frame costs only as much as the new text.

The text is cut into sections that parse on their own, and a finished section is never read again.
Where a cut falls depends only on a window of the text, and never on how the text arrived.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING

from bot.render.page import Page
from bot.render.text.blocks import Block, Code, Dialect, Paragraph
from bot.render.text.markdown import language_of, parse_markdown, parse_outline
from bot.render.text.paging import LastPage, add_blocks

if TYPE_CHECKING:
    from markdown_it.token import Token

FIRST_WINDOW = 2048  # characters; the window doubles until it holds a place to cut
MAX_BLOCK = 16_384
"""The size, several pages, from which a cut may fall inside a block.

Emphasis that spans such a cut shows as its marks.
"""

_IN_PARAGRAPH = "&#32;"  # shows as a space, and keeps what follows from starting another block
_LINE_END = re.compile(r"\r\n?|\n")
_WORD_START = re.compile(r"(?<=\s)\S")
_LETTER = re.compile(r"[^\W_]")
_MARGIN = re.compile(r"(?:[ \t>]|(?:[-+*]|[0-9]{1,9}[.)])(?=[ \t]))*")
"""Matches a line's indentation, with the marks of its quotes and list items."""


class PageCache:
    """Keeps the pages of a run's replies from one frame to the next.

    The pages depend only on the texts of the latest call, never on those given before.
    """

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._replies: list[_ReplyPages] = []

    def pages(self, texts: Sequence[str]) -> tuple[list[Page], LastPage]:
        """Return the pages that are full, and the one to which more may be added."""
        full: list[Page] = []
        last = LastPage()
        del self._replies[len(texts) :]
        for index, text in enumerate(texts):
            if index == len(self._replies) or not self._replies[index].can_grow_into(text, last):
                self._replies[index : index + 1] = [_ReplyPages(last, self.dialect)]
            reply = self._replies[index]
            reply.grow(text)
            full += reply.final_pages
            full += reply.open_pages
            last = reply.last
        return full, last


class _ReplyPages:
    """The pages of one growing reply. Further text can change only the open ones and the last."""

    def __init__(self, before: LastPage, dialect: Dialect) -> None:
        self.final_pages: list[Page] = []
        self.open_pages: list[Page] = []
        self.last = self._before = self._last_final = before
        self._dialect = dialect
        self._parser = IncrementalParser()
        self._text = ""

    def can_grow_into(self, text: str, before: LastPage) -> bool:
        """Return whether `text` extends this reply, and starts on the same page as it did."""
        return before == self._before and (text is self._text or text.startswith(self._text))

    def grow(self, text: str) -> None:
        if len(text) > len(self._text):
            blocks = self._parser.new_final_blocks(text)
            full, self._last_final = add_blocks(self._last_final, blocks, self._dialect)
            self.final_pages += map(Page, full)
            blocks_left = self._parser.open_blocks(text)
            full, self.last = add_blocks(self._last_final, blocks_left, self._dialect)
            self.open_pages = [*map(Page, full)]
        self._text = text


class IncrementalParser:
    """Parses one Markdown text, which may have grown at each call."""

    def __init__(self) -> None:
        self._last = _Cut()
        self._window = FIRST_WINDOW

    def new_final_blocks(self, text: str) -> Iterator[Block]:
        """Yield the blocks that no further text can change, each only once."""
        while len(text) - self._last.start > self._window:
            last = self._last
            source = last.prefix + text[last.start : last.start + self._window]
            cut = _find_cut(source)
            if cut is None or cut.start <= len(last.prefix):
                self._window *= 2
                continue
            blocks = _parse_section(last, source[: cut.start])
            yield from blocks
            number = None if cut.number is None else _next_number(blocks)
            start = last.start + cut.start - len(last.prefix)
            self._last, self._window = replace(cut, start=start, number=number), FIRST_WINDOW

    def open_blocks(self, text: str) -> list[Block]:
        """Return the blocks after the last cut, which further text may change."""
        return _parse_section(self._last, self._last.prefix + text[self._last.start :])


@dataclass(frozen=True)
class _Cut:
    """Where a section starts, and what must be reopened for it to parse on its own."""

    start: int = 0
    items: str = ""
    """Markdown that reopens the list items which the cut went through, with no text in them."""
    block: str = ""
    """Markdown that reopens the paragraph, code or table which the cut went through."""
    continues: bool = False
    """Whether the section starts with the next lines of that block."""
    number: int | None = None
    """If the section starts with a later item of a list, the least number for that item."""

    @property
    def prefix(self) -> str:
        return self.items + self.block


def _parse_section(after: _Cut, source: str) -> list[Block]:
    """Return the blocks of a section, without what the cut's prefix adds to them."""
    blocks = parse_markdown(source, after.number)
    reopened = len(parse_markdown(after.items, None)) if after.items else 0
    blocks[:reopened] = [each for each in blocks[:reopened] if isinstance(each, Code) or each.spans]
    match blocks[:1]:
        case [Paragraph(spans=(span, *others)) as first] if _IN_PARAGRAPH in after.block:
            spans = (replace(span, text=span.text.lstrip(" \n")), *others)
            blocks[0] = replace(first, spans=spans, continues=after.continues)
        case [Code() as code] if _IN_PARAGRAPH not in after.block:
            blocks[0] = replace(code, continues=after.continues)
    return blocks


def _next_number(blocks: Sequence[Block]) -> int:
    markers = [b.marker for b in blocks if isinstance(b, Paragraph) and b.depth == 1 and b.marker]
    return int(markers[-1][:-1]) + 1 if markers and markers[-1].endswith(".") else 0


def _find_cut(source: str) -> _Cut | None:
    """Return a cut before the last block or list item, or else within a huge block, or None."""
    starts = [0, *(end.end() for end in _LINE_END.finditer(source))]
    is_known = len(source) - starts[-1] >= MAX_BLOCK // 2  # a line just begun may be anything
    known = source if is_known else source[: starts.pop()]
    tokens = parse_outline(known)
    if cut := _cut_between_blocks(tokens, starts):
        return cut
    if len(source) < MAX_BLOCK:
        return None
    cut = _cut_within_block(tokens, known, starts)
    return cut if cut and len(cut.prefix) < FIRST_WINDOW // 2 < cut.start // 2 else None


def _cut_between_blocks(tokens: Sequence[Token], starts: Sequence[int]) -> _Cut | None:
    opened = [
        (index, token.map[0])
        for index, token in enumerate(tokens)
        if token.map and (token.level == 0 or (token.level, token.type) == (1, "list_item_open"))
    ]
    if not opened or opened[-1][1] == opened[0][1]:
        return None
    index, line = opened[-1]
    is_later_item = tokens[index].level == 1 and tokens[index - 1].nesting < 0
    return _Cut(starts[line], number=0 if is_later_item else None)


def _cut_within_block(tokens: Sequence[Token], source: str, starts: Sequence[int]) -> _Cut | None:
    """Return a cut before or in the last line, however many quotes and list items enclose it."""
    last = len(starts) - 1
    enclosing = [
        (token, token.map[0])
        for token in tokens
        if token.map and token.map[0] <= last < token.map[1] and token.type != "inline"
    ]
    if not enclosing:
        return None
    cut = _cut_within_innermost(*enclosing[-1], source, starts)
    item_starts = {starts[line] for token, line in enclosing if token.type == "list_item_open"}
    # An empty heading holds an item open, and no later line can become part of it.
    items = (f"{_margin(source, start)}#\n" for start in sorted(item_starts) if start < cut.start)
    return replace(cut, items="".join(items))


def _cut_within_innermost(block: Token, first: int, source: str, starts: Sequence[int]) -> _Cut:
    last = len(starts) - 1
    margin = re.sub(r"[^\s>]", " ", _margin(source, starts[first]))
    in_line = starts[last] < len(source) // 2
    match block.type:
        case "fence" if last > first:
            fence = f"{margin}{block.markup} {language_of(block.info)}\n"
            if in_line and (letter := _LETTER.search(source, max(starts[last], len(source) - 200))):
                return _Cut(letter.start(), block=fence + margin)
            return _Cut(starts[last], block=fence, continues=True)
        case "paragraph_open" if in_line:
            return _Cut(_word_boundary(source, starts[last]), block=margin + _IN_PARAGRAPH)
        case "paragraph_open" if last > first:
            return _Cut(starts[last], block=f"{margin}{_IN_PARAGRAPH}\n", continues=True)
        case "table" if last > first + 1:
            heading = source[starts[first] + len(margin) : starts[first + 2]]
            return _Cut(starts[last], block=margin + heading)
        case "table":
            return _Cut(starts[first])
    return _Cut(starts[last], continues=block.type == "code_block" and last > first)


def _margin(source: str, line_start: int) -> str:
    return found[0] if (found := _MARGIN.match(source, line_start)) else ""


def _word_boundary(source: str, line: int) -> int:
    """Return a late position in the last line, outside code, emphasis and links if possible."""
    near_end = max(line + 1, len(source) - 1000)
    positions = [word.start() for word in islice(_WORD_START.finditer(source, near_end), 100)]
    positions = positions or [letter.start() for letter in _LETTER.finditer(source, near_end)][:100]

    def is_outside(position: int) -> bool:
        ticks, stars, bold, opened, closed = (
            source.count(mark, line, position) for mark in ("`", "*", "**", "[", "]")
        )
        return not (ticks % 2 or stars % 2 or bold % 2 or opened > closed)

    return next(filter(is_outside, positions), positions[0] if positions else near_end)
