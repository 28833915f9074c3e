import asyncio
from functools import partial
from typing import get_args

import pytest

from adapters.discord.limits import LIMITS
from bot.chat.events import Person, Place
from bot.chat.platform import CallKind, PlatformRefused, PlatformUnavailable, RateLimited, Urgency
from bot.chat.rate_limits import RateLimiter, retry_on_rate_limit
from bot.render.page import Page
from tests.standins.chat import BOT

FIRST = Page("Forked from https://example.com/a")


@pytest.fixture
def fork(discord):
    def fork(platform, place, key="key"):
        return platform.open_thread_beside(place, "A fork", FIRST, Person(discord.bob, "Bob"), key)

    return fork


@pytest.fixture
async def private(discord):
    thread = await discord.start_thread(discord.alice, private=True, members=[BOT])
    return Place(discord.channel, thread)


def own_posts(discord):
    return [(p.id, p.thread) for p in discord.all_posts if p.author == BOT and not p.deleted]


@pytest.mark.parametrize(
    ("title", "name"),
    [("Fix\n the  bug", "Fix the bug"), (" ", "forkbot"), ("😀" * 60, "😀" * 49 + "…")],
)
async def test_a_thread_opens_under_a_post_with_a_name_that_fits(discord, platform, title, name):
    post = await discord.say(discord.alice, "hi")
    place = await platform.open_thread_under(Place(discord.channel), post.id, title)
    assert place == Place(discord.channel, post.id)
    assert discord.thread(post.id).name == name


async def open_under_new_posts(discord, platform, count, channel=None):
    posts = [await discord.say(discord.alice, "hi", channel=channel) for _ in range(count)]
    opening = (platform.open_thread_under(Place(post.channel), post.id, "t") for post in posts)
    return await asyncio.wait_for(asyncio.gather(*opening), 60)


async def test_many_threads_open_at_once_within_a_window_of_five_minutes(discord, platform):
    await open_under_new_posts(discord, platform, 40)
    assert (len(discord.threads()), discord.refused) == (40, [])


@pytest.mark.parametrize("allowed", [1, 3])
async def test_the_last_thread_of_a_window_opens_and_the_next_is_put_off_unsent(
    discord, platform, allowed
):
    discord.api.thread_limit = allowed, 300
    for _ in range(allowed):
        await open_under_new_posts(discord, platform, 1)
    with pytest.raises(RateLimited) as caught:
        await open_under_new_posts(discord, platform, 1)
    assert 200 < caught.value.seconds < 301
    await open_under_new_posts(discord, platform, 1, discord.add_channel())
    assert (len(discord.threads()), discord.refused) == (allowed + 1, [])


async def test_a_burst_past_the_limit_leaves_no_call_asleep(discord, platform):
    discord.api.thread_limit = 5, 300
    each = (open_under_new_posts(discord, platform, 1) for _ in range(12))
    results = await asyncio.gather(*each, return_exceptions=True)
    assert len(discord.threads()) == 5
    assert sum(isinstance(result, RateLimited) for result in results) == 7


async def test_a_window_that_has_ended_admits_threads_again(discord, platform, monkeypatch):
    monkeypatch.setattr("adapters.discord.limits.LONGEST_WAIT", 0.1)
    discord.api.thread_limit = 1, 0.5
    posts = [await discord.say(discord.alice, "hi") for _ in range(3)]
    for post in posts:
        await retry_on_rate_limit(
            partial(platform.open_thread_under, Place(post.channel), post.id, "t")
        )
    assert len(discord.threads()) == 3


@pytest.mark.parametrize("call", get_args(CallKind))
def test_a_long_429_pauses_one_kind_of_call_in_one_channel_at_most(call):
    budget, here = RateLimiter(LIMITS), Place("1", "2")
    budget.pause(call, here, until=300)
    paused = [
        (kind, place)
        for kind in get_args(CallKind)
        for place in (here, Place("3"), Place("3", "4"))
        if budget.delay(kind, place, Urgency.FINAL, 0)
    ]
    assert paused == [(call, here)]


async def test_each_new_thread_has_its_channels_archive_time_and_each_fork_its_opener(
    discord, running, fork
):
    alice, channel = discord.alice, discord.add_channel(archive_minutes=10080)
    forum = discord.add_forum(archive_minutes=60)
    origins = [
        Place(channel),
        Place(channel, await discord.start_thread(alice, channel, private=True, members=[BOT])),
        Place(forum, (await discord.forum_post(alice, forum, "help")).id),
    ]
    async with running() as platform:
        [under] = await open_under_new_posts(discord, platform, 1, channel)
        forks = [discord.thread((await fork(platform, at, str(at))).thread) for at in origins]
    assert discord.thread(under.thread).archive_minutes == 10080
    assert [made.archive_minutes for made in forks] == [10080, 10080, 60]
    assert all(discord.bob in made.members for made in forks)


async def test_the_opener_is_added_at_the_next_try(discord, platform, thread, fork):
    discord.fail_next("invite", 503)
    with pytest.raises(PlatformUnavailable):
        await fork(platform, thread)
    place = await fork(platform, thread)
    assert own_posts(discord) == [(place.thread, None)]
    assert discord.thread(place.thread).members == {BOT, discord.bob}


async def test_a_public_fork_opens_though_its_opener_has_left(discord, platform, thread, fork):
    del discord.guild.users[discord.bob]
    assert discord.thread((await fork(platform, thread)).thread).members == {BOT}


async def test_a_channel_that_the_bot_cannot_see_is_not_called_hidden(
    discord, running, receive_one
):
    hidden = discord.add_channel(deny=["view_channel"])
    async with running() as platform:
        with pytest.raises(PlatformRefused, match=r"permission in this channel\..* View Channel"):
            await platform.post(Place(hidden), FIRST, "key")
        event = await receive_one(discord.say(discord.alice, f"see <#{hidden}>", mention=True))
        assert await platform.channels() == [discord.channel]
    assert event.text == f"see <#{hidden}>"


async def test_a_post_that_has_a_thread_keeps_it(discord, thread, running):
    await discord.archive(thread.thread)
    async with running() as platform:
        assert await platform.open_thread_under(Place(thread.channel), thread.thread, "t") == thread
    assert discord.threads() == [thread.thread]


@pytest.mark.parametrize("from_thread", [True, False])
async def test_a_public_fork_hangs_from_a_new_post(discord, platform, thread, fork, from_thread):
    place = await fork(platform, thread if from_thread else Place(discord.channel))
    made = discord.thread(place.thread)
    assert (made.parent, made.private, made.name) == (place.channel, False, "A fork")
    assert own_posts(discord) == [(place.thread, None)]
    assert (discord.unfurls, discord.refused) == ([], [])


async def test_a_retry_after_a_long_limit_doubles_nothing(discord, platform, thread, fork):
    discord.fail_next("thread", 429, retry_after=270)
    with pytest.raises(RateLimited) as caught:
        await fork(platform, thread)
    assert caught.value.seconds == 270
    discord.forget_nonces()
    place = await fork(platform, thread)
    assert own_posts(discord) == [(place.thread, None)]
    assert discord.threads() == [thread.thread, place.thread]


async def test_a_refused_fork_leaves_no_post(discord, running, fork):
    place = Place(discord.add_channel(deny=["create_public_threads"]))
    async with running() as platform:
        with pytest.raises(PlatformRefused, match=r"role: Create Public Threads\."):
            await fork(platform, place)
    assert own_posts(discord) == []


async def test_a_private_fork_has_the_same_members_and_its_opener(discord, private, running, fork):
    discord.members_intent = True
    silent = discord.add_user("Silent")
    discord.thread(private.thread).members.add(silent)
    await discord.archive(private.thread)
    async with running() as platform:
        made = discord.thread((await fork(platform, private)).thread)
    assert (made.private, made.members) == (True, {BOT, discord.alice, discord.bob, silent})
    assert [thread for _, thread in own_posts(discord)] == [made.id]


async def test_without_the_member_list_it_takes_those_seen_who_are_still_in(
    discord, private, platform, fork
):
    carol = discord.add_user("Carol")
    await discord.say(discord.mallory, f"hi {discord.mention(carol)}", thread=private.thread)
    discord.thread(private.thread).members.remove(discord.mallory)
    made = discord.thread((await fork(platform, private)).thread)
    assert (made.private, made.members) == (True, {BOT, discord.alice, discord.bob, carol})


async def test_a_private_fork_that_failed_halfway_is_finished(discord, private, platform, fork):
    discord.fail_next("post", 503)
    with pytest.raises(PlatformUnavailable):
        await fork(platform, private)
    place = await fork(platform, private)
    assert discord.threads() == [private.thread, place.thread]
    assert len(discord.posts(place.thread)) == 1


async def test_a_fork_in_a_forum_is_a_post_with_the_same_tags(discord, running, fork):
    forum = discord.add_forum(require_tag=True)
    origin = await discord.forum_post(discord.alice, forum, "help", tags=["idea"])
    async with running() as platform:
        place = await fork(platform, Place(forum, origin.id))
        assert await fork(platform, Place(forum, origin.id)) == place
    made = discord.thread(place.thread)
    assert (made.parent, made.tags) == (forum, discord.thread(origin.id).tags)
    assert (own_posts(discord), discord.unfurls) == ([(made.id, made.id)], [])


async def test_its_own_thread_is_renamed_twice_in_ten_minutes(discord, platform, fork):
    place = await fork(platform, Place(discord.channel))
    for title in "A fork", "Fix\n it", "Fix it", "A fork":
        await platform.rename(place, title)
    assert (discord.title(place.thread), discord.calls.count("rename")) == ("A fork", 2)
    with pytest.raises(RateLimited) as caught:
        await platform.rename(place, "Once too often")
    assert 590 < caught.value.seconds <= 600


async def test_the_budget_holds_back_a_third_rename_in_that_thread_only(new_platform):
    budget, place = RateLimiter(new_platform().limits), Place("1", "2")
    for now in 0, 1:
        assert budget.delay("rename", place, Urgency.FINAL, now) == 0
        budget.spend("rename", place, now)
    assert budget.delay("rename", place, Urgency.FINAL, 2) > 598
    assert budget.delay("rename", Place("1", "3"), Urgency.FINAL, 2) == 0


async def test_a_persons_thread_and_a_channel_keep_their_names(discord, platform, thread):
    await platform.rename(thread, "Mine now")
    await platform.rename(Place(discord.channel), "Mine now")
    assert (discord.title(thread.thread), discord.refused) == ("A chat", [])


@pytest.mark.parametrize("archived", [False, True])
async def test_a_thread_is_private_if_it_is_closed_to_some_or_gone(discord, running, archived):
    alice, hidden = discord.alice, discord.add_channel(deny=["view_channel"])
    places = {
        "public": Place(discord.channel, await discord.start_thread(alice)),
        "private": Place(discord.channel, await discord.private_thread(alice)),
        "uninvited": Place(discord.channel, await discord.start_thread(alice, private=True)),
        "hidden": Place(hidden, await discord.start_thread(alice, hidden)),
        "gone": Place(discord.channel, await discord.start_thread(alice)),
    }
    for thread in discord.threads() if archived else ():
        await discord.archive(thread)
    discord.guild.delete_thread(places["gone"].thread)
    places["channel"] = Place(discord.channel)
    async with running() as platform:
        public = [name for name, place in places.items() if not await platform.is_private(place)]
    assert public == ["public", "channel"]
