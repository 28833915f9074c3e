"""A post appears once, and never outside its thread."""

from datetime import UTC, datetime

import pytest

from bot.chat.events import Person, Place
from bot.chat.platform import PlatformRefused, PlatformUnavailable
from bot.render.page import Page
from tests.standins.chat import BOT

HELLO = Page("hello")


@pytest.fixture
async def thread(slack):
    return Place(slack.channel, (await slack.say(slack.alice, "a topic")).id)


@pytest.fixture
def tried():
    return datetime.now(UTC)


async def test_a_post_whose_reply_was_lost_is_found_after_a_restart(
    slack, platform, inbox, make_platform, thread, tried
):
    slack.replies_in_a_page = 1
    other = await platform.post(thread, HELLO, "other")
    slack.lose_next_reply("post")
    with pytest.raises(PlatformUnavailable):
        await platform.post(thread, HELLO, "key")
    found = await make_platform().post(thread, HELLO, "key", tried)
    assert [post.id for post in slack.posts(thread.thread)] == [other, found]
    assert slack.calls["chat.postMessage"] == 2


async def test_a_try_that_did_not_get_through_is_made_again(slack, platform, thread, tried):
    slack.fail_next("post", 503)
    with pytest.raises(PlatformUnavailable):
        await platform.post(thread, HELLO, "key")
    post = await platform.post(thread, HELLO, "key", tried)
    assert [each.id for each in slack.posts(thread.thread)] == [post]


async def test_an_edited_post_is_still_found(platform, make_platform, thread, tried):
    post = await platform.post(thread, HELLO, "key")
    await platform.edit(thread, post, Page("changed"))
    assert await make_platform().post(thread, HELLO, "key", tried) == post


async def test_someone_elses_post_with_the_key_does_not_count(slack, platform, thread, tried):
    first = slack.workspace.find(await platform.post(thread, HELLO, "key"))
    first.author = slack.bob
    assert await platform.post(thread, HELLO, "key", tried) != first.id


async def test_a_thread_whose_reply_was_lost_is_opened_once(slack, platform, thread, tried):
    fork = thread, "title", Page("Forked"), Person("U1", "A"), "key"
    slack.lose_next_reply("thread")
    with pytest.raises(PlatformUnavailable):
        await platform.open_thread_beside(*fork)
    place = await platform.open_thread_beside(*fork, tried)
    assert [post.id for post in slack.posts(None)] == [place.thread]


async def test_nothing_is_posted_while_the_look_fails(
    slack, platform, thread, tried, no_retry_pauses
):
    slack.fail_next("history", 503, times=4)
    with pytest.raises(PlatformUnavailable):
        await platform.post(thread, HELLO, "key", tried)
    assert slack.posts(thread.thread) == []


async def test_a_bot_that_may_not_look_still_posts(slack, platform, thread, tried):
    slack.can_read_threads = False
    await platform.post(thread, HELLO, "key", tried)
    assert [post.text for post in slack.posts(thread.thread)] == ["hello"]


async def test_a_post_that_falls_into_the_channel_is_deleted_and_is_the_last(
    slack, platform, thread
):
    await slack.remove_thread(thread.thread)
    for key in "one", "two":
        with pytest.raises(PlatformRefused, match="thread has been deleted"):
            await platform.post(thread, HELLO, key)
    assert [post.deleted for post in slack.all_posts if post.author == BOT] == [True]


async def test_a_stray_post_whose_reply_was_lost_is_deleted_too(slack, platform, thread, tried):
    await slack.remove_thread(thread.thread)
    slack.lose_next_reply("post")
    with pytest.raises(PlatformUnavailable):
        await platform.post(thread, HELLO, "key")
    with pytest.raises(PlatformRefused, match="thread has been deleted"):
        await platform.post(thread, HELLO, "key", tried)
    assert [post.deleted for post in slack.all_posts if post.author == BOT] == [True]


async def test_a_deletion_that_the_bot_saw_prevents_the_post(slack, platform, inbox, thread):
    await slack.remove_thread(thread.thread)
    await slack.slash(slack.alice, "acknowledged after the deletion")
    with pytest.raises(PlatformRefused, match="thread has been deleted"):
        await platform.post(thread, HELLO, "key")
    assert slack.calls["chat.postMessage"] == 0


async def test_a_thread_that_lost_only_its_root_goes_on(slack, platform, inbox, thread):
    await slack.say(slack.bob, "a reply", thread=thread.thread)
    await slack.delete(slack.workspace.find(thread.thread))
    await platform.post(thread, HELLO, "key")
    assert [post.text for post in slack.posts(thread.thread)] == ["hello"]
