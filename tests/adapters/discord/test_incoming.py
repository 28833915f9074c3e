import pytest

from bot.chat.events import ButtonEvent, Person, Place, SlashCommandEvent
from bot.chat.platform import PlatformRefused
from bot.render.page import Button, Page
from tests.standins.chat import BOT

ANSWER = Page("An answer", buttons=(Button("Fork", "fork:e1"),))


@pytest.fixture
async def answer(discord, platform, thread):
    await platform.post(thread, ANSWER, "answer")
    return discord.all_posts[-1]


async def test_a_mention_arrives_with_its_author_and_their_roles(discord, platform, receive_one):
    event = await receive_one(discord.say(discord.alice, "fix it", mention=True))
    roles = frozenset({discord.role, discord.guild_id})
    assert (event.place, event.post) == (Place(discord.channel), discord.all_posts[0].id)
    assert event.author == Person(discord.alice, "Alice", roles, member=False)
    assert (event.text, event.to_bot, event.to_other) == ("fix it", True, False)


async def test_a_mention_of_the_managed_role_counts(discord, platform, receive_one):
    event = await receive_one(discord.say(discord.alice, f"{discord.role_mention} fix it"))
    assert (event.text, event.to_bot, event.to_other) == ("fix it", True, False)


async def test_markup_reads_as_it_was_typed(discord, platform, thread, receive_one):
    text = f"{discord.mention(discord.bob)} see <#{discord.channel}> <@&{discord.role}> <:ok:12>"
    event = await receive_one(
        discord.say(discord.alice, f"{text} `@here <@5>`", thread=thread.thread)
    )
    assert event.text == "@Bob see #channel-1 @developers :ok: `@here <@5>`"
    assert (event.place, event.to_bot, event.to_other) == (thread, False, True)


async def test_chatter_bots_notices_and_its_own_posts_are_dropped(
    discord, thread, answer, receive_one
):
    await discord.say(discord.alice, "lunch?")
    await discord.say(discord.add_user("Robot", bot=True), "beep", mention=True)
    await discord.alert("Down", {}, mention=True)
    await discord.system_message(discord.alice, thread.thread, "A new name")
    await discord.start_thread(discord.alice)
    await discord.say(discord.alice, "", thread=thread.thread)
    assert (
        await receive_one(discord.say(discord.bob, "last", thread=thread.thread))
    ).text == "last"


@pytest.mark.parametrize("ping", [True, False])
async def test_a_reply_to_the_bot_names_the_post(discord, answer, receive_one, ping):
    event = await receive_one(discord.say(discord.alice, "again", reply_to=answer, ping=ping))
    assert (event.reply_to, event.to_bot, event.to_other) == (answer.id, ping, False)
    assert event.quotes == ()


async def test_a_reply_to_a_person_is_meant_for_them(discord, platform, thread, receive_one):
    await receive_one(discord.say(discord.bob, "why?", thread=thread.thread))
    question = discord.all_posts[-1]
    event = await receive_one(discord.say(discord.alice, "because", reply_to=question))
    assert (event.reply_to, event.to_other) == (None, True)
    assert not (await receive_one(discord.say(discord.bob, "I mean", reply_to=question))).to_other
    assert not (
        await receive_one(discord.say(discord.alice, "?", reply_to=question, mention=True))
    ).to_other


async def test_a_forward_is_no_reply(discord, thread, answer, receive_one):
    event = await receive_one(discord.forward(discord.alice, answer, thread.thread))
    assert (event.reply_to, event.text) == (None, "")
    assert [quote.text for quote in event.quotes] == ["An answer\n\nButton: Fork"]


async def test_a_forum_posts_first_message_is_inside_its_thread(discord, platform, receive_one):
    forum = discord.add_forum()
    first = await receive_one(discord.forum_post(discord.alice, forum, "help", mention=True))
    second = await receive_one(discord.say(discord.alice, "more", thread=first.post))
    assert first.place == second.place == Place(forum, first.post)


async def test_a_thread_that_is_not_in_the_cache_is_looked_up(
    discord, platform, thread, receive_one
):
    await receive_one(discord.say(discord.alice, "hi", thread=thread.thread))
    await discord.archive(thread.thread)
    assert (await receive_one(discord.redeliver(discord.all_posts[-1]))).place == thread


async def test_a_long_paste_is_the_text_and_is_not_overtaken(discord, platform, thread, received):
    await discord.say(discord.alice, "é" * 3000, thread=thread.thread, mention=True)
    await discord.say(discord.alice, "next", thread=thread.thread)
    await discord.until(lambda: len(received) == 2)
    assert [event.text for event in received] == ["é" * 3000, "next"]


async def test_an_ephemeral_reply_to_a_message_is_a_reply_that_pings_nobody(
    discord, platform, receive_one
):
    event = await receive_one(discord.say(discord.mallory, "hi", mention=True))
    await event.reply_ephemeral(Page("Not for you."))
    assert (discord.replies_to(discord.mallory), discord.pings) == (["Not for you."], [])


async def test_an_ephemeral_reply_in_a_closed_channel_is_refused(discord, platform, receive_one):
    closed = discord.add_channel(bot_can_post=False)
    event = await receive_one(discord.say(discord.alice, "hi", channel=closed, mention=True))
    with pytest.raises(PlatformRefused, match="Send Messages"):
        await event.reply_ephemeral(Page("Hello."))


async def test_a_command_leaves_nothing_behind(discord, platform, thread, receive_one):
    text = f"ask {discord.mention(discord.bob)}"
    event = await receive_one(discord.slash(discord.alice, text, thread=thread.thread))
    assert isinstance(event, SlashCommandEvent)
    assert (event.place, event.text, event.author.id) == (thread, "ask @Bob", discord.alice)
    assert discord.role in event.author.roles
    await discord.until(lambda: not discord.thinking())
    assert (discord.ephemeral_replies, discord.refused) == ([], [])


async def test_a_command_is_acknowledged_first_and_keeps_its_reply(discord, running, received):
    async def receive(event):
        received.append(discord.thinking())
        await event.reply_ephemeral(ANSWER)
        received.append(event)

    async with running(receive):
        await discord.slash(discord.bob, "", channel=discord.add_channel(bot_can_post=False))
        await discord.until(lambda: len(received) == 2)
        await discord.click(discord.bob, discord.ephemeral_posts[0], "Fork")
        await discord.until(lambda: len(received) == 4)
    assert (received[0], received[3].action) == ([discord.bob], "fork:e1")
    assert discord.ephemeral_replies == [(discord.bob, "An answer")] * 2
    assert "dismiss" not in discord.calls


async def test_a_button_works_after_a_restart_and_its_post_stays(
    discord, running, thread, receive_one
):
    async with running() as before:
        post = await before.post(thread, ANSWER, "answer")
        assert before.client.persistent_views == []
    async with running():
        event = await receive_one(
            discord.click(discord.bob, discord.posts(thread.thread)[0], "Fork")
        )
        await event.reply_ephemeral(Page("Forked."))
    assert isinstance(event, ButtonEvent)
    assert (event.place, event.post, event.action) == (thread, post, "fork:e1")
    assert discord.ephemeral_replies == [(discord.bob, "Forked.")]
    assert [p.author for p in discord.posts(thread.thread)] == [BOT]


async def test_the_menu_is_a_click_without_an_action(discord, thread, answer, receive_one):
    event = await receive_one(discord.menu(discord.alice, answer))
    assert (type(event), event.place, event.post, event.action) == (
        ButtonEvent,
        thread,
        answer.id,
        None,
    )
    await discord.until(lambda: not discord.thinking())
    assert not answer.deleted
