"""What people do in Slack, as the chat layer receives it."""

from datetime import UTC, datetime

import anyio
import pytest

from adapters.slack import intake
from adapters.slack.payloads import parse_payload
from bot.chat.events import ButtonEvent, Person, Place, SlashCommandEvent
from bot.render.page import Button, Page
from tests.standins.slack.apps import link_preview
from tests.standins.slack.workspace import Channel

FORKABLE = Page("Done.", buttons=(Button("Fork", "fork:e1"),))


URL = "https://example.com/1"


@pytest.fixture
async def root(slack, platform, inbox):
    """A top-level post by the bot."""
    return slack.workspace.find(await platform.post(Place(slack.channel), FORKABLE, "root"))


@pytest.fixture
async def answer(slack, platform, root):
    ts = await platform.post(Place(slack.channel, root.id), FORKABLE, "answer")
    return slack.workspace.find(ts)


async def test_both_copies_of_a_mention_translate_the_same(slack, inbox):
    typed = f"ask {slack.mention(slack.bob)} if a<b && https://example.com/?a=1&b=2 works"
    post = await slack.say(slack.alice, typed, mention=True)
    first, second = await inbox.wait_for(2)
    assert first == second
    assert first.text == "ask @Bob if a<b && https://example.com/?a=1&b=2 works"
    assert (first.place, first.post) == (Place(slack.channel), post.id)
    assert first.author == Person(slack.alice, "Alice", member=True)
    assert (first.to_bot, first.to_other, first.shared) == (True, False, False)


async def test_chatter_edits_and_own_posts_are_acknowledged_without_a_look_up(
    slack, platform, inbox, answer
):
    chatter = await slack.say(slack.alice, "lunch?")
    await platform.edit(Place(slack.channel, answer.thread), answer.id, Page("Changed."))
    await slack.delete(chatter)
    await slack.redeliver(chatter)
    assert await slack.send_envelope(
        "events_api", {"type": "event_callback", "event": {"type": "x"}}
    )
    assert "users.info" not in slack.methods_called
    assert (inbox.events, slack.refused) == ([], [])


async def test_a_direct_message_needs_no_mention(slack, inbox):
    direct = slack.direct(slack.alice)
    await slack.say(slack.alice, "hello", channel=direct)
    [event] = await inbox.wait_for()
    assert (event.place, event.text, event.to_bot) == (Place(direct), "hello", True)


@pytest.mark.parametrize("subtype", [None, "thread_broadcast", "file_share"])
async def test_each_kind_of_reply_arrives(slack, inbox, root, subtype):
    await slack.say(slack.alice, "look", thread=root.id, subtype=subtype)
    [event] = await inbox.wait_for()
    assert (event.place, event.text, event.to_bot) == (Place(slack.channel, root.id), "look", False)


async def test_a_leading_link_to_an_answer_makes_a_reply_to_it(slack, inbox, answer):
    await slack.say(slack.alice, "try another way", reply_to=answer)
    [event] = await inbox.wait_for()
    assert (event.reply_to, event.text) == (answer.id, "try another way")


async def test_a_slow_look_up_keeps_its_thread_in_order_and_holds_up_no_other(slack, inbox, root):
    slack.fail_next("users.info", 429, retry_after=1)
    await slack.say(slack.alice, "0", thread=root.id)
    await slack.until(lambda: "users.info" in slack.methods_called)
    for number in range(1, 20):
        await slack.say(slack.bob, str(number), thread=root.id)
    await slack.say(slack.bob, "elsewhere", channel=slack.direct(slack.bob))
    assert [event.text for event in await inbox.wait_for(21)] == ["elsewhere", *map(str, range(20))]


@pytest.mark.parametrize("kind", ["guest", "outsider"])
async def test_guests_and_outsiders_are_not_members(slack, inbox, root, kind):
    await slack.say(slack.add_user("Eve", kind), "hi", thread=root.id)
    [event] = await inbox.wait_for()
    assert (event.author.name, event.author.member) == ("Eve", False)


@pytest.fixture
def quick_decline(monkeypatch, no_retry_pauses):
    monkeypatch.setattr(intake, "CONFIRM_SECONDS", 0)
    monkeypatch.setattr(intake, "PAUSE_SECONDS", 0)


async def test_an_author_is_confirmed_once_a_short_outage_ends(
    slack, inbox, no_retry_pauses, monkeypatch
):
    monkeypatch.setattr(intake, "PAUSE_SECONDS", 0)
    slack.fail_next("users.info", 503, times=10)
    await slack.say(slack.alice, "hello", channel=slack.direct(slack.alice))
    assert [event.text for event in await inbox.wait_for()] == ["hello"]
    assert slack.ephemeral_replies == []


async def test_a_message_that_cannot_even_be_declined_is_held(slack, inbox, quick_decline):
    slack.fail_next("users.info", 503, times=4)
    slack.fail_next("chat.postEphemeral", 503, times=4)
    await slack.say(slack.alice, "hello", channel=slack.direct(slack.alice))
    assert [event.text for event in await inbox.wait_for()] == ["hello"]


async def test_a_click_does_not_wait_for_the_work_on_an_earlier_message(slack, platform):
    root = await platform.post(Place(slack.channel), FORKABLE, "root")
    begun = []

    async def never_finish(event):
        begun.append(type(event).__name__)
        await anyio.sleep_forever()

    async with anyio.create_task_group() as tasks:
        await tasks.start(platform.listen, never_finish)
        await slack.say(slack.alice, "a big file", thread=root)
        await slack.click(slack.bob, slack.workspace.find(root), "Fork")
        await slack.until(lambda: len(begun) == 2, timeout=30)
        tasks.cancel_scope.cancel()
    assert begun == ["MessageEvent", "ButtonEvent"]


async def test_an_author_who_cannot_be_checked_is_told_once_and_not_admitted(
    slack, platform, inbox, quick_decline
):
    since = datetime.now(UTC)
    slack.fail_next("users.info", 503, times=4)
    post = await slack.say(slack.alice, "first", mention=True)
    [(user, text)] = await slack.until(lambda: slack.ephemeral_replies)
    assert user == slack.alice
    assert "try again" in text
    await slack.say(slack.alice, "second", thread=post.id)
    first, second = await inbox.wait_for(2)
    assert (first.declined, first.text, second.declined, second.text) == (True, "", False, "second")
    assert len(slack.ephemeral_replies) == 1
    assert (await platform.fetch_activity(slack.channel, since, [])).messages == []


async def test_a_name_that_cannot_be_found_does_not_lose_the_message(slack, inbox, root):
    await slack.say(slack.alice, "<@U0GONE> knows", thread=root.id)
    [event] = await inbox.wait_for()
    assert (event.text, event.to_other) == ("@U0GONE knows", True)


async def test_a_shared_channel_is_marked_on_commands_and_messages(slack, inbox):
    shared = slack.add_channel(shared=True)
    await slack.slash(slack.alice, "go", channel=shared)
    await slack.say(slack.alice, "go", channel=shared, mention=True)
    assert [event.shared for event in await inbox.wait_for(3)] == [True] * 3


async def test_a_channel_that_cannot_be_checked_starts_nothing(slack, inbox, quick_decline):
    slack.fail_next("conversations.info", 429, retry_after=0, times=4)
    await slack.slash(slack.alice, "go")
    [(_, text)] = await slack.until(lambda: slack.ephemeral_replies)
    assert "try again" in text
    assert inbox.events == []


async def test_a_slash_command_is_answered_through_its_response_url(slack, inbox):
    await slack.slash(slack.alice, "is a < b?")
    [command] = await inbox.wait_for()
    assert isinstance(command, SlashCommandEvent)
    assert (command.place, command.text) == (Place(slack.channel), "is a < b?")
    await command.reply_ephemeral(Page("Only for you."))
    assert slack.ephemeral_replies == [(slack.alice, "Only for you.")]
    assert "chat.postEphemeral" not in slack.methods_called


async def test_a_slash_command_works_in_a_direct_conversation(slack, inbox):
    await slack.slash(slack.alice, "go", channel=slack.direct(slack.alice))
    [command] = await inbox.wait_for()
    assert not command.shared


@pytest.mark.parametrize("private", [False, True])
async def test_a_channel_without_the_bot_asks_for_an_invitation(slack, inbox, private):
    channel = slack.add_channel(bot_can_post=False, private=private)
    await slack.slash(slack.alice, "go", channel=channel)
    await slack.menu(slack.bob, await slack.say(slack.bob, "hm", channel=channel))
    await slack.until(lambda: len(slack.ephemeral_replies) == 2)
    assert all("`/invite @forkbot`" in text for _, text in slack.ephemeral_replies)
    assert inbox.events == []

    slack.workspace.channels[channel] = Channel(channel)
    await slack.slash(slack.alice, "again", channel=channel)
    assert [command.text for command in await inbox.wait_for()] == ["again"]


async def test_buttons_and_the_menu_arrive_as_clicks(slack, inbox, answer):
    await slack.click(slack.mallory, answer, "Fork")
    await slack.menu(slack.bob, answer)
    button, menu = await inbox.wait_for(2)
    assert isinstance(button, ButtonEvent)
    assert (button.action, button.author.member) == ("fork:e1", False)
    assert (menu.action, menu.author.id) == (None, slack.bob)
    assert button.place == menu.place == Place(slack.channel, answer.thread)
    assert button.post == menu.post == answer.id
    assert button.id != menu.id


async def test_a_click_on_a_root_is_top_level_even_when_it_has_replies(slack, inbox, root, answer):
    await slack.click(slack.alice, root, "Fork")
    [click] = await inbox.wait_for()
    assert (click.place, click.post) == (Place(slack.channel), root.id)


async def test_ephemeral_replies_are_seen_at_the_top_level_and_in_threads(slack, inbox):
    post = await slack.say(slack.alice, "hi", mention=True)
    top, _ = await inbox.wait_for(2)
    await top.reply_ephemeral(Page("one"))
    await slack.say(slack.bob, "hi", thread=post.id)
    [reply] = await inbox.wait_for()
    await reply.reply_ephemeral(Page("two"))
    assert slack.ephemeral_replies == [(slack.alice, "one"), (slack.bob, "two")]
    assert slack.refused == []


async def test_a_malformed_payload_does_not_end_the_connection(slack, inbox):
    event = {"type": "message", "user": slack.alice, "channel": slack.channel}
    assert await slack.send_envelope("events_api", {"type": "event_callback", "event": event})
    await slack.slash(slack.alice, "still there?")
    assert [command.text for command in await inbox.wait_for()] == ["still there?"]


async def test_a_command_delivered_twice_keeps_its_id(slack, inbox):
    payload = {
        "command": "/renamed",
        "channel_id": slack.channel,
        "user_id": slack.alice,
        "response_url": f"http://{slack.address}/respond/unused",
    }
    for trigger in "t1", "t1", "t2":
        await slack.send_envelope("slash_commands", payload | {"trigger_id": trigger})
    assert [command.id for command in await inbox.wait_for(3)] == ["t1", "t1", "t2"]


async def test_a_message_waits_for_its_preview_and_its_thread_keeps_its_order(
    slack, inbox, monkeypatch
):
    monkeypatch.setattr(intake, "PREVIEW_SECONDS", 3600)
    root = await slack.say(slack.alice, "a topic")
    link = await slack.say(slack.alice, f"see {URL}", thread=root.id)
    await slack.say(slack.alice, "and fix it", thread=root.id)
    link.extra["attachments"] = [link_preview(URL, "KeyError")]
    slack.workspace.edit(link, link.content)
    first, second = await inbox.wait_for(2)
    assert ([quote.text for quote in first.quotes], second.text) == (["KeyError"], "and fix it")


async def test_time_in_the_queue_counts_as_waiting_for_a_preview(monkeypatch):
    """Otherwise each link without one, and each duplicate event, would add to a thread's delay."""
    monkeypatch.setattr(intake, "PREVIEW_SECONDS", 3600)
    event = {"type": "message", "channel": "C1", "ts": "1.0", "user": "U1"}
    message = parse_payload({"event": event | {"text": f"<@UBOT> <{URL}>"}}, "UBOT")
    with anyio.fail_after(30):
        assert (
            await intake.MessageAssembler().assemble(message, anyio.current_time() - 3600)
            == message
        )


async def test_the_stop_button_does_not_wait_for_a_slow_message(
    slack, platform, inbox, monkeypatch
):
    monkeypatch.setattr(intake, "PREVIEW_SECONDS", 3600)
    monkeypatch.setattr(intake, "STOP_SECONDS", 0.01)
    root = await slack.say(slack.alice, "a topic")
    page = Page("Working", buttons=(Button("Stop", "stop:1"),))
    post = slack.workspace.find(await platform.post(Place(slack.channel, root.id), page, "key"))
    await slack.say(slack.bob, f"see {URL}", thread=root.id)
    await slack.click(slack.alice, post, "Stop")
    [event] = await inbox.wait_for()
    assert isinstance(event, ButtonEvent)
