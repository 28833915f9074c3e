"""A repository's memory: `!remember`, `!memory`, `!forget` and the agent's proposals."""

import shutil

import pytest

from tests.scenarios.installed import make_repo
from tests.scenarios.team import SHOP_TABLE, bash, one_platform
from tests.scenarios.test_operation import follow_manual
from tests.standins.model import Say

CENTS = "Prices are in *cents*, see `money.py`."


async def test_a_fact_reaches_new_threads_and_those_that_have_begun(team):
    chat, requests = team.chat, team.model.requests
    await team.start()
    old = await team.answered("hello")
    kept = await team.result(old, f"!remember {CENTS}")
    assert CENTS in kept.text and "every channel and direct message" in kept.text

    new = await team.answered("hello")
    assert 'Fact 1, said by "Alice" on 20' in requests[-1].system and CENTS in requests[-1].system
    assert CENTS not in requests[-1].prompts[-1]
    system = requests[-1].system
    for number in (2, 3):
        await team.reply(old, "go on")
        await team.answer(old, number)
    assert requests[-1].system == requests[0].system
    assert [CENTS in prompt for prompt in requests[-1].prompts] == [False, True, False]

    await chat.slash(chat.bob, "!forget 1")
    await team.ephemeral_reply(chat.bob, "removed this")
    await team.reply(new, "go on")
    await team.answer(new, 2)
    assert requests[-1].system == system and "There are none" in requests[-1].prompts[-1]
    assert "Fact 2" in (await team.result(new, "!remember branch:main is protected")).text
    listed = await team.result(new, "!memory")
    assert "branch:main is protected" in listed.text and CENTS not in listed.text


async def test_a_maintainer_confirms_a_proposal_once_also_after_a_crash(team):
    chat = team.chat
    await team.start(platform=f"maintainers = {[chat.bob]}")
    proposals = "; ".join(f"forkbot remember 'Rule {n}.'" for n in (1, 1, 2, 3, 4))
    team.model.script(bash(proposals), Say("Proposed."))
    thread = await team.answered("learn")
    assert "may propose 3 facts" in team.model.requests[-1].results[-1]
    posts = [post for post in chat.posts(thread) if "Remember" in post.buttons]
    assert len(posts) == 3 and "Rule 2." in posts[1].text
    await team.crash()
    await team.resume()

    await chat.click(chat.alice, posts[1], "Remember")
    await team.ephemeral_reply(chat.alice, "Only a maintainer can confirm")
    assert not list(team.bot.data.glob("memory/*.json"))
    await chat.click(chat.bob, posts[1], "Remember")
    kept = await team.post(thread, "I will remember")
    assert "confirmed by `Bob`" in kept.text and "Rule 2." in kept.text
    await team.result(thread, "!forget 1", user=chat.bob)
    await team.restart()
    await chat.click(chat.bob, posts[1], "Remember")
    await team.ephemeral_reply(chat.bob, "already confirmed")
    assert "is empty" in (await team.result(thread, "!memory")).text


@one_platform
async def test_a_repositorys_facts_stay_in_its_channels_and_hold_no_secret(team):
    chat, private = team.chat, team.chat.add_channel()
    make_repo(team.bot.folder / "vault")
    vault = f'[repos.vault]\nurl = "vault"\nchannels = ["{private}"]\nenv = ["DB_PASSWORD"]'
    await team.start(repos=SHOP_TABLE + vault, DB_PASSWORD="hunter2-hunter2")
    await chat.slash(chat.alice, "!remember It opens at nine.", channel=private)
    await team.ephemeral_reply(chat.alice, "repos.vault.channels")
    await chat.slash(chat.alice, "!remember Use hunter2-hunter2.", channel=private)
    await team.ephemeral_reply(chat.alice, "cannot hold one of the operator's secrets")
    for text in ("!memory repo:vault", "!forget repo:vault 1", "!remember repo:vault x"):
        person = chat.add_user(text.split()[0][1:])
        await chat.slash(person, text)
        await team.ephemeral_reply(person, "no repository `vault` here")
    await team.answered("hello")
    assert "at nine" not in team.model.requests[-1].system
    [file] = team.bot.data.glob("memory/*.json")
    assert "at nine" in file.read_text() and "hunter2" not in file.read_text()


@one_platform
async def test_racers_and_checks_cannot_propose(team):
    await team.start(repos=f'{SHOP_TABLE}check = "forkbot remember Checked."')
    team.model.respond = lambda request: (
        Say("Done.") if request.results else bash("touch new.py; forkbot remember Raced.")
    )
    thread = await team.ask("!race 2 -- go")
    board = await team.post_with_button(thread, "Open 1")
    await team.until(lambda: "Stop" not in board.buttons)
    await team.jobs_done()
    assert "no thread here" in team.bot.stored() and "not work in a check" in team.bot.stored()
    assert not team.bot.recorded("fact_proposed")


@one_platform
async def test_a_slash_command_lists_a_memory_that_takes_more_than_five_posts(team):
    chat = team.chat
    await team.start()
    for number in range(1, 13):
        await chat.slash(chat.alice, f"!remember {number} {'価' * 490}")
        await team.ephemeral_reply(chat.alice, f"Fact {number},")
    await chat.slash(chat.bob, "!memory")
    await team.ephemeral_reply(chat.bob, "People and the model see")
    assert len(team.ephemeral_replies(chat.bob)) > 5
    assert "".join(team.ephemeral_replies(chat.bob)).count("価") == 12 * 490


@one_platform
async def test_a_proposal_outlasts_a_crash_in_its_run(team):
    team.model.script(bash("forkbot remember Early."), bash("sleep 600"), Say("Done."))
    await team.start()
    thread = await team.ask("learn")
    await team.post(thread, "sleep 600")
    await team.crash()
    await team.resume()
    await team.answer(thread, 1)
    [post] = [post for post in team.chat.posts(thread) if "Remember" in post.buttons]
    assert "Early." in post.text and "every channel and direct message" in post.text


@one_platform
async def test_a_race_that_begins_a_session_reports_a_damaged_memory(team):
    await team.start()
    await team.chat.slash(team.chat.alice, f"!remember {CENTS}")
    await team.ephemeral_reply(team.chat.alice, "I will remember")
    [file] = team.bot.data.glob("memory/*.json")
    file.write_text("{")
    await team.post(await team.ask("!race 2 -- go"), "This session begins without it")
    await team.jobs_done()


@pytest.mark.slow
@one_platform
async def test_ask_gets_the_memory_after_a_deletion_and_a_restore(team):
    bot = team.bot
    await team.start()
    await team.result(await team.answered("hello"), f"!remember {CENTS}")
    await bot.shut_down()
    [log] = bot.data.glob("sessions/*.jsonl")
    assert (await bot.run("delete", log.stem)).status == 0
    places = {"DATA": bot.data, "BACKUP": bot.folder / "backup.tar"}
    follow_manual("Backup", bot, **places)
    shutil.rmtree(bot.data)
    follow_manual("Restore", bot, **places)

    team.model.script(bash("forkbot remember Asked."), Say("Done."))
    assert (await bot.run("ask", "learn")).status == 0
    request = team.model.requests[-1]
    assert CENTS in request.system and "no thread here" in request.results[-1]

    [file] = bot.data.glob("memory/*.json")
    file.write_text("{")
    asked = await bot.run("ask", "hello")
    assert asked.status == 0 and f"memory/{file.name}" in asked.err and file.read_text() == "{"
