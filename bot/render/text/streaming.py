"""Where long markdown can be cut, and what must be reopened for the rest to parse on its own.

Long markdown in sections that parse on their own, so that a stream is read only once.

A cut depends only on a window of the text before it is made, and so never on how the text came.

The pages of what a model says, kept from frame to frame so that only new text costs time.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from markdown_it.token import Token

from bot.render.page import Page
from bot.render.text.blocks import Block, Code, Dialect, Paragraph
from bot.render.text.markdown import language_of, parse_markdown, parse_outline
from bot.render.text.paging import LastPage, add_blocks

FIRST_WINDOW = 2048
LONGEST_BLOCK = 16_384  # several pages; emphasis that spans a cut within one shows as its marks
IN_PARAGRAPH = "&#32;"  # shows as a space, and keeps what follows from starting another block

_LINE_END = re.compile(r"\r\n?|\n")
_WORD_START = re.compile(r"(?<=\s)\S")
_LETTER = re.compile(r"[^\W_]")
_MARGIN = re.compile(r"(?:[ \t>]|(?:[-+*]|[0-9]{1,9}[.)])(?=[ \t]))*")
"""A line's indentation, with the marks of its quotes and list items."""


@dataclass(frozen=True)
class Cut:
    start: int = 0
    items: str = ""
    """Markdown that reopens the list items which the cut went through, with no text in them."""
    block: str = ""
    """Markdown that reopens the paragraph, code or table which it went through."""
    continues: bool = False
    """Whether the next lines of that block follow it."""
    number: int | None = None
    """If a later item of a list follows it, the least number which that may have."""

    @property
    def lead(self) -> str:
        return self.items + self.block


def find_cut(source: str) -> Cut | None:
    """At the last block or list item, or else within a block that is huge."""
    starts = [0, *(end.end() for end in _LINE_END.finditer(source))]
    is_known = len(source) - starts[-1] >= LONGEST_BLOCK // 2  # a line just begun may be anything
    known = source if is_known else source[: starts.pop()]
    tokens = parse_outline(known)
    if cut := _between_blocks(tokens, starts):
        return cut
    if len(source) < LONGEST_BLOCK:
        return None
    cut = _within_block(tokens, known, starts)
    return cut if cut and len(cut.lead) < FIRST_WINDOW // 2 < cut.start // 2 else None


def _between_blocks(tokens: Sequence[Token], starts: Sequence[int]) -> Cut | None:
    opened = [
        (index, token.map[0])
        for index, token in enumerate(tokens)
        if token.map and (token.level == 0 or (token.level, token.type) == (1, "list_item_open"))
    ]
    if not opened or opened[-1][1] == opened[0][1]:
        return None
    index, line = opened[-1]
    is_later_item = tokens[index].level == 1 and tokens[index - 1].nesting < 0
    return Cut(starts[line], number=0 if is_later_item else None)


def _within_block(tokens: Sequence[Token], source: str, starts: Sequence[int]) -> Cut | None:
    """At the last line, or in it, however many quotes and list items enclose it."""
    last = len(starts) - 1
    enclosing = [
        (token, token.map[0])
        for token in tokens
        if token.map and token.map[0] <= last < token.map[1] and token.type != "inline"
    ]
    if not enclosing:
        return None
    cut = _within_innermost(*enclosing[-1], source, starts)
    item_starts = {starts[line] for token, line in enclosing if token.type == "list_item_open"}
    # An empty heading holds an item open, and no later line can become part of it.
    items = (f"{_margin(source, start)}#\n" for start in sorted(item_starts) if start < cut.start)
    return replace(cut, items="".join(items))


def _within_innermost(block: Token, first: int, source: str, starts: Sequence[int]) -> Cut:
    last = len(starts) - 1
    margin = re.sub(r"[^\s>]", " ", _margin(source, starts[first]))
    in_line = starts[last] < len(source) // 2
    match block.type:
        case "fence" if last > first:
            fence = f"{margin}{block.markup} {language_of(block.info)}\n"
            if in_line and (letter := _LETTER.search(source, max(starts[last], len(source) - 200))):
                return Cut(letter.start(), block=fence + margin)
            return Cut(starts[last], block=fence, continues=True)
        case "paragraph_open" if in_line:
            return Cut(_between_words(source, starts[last]), block=margin + IN_PARAGRAPH)
        case "paragraph_open" if last > first:
            return Cut(starts[last], block=f"{margin}{IN_PARAGRAPH}\n", continues=True)
        case "table" if last > first + 1:
            heading = source[starts[first] + len(margin) : starts[first + 2]]
            return Cut(starts[last], block=margin + heading)
        case "table":
            return Cut(starts[first])
    return Cut(starts[last], continues=block.type == "code_block" and last > first)


def _margin(source: str, line_start: int) -> str:
    return found[0] if (found := _MARGIN.match(source, line_start)) else ""


def _between_words(source: str, line: int) -> int:
    """A late place in the last line, outside code, emphasis and links if there is one."""
    near_end = max(line + 1, len(source) - 1000)
    places = [word.start() for word in islice(_WORD_START.finditer(source, near_end), 100)]
    places = places or [letter.start() for letter in _LETTER.finditer(source, near_end)][:100]

    def is_outside(place: int) -> bool:
        ticks, stars, bold, opened, closed = (
            source.count(mark, line, place) for mark in ("`", "*", "**", "[", "]")
        )
        return not (ticks % 2 or stars % 2 or bold % 2 or opened > closed)

    return next(filter(is_outside, places), places[0] if places else near_end)


class Sections:
    """Reads one text, which may have grown at each call."""

    def __init__(self) -> None:
        self._last = Cut()
        self._window = FIRST_WINDOW

    def settle(self, text: str) -> Iterator[Block]:
        """The blocks, not yet yielded, that no further text can change."""
        while len(text) - self._last.start > self._window:
            last = self._last
            source = last.lead + text[last.start : last.start + self._window]
            cut = find_cut(source)
            if cut is None or cut.start <= len(last.lead):
                self._window *= 2
                continue
            blocks = _parse(last, source[: cut.start])
            yield from blocks
            number = None if cut.number is None else _next_number(blocks)
            start = last.start + cut.start - len(last.lead)
            self._last, self._window = replace(cut, start=start, number=number), FIRST_WINDOW

    def rest(self, text: str) -> list[Block]:
        return _parse(self._last, self._last.lead + text[self._last.start :])


def _parse(after: Cut, source: str) -> list[Block]:
    """The blocks of a section, without what its lead adds to them."""
    blocks = parse_markdown(source, after.number)
    reopened = len(parse_markdown(after.items, None)) if after.items else 0
    blocks[:reopened] = [each for each in blocks[:reopened] if isinstance(each, Code) or each.spans]
    match blocks[:1]:
        case [Paragraph(spans=(span, *others)) as first] if IN_PARAGRAPH in after.block:
            spans = (replace(span, text=span.text.lstrip(" \n")), *others)
            blocks[0] = replace(first, spans=spans, continues=after.continues)
        case [Code() as code] if IN_PARAGRAPH not in after.block:
            blocks[0] = replace(code, continues=after.continues)
    return blocks


def _next_number(blocks: Sequence[Block]) -> int:
    markers = [b.marker for b in blocks if isinstance(b, Paragraph) and b.depth == 1 and b.marker]
    return int(markers[-1][:-1]) + 1 if markers and markers[-1].endswith(".") else 0


class Flow:
    """Its pages depend only on the texts that it is given, never on those given before."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._replies: list[_Reply] = []

    def pages(self, texts: Sequence[str]) -> tuple[list[Page], LastPage]:
        """The pages that are full, and the one to which more may be added."""
        full: list[Page] = []
        last = LastPage()
        del self._replies[len(texts) :]
        for index, text in enumerate(texts):
            if index == len(self._replies) or not self._replies[index].leads_to(text, last):
                self._replies[index : index + 1] = [_Reply(last, self.dialect)]
            reply = self._replies[index]
            reply.grow(text)
            full += reply.settled
            full += reply.unsettled
            last = reply.last
        return full, last


class _Reply:
    def __init__(self, before: LastPage, dialect: Dialect) -> None:
        self.settled: list[Page] = []
        self.unsettled: list[Page] = []
        self.last = self._before = self._last_settled = before
        self._dialect = dialect
        self._sections = Sections()
        self._text = ""

    def leads_to(self, text: str, before: LastPage) -> bool:
        return before == self._before and (text is self._text or text.startswith(self._text))

    def grow(self, text: str) -> None:
        if len(text) > len(self._text):
            blocks = self._sections.settle(text)
            full, self._last_settled = add_blocks(self._last_settled, blocks, self._dialect)
            self.settled += map(Page, full)
            blocks_left = self._sections.rest(text)
            full, self.last = add_blocks(self._last_settled, blocks_left, self._dialect)
            self.unsettled = [*map(Page, full)]
        self._text = text
