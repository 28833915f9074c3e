"""Long markdown in sections that parse on their own, so that a stream is read only once.

A cut depends only on a window of the text before it is made, and so never on how the text came.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bot.render.text import cuts
from bot.render.text.blocks import Block, Code, Paragraph
from bot.render.text.cuts import IN_PARAGRAPH, Cut
from bot.render.text.markdown import parse_markdown


class Sections:
    """Reads one text, which may have grown at each call."""

    def __init__(self) -> None:
        self._last = Cut()
        self._window = cuts.FIRST_WINDOW

    def settle(self, text: str) -> Iterator[Block]:
        """The blocks, not yet yielded, that no further text can change."""
        while len(text) - self._last.start > self._window:
            last = self._last
            source = last.lead + text[last.start : last.start + self._window]
            cut = cuts.find_cut(source)
            if cut is None or cut.start <= len(last.lead):
                self._window *= 2
                continue
            blocks = _parse(last, source[: cut.start])
            yield from blocks
            number = None if cut.number is None else _next_number(blocks)
            start = last.start + cut.start - len(last.lead)
            self._last, self._window = replace(cut, start=start, number=number), cuts.FIRST_WINDOW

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
