"""What is fetched after an outage."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import anyio
import pytest

from adapters.slack import api, history, limits
from bot.chat.events import Place
from bot.chat.platform import ChannelActivity, PlatformUnavailable
from bot.render.page import Page

DAY = 24 * 3600


@pytest.fixture
def since():
    return datetime.now(UTC) - timedelta(seconds=30)


@pytest.fixture
def old_thread(slack):
    async def make(*, days=1, mention=True):
        slack.workspace.seconds_ago = days * DAY
        root = await slack.say(slack.alice, "a topic", mention=mention)
        await slack.say(slack.alice, "an old reply", thread=root.id)
        slack.workspace.seconds_ago = 0
        return Place(slack.channel, root.id)

    return make


def texts(messages):
    return [event.text for event in messages]


async def test_channels_are_those_that_the_bot_can_be_spoken_to_in(slack, platform):
    slack.items_in_a_page = 2
    slack.add_channel(bot_can_post=False)
    await slack.archive_channel(slack.add_channel())
    expected = [slack.channel, slack.add_channel(private=True), slack.direct(slack.bob)]
    assert await platform.channels() == expected


@pytest.mark.parametrize("kind", ["public", "shared", "direct"])
async def test_what_is_fetched_equals_what_came_live(slack, platform, inbox, since, kind):
    direct = kind == "direct"
    channel = slack.direct(slack.alice) if direct else slack.add_channel(shared=kind == "shared")
    quoted = await slack.say(slack.bob, "it fails")
    root = await slack.say(
        slack.alice, "a < b", channel=channel, mention=not direct, files={"a.txt": b"a"}
    )
    thread = Place(channel, root.id)
    answer = slack.workspace.find(await platform.post(thread, Page("Done."), "key"))
    await slack.alert("Error", {}, thread=root.id, mention=True)
    await slack.say(slack.alice, "again", reply_to=answer)
    await slack.say(slack.guest, f"{slack.mention(slack.bob)} see", thread=root.id, forward=quoted)
    await slack.say(slack.alice, "for all", thread=root.id, subtype="thread_broadcast")
    live = list({event.post: event for event in await inbox.wait_for(4 if direct else 5)}.values())

    assert await platform.fetch_activity(channel, since, []) == ChannelActivity(live[:1], [thread])
    fetched = await platform.fetch_messages(thread, since)
    assert fetched == live
    assert texts(fetched) == ["a < b", "again", "@Bob see", "for all"]
    assert (fetched[0].shared, fetched[0].direct) == (kind == "shared", direct)
    assert await fetched[0].attachments[0].fetch(10) == b"a"
    await fetched[1].reply_ephemeral(Page("Only for you."))
    assert slack.ephemeral_replies == [(slack.alice, "Only for you.")]


async def test_a_message_counts_from_its_very_microsecond_with_its_present_text(slack, platform):
    _, first, second = [await slack.say(slack.alice, text, mention=True) for text in "abc"]
    await slack.edit(second, f"{slack.mention('bot')} changed")
    since = datetime.fromtimestamp(float(first.id), UTC)
    assert texts((await platform.fetch_activity(slack.channel, since, [])).messages) == [
        "b",
        "changed",
    ]
    assert texts(await platform.fetch_messages(Place(slack.channel, first.id), since)) == ["b"]


async def test_only_threads_with_new_replies_are_named(slack, platform, since, old_thread):
    ancient = await old_thread(days=30)
    forgotten = await old_thread(days=20, mention=False)
    recent, quiet = await old_thread(days=6, mention=False), await old_thread()
    for thread in ancient, recent:
        await slack.say(slack.bob, "new", thread=thread.thread, mention=True)
    activity = await platform.fetch_activity(slack.channel, since, [quiet, ancient])
    assert activity == ChannelActivity([], [ancient, recent])
    assert slack.calls["conversations.history"] == 1
    assert texts(await platform.fetch_messages(ancient, since)) == ["new"]

    await slack.say(slack.bob, "look", thread=forgotten.thread, subtype="thread_broadcast")
    assert (await platform.fetch_activity(slack.channel, since, [])).threads == [forgotten, recent]


async def test_talk_that_cannot_concern_the_bot_costs_no_look_up(
    slack, platform, since, old_thread
):
    thread = await old_thread(mention=False)
    await slack.say(slack.bob, "lunch?")
    await slack.say(slack.bob, "before", thread=thread.thread)
    assert await platform.fetch_activity(slack.channel, since, []) == ChannelActivity([], [thread])
    assert await platform.fetch_messages(thread, since) == []
    assert slack.calls["users.info"] == 0

    await slack.say(slack.alice, "help", thread=thread.thread, mention=True)
    await slack.say(slack.alice, "after", thread=thread.thread)
    assert texts(await platform.fetch_messages(thread, since)) == ["help", "after"]
    await platform.fetch_activity(slack.channel, since, [thread])
    assert texts(await platform.fetch_messages(thread, since)) == ["before", "help", "after"]


async def test_the_latest_known_threads_beyond_the_search_are_named_unseen(
    slack, platform, since, old_thread, monkeypatch
):
    monkeypatch.setattr(history, "MAX_OLD_THREADS", 2)
    slack.items_in_a_page = 1
    threads = [await old_thread() for _ in range(6)]
    assert (await platform.fetch_activity(slack.channel, since, threads)).threads == threads[:2]
    assert slack.calls["conversations.history"] == 3


async def test_a_flood_is_read_to_a_bound_and_its_latest_are_kept(slack, platform, since, caplog):
    slack.items_in_a_page = 1
    for number in range(history.MAX_PAGES + 2):
        await slack.say(slack.alice, str(number), mention=True)
    activity = await platform.fetch_activity(slack.channel, since, [])
    assert texts(activity.messages) == [str(number) for number in range(2, 12)]
    assert "more new messages than are fetched" in caplog.text


@pytest.mark.parametrize("how", ["removed", "archived", "left", "left private"])
async def test_what_is_gone_gives_nothing(slack, platform, since, how):
    root = await slack.say(slack.alice, "go", mention=True)
    await slack.say(slack.alice, "on", thread=root.id)
    thread, channels = Place(slack.channel, root.id), slack.workspace.channels
    if how == "removed":
        await slack.remove_thread(root.id)
    elif how == "archived":
        await slack.archive_channel(slack.channel)
    else:
        channels[slack.channel] = replace(
            channels[slack.channel], has_bot=False, private=how != "left"
        )
    assert await platform.fetch_activity(slack.channel, since, [thread]) == ChannelActivity([], [])
    assert await platform.fetch_messages(thread, since) == []


async def test_rate_limits_are_waited_out_and_an_outage_is_raised(
    slack, platform, since, no_retry_pauses
):
    await slack.say(slack.alice, "go", mention=True)
    for call in "users.conversations", "history", "conversations.info", "users.info":
        slack.fail_next(call, 429, retry_after=0, times=len(api._RETRY_PAUSES) + 3)
    assert await platform.channels() == [slack.channel]
    assert texts((await platform.fetch_activity(slack.channel, since, [])).messages) == ["go"]
    slack.fail_next("history", 503, times=4)
    with pytest.raises(PlatformUnavailable):
        await platform.fetch_activity(slack.channel, since, [])


async def test_catching_up_leaves_room_for_reading_a_discussion(slack, platform, since, old_thread):
    thread = await old_thread()
    await slack.say(slack.bob, "why?", thread=thread.thread, mention=True)
    [event] = await platform.fetch_messages(thread, since)
    share = limits.BACKFILL_SHARES["conversations.replies"]
    async with anyio.create_task_group() as tasks:
        for _ in range(60):
            tasks.start_soon(platform.fetch_messages, thread, since)
        await slack.until(lambda: slack.calls["conversations.info"] >= share)
        assert texts(await platform.discussion(event, 5))[-1] == "an old reply"
        tasks.cancel_scope.cancel()
    assert (slack.calls["conversations.replies"], slack.refused) == (share + 1, [])
