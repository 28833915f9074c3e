"""What only one of the platforms has."""

import pytest

from tests.standins.model import Say

on_slack = pytest.mark.parametrize("team", ["slack"], indirect=True)
on_discord = pytest.mark.parametrize("team", ["discord"], indirect=True)


@on_slack
async def test_a_direct_message_needs_no_mention_and_its_fork_stays_private(team):
    chat, direct = team.chat, team.chat.direct(team.chat.alice)
    await team.start()
    first = await chat.say(chat.alice, "hello", channel=direct)
    await team.answer(first.id, 1)
    await team.reply(first.id, "!fork again", channel=direct)
    child, _ = await team.fork_thread(first.id)
    await team.answer(child, 2)
    assert {post.channel for post in chat.all_posts} == {direct}


@on_slack
async def test_a_shared_channel_is_refused_unless_the_repository_lists_it(team):
    chat = team.chat
    listed, unlisted = chat.add_channel(shared=True), chat.add_channel(shared=True)
    outsider = chat.add_user("eve", kind="outsider")
    await team.start(
        repos=f'[repos.shop]\nurl = "shop"\nchannels = ["{listed}"]\n[repos.open]\nurl = "shop"'
    )
    await chat.say(chat.alice, "hello", channel=unlisted, mention=True)
    await chat.slash(chat.bob, "hello", channel=unlisted)
    await chat.say(outsider, "hello", channel=listed, mention=True)
    await team.ephemeral_reply(chat.alice, "shared with another organisation")
    await team.ephemeral_reply(chat.bob, "shared with another organisation")
    await team.ephemeral_reply(outsider, "may not use forkbot")
    assert team.bot.stored() == ""
    await team.answer(await team.ask("hello", channel=listed), 1)


@on_discord
async def test_a_forum_post_starts_a_thread_and_forks_into_the_same_forum(team):
    chat, forum = team.chat, team.chat.add_forum(require_tag=True)
    await team.start()
    first = await chat.forum_post(chat.alice, forum, "it crashes", tags=["bug"], mention=True)
    answer = await team.answer(first.id, 1)
    await team.reply(first.id, "no mention needed")
    await team.answer(first.id, 2)
    await team.reply(first.id, "another way", reply_to=answer)
    child, _ = await team.fork_thread(first.id)
    await team.answer(child, 2)
    assert (chat.thread(child).parent, chat.refused) == (chat.thread(first.id).parent, [])


@on_discord
async def test_the_fork_of_a_private_thread_is_private(team):
    chat = team.chat
    await team.start()
    thread = await chat.start_thread(chat.alice, private=True)
    await team.reply(thread, "keep this quiet", mention=True)
    await chat.click(chat.alice, await team.answer(thread, 1), "Fork")
    child, _ = await team.fork_thread(thread)
    await team.post(thread, "forked answer 1")
    assert chat.thread(child).private and chat.alice in chat.thread(child).members
    assert {post.thread for post in chat.all_posts} == {thread, child}


@on_discord
async def test_a_fork_that_waits_out_a_rate_limit_leaves_the_parent_responsive(team):
    await team.start()
    thread = await team.answered("hello")
    team.chat.fail_next("thread", 429, retry_after=270)
    await team.received(await team.reply(thread, "!fork 1 another way"))
    await team.ephemeral_reply(team.chat.alice, "holding back new threads for about 4 min 30 s")
    team.model.script(Say("Still here."))
    await team.reply(thread, "and you?")
    assert "Still here." in (await team.answer(thread, 2)).text
    assert "another way" in team.bot.stored()
    await team.crash()


@on_discord
@pytest.mark.parametrize("fork", [False, True])
@pytest.mark.slow
async def test_a_thread_that_opens_during_a_shutdown_gets_its_answer_after_the_restart(team, fork):
    await team.start()
    known = await team.answered("hello")
    team.chat.fail_next("thread", 429, retry_after=3)
    where = {"thread": known} if fork else {}
    said = await team.chat.say(
        team.chat.alice, "!fork later" if fork else "later", mention=True, **where
    )
    await team.received(said)
    await team.restart()
    await team.answer(await team.new_thread(known), 2 if fork else 1)
    assert team.model.requests[-1].prompts[-1].endswith("later")


@on_discord
async def test_the_slash_command_inside_a_thread_goes_on_there(team):
    await team.start()
    thread = await team.answered("hello")
    await team.chat.slash(team.chat.bob, "and more", thread=thread)
    await team.answer(thread, 2)
    await team.post(thread, "and more")
    await team.until(lambda: not team.chat.thinking())
