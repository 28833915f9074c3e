"""Formatted text that belongs to no platform: what parsing yields and paging takes.

What paging asks of a platform's markup, and the rules that all platforms share.

Characters that a post cannot carry, and those that no cut may part.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Protocol
from unicodedata import category
from urllib.parse import quote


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


_UNFIT = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")
_CONTROL_PICTURES = 0x2400
_JOINER = "\u200d"
# Joiners, the vowels and endings of Hangul, skin tones, and the tags of regional flags.
_TRAILING = re.compile("[\u200c\u200d\u1160-\u11ff\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f]")
_FLAG_LETTERS = "".join(map(chr, range(0x1F1E6, 0x1F200)))
_LONGEST_CLUSTER = 32


def presentable(text: str) -> str:
    """A control character takes six in JSON, which Slack counts, and a surrogate cannot be sent."""
    return _UNFIT.sub(
        lambda unfit: chr(_CONTROL_PICTURES + ord(unfit[0])) if unfit[0] < " " else "\ufffd", text
    )


def cluster_start(text: str, start: int, end: int) -> int:
    """The last place up to `end`, and after `start`, that is not within an emoji or a syllable."""
    places = range(min(end, len(text) - 1), max(start, end - _LONGEST_CLUSTER), -1)
    return next((place for place in places if not _is_joined(text, start, place)), end)


def _is_joined(text: str, start: int, place: int) -> bool:
    before, after = text[start:place], text[place]
    if after in _FLAG_LETTERS:
        return (len(before) - len(before.rstrip(_FLAG_LETTERS))) % 2 == 1
    return before[-1] == _JOINER or category(after)[0] == "M" or bool(_TRAILING.match(after))
