import pytest

from adapters.discord import lookups
from adapters.discord.history import MAX_CHAIN
from bot.chat.events import Person
from bot.chat.platform import PlatformRefused, PlatformUnavailable
from tests.standins.chat import BOT


@pytest.fixture
def ask(discord, platform, received):
    """Mention the bot, and return the event that it receives."""

    async def ask(**where):
        post = await discord.say(discord.alice, "fix this", mention=True, **where)
        return await discord.until(lambda: next((s for s in received if s.post == post.id), None))

    return ask


def texts(quotes):
    return [each.text for each in quotes]


async def test_a_thread_is_its_starter_and_what_people_and_apps_said(discord, platform, ask):
    thread = await discord.open_thread(await discord.alert("Down", {"Errors": 41}))
    report = await discord.say(discord.bob, "see", thread=thread, files={"app.log": b"boom"})
    await discord.say(BOT, "An answer", thread=thread)
    await discord.system_message(discord.bob, thread, "A new name")
    await discord.say(discord.add_user("CI", bot=True), "red", thread=thread, type=20)
    await discord.forward(discord.bob, await discord.say(discord.mallory, "elsewhere"), thread)
    await discord.say(discord.bob, "is it awake?", thread=thread, mention=True)
    event = await ask(thread=thread)
    await discord.say(discord.bob, "too late", thread=thread)

    quotes = await platform.discussion(event, 50)
    assert [(each.author.name, each.author.bot, each.text) for each in quotes] == [
        ("Alerts", True, "Down\nErrors: 41"),
        ("Bob", False, "see"),
        ("CI", True, "red"),
        ("someone", False, "elsewhere"),
        ("Bob", False, "@forkbot is it awake?"),
    ]
    assert (quotes[1].post, await quotes[1].attachments[0].fetch(9)) == (report.id, b"boom")
    assert (discord.calls.count("person"), discord.refused) == (2, [])


async def test_a_long_thread_keeps_its_starter_and_the_latest(
    discord, thread, running, receive_one
):
    for number in range(120):
        await discord.say(discord.bob, str(number), thread=thread.thread)
        await discord.say(BOT, "An answer", thread=thread.thread)
    async with running() as platform:
        event = await receive_one(discord.say(discord.alice, "fix", thread=thread.thread))
        assert texts(await platform.discussion(event, 60)) == ["a topic", *map(str, range(60, 120))]
        assert discord.calls.count("history") == 2
        assert texts(await platform.discussion(event, 0)) == ["a topic"]


async def test_authors_have_the_roles_that_they_hold_now(discord, platform, thread, ask):
    users = discord.guild.users
    for user in discord.bob, discord.guest, discord.outsider:
        await discord.say(user, "hello", thread=thread.thread)
    event = await ask(thread=thread.thread)
    users[discord.bob].member, users[discord.alice].nick = False, "Al"
    everyone = frozenset({discord.guild_id})
    assert [each.author for each in await platform.discussion(event, 50)] == [
        Person(discord.alice, "Al", everyone | {discord.role}),
        Person(discord.bob, "Bob"),
        Person(discord.guest, "Gus", everyone.union(users[discord.guest].roles)),
        Person(discord.outsider, "Olga", everyone),
    ]


async def test_who_cannot_be_looked_up_has_no_roles(discord, platform, thread, ask, monkeypatch):
    async def with_roles():
        return [
            each.author.name for each in await platform.discussion(event, 9) if each.author.roles
        ]

    for user in discord.bob, discord.guest:
        await discord.say(user, "hello", thread=thread.thread)
    event = await ask(thread=thread.thread)
    discord.fail_next("person", 503)
    assert await with_roles() == ["Bob", "Gus"]
    discord.fail_next("person", 429, retry_after=60)
    assert await with_roles() == []
    monkeypatch.setattr(lookups, "MAX_LOOKUPS", 2)
    assert await with_roles() == ["Alice", "Gus"]


async def test_a_forum_post_starts_inside_its_thread(discord, platform, receive_one, ask):
    first = await receive_one(
        discord.forum_post(discord.bob, discord.add_forum(), "help", mention=True)
    )
    assert await platform.discussion(first, 50) == []
    await discord.say(discord.bob, "more", thread=first.post)
    event = await ask(thread=first.post)
    for most in 1, 50:
        assert texts(await platform.discussion(event, most)) == ["@forkbot help", "more"]


async def test_a_starter_may_be_deleted_or_never_have_been(discord, platform, thread, ask):
    await discord.delete(discord.all_posts[0])
    await discord.say(discord.bob, "left over", thread=thread.thread)
    assert texts(await platform.discussion(await ask(thread=thread.thread), 50)) == ["left over"]
    event = await ask(thread=await discord.private_thread(discord.alice))
    assert await platform.discussion(event, 50) == []


@pytest.mark.parametrize(("most", "kept"), [(2, "034"), (4, "01234"), (5, "01234"), (0, "0")])
async def test_without_a_starter_the_first_message_is_kept(discord, platform, ask, most, kept):
    thread = await discord.private_thread(discord.alice)
    await discord.say(BOT, "A greeting", thread=thread)
    for text in "01234":
        await discord.say(discord.bob, text, thread=thread)
    assert texts(await platform.discussion(await ask(thread=thread), most)) == [*kept]


async def test_at_the_top_level_it_is_the_chain_of_replies(discord, platform, ask):
    posts = [await discord.say(discord.bob, "0")]
    for number in range(1, MAX_CHAIN + 2):
        await discord.say(discord.mallory, "unrelated")
        author = BOT if number == 9 else discord.bob
        posts.append(await discord.say(author, str(number), reply_to=posts[-1], ping=False))
    event = await ask(reply_to=posts[-1])
    assert texts(await platform.discussion(event, 50)) == [*"2345678", "10", "11"]
    await discord.delete(posts[7])
    assert texts(await platform.discussion(event, 50)) == ["8", "10", "11"]


async def test_a_plain_mention_costs_no_request(discord, platform, ask):
    event, before = await ask(), len(discord.calls)
    assert (await platform.discussion(event, 50), discord.calls[before:]) == ([], [])


async def test_without_the_permission_it_is_refused_by_name(discord, platform, ask):
    channel = discord.add_channel(deny=["read_message_history"])
    root = await discord.say(discord.bob, "it broke", channel=channel)
    for event in await ask(reply_to=root), await ask(thread=await discord.open_thread(root)):
        with pytest.raises(PlatformRefused, match=r"#channel-2\..*role: Read Message History\.$"):
            await platform.discussion(event, 50)


async def test_a_server_error_is_not_taken_for_silence(discord, platform, thread, ask):
    discord.fail_next("history", 503)
    with pytest.raises(PlatformUnavailable):
        await platform.discussion(await ask(thread=thread.thread), 50)
