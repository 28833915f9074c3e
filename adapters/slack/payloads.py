"""What Slack sends, parsed once. Nothing here looks anything up."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from adapters.slack.markup import mentions
from adapters.slack.post_text import File, Posted, read_files, read_forwards, read_typed
from bot.chat.events import DeletionEvent, Place

FORK_SHORTCUT = "fork"
_TYPED_BY_PEOPLE = (None, "file_share", "thread_broadcast")


@dataclass(frozen=True, kw_only=True)
class Message:
    place: Place
    user: str
    ts: str
    markup: str
    files: tuple[File, ...]
    forwards: tuple[Posted, ...]
    to_bot: bool
    shared: bool | None
    """None if the event does not say."""
    echo: bool = field(compare=False)
    """It came as `app_mention`, which repeats a `message` event."""
    edited: datetime | None = None
    is_edit: bool = False
    """It tells of an edit, and not of a new message."""


@dataclass(frozen=True, kw_only=True)
class Slash:
    place: Place
    user: str
    id: str
    markup: str
    response_url: str
    channel_name: str = ""


@dataclass(frozen=True, kw_only=True)
class Click:
    place: Place
    user: str
    id: str
    ts: str
    action: str | None
    response_url: str | None
    channel_name: str = ""


Payload = Message | Slash | Click


def parse(body: Mapping[str, Any], bot: str) -> Payload | None:
    """None for whatever is no concern of the bot's."""
    match body:
        case {"event": {"subtype": "message_changed", "message": dict()} as event}:
            return _edit(event, bot, body.get("is_ext_shared_channel"))
        case {"event": {"type": "app_mention", "edited": dict()}}:
            return None  # it repeats a `message_changed` event
        case {"event": {"type": "message" | "app_mention"} as event}:
            return _for_bot(_typed(event, bot, body.get("is_ext_shared_channel")))
        case {"command": str()}:
            return Slash(
                place=Place(body["channel_id"]),
                user=body["user_id"],
                id=body["trigger_id"],
                markup=body.get("text") or "",
                response_url=body["response_url"],
                channel_name=body.get("channel_name") or "",
            )
        case {
            "type": "block_actions",
            "actions": [{"type": "button", "value": str(action)}],
            "container": {"message_ts": str(ts)} as container,
        }:
            thread = container.get("thread_ts") or body.get("message", {}).get("thread_ts")
            return _click(body, ts, thread, action)
        case {"type": "message_action", "callback_id": name, "message": message}:
            if name == FORK_SHORTCUT:
                return _click(body, message["ts"], message.get("thread_ts"), None)
    return None


def parse_stored(message: Mapping[str, Any], channel: str, bot: str) -> Message | None:
    """A message from the history, as if it were sent now with its present text."""
    return _for_bot(_typed(_as_event(message, channel), bot, None))


def parse_reread(message: Mapping[str, Any], channel: str, bot: str) -> Message | None:
    """A message from the history as its latest edit, or None if it has had none."""
    typed = _typed(_as_event(message, channel), bot, None)
    return replace(typed, is_edit=True) if typed and typed.edited else None


def parse_deletion(body: Mapping[str, Any], bot: str) -> DeletionEvent | None:
    """A message that holds a thread is not removed, but changed into a tombstone."""
    match event := body.get("event") or {}:
        case {"subtype": "message_deleted", "channel": channel, "deleted_ts": ts}:
            if not (previous := event.get("previous_message")):  # Slack's reference has none
                return DeletionEvent(Place(channel), ts)
            message = parse_stored({**previous, "ts": ts}, channel, bot)
            return DeletionEvent(message.place, ts) if message else None
        case {"channel": channel, "message": {"subtype": "tombstone", "ts": ts}}:
            return DeletionEvent(Place(channel), ts)
    return None


def deleted_root(body: Mapping[str, Any]) -> Place | None:
    """The thread that a deleted message had, or could have had."""
    match body:
        case {"event": {"subtype": "message_deleted", "channel": channel, "deleted_ts": ts}}:
            return Place(channel, ts)
    return None


def is_direct(channel: str) -> bool:
    return channel.startswith("D")  # how Slack's ids mark a direct conversation


def _as_event(message: Mapping[str, Any], channel: str) -> Mapping[str, Any]:
    kind = "im" if is_direct(channel) else None
    return {**message, "type": "message", "channel": channel, "channel_type": kind}


def _edit(event: Mapping[str, Any], bot: str, shared: bool | None) -> Message | None:
    """An unfurl, a pin and a reply to a thread send `message_changed` too, with the same text."""
    new, old = event["message"], event.get("previous_message") or {}
    if not new.get("edited") or all(new.get(key) == old.get(key) for key in ("text", "edited")):
        return None
    message = _typed(_as_event(new, event["channel"]), bot, shared)
    was_for_bot = mentions(old.get("text") or "", bot)
    if not (message and (message.to_bot or was_for_bot or new.get("thread_ts"))):
        return None
    # The message gives the time of its edit in whole seconds, which cannot order two edits.
    return replace(message, edited=_time(event["ts"]), is_edit=True)


def _for_bot(message: Message | None) -> Message | None:
    return message if message and (message.place.thread or message.to_bot) else None


def _typed(event: Mapping[str, Any], bot: str, shared: bool | None) -> Message | None:
    """None unless a person typed it."""
    user = event.get("user")
    if not user or user == bot or event.get("bot_id"):
        return None
    if (event.get("subtype") or None) not in _TYPED_BY_PEOPLE:
        return None
    markup = read_typed(event)
    place = _place(event["channel"], event["ts"], event.get("thread_ts"))
    to_bot = event.get("channel_type") == "im" or mentions(markup, bot)
    return Message(
        place=place,
        user=user,
        ts=event["ts"],
        markup=markup,
        files=read_files(event),
        forwards=read_forwards(event),
        to_bot=to_bot,
        shared=shared,
        echo=event["type"] == "app_mention",
        edited=_time(edited["ts"]) if (edited := event.get("edited")) else None,
    )


def _time(ts: str) -> datetime:
    return datetime.fromtimestamp(float(ts), UTC)


def _click(body: Mapping[str, Any], ts: str, thread: str | None, action: str | None) -> Click:
    return Click(
        place=_place(body["channel"]["id"], ts, thread),
        user=body["user"]["id"],
        id=body["trigger_id"],
        ts=ts,
        action=action,
        response_url=body.get("response_url"),
        channel_name=body["channel"].get("name") or "",
    )


def _place(channel: str, ts: str, thread: str | None) -> Place:
    # A root names itself as its thread, but only once it has a reply.
    return Place(channel, thread if thread and thread != ts else None)
