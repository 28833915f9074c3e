"""A page as the arguments of a Slack message."""

import re
from collections.abc import Iterator
from typing import Any

from adapters.slack.dialect import SlackDialect, break_emoji
from adapters.slack.markup import as_typed, escape
from bot.render.page import Button, Page
from bot.render.phrases import clip
from bot.render.text.dialect import silence

SECTION_CHARACTERS = 3000
BUTTONS_IN_A_ROW = 25
LABEL_CHARACTERS = 75
FOOTER_CHARACTERS = 500  # escaping can make five of one, and a context holds 3,000
FALLBACK_BYTES = 4000  # the most that chat.update takes

_LABELLED_LINK = re.compile(r"<[^<>|]+\|([^<>]*)>")
_SCHEME_OR_FENCE = re.compile(r"https?://|```", re.IGNORECASE)
_CUT_ENTITY = re.compile(r"&\w*$")


def content(page: Page, mark: str | None = None, follower: str | None = None) -> dict[str, Any]:
    """For a post, an edit and a whisper alike. Only the bot sees the `mark`.

    `follower` is mentioned at the end, which is the only way to make someone follow a thread.
    """
    texts = [*_texts(page), *([f"cc <@{follower}>"] if follower else [])]
    blocks = [*map(_section, texts), *_footer(page.footer), *_rows(page.buttons)]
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
    plain = as_typed(_LABELLED_LINK.sub(r"\1", page.text), {})
    lines = _SCHEME_OR_FENCE.sub(" ", f"{plain}\n{page.footer}").splitlines()
    words = "\n".join(" ".join(line.split()) for line in lines if line.strip())
    text = escape(silence(break_emoji(words)))
    if len(encoded := text.encode(errors="replace")) > FALLBACK_BYTES:
        kept = encoded[: FALLBACK_BYTES - len("…".encode())].decode(errors="ignore")
        return _CUT_ENTITY.sub("", kept) + "…"
    return text or "…"
