"""Slack's mrkdwn, for text objects that are sent with `verbatim: true`."""

import re
from collections.abc import Sequence
from dataclasses import replace

from adapters.slack.markup import escape
from bot.render.text.blocks import Code, Paragraph, Span
from bot.render.text.dialect import (
    MAX_INDENT,
    ZERO_WIDTH_SPACE,
    break_fences,
    enclose,
    merge,
    silence,
    spell_out,
)

# mrkdwn has no escape character. A mark counts only at the edge of a word, and a soft hyphen on
# each side takes it off that edge unseen. Backticks count anywhere, so they need a look-alike.
_SOFT_HYPHEN = "\u00ad"
_FALSE_BACKTICK = "\u02cb"

_OPENING = re.compile(r"(?<![^\W_])[*_~](?!\s)")
_CLOSING = re.compile(r"(?<!\s)[*_~](?![^\W_])")
_MARK_AT_EDGE = re.compile(f"{_OPENING.pattern}|{_CLOSING.pattern}")
# Outside code, Slack draws `:100:` as an emoji even within a word. A workspace can add any name.
_EMOJI_START = re.compile(r":(?=[\w+'-]+:)")


class SlackDialect:
    limit = 3000

    def size(self, text: str) -> int:
        return len(text.encode(errors="surrogatepass"))

    def escape(self, plain_text: str) -> str:
        return self.prose(Paragraph(spell_out([Span(plain_text)])))

    def prose(self, line: Paragraph) -> str:
        spans = line.spans
        if line.heading:
            spans = tuple(merge(s if s.code or s.href else replace(s, bold=True) for s in spans))
        text = _write(spans, guarded=set())
        if guarded := _live_marks(text):
            text = _write(spans, guarded)
        if text.lstrip().startswith("&gt;"):  # Even escaped, it would start a quote.
            text = _SOFT_HYPHEN + text
        indent = "    " * min(line.depth - bool(line.marker), MAX_INDENT)
        marker = f"{line.marker} " if line.marker else ""
        return f"{'> ' if line.quote else ''}{indent}{marker}{text}"

    def code(self, block: Code) -> str:
        # Slack would show a language as the first line of the code.
        return f"```\n{escape(break_fences(block.text))}\n```"


def break_emoji(text: str) -> str:
    """Return the text with an invisible space in whatever could be the name of an emoji."""
    return _EMOJI_START.sub(f":{ZERO_WIDTH_SPACE}", text)


def _live_marks(line: str) -> set[str]:
    """The marks that have a partner on this line. Without one, a mark is only a character."""
    last_closing = {mark[0]: mark.start() for mark in _CLOSING.finditer(line)}
    live = {
        mark[0] for mark in _OPENING.finditer(line) if mark.end() < last_closing.get(mark[0], 0)
    }
    return live | {"`"} if line.count("`") > 1 else live


def _write(spans: Sequence[Span], guarded: set[str]) -> str:
    line = ""
    after_mark = False
    for span in spans:
        marks = "`" if span.code else "*" * span.bold + "_" * span.italic + "~" * span.strike
        text = enclose(_content(span, guarded), marks)
        left, right = line[-1:] or " ", text[0]
        if (marks and _smothers(left, right)) or (after_mark and _smothers(right, left)):
            line += ZERO_WIDTH_SPACE
        line += text
        after_mark = bool(marks)
    return line


def _smothers(neighbour: str, mark: str) -> bool:
    """Whether a neighbour would keep a mark from working, as a letter or another mark does."""
    return not mark.isspace() and (neighbour.isalnum() or neighbour in "*_~`")


def _content(span: Span, guarded: set[str]) -> str:
    if span.href and span.titled:
        return f"<{escape(span.href)}|{_content(Span(span.text), guarded)}>"
    if span.href:
        return _address(span.href, guarded)
    text = span.text
    if span.code or "`" in guarded:
        text = text.replace("`", _FALSE_BACKTICK)
    if span.code:
        return escape(text)

    def guard(mark: re.Match[str]) -> str:
        return enclose(mark[0], _SOFT_HYPHEN) if mark[0] in guarded else mark[0]

    return escape(silence(_MARK_AT_EDGE.sub(guard, break_emoji(text))))


def _address(url: str, guarded: set[str]) -> str:
    """Write a link with part of its address as the label, the one form that never unfurls.

    An invisible space would spoil that, so the label ends where the name of an emoji could begin.
    """
    label, space, rest = break_emoji(url.partition("://")[2]).partition(ZERO_WIDTH_SPACE)
    return f"<{escape(url)}|{escape(label)}>{space}{_content(Span(rest), guarded)}"
