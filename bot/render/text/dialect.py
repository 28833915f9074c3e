"""What paging asks of a platform's markup, and the rules that all platforms share."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import Protocol
from urllib.parse import quote

from bot.render.text.blocks import Code, Paragraph, Span

ZERO_WIDTH_SPACE = "\u200b"
MAX_INDENT = 8
"""Deeper lists are indented no further, so that a line always has room for text."""

SCHEME = re.compile(r"(?ai:https?)://(?=.)")
_ADDRESS_CHARACTER = r"(?:[^\s<>|`\"\\*()\[\]“”‘’…—，。、；：！？（）]|\*(?!\*))"
ADDRESS = re.compile(
    # Brackets belong to an address only in pairs, and punctuation at its end to the sentence.
    rf"{SCHEME.pattern}(?:{_ADDRESS_CHARACTER}|[(\[]{_ADDRESS_CHARACTER}*+[)\]])+"
    r"(?<![.,;:!?'*_~])"
)
_UNSAFE_IN_ADDRESS = re.compile(r"[\s<>|`\\]")
_BROADCAST = re.compile(r"@(?=everyone|here|channel)", re.IGNORECASE)


class Dialect(Protocol):
    @property
    def limit(self) -> int:
        """The most that a page may hold, as `size` counts it."""

    def size(self, text: str) -> int:
        """At least one for each character, and the sum of the sizes of its parts."""

    def escape(self, plain_text: str) -> str:
        """One line of plain text, written so that it shows as it is and pings nobody."""

    def prose(self, line: Paragraph) -> str:
        """A paragraph of one line, whose spans have been through `spell_out`."""

    def code(self, block: Code) -> str:
        """A block with both its fences."""


def spell_out(spans: Iterable[Span]) -> tuple[Span, ...]:
    """Turn each link but forkbot's own into `label (address)`, so a reader sees where it leads.

    Afterwards a span is one of four things: a titled link to a web address, a web address that is
    its own text, unstyled code, or styled text without an address in it.
    """
    shown: list[Span] = []
    for (href, titled), group in groupby(spans, key=lambda span: (span.href, span.titled)):
        run = [Span(span.text, code=True) if span.code else span for span in group]
        if not href or (titled and SCHEME.match(href)):
            shown += run
        elif titled:  # a place without a web address, such as the terminal's "thread 2"
            shown += [Span(f"{href}, “{span.text}”", bold=span.bold) for span in run]
        else:
            shown += _link([replace(span, href=None) for span in run], href)
    found = (part for span in merge(shown) for part in find_addresses(span))
    return tuple(_address(span, span.href) if span.href else span for span in found)


def merge(spans: Iterable[Span]) -> Iterator[Span]:
    """Join neighbours of one style, so that no markup can hide by lying across two of them."""
    for _, group in groupby((span for span in spans if span.text), key=_style):
        first, *rest = group
        yield replace(first, text=first.text + "".join(s.text for s in rest)) if rest else first


def find_addresses(span: Span) -> Iterator[Span]:
    """The span in parts, with each bare address as a link."""
    position = 0
    if not span.code and not span.href:
        for match in ADDRESS.finditer(span.text):
            if match.start() > position:
                yield replace(span, text=span.text[position : match.start()])
            yield replace(span, text=match[0], href=match[0])
            position = match.end()
    if position < len(span.text):
        yield replace(span, text=span.text[position:]) if position else span


def silence(text: str) -> str:
    return _BROADCAST.sub(f"@{ZERO_WIDTH_SPACE}", text)


def break_fences(code: str) -> str:
    """Neither platform has a longer fence, or an escape that works inside one."""
    return re.sub("`(?=``)", f"`{ZERO_WIDTH_SPACE}", code)


def enclose(text: str, marks: str) -> str:
    """Put marks around text. They work only where they touch it, so spaces stay outside."""
    core = text.strip()
    if not core:
        return text
    before, _, after = text.partition(core)
    return f"{before}{marks}{core}{marks[::-1]}{after}"


def _link(label: list[Span], href: str) -> list[Span]:
    text = "".join(span.text for span in label).strip()
    is_web = SCHEME.match(href)
    target = Span(href, href=href if is_web else None)
    if not text:
        return [target]
    if text in (href, href.partition("://")[2], href.removeprefix("mailto:")):
        return [target] if is_web else label
    return [*label, Span(" ("), target, Span(")")]


def _address(link: Span, href: str) -> Span:
    scheme, _, rest = href.partition("://")
    url = f"{scheme.lower()}://{_UNSAFE_IN_ADDRESS.sub(lambda match: quote(match[0]), rest)}"
    return replace(link, href=url) if link.titled else Span(url, href=url)


def _style(span: Span) -> tuple[object, ...]:
    return span.code, span.bold, span.italic, span.strike, span.href, span.titled
