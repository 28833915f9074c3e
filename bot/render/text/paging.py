"""Writes blocks in a dialect, as the texts of as many posts as they need."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain

from bot.render.text.blocks import (
    Block,
    Code,
    Dialect,
    Paragraph,
    Span,
    cluster_start,
    replace_unsendable,
    spell_out_links,
)

_NEWLINE = re.compile(r"\r\n?|\n")


@dataclass(frozen=True)
class LastPage:
    """The page that is still being filled, and the only one that further blocks can change."""

    text: str = ""
    lines: tuple[str, ...] = ()
    """Its lines, if it holds only the end of a long block, so that the block can be continued."""


def paginate(blocks: Iterable[Block], dialect: Dialect, after: LastPage | None = None) -> list[str]:
    """Return the text of each page, starting with the content of `after`.

    Each page is within the dialect's limit, and its markup is complete in itself.
    """
    full, last = add_blocks(after or LastPage(), blocks, dialect)
    return [*full, last.text] if last.text else full


def add_blocks(
    last: LastPage, blocks: Iterable[Block], dialect: Dialect
) -> tuple[list[str], LastPage]:
    """Add blocks after the last page, and return the pages that are full and the new last one.

    A block that does not fit after the one before starts a new page, even if it must be split
    anyway. A block that grows while it streams thus moves once, and never back.
    """
    full: list[str] = []
    for block in blocks:
        earlier_lines = last.lines if block.continues else ()
        if isinstance(block, Code):
            parts = _code_pages(block, earlier_lines, dialect)
        else:
            parts = _prose_pages(block, earlier_lines, dialect)
        if not parts:
            last = LastPage(last.text)
            continue
        if last.text and not earlier_lines:
            gap = "\n" if isinstance(block, Paragraph) and block.tight else "\n\n"
            joined = last.text + gap + parts[0].text
            if len(parts) == 1 and dialect.size(joined) <= dialect.limit:
                last = LastPage(joined)
                continue
            full.append(last.text)
        full += (part.text for part in parts[:-1])
        last = parts[-1]
    return full, last


def _code_pages(block: Code, earlier_lines: tuple[str, ...], dialect: Dialect) -> list[LastPage]:
    """Split a code block into parts of at most a page, each with fences of its own."""
    if not block.text.strip() and not earlier_lines:
        return []

    def fenced(text: str) -> str:
        return dialect.code(Code(text, block.language))

    fences = dialect.size(fenced(""))
    limit = dialect.limit - fences

    def size(text: str) -> int:
        return dialect.size(fenced(text)) - fences

    def wrap(line: str) -> Iterator[str]:
        cuts = _fitting_ranges(line, limit, lambda start, end: size(line[start:end]))
        return (line[start:end] for start, end in cuts)

    lines = (piece for line in replace_unsendable(block.text).split("\n") for piece in wrap(line))
    parts = _pack(chain(earlier_lines, lines), limit, size)
    return [LastPage(fenced("\n".join(part)), part) for part in parts]


def _prose_pages(
    block: Paragraph, earlier_lines: tuple[str, ...], dialect: Dialect
) -> list[LastPage]:
    """Split a paragraph into parts of at most a page."""
    lines: list[str] = []
    for spans in _lines(spell_out_links(map(_sendable_span, block.spans))):
        lines += _wrap(replace(block, spans=spans, marker="" if lines else block.marker), dialect)
    parts = _pack(chain(earlier_lines, lines), dialect.limit, dialect.size)
    pages = (LastPage("\n".join(part).strip("\n"), part) for part in parts)
    return [page for page in pages if page.text.strip()]


def _sendable_span(span: Span) -> Span:
    text, href = replace_unsendable(span.text), span.href and replace_unsendable(span.href)
    return span if (text, href) == (span.text, span.href) else replace(span, text=text, href=href)


def _lines(spans: Iterable[Span]) -> Iterator[tuple[Span, ...]]:
    line: list[Span] = []
    for span in spans:
        for number, text in enumerate(_NEWLINE.split(span.text)):
            if number:
                yield tuple(line)
                line = []
            if text:
                line.append(span if text == span.text else replace(span, text=text))
    yield tuple(line)


def _wrap(line: Paragraph, dialect: Dialect) -> list[str]:
    """Write a line in pieces of at most a page. It is cut before markup is added, never after."""
    if dialect.size(whole := dialect.prose(line).rstrip()) <= dialect.limit:
        return [whole]

    def overflows(address: Span) -> bool:
        return dialect.size(dialect.prose(replace(line, spans=(address,)))) > dialect.limit

    # Part of an address would lead somewhere else, so one that must be cut is not a link.
    spans = [Span(s.text, code=True) if s.href and overflows(s) else s for s in line.spans]
    offsets = [0, *accumulate(len(span.text) for span in spans)]

    def write(start: int, end: int) -> str:
        piece = []
        for index in range(bisect_right(offsets, start) - 1, bisect_left(offsets, end)):
            span, offset = spans[index], offsets[index]
            if start <= offset and (span.href or offsets[index + 1] <= end):
                piece.append(span)
            elif not span.href:
                piece.append(replace(span, text=span.text[max(start - offset, 0) : end - offset]))
        marker = "" if start else line.marker
        return dialect.prose(replace(line, spans=tuple(piece), marker=marker)).rstrip()

    text = "".join(span.text for span in spans)
    cuts = _fitting_ranges(text, dialect.limit, lambda start, end: dialect.size(write(start, end)))
    return [write(start, end) for start, end in cuts]


def _fitting_ranges(
    text: str, limit: int, size: Callable[[int, int], int]
) -> Iterator[tuple[int, int]]:
    """Yield ranges of the text that fit once written, each ending after a word if it can.

    No range longer than `limit` is ever measured, which keeps the time linear.
    """
    start = 0
    while len(text) - start > limit or size(start, len(text)) > limit:
        end, too_far = start + 1, min(start + limit, len(text)) + 1
        while too_far - end > 1:
            middle = (end + too_far) // 2
            end, too_far = (middle, too_far) if size(start, middle) <= limit else (end, middle)
        after_word = max(text.rfind(space, start, end) for space in " \t") + 1
        if text[start:after_word].strip() and size(start, after_word) <= limit:
            end = after_word
        elif size(start, whole := cluster_start(text, start, end)) <= limit:
            end = whole
        yield start, end
        start = end
    yield start, len(text)


def _pack(
    lines: Iterable[str], limit: int, size: Callable[[str], int]
) -> Iterator[tuple[str, ...]]:
    """Yield the lines in groups that each fit within `limit`."""
    part: list[str] = []
    used = 0
    for line in lines:
        needed = size(line)
        while part and used + needed > limit:
            end = _natural_end(part) if line else len(part)
            yield tuple(part[:end])
            part = part[end:]
            used = sum(size(kept) + len("\n") for kept in part)
        part.append(line)
        used += needed + len("\n")
    yield tuple(part)


def _natural_end(lines: Sequence[str]) -> int:
    """Return how many lines to keep on a full page.

    The page ends after an empty line in its last third if there is one, so that a function stays
    whole.
    """
    ends = range(len(lines), len(lines) * 2 // 3, -1)
    return next((end for end in ends if not lines[end - 1].strip()), len(lines))
