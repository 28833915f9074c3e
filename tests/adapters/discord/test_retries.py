"""A lost reply, the SDK's retries and a restart double nothing."""

from datetime import UTC, datetime, timedelta

import anyio
import pytest

from adapters.discord import posting
from bot.chat.events import Person, Place
from bot.chat.platform import PlatformRefused, PlatformUnavailable
from bot.render.page import Button, Page
from tests.standins.chat import BOT

PAGE = Page("Done. \n", "answer 1", (Button("Fork", "fork:e1"),))


def now():
    return datetime.now(UTC)


def own_posts(discord):
    return [post for post in discord.all_posts if post.author == BOT and not post.deleted]


@pytest.fixture
def later(discord, monkeypatch):
    def later():
        discord.forget_nonces()
        monkeypatch.setattr(posting, "NONCE_LIFE", timedelta())

    return later


@pytest.fixture(params=["public", "private", "forum"])
async def origin(request, discord):
    if request.param == "forum":
        forum = discord.add_forum()
        return Place(forum, (await discord.forum_post(discord.alice, forum, "help")).id)
    private = request.param == "private"
    thread = await discord.start_thread(discord.alice, private=private, members=[BOT])
    await discord.say(discord.alice, "hi", thread=thread)
    return Place(discord.channel, thread)


@pytest.fixture
def fork(discord, origin):
    def fork(platform, tried=None, key="key", title="A fork", page=PAGE):
        return platform.open_thread_beside(
            origin, title, page, Person(discord.bob, "Bob"), key, tried
        )

    return fork


@pytest.mark.parametrize("late", [False, True])
async def test_a_post_whose_reply_was_lost_is_found(discord, running, thread, later, late):
    tried = now()
    async with running() as platform:
        await platform.post(thread, Page(PAGE.text, PAGE.footer, (Button("Fork", "e0"),)), "other")
        await discord.say(discord.alice, "Done. \n\n-# answer 1", thread=thread.thread)
        discord.lose_next_reply("post")
        with pytest.raises(PlatformUnavailable):
            await platform.post(thread, PAGE, "key")
    if late:
        later()
    async with running() as platform:
        post = await platform.post(thread, PAGE, "key", tried)
    assert [each.id for each in own_posts(discord)][1:] == [post]
    assert discord.calls.count("history") == late


async def test_a_post_that_never_arrived_is_made_beside_an_identical_one(
    discord, platform, thread, later
):
    later()
    first = await platform.post(thread, PAGE, "one")
    second = await platform.post(thread, PAGE, "two", now())
    assert [each.id for each in own_posts(discord)] == [first, second]


async def test_an_identical_post_from_before_the_try_is_passed_over(
    discord, running, thread, later
):
    async with running() as platform:
        await platform.post(thread, PAGE, "one")
        await anyio.sleep(0.02)  # an id holds only whole milliseconds
        tried = now()
        post = await platform.post(thread, PAGE, "two")
    later()
    async with running() as platform:
        assert await platform.post(thread, PAGE, "two", tried) == post


@pytest.mark.parametrize("fault", ["cut", "502", "archived", "post"])
async def test_a_half_made_fork_is_finished_after_a_restart(
    discord, running, origin, fork, later, fault
):
    tried, in_forum = now(), origin.channel != discord.channel
    if fault == "502":
        discord.spoil_next_reply("thread", 502)
    else:
        discord.lose_next_reply("post" if fault == "post" and not in_forum else "thread")
    async with running() as platform:
        with pytest.raises(PlatformUnavailable):
            await fork(platform)
    if fault == "archived":
        await discord.archive(discord.threads()[-1])
    later()
    async with running() as platform:
        place = await fork(platform, tried)
    assert discord.threads() == [origin.thread, place.thread]
    [post] = own_posts(discord)
    assert place.thread in (post.id, post.thread)
    if discord.thread(origin.thread).private:
        assert discord.thread(place.thread).members == {BOT, discord.alice, discord.bob}


@pytest.mark.parametrize("other", [{"title": "Another"}, {"page": Page("Another")}])
async def test_another_forks_thread_is_not_taken(discord, running, origin, fork, later, other):
    tried = now()
    async with running() as platform:
        theirs = await fork(platform, key="other", **other)
    later()
    async with running() as platform:
        ours = await fork(platform, tried)
    assert discord.threads() == [origin.thread, theirs.thread, ours.thread]


async def test_a_thread_under_a_post_survives_a_lost_reply(discord, platform):
    post, top = await discord.say(discord.alice, "hi"), Place(discord.channel)
    discord.lose_next_reply("thread")
    with pytest.raises(PlatformUnavailable):
        await platform.open_thread_under(top, post.id, "A title")
    assert (await platform.open_thread_under(top, post.id, "A title")).thread == post.id
    assert discord.threads() == [post.id]


async def test_an_upload_survives_a_lost_reply(discord, platform, thread):
    discord.lose_next_reply("upload")
    with pytest.raises(PlatformUnavailable):
        await platform.upload(thread, "a.patch", b"+a", "key")
    await platform.upload(thread, "a.patch", b"+a", "key")
    assert [each.files for each in own_posts(discord)] == [{"a.patch": b"+a"}]


async def test_an_upload_is_found_once_its_nonce_is_forgotten(discord, platform, thread, later):
    tried = now()
    await platform.upload(thread, "a b.patch", b"+a", "first")
    later()
    await platform.upload(thread, "a b.patch", b"+a", "first", tried)
    await platform.upload(thread, "c.patch", b"+a", "second", tried)
    await platform.upload(thread, "a b.patch", b"+ab", "third", tried)
    assert [[*each.files.values()] for each in own_posts(discord)] == [[b"+a"], [b"+a"], [b"+ab"]]


async def test_an_edit_whose_reply_was_lost_is_reported_as_unsure(discord, platform, thread):
    post = await platform.post(thread, PAGE, "key")
    discord.lose_next_reply("edit")
    with pytest.raises(PlatformUnavailable):
        await platform.edit(thread, post, Page("New."))
    assert [each.text for each in own_posts(discord)] == ["New."]


async def test_an_archived_thread_takes_posts_edits_and_receipts(discord, platform, thread):
    await discord.archive(thread.thread)
    post = await platform.post(thread, Page("one"), "key")
    await platform.edit(thread, post, Page("two"))
    assert discord.refused == []
    await discord.archive(thread.thread)
    await platform.edit(thread, post, Page("three"))
    await discord.archive(thread.thread)
    await platform.mark_received(thread, post)
    [shown] = own_posts(discord)
    assert (shown.versions, shown.reactions) == (["one", "two", "three"], ["👀"])


@pytest.mark.parametrize("remedy", ["unlock", "no longer exists"])
async def test_a_locked_or_deleted_thread_refuses(discord, platform, thread, later, remedy):
    post = await platform.post(thread, PAGE, "key")
    if remedy == "unlock":
        await discord.archive(thread.thread, locked=True)
    else:
        await discord.remove_thread(thread.thread)
    later()
    with pytest.raises(PlatformRefused, match=remedy):
        await platform.edit(thread, post, Page("New."))
    for tried in None, now():
        with pytest.raises(PlatformRefused, match=remedy):
            await platform.post(thread, Page("New."), "other", tried)
