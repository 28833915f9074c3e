from datetime import UTC, datetime

import anyio
import pytest

from bot.chat.events import Place
from bot.chat.platform import ChannelActivity, PlatformUnavailable, RateLimited
from bot.render.page import Page
from tests.standins.chat import BOT
from tests.standins.discord.records import time_of


async def a_moment_later():
    """Ids tell the time to a millisecond."""
    await anyio.sleep(0.002)
    return datetime.now(UTC)


async def everything(platform, since):
    found = {}
    for channel in await platform.channels():
        activity = await platform.fetch_activity(channel, since, [])
        inside = [
            event
            for place in activity.threads
            for event in await platform.fetch_messages(place, since)
        ]
        found |= {event.post: event for event in (*activity.messages, *inside)}
    return [found[post] for post in sorted(found)]


async def test_what_is_fetched_equals_what_was_received(discord, thread, running, received):
    alice, bob, inside = discord.alice, discord.bob, thread.thread
    discord.guild.users[bob].nick = "Bobby"
    forum, since = discord.add_forum(), await a_moment_later()
    async with running():
        plain = await discord.say(discord.mallory, "lunch?")
        await discord.say(alice, f"ask {discord.mention(bob)}", mention=True, files={"a": b"1"})
        await discord.say(discord.guest, f"{discord.role_mention} this", reply_to=plain, ping=False)
        await discord.alert("Down", {}, mention=True)
        answer = await discord.say(BOT, "An answer", thread=inside)
        pasted = await discord.say(bob, "x" * 2500, thread=inside)
        await discord.say(alice, "again", reply_to=answer)
        await discord.say(alice, "nice", reply_to=pasted)
        await discord.forward(bob, plain, inside)
        await discord.system_message(bob, inside, "A new name")
        await discord.say(bob, "psst", thread=await discord.private_thread(bob))
        await discord.forum_post(bob, forum, "help", mention=True)
        await discord.until(lambda: len(received) == 8)
    async with running() as platform:
        fetched = await everything(platform, since)
        assert fetched == sorted(received, key=lambda event: event.post)
        assert (fetched[0].text, discord.role in fetched[0].author.roles) == ("ask @Bobby", True)
        assert await fetched[0].attachments[0].fetch(9) == b"1"
        await fetched[0].reply_ephemeral(Page("Noted."))
    assert (discord.replies_to(alice), discord.refused) == (["Noted."], [])


async def test_fetch_activity_pages_from_since_and_looks_up_only_who_mentions_it(discord, running):
    await discord.say(discord.alice, "before", mention=True)
    await a_moment_later()
    first = await discord.say(discord.alice, "first", mention=True)
    for number in range(210):
        await discord.say(discord.bob, str(number))
    await discord.say(discord.alice, "last", mention=True)
    async with running() as platform:
        activity = await platform.fetch_activity(discord.channel, time_of(first.id), [])
    assert [event.text for event in activity.messages] == ["first", "last"]
    assert (discord.calls.count("history"), discord.calls.count("person")) == (3, 1)


async def test_quiet_channels_and_threads_are_not_read(discord, thread, running):
    await discord.say(discord.alice, "old", thread=thread.thread)
    since = await a_moment_later()
    async with running() as platform:
        discord.calls.clear()
        assert await platform.fetch_activity(discord.channel, since, [thread]) == ChannelActivity(
            [], []
        )
        assert await platform.fetch_messages(thread, since) == []
    assert discord.calls == ["archived", "archived"]


async def test_threads_that_were_archived_meanwhile_are_read(discord, running):
    alice, forum = discord.alice, discord.add_forum()
    threads = {
        "public": await discord.start_thread(alice),
        "private": await discord.private_thread(alice),
        "forum": (await discord.forum_post(alice, forum, "old")).id,
        "uninvited": await discord.start_thread(alice, private=True),
    }
    since = await a_moment_later()
    for text, thread in threads.items():
        await discord.say(alice, text, thread=thread)
        await discord.archive(thread)
    async with running() as platform:
        texts = [event.text for event in await everything(platform, since)]
    assert (texts, discord.refused) == (["public", "private", "forum"], [])


async def test_a_long_archive_is_read_only_as_far_as_it_must_be(discord, running):
    private = await discord.private_thread(discord.alice)
    for _ in range(101):
        await discord.archive(await discord.start_thread(discord.alice))
        await discord.archive(await discord.private_thread(discord.alice))
    since = await a_moment_later()
    await discord.say(discord.alice, "hi", thread=private)
    await discord.archive(private)
    async with running() as platform:
        activity = await platform.fetch_activity(discord.channel, since, [])
    assert (activity.threads, discord.calls.count("archived")) == (
        [Place(discord.channel, private)],
        3,
    )


async def test_the_post_that_a_thread_hangs_from_counts(discord, running):
    since = await a_moment_later()
    root = await discord.say(discord.alice, "fix it", mention=True)
    place = Place(discord.channel, await discord.open_thread(root))
    await discord.say(discord.bob, "please", thread=root.id)
    async with running() as platform:
        missed = [
            (event.place, event.text) for event in await platform.fetch_messages(place, since)
        ]
    assert missed == [(Place(discord.channel), "fix it"), (place, "please")]


async def test_what_is_gone_or_forbidden_gives_nothing(discord, thread, running):
    since = await a_moment_later()
    closed = [discord.add_channel(deny=[each]) for each in ("view_channel", "read_message_history")]
    uninvited = await discord.start_thread(discord.alice, private=True)
    for holder in *closed, uninvited, thread.thread:
        await discord.say(discord.alice, "hi", channel=holder, mention=holder in closed)
    await discord.remove_thread(thread.thread)
    async with running() as platform:
        assert await platform.channels() == [discord.channel]
        for channel in *closed, "1":
            assert await platform.fetch_activity(channel, since, []) == ChannelActivity((), ())
        for place in thread, Place(discord.channel, uninvited), Place("1", "2"):
            assert await platform.fetch_messages(place, since) == []


async def test_someone_who_has_left_has_no_roles(discord, running):
    post = await discord.say(discord.alice, "hi", mention=True)
    discord.guild.users[discord.alice].member = False
    async with running() as platform:
        [event] = await everything(platform, time_of(post.id))
    assert (event.author.name, event.author.roles) == ("Alice", frozenset())


@pytest.mark.parametrize("call", ["history", "person", "archived"])
async def test_a_server_error_is_raised_and_a_rate_limit_is_waited_out(discord, running, call):
    post = await discord.say(discord.alice, "hi", mention=True)
    async with running() as platform:
        discord.fail_next(call, 503)
        with pytest.raises(PlatformUnavailable):
            await everything(platform, time_of(post.id))
    async with running() as platform:
        platform.client.http.max_ratelimit_timeout = 0.01  # so that the SDK does not do the waiting
        discord.fail_next("receipt", 429, retry_after=0.05)
        with pytest.raises(RateLimited):
            await platform.mark_received(Place(discord.channel), post.id)
        discord.fail_next(call, 429, retry_after=0.05)
        [event] = await everything(platform, time_of(post.id))
    assert discord.role in event.author.roles


async def test_many_threads_at_once_draw_no_429_and_one_look_up(discord, running):
    places = [Place(discord.channel, await discord.start_thread(discord.bob)) for _ in range(52)]
    since = await a_moment_later()
    for place in places:
        await discord.say(discord.alice, "hi", thread=place.thread)
    async with running() as platform, anyio.create_task_group() as tasks:
        for place in places:
            tasks.start_soon(platform.fetch_messages, place, since)
    assert (discord.calls.count("history"), discord.calls.count("person")) == (52, 1)
    assert discord.refused == []
