"""Long markdown in sections that parse on their own, so that a stream is read only once.

A cut depends only on a window of the text before it is made, and so never on how the text came.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from markdown_it.token import Token

from bot.render.blocks import Block, Code, Paragraph
from bot.render.markdown import language_of, parse_markdown, parse_outline

_FIRST_WINDOW = 2048
_LONGEST_BLOCK = 16_384  # several pages; emphasis that spans a cut within one shows as its marks
_LINE_END = re.compile(r"\r\n?|\n")
_WORD_START = re.compile(r"(?<=\s)\S")
_LETTER = re.compile(r"[^\W_]")
_IN_PARAGRAPH = "&#32;"  # shows as a space, and keeps what follows from starting another block


@dataclass(frozen=True)
class Section:
    start: int = 0
    lead: str = ""
    """Markdown that reopens the block which the cut went through."""
    continues: bool = False
    """Whether it starts with the next lines of that block."""
    number: int | None = None
    """If it starts at a later item of a list, the least number which that may have."""


class Sections:
    """Reads one text, which may have grown at each call."""

    def __init__(self) -> None:
        self._open = Section()
        self._window = _FIRST_WINDOW

    def settle(self, text: str) -> Iterator[Block]:
        """The blocks, not yet yielded, that no further text can change."""
        while len(text) - self._open.start > self._window:
            section = self._open
            source = section.lead + text[section.start : section.start + self._window]
            if (cut := _find_cut(source)) is None:
                self._window *= 2
                continue
            blocks = _parse(section, source[: cut.start])
            yield from blocks
            number = None if cut.number is None else _next_number(blocks)
            start = section.start + cut.start - len(section.lead)
            self._open, self._window = replace(cut, start=start, number=number), _FIRST_WINDOW

    def rest(self, text: str) -> list[Block]:
        return _parse(self._open, self._open.lead + text[self._open.start :])


def _parse(section: Section, source: str) -> list[Block]:
    blocks = parse_markdown(source, section.number)
    match blocks[:1]:
        case [Paragraph(spans=(span, *others)) as first] if section.lead == _IN_PARAGRAPH:
            spans = (replace(span, text=span.text.lstrip(" ")), *others)
            blocks[0] = replace(first, spans=spans, continues=section.continues)
        case [Code() as code] if section.lead != _IN_PARAGRAPH:
            blocks[0] = replace(code, continues=section.continues)
    return blocks


def _next_number(blocks: Sequence[Block]) -> int:
    markers = [b.marker for b in blocks if isinstance(b, Paragraph) and b.depth == 1 and b.marker]
    return int(markers[-1][:-1]) + 1 if markers and markers[-1].endswith(".") else 0


def _find_cut(source: str) -> Section | None:
    """The next section: at the last block or list item, or else within a block that is huge."""
    starts = [0, *(end.end() for end in _LINE_END.finditer(source))]
    is_known = len(source) - starts[-1] >= _LONGEST_BLOCK // 2  # a line just begun may be anything
    known = source if is_known else source[: starts.pop()]
    tokens = parse_outline(known)
    opened = [(token, token.map[0]) for token in tokens if token.map and _may_start(token)]
    for token, line in reversed(opened):
        if line > opened[0][1]:
            is_later_item = token.level == 1 and (tokens[tokens.index(token) - 1].nesting < 0)
            return Section(starts[line], number=0 if is_later_item else None)
    if len(source) < _LONGEST_BLOCK or not tokens:
        return None
    cut = _cut_within(tokens[0], known, starts)
    return cut if cut and len(cut.lead) < _FIRST_WINDOW // 2 < cut.start // 2 else None


def _may_start(token: Token) -> bool:
    return token.level == 0 or (token.level == 1 and token.type == "list_item_open")


def _cut_within(block: Token, source: str, starts: Sequence[int]) -> Section | None:
    if not block.map or block.map[1] < len(starts):
        return None
    first, last = block.map[0], len(starts) - 1
    middle = len(source) // 2
    between_lines = last > first and starts[last] >= middle
    match block.type:
        case "fence" if last > first:
            indent = " " * (source.index(block.markup, starts[first]) - starts[first])
            lead = f"{indent}{block.markup} {language_of(block.info)}\n"
            if between_lines:
                return Section(starts[last], lead, continues=True)
            letter = _LETTER.search(source, max(starts[last], len(source) - 200))
            return Section(letter.start(), lead) if letter else None
        case "paragraph_open" if between_lines:
            return Section(starts[last], _IN_PARAGRAPH, continues=True)
        case "paragraph_open":
            return Section(_between_words(source, starts[last]), _IN_PARAGRAPH)
        case "table" if between_lines and last > first + 2:
            return Section(starts[last], source[starts[first] : starts[first + 2]])
    return None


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
