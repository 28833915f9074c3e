import logging
import time

import anyio
import pytest

from bot.chat.events import Place
from bot.chat.platform import PlatformUnavailable
from bot.problem import Problem
from bot.render.page import Page
from tests.standins.discord import DiscordStandin


async def ignore(act):
    pass


async def problem_of(platform):
    with pytest.raises(Problem) as caught, anyio.fail_after(10):
        await platform.listen(ignore)
    return str(caught.value)


async def test_it_reports_its_name_promptly_and_logs_no_warning(discord, new_platform, caplog):
    began = time.monotonic()
    async with anyio.create_task_group() as tasks:
        assert await tasks.start(new_platform().listen, ignore) == "forkbot"
        assert time.monotonic() - began < 1.9
        tasks.cancel_scope.cancel()
    assert [r for r in caplog.records if r.levelno >= logging.WARNING] == []
    assert discord.refused == []


async def test_its_commands_are_for_servers_only(discord, platform):
    commands = discord.interactions.commands
    assert {name: c["contexts"] for name, c in commands.items()} == {
        "forkbot": [0],
        "Fork from here": [0],
    }


async def test_a_wrong_token_names_the_variable(new_platform):
    assert "DISCORD_TOKEN" in await problem_of(new_platform(token="wrong"))


async def test_a_missing_intent_names_the_switch(discord, new_platform):
    discord.content_intent = False
    assert "Message Content Intent" in await problem_of(new_platform())


@pytest.mark.parametrize("key", ["api_url", "gateway_url"])
async def test_an_unreachable_address_names_its_setting(new_platform, key, caplog):
    async with DiscordStandin() as stopped:
        url = getattr(stopped, key)
    problem = await problem_of(new_platform(**{key: url}))
    assert url in problem and key in problem
    assert not any(record.exc_info for record in caplog.records)


async def test_a_token_that_is_reset_later_ends_the_listening(discord, new_platform):
    platform = new_platform()

    async def reset():
        await discord.connected()
        discord.env["DISCORD_TOKEN"] = "new"
        await discord.drop_connections()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(reset)
        assert "DISCORD_TOKEN" in await problem_of(platform)


async def test_mentions_work_even_if_the_commands_cannot_be_registered(discord, running, hear):
    discord.fail_next("sync", 503)
    async with running():
        assert (await hear(discord.say(discord.alice, "hi", mention=True))).text == "hi"


async def test_a_message_sent_during_a_dropped_connection_arrives(discord, platform, hear):
    await discord.drop_connections()
    assert (await hear(discord.say(discord.alice, "hi", mention=True))).text == "hi"
    assert discord.gateway.resumes == 1


async def test_closing_waits_for_no_call_and_no_handler(discord, running):
    place, entered, left = Place(discord.channel), anyio.Event(), anyio.Event()

    async def never_returns(act):
        entered.set()
        try:
            await anyio.sleep_forever()
        finally:
            left.set()

    async def post(platform):
        with pytest.raises(PlatformUnavailable):
            await platform.post(place, Page("held up"), "key")

    discord.fail_next("post", 429, retry_after=25)
    with anyio.fail_after(5):
        async with anyio.create_task_group() as tasks, running(never_returns) as platform:
            tasks.start_soon(post, platform)
            await discord.say(discord.alice, "hi", mention=True)
            await entered.wait()
            await discord.until(lambda: "post" in discord.calls)
        await left.wait()
        await post(platform)
