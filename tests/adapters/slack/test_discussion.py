"""What led up to a message, and what it forwards."""

from datetime import UTC, datetime

import pytest

from adapters.slack import history, incoming
from bot.chat.events import MessageEvent, Person, Place
from bot.chat.platform import PlatformRefused
from bot.render.page import Page
from tests.standins.slack.apps import ALERTS_BOT, link_preview


@pytest.fixture
def before(slack, platform):
    async def before(post, most=50):
        place, author = Place(post.channel, post.thread), Person(post.author, "")
        event = MessageEvent(
            place=place, author=author, reply_ephemeral=None, post=post.id, text=""
        )
        return await platform.discussion(event, most)

    return before


@pytest.fixture
async def root(slack):
    return await slack.say(slack.alice, "root")


async def test_a_discussion_has_its_authors_text_and_files(slack, platform, before):
    alert = await slack.alert("KeyError in <cart>", {"Level": "error", "Events": 12})
    thread = await slack.open_thread(alert)
    await slack.say(slack.bob, f"{slack.mention(slack.alice)} a<b?", thread=thread)
    await platform.post(Place(slack.channel, thread), Page("Mine."), "key")
    await slack.say(slack.guest, "has joined", thread=thread, subtype="channel_join")
    await slack.say(slack.guest, "", thread=thread, files={"a.log": b"boom"})
    await slack.say(slack.outsider, "me too", thread=thread)
    asked = await slack.say(slack.alice, "fix this", thread=thread, mention=True)
    await slack.say(slack.bob, "too late", thread=thread)

    found = await before(asked)
    assert [(quote.author, quote.text) for quote in found] == [
        (Person(ALERTS_BOT, "Sentry", bot=True), "KeyError in <cart>\nLevel: error\nEvents: 12"),
        (Person(slack.bob, "Bob", member=True), "@Alice a<b?"),
        (Person(slack.guest, "Grace"), ""),
        (Person(slack.outsider, "Oscar"), "me too"),
    ]
    assert found[0].post == alert.id
    assert found[0].time == datetime.fromtimestamp(float(alert.id), UTC)
    assert await found[2].attachments[0].fetch(10) == b"boom"
    assert slack.refused == []


async def test_the_root_and_the_latest_replies_are_kept_across_pages(
    slack, before, root, monkeypatch
):
    slack.replies_in_a_page = 3
    posts = [await slack.say(slack.bob, str(number), thread=root.id) for number in range(9)]

    async def texts(most):
        return [quote.text for quote in await before(posts[-1], most)]

    assert await texts(4) == ["root", "4", "5", "6", "7"]
    assert await texts(8) == await texts(9) == ["root", *"01234567"]
    assert await texts(0) == ["root"]
    monkeypatch.setattr(history, "MAX_PAGES", 2)
    assert await texts(4) == ["root"]


async def test_the_top_level_and_deleted_posts_give_nothing(slack, before, root):
    assert await before(root) == []
    assert "conversations.replies" not in slack.methods_called
    reply = await slack.say(slack.bob, "hi", thread=root.id)
    await slack.delete(root)
    assert await before(reply) == []
    await slack.delete(reply)
    assert await before(reply) == []


@pytest.mark.parametrize("status", [403, 429])
async def test_an_author_who_cannot_be_checked_is_not_a_member(
    slack, before, root, status, monkeypatch
):
    monkeypatch.setattr(incoming, "LOOK_UP_SECONDS", 0.2)
    slack.fail_next("users.info", status, retry_after=30)
    [quote] = await before(await slack.say(slack.bob, "hi", thread=root.id))
    assert (quote.author, quote.text) == (Person(slack.alice, slack.alice), "root")


async def test_apps_are_named_and_never_taken_for_members(slack, before, root):
    for extra in {}, {"username": "Deploys"}, {"bot_id": "B0GONE"}:
        post = await slack.say(slack.alice, "posted with her token", thread=root.id)
        post.extra = {"bot_id": ALERTS_BOT} | extra
    found = await before(await slack.say(slack.bob, "hi", thread=root.id))
    assert [quote.author for quote in found[1:]] == [
        Person(ALERTS_BOT, "Sentry", bot=True),
        Person(ALERTS_BOT, "Deploys", bot=True),
        Person("B0GONE", "B0GONE", bot=True),
    ]


async def test_a_missing_scope_is_named(slack, before, root):
    slack.can_read_threads = False
    with pytest.raises(PlatformRefused, match="Add the scope channels:history"):
        await before(await slack.say(slack.bob, "hi", thread=root.id))


async def test_a_forward_in_a_discussion_keeps_its_author_and_comes_once(slack, before, root):
    report = await slack.say(slack.guest, "it crashes", channel=slack.add_channel())
    for text, forward in ("see", report), ("", report), ("", root):
        await slack.say(slack.bob, text, thread=root.id, forward=forward)
    found = await before(await slack.say(slack.bob, "hi", thread=root.id))
    assert [(each.author.name, each.author.member, each.text) for each in found] == [
        ("Alice", True, "root"),
        ("Bob", True, "see"),
        ("Grace", False, "it crashes"),
    ]


async def test_a_forwarded_message_is_quoted_without_reading_its_channel(slack, inbox, root):
    hidden = slack.add_channel(bot_can_post=False, private=True)
    report = await slack.say(slack.guest, "a < b", channel=hidden, files={"a.log": b"boom"})
    await slack.say(slack.alice, "", thread=root.id, forward=report)
    [event] = await inbox.wait_for()
    [quote] = event.quotes
    assert (event.text, event.attachments) == ("", ())
    assert (quote.post, quote.text) == (report.id, "a < b")
    assert quote.author == Person(slack.guest, "Grace")
    assert await quote.attachments[0].fetch(10) == b"boom"
    assert "conversations.replies" not in slack.methods_called


async def test_the_bots_own_post_is_quoted_only_from_another_thread(slack, platform, inbox, root):
    for thread in root.id, None:
        ts = await platform.post(Place(slack.channel, thread), Page("Done."), "key")
        await slack.say(slack.alice, "again", thread=root.id, forward=slack.workspace.find(ts))
    here, elsewhere = await inbox.wait_for(2)
    assert here.quotes == ()
    assert [(quote.text, quote.author.bot) for quote in elsewhere.quotes] == [("Done.", True)]


async def test_an_app_that_mentions_the_bot_starts_nothing(slack, inbox, root):
    await slack.alert("Down", {}, thread=root.id, mention=True)
    await slack.say(slack.alice, "after", thread=root.id)
    assert [event.text for event in await inbox.wait_for()] == ["after"]


async def test_threads_have_no_titles_and_none_is_private(slack, platform, root):
    place = Place(slack.channel, root.id)
    await platform.rename(place, "A title")
    assert (await platform.is_private(place), slack.title(root.id)) == (False, None)
    assert slack.methods_called == set()


async def test_each_preview_follows_its_message_as_a_quote_of_its_own(slack, root, before):
    root.extra["attachments"] = [link_preview("https://example.com", text) for text in "ab"]
    found = await before(await slack.say(slack.bob, "why?", thread=root.id, mention=True))
    authors = [(quote.author.name, quote.text) for quote in found]
    assert authors == [("Alice", "root"), ("Sentry", "a"), ("Sentry", "b")]
    assert len({quote.post for quote in found}) == 3
