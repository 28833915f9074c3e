"""Discord's ways that only its real service has shown: its limits, its markup and proxies."""

import pytest

from tests.standins.discord.proxy import PASSWORD, ForwardProxy
from tests.standins.model import Say

pytestmark = pytest.mark.parametrize("team", ["discord"], indirect=True)


async def test_threads_open_at_once_and_a_long_limit_holds_up_only_its_channel(team):
    chat, other = team.chat, team.chat.add_channel(archive_minutes=10080)
    chat.api.thread_limit = 3, 300
    await team.start()
    asked = [await chat.say(chat.alice, f"task {n}", mention=True) for n in range(3)]
    for post in asked:
        await team.answer(post.id, 1)
    await chat.say(chat.alice, "one too many", mention=True)
    await team.ephemeral_reply(chat.alice, "holding back new threads")

    team.model.script(Say("See main.rs:100:5."))
    await chat.slash(chat.bob, "elsewhere", channel=other)
    thread = await team.new_thread(*(post.id for post in asked))
    assert "main.rs" in (await team.answer(thread, 1)).text
    assert chat.bob in chat.thread(thread).members and chat.thread(thread).archive_minutes == 10080
    assert chat.emoji == chat.refused == []
    await team.crash()


async def test_behind_a_proxy_all_of_a_prompt_reaches_the_model(team):
    chat = team.chat
    async with ForwardProxy(chat.address) as proxy:
        exempt = team.model.url.split("/")[2]
        team.bot.env |= {"HTTPS_PROXY": proxy.url, "NO_PROXY": exempt}
        await team.start()
        extra = {
            "embeds": [{"type": "link", "title": "Outage at nine"}],
            "sticker_items": [{"id": "1", "name": "Facepalm", "format_type": 1}],
        }
        said = await chat.say(chat.alice, "a long log " * 200, mention=True, extra=extra)
        answer = await team.answer(said.id, 1)
        told = "".join(team.model.requests[-1].prompts)
        assert all(words in told for words in ("a long log", "Outage at nine", "Facepalm"))
        await chat.click(chat.mallory, answer, "Fork")
        await team.ephemeral_reply(chat.mallory, "may not use")
        await team.bot.shut_down()
        doctor = await team.bot.run("doctor")
    assert "The bot is forkbot" in doctor.out and PASSWORD not in doctor.out + team.bot.log
    assert {"download", "ack", "follow_up", "channels"} < set(chat.calls)
    assert "/gateway" in proxy.paths and len(proxy.paths) == len(chat.calls) + 1


async def test_a_channel_that_the_bot_cannot_see_is_not_called_by_its_placeholder(team):
    unseen = team.chat.add_channel(deny=["view_channel"])
    await team.start()
    await team.answered(f"as in <#{unseen}>")
    assert team.model.requests[0].prompts[-1].endswith(f"as in <#{unseen}>")
