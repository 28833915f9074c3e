"""Message objects, from a thread's history or forwarded, as what a reader sees of them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from adapters.slack.block_text import block_text, lines, link
from adapters.slack.files import File, read_files
from adapters.slack.permalinks import linked_post
from bot.chat.incoming import Place

_TIMESTAMP = re.compile(r"\d{1,10}(\.\d+)?")
_APP_PAGE = re.compile(r"/services/(B\w+)")
_WORD = re.compile(r"[^\W_]+")
_NO_FALLBACK = ("This content can't be displayed.", "[no preview available]")


@dataclass(frozen=True, kw_only=True)
class Posted:
    ts: str
    user: str
    """Empty for a webhook, and for some forwarded messages."""
    bot: str
    """The id of the app, webhook or workflow that posted it, if one did."""
    name: str
    """Its author's, if the message itself gives one."""
    markup: str
    files: tuple[File, ...]
    forwards: tuple["Posted", ...] = ()
    address: str = ""
    """Of a forwarded message."""

    def is_in(self, place: Place) -> bool:
        return linked_post(self.address, place) is not None


def read_posted(message: Mapping[str, Any]) -> Posted:
    bot = message.get("bot_id") or ("app" if message.get("subtype") == "bot_message" else "")
    profile = message.get("bot_profile") or message.get("user_profile") or {}
    # An app writes its own attachments, so the author that one names proves nothing.
    cards = [each for each in message.get("attachments") or () if bot or not _is_forward(each)]
    return Posted(
        ts=message["ts"],
        user=message.get("user") or "",
        bot=bot,
        name=message.get("username") or profile.get("display_name") or profile.get("name") or "",
        markup=_markup(message.get("text") or "", message.get("blocks") or [], cards, not bot),
        files=read_files(message),
        forwards=() if bot else read_forwards(message),
    )


def read_forwards(message: Mapping[str, Any]) -> tuple[Posted, ...]:
    shares = filter(_is_forward, message.get("attachments") or ())
    return tuple(_forward(share, message["ts"]) for share in shares)


def _is_forward(attachment: Mapping[str, Any]) -> bool:
    return any(attachment.get(flag) for flag in ("is_msg_unfurl", "is_reply_unfurl", "is_share"))


def _forward(share: Mapping[str, Any], shared_at: str) -> Posted:
    author, ts = share.get("author_id") or "", str(share.get("ts"))
    app_page = _APP_PAGE.search(share.get("author_link") or "")
    bot = author if author.startswith("B") else app_page[1] if app_page else ""
    markup = _markup(share.get("text") or "", _blocks(share), share.get("attachments") or (), False)
    files = read_files(share)
    return Posted(
        ts=ts if _TIMESTAMP.fullmatch(ts) else shared_at,
        user="" if author == bot else author,
        bot=bot,
        name=share.get("author_name") or share.get("author_subname") or "",
        markup=markup or ("" if files else share.get("fallback") or ""),
        files=files,
        address=share.get("from_url") or share.get("original_url") or "",
    )


def _blocks(attachment: Mapping[str, Any]) -> list[Any]:
    held = (each.get("message") or {} for each in attachment.get("message_blocks") or ())
    blocks = [block for message in held for block in message.get("blocks") or ()]
    return blocks or attachment.get("blocks") or []


def _markup(text: str, blocks: list[Any], cards: Sequence[Mapping[str, Any]], typed: bool) -> str:
    if typed and text:  # the rich text says the same, but without the names of user groups
        body = lines([text, block_text([b for b in blocks if b.get("type") != "rich_text"])])
        return lines([body, *(_card(card, body) for card in cards)])
    shown = block_text(blocks)
    above = shown or ("" if text in _NO_FALLBACK else text)
    seen = lines([above, *(_card(card, above) for card in cards)])
    return lines([text, seen]) if shown and _adds_to(seen, text) else seen


def _adds_to(seen: str, text: str) -> bool:
    """Beside blocks, `text` is for notifications, and is most often a summary of them."""
    words = set(_WORD.findall(text.lower()))
    new = words - set(_WORD.findall(seen.lower()))
    return text not in _NO_FALLBACK and len(new) > len(words) / 2


def _card(card: Mapping[str, Any], above: str) -> str:
    """A legacy attachment, without what the message has said above it."""
    fields = ((field.get("title"), field.get("value")) for field in card.get("fields") or ())
    buttons = (action for action in card.get("actions") or () if action.get("url"))
    parts = [
        card.get("pretext"),
        card.get("author_name"),
        link(card.get("title_link"), card.get("title") or ""),
        card.get("text"),
        lines(": ".join(str(part) for part in field if part not in (None, "")) for field in fields),
        block_text(_blocks(card)),
        *(link(button["url"], button.get("text") or "") for button in buttons),
        card.get("footer"),
    ]
    if not any(parts) and card.get("fallback") not in _NO_FALLBACK:
        parts = [card.get("fallback")]
    distinct = dict.fromkeys(str(part).strip() for part in parts if part)
    return lines(part for part in distinct if f"\n{part}\n" not in f"\n{above.strip()}\n")
