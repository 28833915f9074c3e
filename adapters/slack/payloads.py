"""Parses the payloads that Slack sends into typed values. Nothing here looks anything up."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from adapters.slack.directory import BotIdentity
from adapters.slack.markup import mentions
from adapters.slack.message_content import (
    MessageContent,
    SlackFile,
    parse_content,
    parse_files,
    parse_forwards,
    typed_markup,
)
from bot.chat.events import DeletionEvent, Place

FORK_SHORTCUT = "fork"
_TYPED_BY_PEOPLE = (None, "file_share", "thread_broadcast")
_POSTED_BY_APPS = (None, "bot_message", "file_share")


@dataclass(frozen=True, kw_only=True)
class MessagePayload:
    """A message that a person wrote or edited."""

    place: Place
    user: str
    ts: str
    markup: str
    files: tuple[SlackFile, ...]
    forwards: tuple[MessageContent, ...]
    to_bot: bool
    shared: bool | None
    """Whether another organisation is in the channel. None if the event does not say."""
    is_app_mention: bool = field(compare=False)
    """Whether it came as `app_mention`, which repeats a `message` event."""
    edited: datetime | None = None
    is_edit: bool = False
    """Whether it reports an edit rather than a new message."""


@dataclass(frozen=True, kw_only=True)
class SlashCommandPayload:
    """A use of `/forkbot`."""

    place: Place
    user: str
    id: str
    markup: str
    response_url: str
    channel_name: str = ""


@dataclass(frozen=True, kw_only=True)
class ButtonPayload:
    """A click on a button, or on the message menu's shortcut, which has no `action`."""

    place: Place
    user: str
    id: str
    ts: str
    action: str | None
    response_url: str | None
    channel_name: str = ""


SlackPayload = MessagePayload | SlashCommandPayload | ButtonPayload


@dataclass(frozen=True, kw_only=True)
class AppPostPayload:
    """A top-level post of another app, webhook or workflow."""

    channel: str
    ids: frozenset[str]
    content: MessageContent


def parse_payload(body: Mapping[str, Any], bot: str) -> SlackPayload | None:
    """Parse a live payload. Return None if it is no concern of the bot's."""
    match body:
        case {"event": {"subtype": "message_changed", "message": dict()} as event}:
            return _parse_edit(event, bot, body.get("is_ext_shared_channel"))
        case {"event": {"type": "app_mention", "edited": dict()}}:
            return None  # it repeats a `message_changed` event
        case {"event": {"type": "message" | "app_mention"} as event}:
            return _if_for_bot(_parse_message(event, bot, body.get("is_ext_shared_channel")))
        case {"command": str()}:
            return SlashCommandPayload(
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
            return _parse_click(body, ts, thread, action)
        case {"type": "message_action", "callback_id": name, "message": message}:
            if name == FORK_SHORTCUT:
                return _parse_click(body, message["ts"], message.get("thread_ts"), None)
    return None


def parse_fetched(message: Mapping[str, Any], channel: str, bot: str) -> MessagePayload | None:
    """Parse a message from the history, as if it were sent now with its present text."""
    return _if_for_bot(_parse_message(_as_event(message, channel), bot, None))


def parse_fetched_edit(message: Mapping[str, Any], channel: str, bot: str) -> MessagePayload | None:
    """Parse a message from the history as its latest edit. Return None if it has had none."""
    typed = _parse_message(_as_event(message, channel), bot, None)
    return replace(typed, is_edit=True) if typed and typed.edited else None


def parse_app_post(
    message: Mapping[str, Any], channel: str, me: BotIdentity
) -> AppPostPayload | None:
    """Parse a message, live or fetched, if another app has posted it at the top level.

    An app's post has a `bot_id`, and most often an `app_id` and a `user`. A webhook's may have
    nothing but the `bot_id`.
    """
    bot, user = message.get("bot_id"), message.get("user")
    if not bot or me.wrote(user, bot) or (message.get("subtype") or None) not in _POSTED_BY_APPS:
        return None
    if _place(channel, message["ts"], message.get("thread_ts")).thread:
        return None
    app = message.get("app_id") or (message.get("bot_profile") or {}).get("app_id")
    ids = frozenset(filter(None, (bot, user, app)))
    return AppPostPayload(channel=channel, ids=ids, content=parse_content(message))


def parse_deletion(body: Mapping[str, Any], bot: str) -> DeletionEvent | None:
    """Parse the deletion of a message. Return None for any other payload.

    A message that holds a thread is not removed, but changed into a tombstone.
    """
    match event := body.get("event") or {}:
        case {"subtype": "message_deleted", "channel": channel, "deleted_ts": ts}:
            if not (previous := event.get("previous_message")):  # Slack's reference has none
                return DeletionEvent(Place(channel), ts)
            message = parse_fetched({**previous, "ts": ts}, channel, bot)
            return DeletionEvent(message.place, ts) if message else None
        case {"channel": channel, "message": {"subtype": "tombstone", "ts": ts}}:
            return DeletionEvent(Place(channel), ts)
    return None


def deleted_root(body: Mapping[str, Any]) -> Place | None:
    """Return the thread that a deleted message had, or could have had."""
    match body:
        case {"event": {"subtype": "message_deleted", "channel": channel, "deleted_ts": ts}}:
            return Place(channel, ts)
    return None


def is_direct(channel: str) -> bool:
    """Return whether a channel is a direct conversation."""
    return channel.startswith("D")  # how Slack's ids mark a direct conversation


def _as_event(message: Mapping[str, Any], channel: str) -> Mapping[str, Any]:
    kind = "im" if is_direct(channel) else None
    return {**message, "type": "message", "channel": channel, "channel_type": kind}


def _parse_edit(event: Mapping[str, Any], bot: str, shared: bool | None) -> MessagePayload | None:
    """Parse a `message_changed` event, if it is a person's edit that concerns the bot.

    An unfurl, a pin and a reply to a thread send that event too, with the same text.
    """
    new, old = event["message"], event.get("previous_message") or {}
    if not new.get("edited") or all(new.get(key) == old.get(key) for key in ("text", "edited")):
        return None
    message = _parse_message(_as_event(new, event["channel"]), bot, shared)
    was_for_bot = mentions(old.get("text") or "", bot)
    if not (message and (message.to_bot or was_for_bot or new.get("thread_ts"))):
        return None
    # The message gives the time of its edit in whole seconds, which cannot order two edits.
    return replace(message, edited=_time(event["ts"]), is_edit=True)


def _if_for_bot(message: MessagePayload | None) -> MessagePayload | None:
    return message if message and (message.place.thread or message.to_bot) else None


def _parse_message(
    event: Mapping[str, Any], bot: str, shared: bool | None
) -> MessagePayload | None:
    """Parse a message event. Return None unless a person typed the message."""
    user = event.get("user")
    if not user or user == bot or event.get("bot_id"):
        return None
    if (event.get("subtype") or None) not in _TYPED_BY_PEOPLE:
        return None
    markup = typed_markup(event)
    place = _place(event["channel"], event["ts"], event.get("thread_ts"))
    to_bot = event.get("channel_type") == "im" or mentions(markup, bot)
    return MessagePayload(
        place=place,
        user=user,
        ts=event["ts"],
        markup=markup,
        files=parse_files(event),
        forwards=parse_forwards(event),
        to_bot=to_bot,
        shared=shared,
        is_app_mention=event["type"] == "app_mention",
        edited=_time(edited["ts"]) if (edited := event.get("edited")) else None,
    )


def _time(ts: str) -> datetime:
    return datetime.fromtimestamp(float(ts), UTC)


def _parse_click(
    body: Mapping[str, Any], ts: str, thread: str | None, action: str | None
) -> ButtonPayload:
    return ButtonPayload(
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
