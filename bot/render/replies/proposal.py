"""The question that shows what a proposed pull request, or an update of one, will change."""

import re
from collections.abc import Sequence

from bot.render.phrases import clip, inert, naming
from bot.render.text.blocks import Block, Paragraph, Span
from bot.render.text.markdown import parse_plain

LONGEST_SHOWN = 6000  # characters of a description

_CLOSING_KEYWORD = re.compile(
    r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? +"
    r"((?:[\w.-]+/[\w.-]+)?#\d+|https?://\S+/issues/\d+)",
    re.IGNORECASE,
)


def opening_blocks(title: str, description: str, beside: int | None) -> list[Block]:
    """Show a new pull request. `beside` is the one that the thread started from."""
    lines = [f"The agent proposes a pull request{f': “{title}”' if title else '.'}"]
    if beside:
        lines.append(f"It is a separate one, and #{beside} stays as it is.")
    return [_literal("\n".join(lines)), *_quoted(clip(description, LONGEST_SHOWN))]


def update_blocks(
    number: int, titles: tuple[str, str], descriptions: tuple[str, str], notes: Sequence[str]
) -> list[Block]:
    """Show an update. Each pair is the present text and its replacement, which may be empty."""
    (old_title, title), (old_description, description) = titles, descriptions
    lines = [f"The agent proposes to push its work to pull request #{number}, “{old_title}”."]
    if title:
        lines.append(f"It would also replace the title with “{title}”.")
    kept = [name for name, new in (("title", title), ("description", description)) if not new]
    if kept:
        lines.append(f"The {' and the '.join(kept)} {'stay' if kept[1:] else 'stays'} unchanged.")
    blocks: list[Block] = [_literal("\n".join([*lines, *notes]))]
    if description:
        lead = "It would also replace the whole description with this:"
        blocks += replacement_blocks(lead, old_description, description)
    return blocks


def replacement_blocks(lead: str, old: str, new: str) -> list[Block]:
    """Show a description whole, and name the issues that a merge would no longer close."""
    still_closed = {match[1] for match in _CLOSING_KEYWORD.finditer(new)}
    dropped = [match[0] for match in _CLOSING_KEYWORD.finditer(old) if match[1] not in still_closed]
    warning = f"⚠️ That text drops {naming(dropped)}." if dropped else ""
    return [_literal(lead), *_quoted(new), *parse_plain(warning)]


def _literal(text: str) -> Paragraph:
    return Paragraph((Span(inert(text)),))


def _quoted(text: str) -> list[Block]:
    text = inert(text).strip()
    return [Paragraph((Span(text),), quote=True, tight=True)] if text else []
