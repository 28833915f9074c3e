"""What Slack sends, parsed once. Nothing here looks anything up."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from adapters.slack.files import File, read_files
from adapters.slack.markup import mentions
from adapters.slack.visible import Posted, read_forwards
from bot.chat.incoming import Place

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


@dataclass(frozen=True, kw_only=True)
class Slash:
    place: Place
    user: str
    id: str
    markup: str
    response_url: str


@dataclass(frozen=True, kw_only=True)
class Click:
    place: Place
    user: str
    id: str
    ts: str
    action: str | None
    response_url: str | None


Payload = Message | Slash | Click


def parse(body: Mapping[str, Any], bot: str) -> Payload | None:
    """None for whatever is no concern of the bot's."""
    match body:
        case {"event": {"type": "message" | "app_mention"} as event}:
            return _message(event, bot, body.get("is_ext_shared_channel"))
        case {"command": str()}:
            return Slash(
                place=Place(body["channel_id"]),
                user=body["user_id"],
                id=body["trigger_id"],
                markup=body.get("text") or "",
                response_url=body["response_url"],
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
    kind = "im" if is_direct(channel) else None
    event = {**message, "type": "message", "channel": channel, "channel_type": kind, "edited": None}
    return _message(event, bot, None)


def deleted_root(body: Mapping[str, Any]) -> Place | None:
    """The thread that a deleted message had, or could have had."""
    match body:
        case {"event": {"subtype": "message_deleted", "channel": channel, "deleted_ts": ts}}:
            return Place(channel, ts)
    return None


def is_direct(channel: str) -> bool:
    return channel.startswith("D")  # how Slack's ids mark a direct conversation


def _message(event: Mapping[str, Any], bot: str, shared: bool | None) -> Message | None:
    user = event.get("user")
    if not user or user == bot or event.get("bot_id"):
        return None
    # An edit sends app_mention again, marked only by `edited`.
    if event.get("edited") or (event.get("subtype") or None) not in _TYPED_BY_PEOPLE:
        return None
    markup = event.get("text") or ""
    place = _place(event["channel"], event["ts"], event.get("thread_ts"))
    to_bot = event.get("channel_type") == "im" or mentions(markup, bot)
    if place.thread is None and not to_bot:
        return None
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
    )


def _click(body: Mapping[str, Any], ts: str, thread: str | None, action: str | None) -> Click:
    return Click(
        place=_place(body["channel"]["id"], ts, thread),
        user=body["user"]["id"],
        id=body["trigger_id"],
        ts=ts,
        action=action,
        response_url=body.get("response_url"),
    )


def _place(channel: str, ts: str, thread: str | None) -> Place:
    # A root names itself as its thread, but only once it has a reply.
    return Place(channel, thread if thread and thread != ts else None)
