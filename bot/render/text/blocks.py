"""Defines formatted text that belongs to no platform, and the `Dialect` that writes it for one.

Parsing yields blocks of spans, and paging hands them to a dialect. The functions here are the rules
that all dialects share. `Link`, `Span`, `Paragraph` and `Code` are stored as JSON.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Protocol
from unicodedata import category
from urllib.parse import quote

BULLET = "•"
ZERO_WIDTH_SPACE = "\u200b"
MAX_INDENT = 8
"""Deeper lists are indented no further, so that a line always has room for text."""

URL_SCHEME = re.compile(r"(?ai:https?)://(?=.)")
_URL_CHARACTER = r"(?:[^\s<>|`\"\\*()\[\]“”‘’…—，。、；：！？（）]|\*(?!\*))"
URL_PATTERN = re.compile(
    # Brackets belong to an address only in pairs, and punctuation at its end to the sentence.
    rf"{URL_SCHEME.pattern}(?:{_URL_CHARACTER}|[(\[]{_URL_CHARACTER}*+[)\]])+"
    r"(?<![.,;:!?'*_~])"
)
_UNSAFE_IN_URL = re.compile(r"[\s<>|`\\]")
_BROADCAST = re.compile(r"@(?=everyone|here|channel)", re.IGNORECASE)

_UNSENDABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")
_CONTROL_PICTURES = 0x2400
_JOINER = "\u200d"
# Joiners, the vowels and endings of Hangul, skin tones, and the tags of regional flags.
_TRAILING = re.compile("[\u200c\u200d\u1160-\u11ff\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f]")
_FLAG_LETTERS = "".join(map(chr, range(0x1F1E6, 0x1F200)))
_MAX_CLUSTER_LENGTH = 32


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
    """Whether it comes from a `Link`, whose text hides its `href`. A model's links never do."""


@dataclass(frozen=True)
class Paragraph:
    """Prose, a heading or a list item. Its spans may hold newlines."""

    spans: tuple[Span, ...]
    heading: int = 0
    """The heading's level, from 1. Body text has 0."""
    quote: bool = False
    depth: int = 0
    """How many lists enclose it."""
    marker: str = ""
    """`BULLET`, or a number such as "2.", if it starts a list item."""
    tight: bool = False
    """Whether it follows the block before it without an empty line."""
    continues: bool = False
    """Whether it holds the next lines of the block before it."""


@dataclass(frozen=True)
class Code:
    """A block of code."""

    text: str
    language: str = ""
    continues: bool = False
    """Whether it holds the next lines of the block before it."""


Block = Paragraph | Code


class Dialect(Protocol):
    """A platform's markup and size limit, which is all that paging needs to know of it."""

    @property
    def limit(self) -> int:
        """The most that a page may hold, as `size` counts it."""

    def size(self, text: str) -> int:
        """Return the size of a text as the platform counts it.

        Each character must count at least one, and a text's size must be the sum of its parts'.
        """

    def escape(self, plain_text: str) -> str:
        """Write one line of plain text so that it shows as it is and pings nobody."""

    def prose(self, line: Paragraph) -> str:
        """Write a paragraph of one line, whose spans have been through `spell_out_links`."""

    def code(self, block: Code) -> str:
        """Write a block of code, with both its fences."""


@dataclass(frozen=True)
class Link:
    """A link that shows its title in place of its address.

    The address must be one that forkbot chose. The title may be anyone's text, and is never markup.
    """

    title: str
    address: str


MessageText = str | tuple[str | Link, ...]
"""One of forkbot's own messages. Only a `Link` becomes a titled link, so no string can forge one.
"""


def parts_of(text: MessageText) -> tuple[str | Link, ...]:
    """Return a message as a tuple of texts and links."""
    return (text,) if isinstance(text, str) else text


def mask_message(text: MessageText, mask: Callable[[str], str]) -> tuple[str | Link, ...]:
    """Return the parts of a message with secrets masked, in its links too."""
    return tuple(
        mask(part) if isinstance(part, str) else Link(mask(part.title), mask(part.address))
        for part in parts_of(text)
    )


def as_line(blocks: Iterable[Block]) -> str:
    """Return the words of the blocks on one line, without any formatting."""
    texts = (
        block.text if isinstance(block, Code) else "".join(span.text for span in block.spans)
        for block in blocks
    )
    return " ".join(word for text in texts for word in text.split())


def spell_out_links(spans: Iterable[Span]) -> tuple[Span, ...]:
    """Turn each link but forkbot's own into `label (address)`, so a reader sees where it leads.

    Afterwards a span is one of four things: a titled link to a web address, a web address that is
    its own text, unstyled code, or styled text without an address in it.
    """
    shown: list[Span] = []
    for (href, titled), group in groupby(spans, key=lambda span: (span.href, span.titled)):
        run = [Span(span.text, code=True) if span.code else span for span in group]
        if not href or (titled and URL_SCHEME.match(href)):
            shown += run
        elif titled:  # a place without a web address, such as the terminal's "thread 2"
            shown += [Span(f"{href}, “{span.text}”", bold=span.bold) for span in run]
        else:
            shown += _label_and_url([replace(span, href=None) for span in run], href)
    found = (part for span in merge_spans(shown) for part in link_bare_urls(span))
    return tuple(_with_safe_url(span, span.href) if span.href else span for span in found)


def _label_and_url(label: list[Span], href: str) -> list[Span]:
    """Return `label (address)`, or only one of the two if the label adds nothing."""
    text = "".join(span.text for span in label).strip()
    is_web = URL_SCHEME.match(href)
    target = Span(href, href=href if is_web else None)
    if not text:
        return [target]
    if text in (href, href.partition("://")[2], href.removeprefix("mailto:")):
        return [target] if is_web else label
    return [*label, Span(" ("), target, Span(")")]


def _with_safe_url(link: Span, href: str) -> Span:
    scheme, _, rest = href.partition("://")
    url = f"{scheme.lower()}://{_UNSAFE_IN_URL.sub(lambda match: quote(match[0]), rest)}"
    return replace(link, href=url) if link.titled else Span(url, href=url)


def merge_spans(spans: Iterable[Span]) -> Iterator[Span]:
    """Join neighbouring spans of one style, so that markup cannot hide across two of them."""
    for _, group in groupby((span for span in spans if span.text), key=_style):
        first, *rest = group
        yield replace(first, text=first.text + "".join(s.text for s in rest)) if rest else first


def _style(span: Span) -> tuple[object, ...]:
    return span.code, span.bold, span.italic, span.strike, span.href, span.titled


def link_bare_urls(span: Span) -> Iterator[Span]:
    """Split a span so that each bare web address in it is a link."""
    position = 0
    if not span.code and not span.href:
        for match in URL_PATTERN.finditer(span.text):
            if match.start() > position:
                yield replace(span, text=span.text[position : match.start()])
            yield replace(span, text=match[0], href=match[0])
            position = match.end()
    if position < len(span.text):
        yield replace(span, text=span.text[position:]) if position else span


def defuse_broadcasts(text: str) -> str:
    """Break up @everyone, @here and @channel, so that they notify nobody."""
    return _BROADCAST.sub(f"@{ZERO_WIDTH_SPACE}", text)


def break_fences(code: str) -> str:
    """Break up runs of three backticks, so that code cannot close its own block.

    Neither Slack nor Discord has a longer fence, or an escape that works inside one.
    """
    return re.sub("`(?=``)", f"`{ZERO_WIDTH_SPACE}", code)


def enclose(text: str, marks: str) -> str:
    """Put marks around text, leaving its outer spaces outside. Marks work only beside a word."""
    core = text.strip()
    if not core:
        return text
    before, _, after = text.partition(core)
    return f"{before}{marks}{core}{marks[::-1]}{after}"


def replace_unsendable(text: str) -> str:
    """Replace control characters with their symbols, and surrogates with U+FFFD.

    A control character takes six characters in JSON, which Slack counts, and a surrogate cannot be
    sent at all.
    """
    return _UNSENDABLE.sub(
        lambda match: chr(_CONTROL_PICTURES + ord(match[0])) if match[0] < " " else "\ufffd", text
    )


def cluster_start(text: str, start: int, end: int) -> int:
    """Return the last position after `start`, up to `end`, that splits no emoji or syllable.

    If there is none nearby, the result is `end`.
    """
    positions = range(min(end, len(text) - 1), max(start, end - _MAX_CLUSTER_LENGTH), -1)
    return next((position for position in positions if not _is_joined(text, start, position)), end)


def _is_joined(text: str, start: int, position: int) -> bool:
    before, after = text[start:position], text[position]
    if after in _FLAG_LETTERS:
        return (len(before) - len(before.rstrip(_FLAG_LETTERS))) % 2 == 1
    return before[-1] == _JOINER or category(after)[0] == "M" or bool(_TRAILING.match(after))
