"""What a reader sees of a message: its author's own part, and what it shows of other people's."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from adapters.slack.block_text import block_text, lines, link
from adapters.slack.files import File, is_anothers_clip, read_file, read_files
from adapters.slack.markup import escape
from adapters.slack.permalinks import linked_post
from bot.chat.incoming import Place

_TIMESTAMP = re.compile(r"\d{1,10}(\.\d+)?")
_APP_PAGE = re.compile(r"/services/(B\w+)")
_WORD = re.compile(r"[^\W_]+")
_PREVIEW_KEYS = ("from_url", "original_url", "app_unfurl_url", "is_app_unfurl", "app_id", "bot_id")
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
    """What it shows that others wrote: forwarded messages, previews of links, and clips."""
    address: str = ""
    """Of a forwarded message."""

    def is_in(self, place: Place) -> bool:
        return linked_post(self.address, place) is not None


def read_posted(message: Mapping[str, Any]) -> Posted:
    bot = message.get("bot_id") or ("app" if message.get("subtype") == "bot_message" else "")
    profile = message.get("bot_profile") or message.get("user_profile") or {}
    text, blocks = message.get("text") or "", message.get("blocks") or []
    # An app writes its own attachments, so the author that one names proves nothing.
    cards = message.get("attachments") or ()
    return Posted(
        ts=message["ts"],
        user=message.get("user") or "",
        bot=bot,
        name=message.get("username") or profile.get("display_name") or profile.get("name") or "",
        markup=_markup(text, blocks, cards) if bot else read_typed(message),
        files=read_files(message),
        forwards=() if bot else read_forwards(message),
    )


def read_typed(message: Mapping[str, Any]) -> str:
    """Return the markup of all that a person typed or pasted into a message."""
    text, blocks = message.get("text") or "", message.get("blocks") or []
    rich = block_text([block for block in blocks if block.get("type") == "rich_text"])
    # `text` most often says the same as the rich text, and only it has the names of user groups.
    if _words(rich) - _words(text):
        text = lines([text, rich]) if _adds_to(rich, text) else rich
    others = [block for block in blocks if block.get("type") != "rich_text"]
    pasted = filter(_is_pasted, message.get("attachments") or ())
    others += [block for attachment in pasted for block in attachment["blocks"]]
    # The label also keeps a first cell from being read as a command.
    parts = (f"[table]\n{block_text(b)}" if "rows" in b else block_text(b) for b in others)
    return lines([text, *parts])


def read_forwards(message: Mapping[str, Any]) -> tuple[Posted, ...]:
    """Return the parts of a person's message that someone else wrote."""
    # A part with no `ts` of its own gets the message's with more digits. With the same one, it
    # would pass for the message itself, and be given the message's new text at an edit.
    stamps = (f"{message['ts']}{number}" for number in count(1))
    attachments = [each for each in message.get("attachments") or () if not _is_pasted(each)]
    shown = [
        (_forward if _is_forward(each) else _preview)(each, next(stamps)) for each in attachments
    ]
    shown += [
        Posted(ts=next(stamps), user=f["user"], bot="", name="", markup="", files=(read_file(f),))
        for f in message.get("files") or ()
        if is_anothers_clip(f, message)
    ]
    return tuple(shown)


def _is_pasted(attachment: Mapping[str, Any]) -> bool:
    """Return whether it holds a table that the message's author pasted."""
    is_anothers = _is_forward(attachment) or any(attachment.get(key) for key in _PREVIEW_KEYS)
    return not is_anothers and any("rows" in block for block in attachment.get("blocks") or ())


def _preview(card: Mapping[str, Any], ts: str) -> Posted:
    """Read the preview of a link, which a website or an app has written."""
    return Posted(
        ts=ts,
        user="",
        bot=card.get("bot_id") or "app",
        name=card.get("service_name") or ("" if card.get("bot_id") else "link preview"),
        markup=_card(card, above=""),
        files=read_files(card),
    )


def _is_forward(attachment: Mapping[str, Any]) -> bool:
    return any(attachment.get(flag) for flag in ("is_msg_unfurl", "is_reply_unfurl", "is_share"))


def _forward(share: Mapping[str, Any], shared_at: str) -> Posted:
    author, ts = share.get("author_id") or "", str(share.get("ts"))
    app_page = _APP_PAGE.search(share.get("author_link") or "")
    bot = author if author.startswith("B") else app_page[1] if app_page else ""
    markup = _markup(share.get("text") or "", _held(share, "blocks"), _held(share, "attachments"))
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


def _held(attachment: Mapping[str, Any], key: str) -> list[Any]:
    """Return the blocks or attachments of the message that is forwarded, or else its own."""
    messages = (each.get("message") or {} for each in attachment.get("message_blocks") or ())
    held = [part for message in messages for part in message.get(key) or ()]
    return held + [part for part in attachment.get(key) or () if part not in held]


def _markup(text: str, blocks: list[Any], cards: Sequence[Mapping[str, Any]]) -> str:
    shown = block_text(blocks)
    above = shown or ("" if text in _NO_FALLBACK else text)
    seen = lines([above, *(_card(card, above) for card in cards)])
    return lines([text, seen]) if shown and _adds_to(seen, text) else seen


def _adds_to(seen: str, text: str) -> bool:
    """Beside blocks, `text` is for notifications, and is most often a summary of them."""
    words = _words(text)
    return text not in _NO_FALLBACK and len(words - _words(seen)) > len(words) / 2


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))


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
        block_text(_held(card, "blocks")),
        _list_item(card.get("list_record") or {}),
        card.get("image_url") and link(card["image_url"], "[image]"),
        *(link(button["url"], button.get("text") or "") for button in buttons),
        card.get("footer"),
    ]
    if not any(parts) and card.get("fallback") not in _NO_FALLBACK:
        parts = [card.get("fallback")]
    distinct = dict.fromkeys(str(part).strip() for part in parts if part)
    return lines(part for part in distinct if f"\n{part}\n" not in f"\n{above.strip()}\n")


def _list_item(item: Mapping[str, Any]) -> str:
    """Return the fields of an item that is shared from a Slack list."""
    names = {column.get("id"): column.get("name") for column in item.get("schema") or ()}
    return lines(
        escape(f"{names.get(field.get('column_id')) or field.get('key')}: {value}")
        for field in (item.get("record") or {}).get("fields") or ()
        if (value := field.get("text") or field.get("value")) is not None
    )
