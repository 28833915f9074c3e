"""A page as the arguments of a Slack message."""

import re
from collections.abc import Iterator
from typing import Any

from adapters.slack.dialect import SlackDialect
from adapters.slack.markup import as_typed, escape
from bot.render.page import Button, Page
from bot.render.phrases import clip

SECTION_CHARACTERS = 3000
BUTTONS_IN_A_ROW = 25
LABEL_CHARACTERS = 75
FOOTER_CHARACTERS = 500  # escaping can make five of one, and a context holds 3,000
FALLBACK_CHARACTERS = 150

_LABELLED_LINK = re.compile(r"<[^<>|]+\|([^<>]*)>")


def content(page: Page, mark: str | None = None) -> dict[str, Any]:
    """For a post, an edit and a whisper alike. Only the bot sees the `mark`."""
    blocks = [*map(_section, _texts(page)), *_footer(page.footer), *_rows(page.buttons)]
    blocks = blocks or [_section("…")]
    if mark:
        blocks[0]["block_id"] = mark
    return {"blocks": blocks, "text": _fallback(page), "parse": "none"}


def mark_of(message: dict[str, Any]) -> str | None:
    return next((block.get("block_id") for block in message.get("blocks") or ()), None)


def _texts(page: Page) -> list[str]:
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


def _rows(buttons: tuple[Button, ...]) -> Iterator[dict[str, Any]]:
    elements = [
        {
            "type": "button",
            "text": {"type": "plain_text", "text": clip(button.label, LABEL_CHARACTERS)},
            "action_id": f"button{number}",
            "value": button.action,
        }
        for number, button in enumerate(buttons)
    ]
    for start in range(0, len(elements), BUTTONS_IN_A_ROW):
        yield {"type": "actions", "elements": elements[start : start + BUTTONS_IN_A_ROW]}


def _fallback(page: Page) -> str:
    """What a notification shows. It has no markup, and no address that an edit could unfurl."""
    plain = as_typed(_LABELLED_LINK.sub(r"\1", page.text), {}).strip() or page.footer
    words = re.sub(r"https?://|```", " ", plain, flags=re.IGNORECASE).split()
    return escape(clip(" ".join(words), FALLBACK_CHARACTERS)) or "…"
