"""What only Slack does: pasted tables, late previews, screen readers, and Socket Mode's switch."""

import re

from tests.scenarios.installed import make_repo
from tests.scenarios.team import SHOP_TABLE, one_platform
from tests.standins.chat import BOT
from tests.standins.model import Say
from tests.standins.slack import SlackStandin
from tests.standins.slack.apps import link_preview, pasted_table
from tests.standins.slack.interactions import COLLEAGUES, GROUP
from tests.standins.slack.markup import emoji
from tests.standins.slack.rules import Content

ISSUE = "https://errors.example.com/1"


@one_platform
async def test_the_model_gets_all_of_a_prompt_and_a_reader_all_of_the_answer(team):
    chat, workspace = team.chat, team.chat.workspace
    await team.start()
    team.model.script(Say(f"It panics at main.rs:100:5. {'More. ' * 100}Open `main.rs:100:5`."))
    table = pasted_table(["host", "errors"], ["web-1", "12"])
    text = Content(f"{chat.mention(BOT)} why? <{ISSUE}>")
    said = workspace.publish(chat.alice, chat.channel, None, text, extra={"attachments": [table]})
    said.extra["attachments"] = [table, link_preview(ISSUE, "KeyError in checkout")]
    workspace.edit(said, text)
    answer = await team.answer(said.id, 1)

    [prompt] = team.model.requests[0].prompts
    assert prompt.endswith(f"]\nwhy? {ISSUE}\n[table]\nhost | errors\nweb-1 | 12")
    assert re.search(r"posted by an app.*\n> KeyError in checkout", prompt)
    assert emoji(answer.text) == emoji(answer.fallback) == []
    assert "Open `main.rs:100:5`." in answer.text
    assert answer.fallback.count("More.") == 100 and "answer 1" in answer.fallback


@one_platform
async def test_a_command_outlasts_a_refresh_and_its_author_follows_the_thread(team):
    chat = team.chat
    await team.start()
    for conversation in COLLEAGUES, GROUP:
        await chat.slash(chat.bob, "fix it", channel=conversation)
    await team.until(lambda: len(chat.ephemeral_replies) == 2)
    assert all(
        "Send me a direct message" in t and "/invite" not in t
        for t in team.ephemeral_replies(chat.bob)
    )

    chat.fail_next("apps.connections.open", 429, retry_after=3600)
    await chat.sockets.warn("refresh_requested")
    await team.until(lambda: "trying again" in team.bot.log)
    team.model.script(Say("Done."))
    await chat.slash(chat.bob, "fix it")
    await team.answer(await team.new_thread(), 1)
    assert chat.pings == [chat.bob], "a mention in a thread makes him follow it"


async def test_doctor_and_serve_say_that_socket_mode_is_off(bot):
    make_repo(bot.folder / "shop")
    async with SlackStandin() as slack:
        slack.sockets.turned_on = False
        bot.configure(f'model = "fake/offline"\n{SHOP_TABLE}{slack.settings()}', **slack.env)
        for command in "doctor", "serve":
            result = await bot.run(command)
            assert result.status == 1
            assert "Socket Mode is off" in result.out + result.err
