"""Where long markdown can be cut, and what must be reopened for the rest to parse on its own."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from markdown_it.token import Token

from bot.render.text.commonmark import parse_outline
from bot.render.text.markdown import language_of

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
