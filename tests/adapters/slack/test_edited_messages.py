import pytest

from bot.chat.events import DeletionEvent, EditEvent, Place
from bot.chat.platform import PlatformRefused


async def test_two_edits_in_a_second_keep_their_order_and_may_drop_the_mention(slack, inbox):
    post = await slack.say(slack.alice, "one", mention=True)
    await inbox.wait_for(2)
    await slack.edit(post, "two", mention=True)
    await slack.edit(post, "three")
    two, three = await inbox.wait_for(2)
    assert (type(two), two.post, two.place) == (EditEvent, post.id, Place(slack.channel))
    assert [(each.text, each.to_bot) for each in (two, three)] == [("two", True), ("three", False)]
    assert two.edited < three.edited


async def test_an_unfurl_and_a_reply_do_not_repeat_an_edit(slack, inbox):
    post = await slack.say(slack.alice, "lunch?")
    await slack.edit(post, "dinner?")
    await slack.edit(post, "fix it", mention=True)
    await slack.unfurl(post)
    await slack.say(slack.bob, "a reply", thread=post.id)
    assert sorted(each.text for each in await inbox.wait_for(2)) == ["a reply", "fix it"]


async def test_a_reply_is_deleted_and_a_root_becomes_a_tombstone(slack, inbox):
    root = await slack.say(slack.alice, "a topic")
    reply, _ = [await slack.say(slack.alice, text, thread=root.id) for text in "ab"]
    await inbox.wait_for(2)
    await slack.delete(reply)
    await slack.delete(root)
    assert await inbox.wait_for(2) == [
        DeletionEvent(Place(slack.channel, root.id), reply.id),
        DeletionEvent(Place(slack.channel), root.id),
    ]


async def test_a_message_is_fetched_again_as_it_is_now(slack, platform):
    root, alone = [await slack.say(slack.alice, text, mention=True) for text in "ab"]
    top, thread = Place(slack.channel), Place(slack.channel, root.id)
    same, changed, gone = [await slack.say(slack.bob, text, thread=root.id) for text in "cde"]
    await slack.edit(changed, "new")
    for post in gone, alone, root:
        await slack.delete(post)
    assert await platform.fetch_message(thread, same.id) is None
    assert (await platform.fetch_message(thread, changed.id)).text == "new"
    for place, post in (thread, gone), (top, alone), (top, root):
        assert await platform.fetch_message(place, post.id) == DeletionEvent(place, post.id)


async def test_a_message_that_may_not_be_read_does_not_count_as_deleted(slack, platform):
    post = await slack.say(slack.alice, "a", mention=True)
    slack.can_read_threads = False
    with pytest.raises(PlatformRefused):
        await platform.fetch_message(Place(slack.channel), post.id)
