"""`!export`, and `forkbot export` beside the running bot."""

import asyncio

from tests.scenarios.team import bash
from tests.standins.model import Say


async def exported(team, thread, command):
    known = team.chat.posts(thread)
    await team.reply(thread, command)
    [post] = await team.until(
        lambda: [p for p in team.chat.posts(thread) if p.files and p not in known]
    )
    [(name, data)] = post.files.items()
    return name, data.decode()


async def test_a_thread_is_exported_in_mid_run_from_chat_and_from_the_command_line(team):
    await team.start()
    team.model.script(bash("echo tea > menu"), Say("Written."))
    thread = await team.answered("write a menu")
    team.model.script(Say("Busy ", rest := asyncio.Event()))
    await team.reply(thread, "add cake")
    await team.post(thread, "Busy")

    name, page = await exported(team, thread, "!export")
    assert name.endswith(".html") and all(w in page for w in ("Written.", ">tea<", "add cake"))
    name, patch = await exported(team, thread, "!export PATCH")
    assert name.endswith(".patch") and "\n+tea\n" in patch
    await team.post(thread, "1 file +1 −0, for")
    await team.reply(thread, "!export pdf")
    await team.ephemeral_reply(team.chat.alice, "one of these formats")

    [log] = team.bot.data.glob("sessions/*")
    assert (await team.bot.run("export", log.stem)).out == page
    rest.set()
    await team.answer(thread, 2)
    assert team.chat.refused == []
