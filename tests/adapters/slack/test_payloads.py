"""Parsing: payloads written here, then recorded ones if $FORKBOT_RECORDINGS names their folder."""

import json
import os
from pathlib import Path

import pytest

from adapters.slack.downloads import may_have_token
from adapters.slack.markup import to_plain_text, unnamed_targets
from adapters.slack.message_content import parse_content
from adapters.slack.payloads import (
    ButtonPayload,
    MessagePayload,
    SlashCommandPayload,
    parse_payload,
)
from bot.chat.events import Place

BOT = "UBOT"


def event(**fields):
    message = {"type": "message", "user": "U1", "channel": "C1", "ts": "2.0", "text": "<@UBOT> hi"}
    return {"type": "event_callback", "event": message | fields}


def press(**container):
    return {
        "type": "block_actions",
        "user": {"id": "U1"},
        "channel": {"id": "C1"},
        "trigger_id": "t1",
        "container": {"message_ts": "2.0"} | container,
        "actions": [{"type": "button", "value": "stop"}],
    }


@pytest.mark.parametrize(
    "body",
    [
        event(text="no mention"),
        event(text="<@UBOT2> has a longer id"),
        event(bot_id="B1"),
        event(user=BOT),
        event(user=None),
        event(type="app_mention", edited={"ts": "3.0"}),
        event(subtype="message_changed"),
        event(subtype="message_deleted"),
        event(subtype="channel_join"),
        event(type="reaction_added"),
        press() | {"actions": [{"type": "static_select"}]},
        {"type": "message_action", "callback_id": "other", "message": {"ts": "2.0"}},
        {"type": "view_submission"},
    ],
)
def test_what_is_not_for_the_bot_is_dropped(body):
    assert parse_payload(body, BOT) is None


def test_the_two_events_of_a_mention_with_a_file_parse_alike():
    files = [{"name": "a.png"}, {"id": "F2", "file_access": "check_file_info"}]
    message = parse_payload(event(subtype="file_share", channel_type="channel", files=files), BOT)
    assert message == parse_payload(event(type="app_mention", files=files), BOT)
    assert [file.name for file in message.files] == ["a.png", "F2"]


def test_an_event_that_does_not_say_is_not_taken_for_unshared():
    assert parse_payload(event(), BOT).shared is None


def test_a_click_on_an_ephemeral_reply_has_a_thread_and_a_stable_id():
    click = parse_payload(press(thread_ts="1.0", is_ephemeral=True), BOT)
    assert (click.place, click.id, click.action) == (Place("C1", "1.0"), "t1", "stop")


@pytest.fixture
def recorded():
    if not (folder := os.environ.get("FORKBOT_RECORDINGS")):
        pytest.skip("FORKBOT_RECORDINGS is not set")
    return lambda name: json.loads((Path(folder) / "slack" / f"{name}.json").read_text())


def test_a_recorded_conversation_yields_only_what_the_person_said(recorded):
    bodies = recorded("recorded/mention-reply-edit-sequence")
    bot = recorded("recorded/dm")["botUserId"]
    message, mention, reply = filter(None, (parse_payload(body, bot) for body in bodies))
    assert message == mention
    assert (message.to_bot, message.place.thread, message.shared) == (True, None, False)
    assert (reply.to_bot, reply.place.thread) == (False, message.ts)


def test_recorded_direct_messages_files_and_channel_names(recorded):
    def read(name, key):
        file = recorded(f"recorded/{name}")
        return parse_payload(file[key], file["botUserId"])

    assert read("dm", "dmMessage").to_bot
    mention = read("streaming", "aiMentionWithFile")
    [file] = mention.files
    assert (mention.is_app_mention, file.name, file.size) == (True, "image.png", 214244)
    assert file.url.endswith("/download/image.png")
    assert may_have_token(file.url, "https://slack.com/api/")
    assert [tag[0] for tag in unnamed_targets(read("channel-mention", "mention").markup)] == [
        "@",
        "#",
    ]


def test_recorded_blocks_are_read_once(recorded):
    prompt = parse_content(recorded("recorded/streaming")["promptMessage"]["event"])
    assert prompt.markup == "Which option should I use?\nSelect an option to continue:"
    typed = recorded("recorded/channel-mention")["mention"]["event"]
    for message in typed, typed | {"text": ""}, typed | {"bot_id": "B1"}:
        assert to_plain_text(parse_content(message).markup, {}) == to_plain_text(typed["text"], {})


def test_recorded_commands_and_clicks(recorded):
    body = recorded("recorded/slash-commands")["slashCommandWithArgs"]
    slash = parse_payload(body, BOT)
    assert isinstance(slash, SlashCommandPayload)
    assert (slash.place, slash.markup) == (Place(body["channel_id"]), body["text"])

    body = recorded("recorded/streaming")["buttonAction"]
    click = parse_payload(body, BOT)
    assert (click.ts, click.place.thread) == (body["message"]["ts"], body["message"]["thread_ts"])
    assert click.action == body["actions"][0]["value"]


@pytest.mark.parametrize(
    "name",
    ["actions-reactions", "channel-mention", "dm", "member-joined-channel", "modals", "streaming"],
)
def test_every_recorded_payload_parses_and_each_mention_is_received(recorded, name):
    file = recorded(f"recorded/{name}")
    for key, body in file.items():
        if isinstance(body, dict):
            payload = parse_payload(body, file["botUserId"])
            assert "mention" not in key.lower() or payload.to_bot


@pytest.mark.parametrize(
    ("shape", "kind"),
    [
        ("MessageFileShare", MessagePayload),
        ("MessageThreadBroadcast", MessagePayload),
        ("MessageBot", type(None)),
        ("MessageDeleted", type(None)),
        ("MessageShortcut", ButtonPayload),
    ],
)
def test_published_shapes_have_the_fields_that_are_read(recorded, shape, kind):
    body = recorded(f"shapes/{shape}Payload") | {"callback_id": "fork"}
    body.get("event", {}).update(user="U1", thread_ts="1.0")
    assert isinstance(parse_payload(body, BOT), kind)
