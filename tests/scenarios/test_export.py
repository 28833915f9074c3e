"""`!export`, and `forkbot export` beside the running bot."""

from tests.scenarios.team import bash


async def exported(team, thread, command):
    known = team.chat.posts(thread)
    await team.reply(thread, command)
    [post] = await team.until(
        lambda: [p for p in team.chat.posts(thread) if p.files and p not in known]
    )
    [(name, data)] = post.files.items()
    return name, data.decode()


async def test_a_thread_is_exported(team):
    await team.start()
    team.model.script(bash("echo tea > menu"))
    thread = await team.answered("write a menu")
    name, patch = await exported(team, thread, "!export patch")
    assert name.endswith(".patch") and "\n+tea\n" in patch
