import pytest

from bot.chat.incoming import Person, Place
from bot.chat.limits import Urgency
from bot.chat.platform import RateLimited, Refused, Unavailable
from bot.chat.posts.budget import Budget
from bot.render.page import Page
from tests.standins.chat import BOT

FIRST = Page("Forked from https://example.com/a")


@pytest.fixture
def fork(discord):
    def fork(platform, place):
        return platform.thread_beside(place, "A fork", FIRST, Person(discord.bob, "Bob"), "key")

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
    place = await platform.thread_under(Place(discord.channel), post.id, title)
    assert place == Place(discord.channel, post.id)
    assert discord.thread(post.id).name == name


async def test_a_post_that_has_a_thread_keeps_it(discord, thread, running):
    await discord.archive(thread.thread)
    async with running() as platform:
        assert await platform.thread_under(Place(thread.channel), thread.thread, "t") == thread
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
        with pytest.raises(Refused, match=r"role: Create Public Threads\."):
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
    with pytest.raises(Unavailable):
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
    budget, place = Budget(new_platform().limits), Place("1", "2")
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
