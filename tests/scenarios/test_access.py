"""Who may use the bot, and where."""

import asyncio

import pytest

from tests.scenarios.installed import make_repo
from tests.standins.model import Say


async def test_with_maintainers_set_only_they_stop_runs_in_the_threads_of_others(team):
    chat = team.chat
    await team.start(platform=f'maintainers = ["{chat.bob}"]')
    team.model.script(*(Say("Busy ", asyncio.Event()) for _ in range(3)))
    bobs = await team.ask("work", user=chat.bob)
    await team.post(bobs, "Busy")
    await team.reply(bobs, "!stop")
    await team.ephemeral_reply(chat.alice, "Only a maintainer")

    alices = await team.ask("work")
    for number, stopper in enumerate([chat.alice, chat.bob], 1):
        await team.until(lambda n=number: len(team.model.requests) > n)
        await team.reply(alices, "!stop", user=stopper)
        await team.answer(alices, number)
        await team.reply(alices, "again")
    assert chat.posts(bobs)[0].buttons == ["Stop"]


async def test_a_repository_with_channels_is_their_default_and_usable_nowhere_else(team):
    chat, secret = team.chat, team.chat.add_channel()
    make_repo(team.bot.folder / "vault")
    await team.start(
        repos=f'[repos.shop]\nurl = "shop"\n[repos.vault]\nurl = "vault"\nchannels = ["{secret}"]'
    )
    thread = await team.ask("repo:vault show me")
    assert (await team.post(thread, "no repository `vault` here")).buttons == ["shop"]
    assert team.model.requests == []
    await team.answer(await team.ask("show me", channel=secret), 1)
    assert "repository vault" in team.model.requests[0].system
    assert chat.refused == []


@pytest.mark.slow
async def test_an_old_thread_is_refused_once_its_repository_is_kept_to_another_channel(team):
    await team.start()
    thread = await team.answered("hello")
    await team.bot.shut_down()
    await team.start(repos='[repos.shop]\nurl = "shop"\nchannels = ["C0ELSEWHERE"]')
    await team.reply(thread, "more")
    await team.ephemeral_reply(team.chat.alice, "`channels`")
    assert len(team.model.requests) == 1
