"""Parses what a message shows: its text, its files, and what it forwards or previews.

What the author wrote is kept apart from what others wrote, so that each is quoted under the right
name. Nothing here looks anything up.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from adapters.slack.markup import block_text, escape, join_lines, link, linked_post
from bot.chat.events import Place

DELETED = "it has been deleted."
WITHHELD = "Slack does not let me see it."

_UNREADABLE = {
    "tombstone": DELETED,
    "hidden_by_limit": "Slack hides files this old on the workspace's plan.",
    "access_denied": WITHHELD,
    "file_not_found": WITHHELD,
    "not_visible": WITHHELD,
}
_SERVED_AS_HTML = ("canvas", "email", "html", "quip")
_CLIPS = ("slack_audio", "slack_video")
_SUFFIXES = {"canvas": ".html", "quip": ".html", "email": ".html", "list": ".csv"}

_TIMESTAMP = re.compile(r"\d{1,10}(\.\d+)?")
_APP_PAGE = re.compile(r"/services/(B\w+)")
_WORD = re.compile(r"[^\W_]+")
_PREVIEW_KEYS = ("from_url", "original_url", "app_unfurl_url", "is_app_unfurl", "app_id", "bot_id")
_NO_FALLBACK = ("This content can't be displayed.", "[no preview available]")


@dataclass(frozen=True, kw_only=True)
class ClipTranscript:
    """Slack's transcript of an audio or video clip."""

    pending: bool
    start: str
    """The first words, which come with the file object."""
    is_whole: bool
    """Whether `start` is all of it."""
    url: str | None
    """The address of the whole transcript, as WebVTT."""


@dataclass(frozen=True, kw_only=True)
class SlackFile:
    """A file that is attached to a message."""

    id: str
    name: str
    size: int | None
    url: str | None
    external: bool
    """Whether another service, such as Google Drive, keeps the file. `url` then leads there."""
    html: bool
    """Whether a download is expected to be HTML."""
    unreadable: str | None
    """Why Slack will not give its bytes."""
    transcript: ClipTranscript | None = None
    """Only a clip has one."""

    @property
    def is_partial(self) -> bool:
        """Whether only files.info has the details, as with `file_access: check_file_info`."""
        return not (self.url or self.unreadable)


@dataclass(frozen=True, kw_only=True)
class MessageContent:
    """A message, a forwarded message or a link preview, as a reader sees it."""

    ts: str
    user: str
    """Empty for a webhook, and for some forwarded messages."""
    bot: str
    """The id of the app, webhook or workflow that posted it, if one did."""
    name: str
    """The author's name, if the message itself gives one."""
    markup: str
    files: tuple[SlackFile, ...]
    forwards: tuple["MessageContent", ...] = ()
    """What it shows that others wrote: forwarded messages, previews of links, and clips."""
    address: str = ""
    """The permalink of a forwarded message."""

    def is_in(self, place: Place) -> bool:
        """Return whether this is a forwarded message from the thread at `place`."""
        return linked_post(self.address, place) is not None


def parse_content(message: Mapping[str, Any]) -> MessageContent:
    """Return what a message shows, whether a person or an app posted it."""
    bot = message.get("bot_id") or ("app" if message.get("subtype") == "bot_message" else "")
    profile = message.get("bot_profile") or message.get("user_profile") or {}
    text, blocks = message.get("text") or "", message.get("blocks") or []
    # An app writes its own attachments, so the author that one names proves nothing.
    cards = message.get("attachments") or ()
    return MessageContent(
        ts=message["ts"],
        user=message.get("user") or "",
        bot=bot,
        name=message.get("username") or profile.get("display_name") or profile.get("name") or "",
        markup=_app_markup(text, blocks, cards) if bot else typed_markup(message),
        files=parse_files(message),
        forwards=() if bot else parse_forwards(message),
    )


def typed_markup(message: Mapping[str, Any]) -> str:
    """Return the markup of all that a person typed or pasted into a message."""
    text, blocks = message.get("text") or "", message.get("blocks") or []
    rich = block_text([block for block in blocks if block.get("type") == "rich_text"])
    # `text` most often says the same as the rich text, and only it has the names of user groups.
    if _words(rich) - _words(text):
        text = join_lines([text, rich]) if _adds_to(rich, text) else rich
    others = [block for block in blocks if block.get("type") != "rich_text"]
    pasted = filter(_is_pasted, message.get("attachments") or ())
    others += [block for attachment in pasted for block in attachment["blocks"]]
    # The label also keeps a first cell from being read as a command.
    parts = (f"[table]\n{block_text(b)}" if "rows" in b else block_text(b) for b in others)
    return join_lines([text, *parts])


def parse_forwards(message: Mapping[str, Any]) -> tuple[MessageContent, ...]:
    """Return the parts of a person's message that someone else wrote."""
    # A part with no `ts` of its own gets the message's with more digits. With the same one, it
    # would pass for the message itself, and be given the message's new text at an edit.
    stamps = (f"{message['ts']}{number}" for number in count(1))
    attachments = [each for each in message.get("attachments") or () if not _is_pasted(each)]
    shown = [
        (_parse_forward if _is_forward(each) else _parse_preview)(each, next(stamps))
        for each in attachments
    ]
    shown += [
        MessageContent(
            ts=next(stamps), user=f["user"], bot="", name="", markup="", files=(parse_file(f),)
        )
        for f in message.get("files") or ()
        if _is_others_clip(f, message)
    ]
    return tuple(shown)


def _is_pasted(attachment: Mapping[str, Any]) -> bool:
    """Return whether an attachment holds a table that the message's author pasted."""
    is_others = _is_forward(attachment) or any(attachment.get(key) for key in _PREVIEW_KEYS)
    return not is_others and any("rows" in block for block in attachment.get("blocks") or ())


def _parse_preview(card: Mapping[str, Any], ts: str) -> MessageContent:
    """Read the preview of a link, which a website or an app has written."""
    return MessageContent(
        ts=ts,
        user="",
        bot=card.get("bot_id") or "app",
        name=card.get("service_name") or ("" if card.get("bot_id") else "link preview"),
        markup=_card_text(card, above=""),
        files=parse_files(card),
    )


def _is_forward(attachment: Mapping[str, Any]) -> bool:
    return any(attachment.get(flag) for flag in ("is_msg_unfurl", "is_reply_unfurl", "is_share"))


def _parse_forward(share: Mapping[str, Any], shared_at: str) -> MessageContent:
    author, ts = share.get("author_id") or "", str(share.get("ts"))
    app_page = _APP_PAGE.search(share.get("author_link") or "")
    bot = author if author.startswith("B") else app_page[1] if app_page else ""
    markup = _app_markup(
        share.get("text") or "",
        _forwarded_parts(share, "blocks"),
        _forwarded_parts(share, "attachments"),
    )
    files = parse_files(share)
    return MessageContent(
        ts=ts if _TIMESTAMP.fullmatch(ts) else shared_at,
        user="" if author == bot else author,
        bot=bot,
        name=share.get("author_name") or share.get("author_subname") or "",
        markup=markup or ("" if files else share.get("fallback") or ""),
        files=files,
        address=share.get("from_url") or share.get("original_url") or "",
    )


def _forwarded_parts(attachment: Mapping[str, Any], key: str) -> list[Any]:
    """Return the blocks or attachments of the message that is forwarded, or else its own."""
    messages = (each.get("message") or {} for each in attachment.get("message_blocks") or ())
    held = [part for message in messages for part in message.get(key) or ()]
    return held + [part for part in attachment.get(key) or () if part not in held]


def _app_markup(text: str, blocks: list[Any], cards: Sequence[Mapping[str, Any]]) -> str:
    """Return the markup of a message's text, blocks and legacy attachments, without repeats."""
    shown = block_text(blocks)
    above = shown or ("" if text in _NO_FALLBACK else text)
    seen = join_lines([above, *(_card_text(card, above) for card in cards)])
    return join_lines([text, seen]) if shown and _adds_to(seen, text) else seen


def _adds_to(seen: str, text: str) -> bool:
    """Return whether most of the words of a message's `text` are missing from `seen`.

    Beside blocks, `text` is for notifications, and is most often a summary of them.
    """
    words = _words(text)
    return text not in _NO_FALLBACK and len(words - _words(seen)) > len(words) / 2


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))


def _card_text(card: Mapping[str, Any], above: str) -> str:
    """Return the markup of a legacy attachment, without what the message says above it."""
    fields = ((field.get("title"), field.get("value")) for field in card.get("fields") or ())
    buttons = (action for action in card.get("actions") or () if action.get("url"))
    parts = [
        card.get("pretext"),
        card.get("author_name"),
        link(card.get("title_link"), card.get("title") or ""),
        card.get("text"),
        join_lines(
            ": ".join(str(part) for part in field if part not in (None, "")) for field in fields
        ),
        block_text(_forwarded_parts(card, "blocks")),
        _list_item(card.get("list_record") or {}),
        card.get("image_url") and link(card["image_url"], "[image]"),
        *(link(button["url"], button.get("text") or "") for button in buttons),
        card.get("footer"),
    ]
    if not any(parts) and card.get("fallback") not in _NO_FALLBACK:
        parts = [card.get("fallback")]
    distinct = dict.fromkeys(str(part).strip() for part in parts if part)
    return join_lines(part for part in distinct if f"\n{part}\n" not in f"\n{above.strip()}\n")


def _list_item(item: Mapping[str, Any]) -> str:
    """Return the fields of an item that is shared from a Slack list."""
    names = {column.get("id"): column.get("name") for column in item.get("schema") or ()}
    return join_lines(
        escape(f"{names.get(field.get('column_id')) or field.get('key')}: {value}")
        for field in (item.get("record") or {}).get("fields") or ()
        if (value := field.get("text") or field.get("value")) is not None
    )


def parse_files(message: Mapping[str, Any]) -> tuple[SlackFile, ...]:
    """Return a message's files, except clips in which someone else speaks."""
    files = message.get("files") or ()
    return tuple(parse_file(file) for file in files if not _is_others_clip(file, message))


def parse_file(file: Mapping[str, Any]) -> SlackFile:
    external = bool(file.get("is_external")) or file.get("mode") == "external"
    url = file.get("external_url" if external else "url_private_download")
    return SlackFile(
        id=file.get("id") or "",
        name=_file_name(file),
        size=file.get("size"),
        url=file.get("list_csv_download_url") or url or file.get("url_private"),
        external=external,
        html=file.get("mimetype") == "text/html" or file.get("filetype") in _SERVED_AS_HTML,
        unreadable=_UNREADABLE.get(file.get("mode", ""))
        or _UNREADABLE.get(file.get("file_access", "")),
        transcript=_parse_transcript(file) if file.get("subtype") in _CLIPS else None,
    )


def _is_others_clip(file: Mapping[str, Any], message: Mapping[str, Any]) -> bool:
    """Return whether a person shares a clip in which someone else speaks."""
    sharer = None if message.get("bot_id") else message.get("user")
    return bool(sharer) and file.get("subtype") in _CLIPS and file.get("user") not in (None, sharer)


def _file_name(file: Mapping[str, Any]) -> str:
    """Return a file's name.

    Slack's own documents go by their titles, and get the suffix of what is downloaded.
    """
    if suffix := _SUFFIXES.get(file.get("filetype", "")):
        return f"{file.get('title') or file.get('name') or file.get('id')}{suffix}"
    return str(file.get("name") or file.get("title") or file.get("id") or "file")


def _parse_transcript(clip: Mapping[str, Any]) -> ClipTranscript:
    transcription = clip.get("transcription") or {}
    preview = transcription.get("preview") or {}
    return ClipTranscript(
        pending=transcription.get("status") == "processing",
        start=preview.get("content") or "",
        is_whole=bool(preview.get("content")) and not preview.get("has_more"),
        url=clip.get("vtt"),
    )
