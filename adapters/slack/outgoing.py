"""Writes what the bot sends to Slack: text as mrkdwn, and a page as a message's blocks."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from adapters.slack.markup import escape, to_plain_text
from bot.render.page import Button, Page
from bot.render.phrases import clip
from bot.render.text.blocks import (
    MAX_INDENT,
    ZERO_WIDTH_SPACE,
    Code,
    Paragraph,
    Span,
    break_fences,
    defuse_broadcasts,
    enclose,
    merge_spans,
    spell_out_links,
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

SECTION_CHARACTERS = 3000
BUTTONS_IN_A_ROW = 25
LABEL_CHARACTERS = 75
FOOTER_CHARACTERS = 500  # escaping can make five of one, and a context holds 3,000
FALLBACK_BYTES = 4000  # the most that chat.update takes

_LABELLED_LINK = re.compile(r"<[^<>|]+\|([^<>]*)>")
_SCHEME_OR_FENCE = re.compile(r"https?://|```", re.IGNORECASE)
_CUT_ENTITY = re.compile(r"&\w*$")


class SlackDialect:
    """Slack's mrkdwn, for text objects that are sent with `verbatim: true`."""

    limit = 3000

    def size(self, text: str) -> int:
        return len(text.encode(errors="surrogatepass"))

    def escape(self, plain_text: str) -> str:
        return self.prose(Paragraph(spell_out_links([Span(plain_text)])))

    def prose(self, line: Paragraph) -> str:
        spans = line.spans
        if line.heading:
            spans = tuple(
                merge_spans(s if s.code or s.href else replace(s, bold=True) for s in spans)
            )
        text = _write_spans(spans, guarded=set())
        if guarded := _paired_marks(text):
            text = _write_spans(spans, guarded)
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


def _paired_marks(line: str) -> set[str]:
    """Return the marks that have a partner on this line. A lone mark is only a character."""
    last_closing = {mark[0]: mark.start() for mark in _CLOSING.finditer(line)}
    live = {
        mark[0] for mark in _OPENING.finditer(line) if mark.end() < last_closing.get(mark[0], 0)
    }
    return live | {"`"} if line.count("`") > 1 else live


def _write_spans(spans: Sequence[Span], guarded: set[str]) -> str:
    """Write spans as mrkdwn, defusing the `guarded` marks wherever the text itself has them."""
    line = ""
    after_mark = False
    for span in spans:
        marks = "`" if span.code else "*" * span.bold + "_" * span.italic + "~" * span.strike
        text = enclose(_span_text(span, guarded), marks)
        left, right = line[-1:] or " ", text[0]
        if (marks and _disables_mark(left, right)) or (after_mark and _disables_mark(right, left)):
            line += ZERO_WIDTH_SPACE
        line += text
        after_mark = bool(marks)
    return line


def _disables_mark(neighbour: str, mark: str) -> bool:
    """Return whether a neighbour keeps a mark from working, as a letter or another mark does."""
    return not mark.isspace() and (neighbour.isalnum() or neighbour in "*_~`")


def _span_text(span: Span, guarded: set[str]) -> str:
    if span.href and span.titled:
        return f"<{escape(span.href)}|{_span_text(Span(span.text), guarded)}>"
    if span.href:
        return _bare_link(span.href, guarded)
    text = span.text
    if span.code or "`" in guarded:
        text = text.replace("`", _FALSE_BACKTICK)
    if span.code:
        return escape(text)

    def guard(mark: re.Match[str]) -> str:
        return enclose(mark[0], _SOFT_HYPHEN) if mark[0] in guarded else mark[0]

    return escape(defuse_broadcasts(_MARK_AT_EDGE.sub(guard, break_emoji(text))))


def _bare_link(url: str, guarded: set[str]) -> str:
    """Write a link with part of its address as the label, the one form that never unfurls.

    An invisible space would spoil that, so the label ends where the name of an emoji could begin.
    """
    label, space, rest = break_emoji(url.partition("://")[2]).partition(ZERO_WIDTH_SPACE)
    return f"<{escape(url)}|{escape(label)}>{space}{_span_text(Span(rest), guarded)}"


def content(page: Page, marker: str | None = None, follower: str | None = None) -> dict[str, Any]:
    """Return a page as the arguments of a post, an edit or an ephemeral message.

    `marker` becomes the id of the first block, which only the bot sees. `follower` is mentioned at
    the end, which is the only way to make someone follow a thread.
    """
    texts = [*_texts(page), *([f"cc <@{follower}>"] if follower else [])]
    blocks = [*map(_section, texts), *_footer(page.footer), *_button_rows(page.buttons)]
    blocks = blocks or [_section("…")]
    if marker:
        blocks[0]["block_id"] = marker
    return {"blocks": blocks, "text": _fallback(page), "parse": "none"}


def marker_of(message: dict[str, Any]) -> str | None:
    """Return the marker that `content` put in a message."""
    return next((block.get("block_id") for block in message.get("blocks") or ()), None)


def _texts(page: Page) -> list[str]:
    """Return the text of each section, with the page's mention at the start."""
    texts = [page.text] if page.text.strip() else []
    if page.mention is None:
        return texts
    mention = f"<@{page.mention}>"
    joined = " ".join([mention, *texts])
    needs_own_line = page.text.startswith(("```", ">", "&gt;", "•"))
    return [mention, *texts] if needs_own_line or len(joined) > SECTION_CHARACTERS else [joined]


def _section(text: str) -> dict[str, Any]:
    # Without `expand`, the client folds long text behind "see more".
    return {"type": "section", "text": _mrkdwn(text), "expand": True}


def _footer(footer: str) -> Iterator[dict[str, Any]]:
    if footer.strip():
        text = SlackDialect().escape(clip(footer, FOOTER_CHARACTERS))
        yield {"type": "context", "elements": [_mrkdwn(text)]}


def _mrkdwn(text: str) -> dict[str, Any]:
    # Without `verbatim`, Slack makes a ping of a bare @here and a link of a bare address.
    return {"type": "mrkdwn", "text": text, "verbatim": True}


def _button_rows(buttons: tuple[Button, ...]) -> Iterator[dict[str, Any]]:
    elements = [
        {
            "type": "button",
            "text": {
                "type": "plain_text",
                "text": clip(button.label, LABEL_CHARACTERS),
                "emoji": False,
            },
            "action_id": f"button{number}",
            "value": button.action,
        }
        for number, button in enumerate(buttons)
    ]
    for start in range(0, len(elements), BUTTONS_IN_A_ROW):
        yield {"type": "actions", "elements": elements[start : start + BUTTONS_IN_A_ROW]}


def _fallback(page: Page) -> str:
    """Return the whole page as the message's `text`, for screen readers and notifications.

    It has no tags, and no address that an edit could unfurl.
    """
    plain = to_plain_text(_LABELLED_LINK.sub(r"\1", page.text), {})
    lines = _SCHEME_OR_FENCE.sub(" ", f"{plain}\n{page.footer}").splitlines()
    words = "\n".join(" ".join(line.split()) for line in lines if line.strip())
    text = escape(defuse_broadcasts(break_emoji(words)))
    if len(encoded := text.encode(errors="replace")) > FALLBACK_BYTES:
        kept = encoded[: FALLBACK_BYTES - len("…".encode())].decode(errors="ignore")
        return _CUT_ENTITY.sub("", kept) + "…"
    return text or "…"
