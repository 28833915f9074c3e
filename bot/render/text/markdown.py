"""Parses a model's Markdown, or plain text, into blocks. Whatever was written stays visible."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING
from unicodedata import combining, east_asian_width

from bot.render.text.blocks import (
    BULLET,
    URL_SCHEME,
    Block,
    Code,
    Link,
    MessageText,
    Paragraph,
    Span,
    link_bare_urls,
    merge_spans,
    parts_of,
    spell_out_links,
)

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_MAX_PADDED_WIDTH = 60
_CELL_BORDER = re.compile(r"(?<!\\)\|")
_LANGUAGE = re.compile(r"[\w+#.-]{1,20}(?!\S)")
_TICK_BOXES = {"[ ] ": "☐ ", "[x] ": "☑ ", "[X] ": "☑ "}
_BACKTICKED = re.compile(r"(?<!`)`([^`\n]+)`(?!`)")


def parse_markdown(text: str, first_number: int | None = None) -> list[Block]:
    """Parse CommonMark with tables and strikethrough. The text may stop anywhere, as a stream does.

    With `first_number`, the text starts at a later item of a list, which counts on from there.
    """
    return list(_blocks(_parser().parse(text), first_number))


def parse_plain(text: MessageText) -> list[Block]:
    """Parse text that is literal, except for `backtick` spans, bare addresses and `Link`s."""
    parts = parts_of(text.strip("\n") if isinstance(text, str) else text)
    if not any(isinstance(part, Link) or part.strip() for part in parts):
        return []
    return [Paragraph(tuple(span for part in parts for span in _plain_spans(part)))]


def parse_outline(text: str) -> list[Token]:
    """Return only the block tokens of a text, which is much quicker than a full parse."""
    tokens: list[Token] = []
    _parser().block.parse(re.sub(r"\r\n?", "\n", text), _parser(), {}, tokens)
    return tokens


def language_of(fence_info: str) -> str:
    """Return the language that follows an opening fence, or "" if there is none."""
    return match[0] if (match := _LANGUAGE.match(fence_info.strip())) else ""


def link_span(link: Link) -> Span:
    """Return a link as a span, with its title on one line."""
    return Span(" ".join(link.title.split()) or "Untitled", href=link.address, titled=True)


def _plain_spans(part: str | Link) -> Iterator[Span]:
    if isinstance(part, Link):
        yield link_span(part)
        return
    for index, piece in enumerate(_BACKTICKED.split(part)):
        yield from link_bare_urls(Span(piece, code=index % 2 == 1))


def _blocks(tokens: Sequence[Token], first_number: int | None) -> Iterator[Block]:
    """Flatten the tokens into blocks. Each paragraph records the lists and quotes around it."""
    numbers: list[int | None] = []  # each open list's least next number, or None for bullets
    quotes = heading = 0
    marker = ""
    tight = first_number is not None

    def paragraph(*spans: Span) -> Paragraph:
        nonlocal marker, tight
        block = Paragraph(spans, heading, quotes > 0, len(numbers), marker, tight and bool(marker))
        marker, tight = "", bool(numbers)
        return block

    for token in tokens:
        if marker and token.type not in ("paragraph_open", "heading_open", "inline"):
            yield paragraph()
        match token.type:
            case "bullet_list_open":
                numbers.append(None)
            case "ordered_list_open":
                numbers.append((first_number or 0) if token is tokens[0] else 0)
            case "bullet_list_close" | "ordered_list_close":
                numbers.pop()
                tight = bool(numbers)
            case "list_item_open" if (number := numbers[-1]) is not None:
                number = max(number, int(token.info))
                marker, numbers[-1] = f"{number}.", number + 1
            case "list_item_open":
                marker = BULLET
            case "blockquote_open" | "blockquote_close":
                quotes += token.nesting
            case "heading_open" | "heading_close":
                heading = int(token.tag[1]) if token.nesting > 0 else 0
            case "inline" if marker:
                yield paragraph(*_with_tick_box(_spans(token)))
            case "inline":
                yield paragraph(*_spans(token))
            case "hr":
                yield paragraph(Span("───"))
            case "table":
                yield Code(
                    _align_table(
                        token.content,
                    )
                )
            case "fence" | "code_block":
                language = language_of(token.info)
                if caption := token.info.strip().removeprefix(language).strip():
                    yield paragraph(Span(caption, code=True))
                yield Code(token.content.removesuffix("\n"), language)


def _spans(inline: Token) -> list[Span]:
    spans = merge_spans(_styled_spans(inline.children or [], Counter(), None))
    return [part for span in spans for part in link_bare_urls(span)]


def _with_tick_box(item: list[Span]) -> list[Span]:
    """Replace the `[ ]` or `[x]` of a task list with a symbol, since no platform draws them."""
    match item:
        case [Span(text, code=False, href=None) as first, *rest] if text[:4] in _TICK_BOXES:
            return [replace(first, text=_TICK_BOXES[text[:4]] + text[4:]), *rest]
    return item


def _styled_spans(
    tokens: Sequence[Token], inside: Counter[str], href: str | None
) -> Iterator[Span]:
    def span(text: str, *, code: bool = False) -> Span:
        return Span(text, code, inside["strong"] > 0, inside["em"] > 0, inside["s"] > 0, href)

    def title(link: Token) -> Span:
        return Span(f' "{link.attrs["title"]}"' if "title" in link.attrs else "")

    for index, token in enumerate(tokens):
        match token.type:
            case "link_open" if token.markup == "autolink" and not _leads_to_web(token):
                yield span("<")  # Such as `List<std::string>`.
            case "link_close" if token.markup == "autolink" and not href:
                yield span(">")
            case "link_open":
                link, href = token, str(token.attrs["href"]) or None
                if href and tokens[index + 1].type == "link_close":
                    yield span(href)
            case "link_close":
                href = None
                yield title(link)
            case "image":
                source = str(token.attrs["src"])
                label = list(_styled_spans(token.children or [], inside, source or None))
                yield from label or [replace(span(source), href=source or None)]
                yield title(token)
                if href:
                    yield from (Span(" "), span(href))
            case "softbreak" | "hardbreak":
                yield span("\n")
            case _ if token.nesting:
                inside[token.tag] += token.nesting
            case _:
                yield span(token.content, code=token.type == "code_inline")


def _leads_to_web(link: Token) -> bool:
    return URL_SCHEME.match(str(link.attrs["href"])) is not None


def _align_table(table: str) -> str:
    """Return a Markdown table as lines with aligned columns, for a code block.

    Neither Slack nor Discord has tables, but both have a font in which columns line up.
    """
    head, rules, *body = (_cells(line) for line in table.strip().split("\n"))
    rows = [[_cell_text(cell) for cell in row] for row in (head, *body)]
    widths = [1] * max(map(len, rows))
    for row in rows:
        for column, cell in enumerate(row):
            widths[column] = max(widths[column], min(_width(cell), _MAX_PADDED_WIDTH))
    rows.insert(1, ["-" * width for width in widths])
    rules += [""] * (len(widths) - len(rules))
    return "\n".join(" | ".join(map(_pad, row, widths, rules)).rstrip() for row in rows)


def _cells(row: str) -> list[str]:
    cells = _CELL_BORDER.split(row.strip().removeprefix("|"))
    if len(cells) > 1 and not cells[-1]:
        cells.pop()
    return [cell.strip().replace("\\|", "|") for cell in cells]


def _cell_text(cell: str) -> str:
    return "".join(span.text for span in spell_out_links(_spans(_parser().parseInline(cell)[0])))


def _pad(cell: str, width: int, rule: str) -> str:
    spare = max(width - _width(cell), 0)
    left = 0 if not rule.endswith(":") else spare // 2 if rule.startswith(":") else spare
    return " " * left + cell + " " * (spare - left)


def _width(text: str) -> int:
    return sum(2 if east_asian_width(c) in "WF" else 1 for c in text if not combining(c))


@cache
def _parser() -> MarkdownIt:
    from bot.render.text.markdown_parser import MarkdownParser  # a megabyte of idle memory

    return MarkdownParser()
