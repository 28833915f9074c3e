"""The Slack stand-in is as strict as it claims, seen through the real SDK."""

import re
from contextlib import asynccontextmanager

import pytest
from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp
from slack_sdk.errors import SlackApiError
from slack_sdk.webhook.async_client import AsyncWebhookClient

from tests.standins.chat import BOT
from tests.standins.slack import sockets
from tests.standins.slack.rates import Rates

SITE = "https://example.com/a"
NO_PREVIEWS = {"unfurl_links": False, "unfurl_media": False}


@pytest.fixture
def post(slack, client):
    async def post(**args):
        await client.chat_postMessage(**{"channel": slack.channel, "text": "hello", **args})
        return slack.all_posts[-1]

    return post


@asynccontextmanager
async def bolt(slack, client):
    """Run a Bolt app that acknowledges all that it knows. Yields the requests that reach it."""
    app, seen = AsyncApp(client=client, ignoring_self_events_enabled=False), []

    @app.event(re.compile("message|app_mention"))
    @app.action("go")
    @app.shortcut("fork")
    @app.command("/forkbot")
    async def record(ack, request, command):
        seen.append(request)
        await ack("on it" if command else "")

    handler = AsyncSocketModeHandler(app, slack.env["SLACK_APP_TOKEN"])
    await handler.connect_async()
    try:
        await slack.connected()
        yield seen
    finally:
        await handler.close_async()


async def events(slack, seen, count):
    await slack.until(lambda: len(seen) >= count)
    return sorted((request.body for request in seen), key=lambda body: body["event_id"])


async def error(call):
    with pytest.raises(SlackApiError) as caught:
        await call
    assert caught.value.response.status_code == 200
    return caught.value.response["error"]


def section(text, **options):
    return {"type": "section", "text": {"type": "mrkdwn", "text": text, **options}}


def buttons(*labels, value="1"):
    button = {"type": "button", "action_id": "go", "value": value}
    elements = [button | {"text": {"type": "plain_text", "text": label}} for label in labels]
    return {"type": "actions", "elements": elements}


async def test_tokens_and_method_names_are_checked(slack, client):
    assert await error(client.auth_test(token="xoxb-wrong")) == "invalid_auth"
    opening = client.apps_connections_open(app_token=client.token)
    assert await error(opening) == "not_allowed_token_type"
    assert await error(client.api_call("chat.shout")) == "unknown_method"
    assert slack.methods_called == {"auth.test", "apps.connections.open", "chat.shout"}
    assert len(slack.refused) == 3


async def test_arguments_come_by_query_form_or_json(slack, client):
    for way in "params", "data", "json":
        await client.api_call("chat.postMessage", **{way: {"channel": slack.channel, "text": way}})
    assert [p.text for p in slack.all_posts] == ["params", "data", "json"]


async def test_people_and_channels_are_described(slack, client):
    ids = slack.alice, slack.mallory, slack.add_user("Olga", "outsider")
    alice, guest, outsider = [(await client.users_info(user=each))["user"] for each in ids]
    assert alice["profile"]["display_name"] == "Alice" and not alice["is_restricted"]
    assert guest["is_restricted"] and outsider["team_id"] != alice["team_id"]
    channel = slack.add_channel(bot_can_post=False, shared=True)
    info = (await client.conversations_info(channel=channel))["channel"]
    assert info["is_ext_shared"] and not info["is_member"]


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({"text": " "}, "no_text"),
        ({"blocks": [section("")]}, "invalid_blocks"),
        ({"blocks": [section("x" * 3001)]}, "invalid_blocks"),
        ({"blocks": [section("x")] * 51}, "invalid_blocks"),
        ({"blocks": [section("x", emoji=True)]}, "invalid_blocks"),
        ({"blocks": [section("x" * 3000)] * 5}, "msg_blocks_too_long"),
        ({"blocks": [buttons("x" * 76)]}, "invalid_blocks"),
        ({"blocks": [buttons("Go", value="x" * 2001)]}, "invalid_blocks"),
        ({"blocks": [buttons("Same", "Id")]}, "invalid_blocks"),
        ({"channel": "C0NOWHERE"}, "channel_not_found"),
        ({"thread_ts": "1.2"}, "invalid_thread_ts"),
    ],
)
@pytest.mark.filterwarnings("ignore:The top-level `text`")
async def test_bad_posts_are_refused(slack, post, args, expected):
    assert await error(post(**args)) == expected
    assert slack.refused and not slack.all_posts


async def test_the_bot_writes_only_where_it_is_a_member(slack, client, post):
    public = slack.add_channel(bot_can_post=False)
    private = slack.add_channel(bot_can_post=False, private=True)
    assert await error(post(channel=public)) == "not_in_channel"
    assert await error(post(channel=private)) == "channel_not_found"
    ephemeral = client.chat_postEphemeral(channel=public, user=slack.bob, text="psst")
    assert await error(ephemeral) == "not_in_channel"


async def test_updates_drop_blocks_break_links_and_count_bytes(slack, client, post):
    footer = {"type": "context", "elements": [{"type": "mrkdwn", "text": "foot"}]}
    sent = await post(blocks=[section("body"), footer, buttons("Go")])
    assert (sent.text, sent.fallback, sent.buttons) == ("body\nfoot", "hello", ["Go"])
    where = {"channel": slack.channel, "ts": sent.id}
    await client.chat_update(**where, text=f"<{SITE}|here>", parse="none")
    await client.chat_update(**where, text=f"<{SITE}|here>")
    assert sent.versions[1:] == [f"<{SITE}|here>", f"&lt;{SITE}|here&gt;"] and not sent.buttons
    assert await error(client.chat_update(**where, text="é" * 2001)) == "msg_too_long"
    await slack.delete(sent)
    assert await error(client.chat_update(**where, text="gone")) == "message_not_found"


async def test_a_persons_post_takes_a_reaction_once_and_no_deletion(slack, client):
    said = await slack.say(slack.alice, "hi")
    reaction = {"channel": slack.channel, "timestamp": said.id, "name": "eyes"}
    await client.reactions_add(**reaction)
    assert await error(client.reactions_add(**reaction)) == "already_reacted"
    deletion = client.chat_delete(channel=slack.channel, ts=said.id)
    assert await error(deletion) == "cant_delete_message"


async def test_threads_do_not_nest(slack, post):
    root = await post()
    reply = await post(thread_ts=root.id)
    assert (await post(thread_ts=reply.id)).thread == root.id
    assert slack.threads() == [root.id] and "do not nest" in slack.refused[0]


async def test_an_ephemeral_reply_shows_in_a_thread_only_once_it_has_replies(slack, client, post):
    root = await post()
    where = {"channel": slack.channel, "user": slack.bob, "thread_ts": root.id}
    await client.chat_postEphemeral(**where, text="early")
    await post(thread_ts=root.id)
    await client.chat_postEphemeral(**where, text="late")
    assert slack.ephemeral_replies == [(slack.bob, "late")] and len(slack.refused) == 1


@pytest.mark.parametrize(
    ("args", "pings", "unfurls"),
    [
        ({"text": "<@U1> <!subteam^S1> <!here>"}, ["U1", "S1", "everyone"], []),
        ({"text": "&lt;!here&gt; @here"}, [], []),
        ({"text": "@here", "link_names": True}, ["everyone"], []),
        ({"blocks": [section(f"@channel {SITE}")]}, ["everyone"], [SITE]),
        ({"blocks": [section(f"@channel {SITE}", verbatim=True)]}, [], []),
        ({"blocks": [section(f"<@U1> <{SITE}|this>", verbatim=True)]}, ["U1"], [SITE]),
        ({"text": SITE, "unfurl_links": False}, [], [SITE]),
        ({"text": SITE, "parse": "none"}, [], []),
        ({"text": f"<{SITE}>", **NO_PREVIEWS}, [], []),
        ({"text": f"<{SITE}|example.com>"}, [], []),
        ({"text": f"<{SITE}|{SITE}>"}, [], [SITE]),
    ],
)
async def test_live_markup_is_recorded(slack, post, args, pings, unfurls):
    await post(**args)
    assert (slack.pings, slack.unfurls) == (pings, unfurls)


async def test_an_update_cannot_turn_previews_off(slack, client, post):
    sent = await post(**NO_PREVIEWS)
    await client.chat_update(channel=slack.channel, ts=sent.id, text=f"<{SITE}>", **NO_PREVIEWS)
    assert slack.unfurls == [SITE]


def test_rate_limits_slide():
    admit = Rates().admit
    assert [admit("chat.update", f"C{n}", now=n) for n in range(51)] == [0] * 50 + [10]
    assert [admit("chat.update", "C", now=60) for _ in range(2)] == [0, 1]
    assert [admit("chat.postMessage", "C", now=0) for _ in range(6)] == [0] * 5 + [1]
    assert admit("chat.postMessage", "D", now=0) == admit("chat.postMessage", "C", now=1) == 0


async def test_a_flood_gets_429_and_is_recorded_unlike_a_fault(slack, post):
    slack.fail_next("post", 503)
    with pytest.raises(SlackApiError, match="503"):
        await post()
    with pytest.raises(SlackApiError) as caught:
        for _ in range(30):
            await post()
    response = caught.value.response
    assert (response.status_code, response.headers["Retry-After"]) == (429, "1")
    assert slack.refused == ["chat.postMessage: ratelimited"]


async def test_a_mention_arrives_twice_in_a_channel_and_once_in_private(slack, client):
    async with bolt(slack, client) as seen:
        away, shared = slack.add_channel(bot_can_post=False), slack.add_channel(shared=True)
        for channel in away, shared, slack.direct(slack.alice):
            await slack.say(slack.alice, "hi", channel=channel, mention=True)
        got = await events(slack, seen, 3)
    kinds = [(body["event"]["type"], body["is_ext_shared_channel"]) for body in got]
    assert kinds == [("message", True), ("app_mention", True), ("message", False)]


async def test_posts_replies_edits_and_deletions_echo(slack, client, post):
    async with bolt(slack, client) as seen:
        root = await post()
        reply = await slack.say(slack.bob, "hi", thread=root.id, subtype="thread_broadcast")
        await client.chat_update(channel=slack.channel, ts=root.id, text="edited")
        await slack.delete(reply)
        posted, *rest = [body["event"] for body in await events(slack, seen, 5)]
    assert posted["bot_id"] and "subtype" not in posted
    subtypes = [event["subtype"] for event in rest]
    assert subtypes == ["thread_broadcast", "message_changed", "message_changed", "message_deleted"]


async def test_typed_text_is_encoded_as_a_client_does(slack, post):
    root = await post()
    answer, bot = await post(thread_ts=root.id), slack.mention(BOT)
    said = await slack.say(slack.bob, f"{bot} a<b & <!here> {SITE}.", reply_to=answer)
    link = f"https://acme.example.com/archives/{slack.channel}/p{answer.id.replace('.', '')}"
    query = f"?thread_ts={root.id}&amp;cid={slack.channel}"
    assert said.text == f"<{link}{query}> {bot} a&lt;b &amp; &lt;!here&gt; <{SITE}>."


async def test_commands_clicks_and_shortcuts_reach_bolt(slack, client, post):
    sent = await post(blocks=[buttons("Go", value="7")])
    async with bolt(slack, client) as seen:
        await slack.slash(slack.alice, "help")
        await slack.click(slack.bob, sent, "Go")
        await slack.menu(slack.bob, sent)
    command, click, menu = [request.body for request in seen if "event" not in request.body]
    assert click["actions"][0]["value"] == "7" and menu["message"]["ts"] == sent.id
    hook = AsyncWebhookClient(command["response_url"])
    assert [(await hook.send(text="more")).status_code for _ in range(6)] == [200] * 5 + [404]
    assert slack.ephemeral_replies[:2] == [(slack.alice, "on it"), (slack.alice, "more")]


async def test_a_missing_ack_is_recorded(slack, client, monkeypatch):
    monkeypatch.setattr(sockets, "ACK_SECONDS", 0.1)
    async with bolt(slack, client):
        assert not await slack.send_envelope("interactive", {"type": "unheard_of"})
    assert slack.refused == ["interactive unheard_of: no ack in 0.1 s"]


async def test_what_is_said_with_no_bot_connected_is_only_in_the_history(slack, client):
    async with bolt(slack, client):
        assert slack.is_connected
    await slack.until(lambda: not slack.is_connected)
    missed = await slack.say(slack.alice, "anyone?")
    assert not await slack.try_slash(slack.alice, "anyone?")
    async with bolt(slack, client) as seen:
        await slack.redeliver(missed)
    assert [request.headers["x-slack-retry-num"] for request in seen] == [["1"]]
    history = await client.conversations_history(channel=slack.channel)
    assert [message["text"] for message in history["messages"]] == ["anyone?"]
    assert slack.refused == []
