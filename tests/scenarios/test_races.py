"""Race, compare and adopt."""

import asyncio

import pytest

from tests.scenarios.team import SHOP_TABLE, bash, one_platform
from tests.standins.model import Say

CHECKED = f'{SHOP_TABLE}check = "python3 -B -m unittest"\n'
FIX = "sed -i 's/\\[1:\\]//' prices.py"


async def board(team, thread):
    post = await team.post(thread, "Race:")
    await team.until(lambda: "Stop" not in post.buttons)
    return post


async def test_racers_are_compared_in_one_post_and_the_best_is_opened_and_adopted(team):
    chat = team.chat
    await team.start(repos=CHECKED)
    team.model.script(bash("echo shared > note"), Say("Noted."))
    parent = await team.answered("take a note")
    await team.reply(parent, "!aside the port is 4711")
    rest = asyncio.Event()
    team.model.script(bash(f"cat note; {FIX}"), Say("The slice was wrong.", rest))
    await team.reply(
        parent, "!race fake/offline test/test-model test/missing -- fix it\n$ seq 2 > junk"
    )
    live = await team.post(parent, "✗ check failed")
    assert "working" in live.text and "Stop" in live.buttons
    rest.set()
    assert await board(team, parent) is live

    second, first, third = (line for line in live.text.split("\n") if line[1:3] == ": ")
    assert "2 is first: it alone passes the check." in live.text
    assert first.startswith("1: ") and first.endswith("$0.00")
    assert "✗ check failed, and was failing before · 1 file +2 −0" in first
    assert "✓ check passed · 1 file +1 −1" in second and second.endswith("$0.00")
    assert "⚠️ failed" in third and "The slice was wrong." in live.text
    assert live.buttons == ["Open 1", "Adopt 1", "Open 2", "Adopt 2", "Open 3", "Failing lines 1"]
    assert chat.threads() == [parent] and "shared" in team.model.requests[-1].results[-1]

    assert "> the port is 4711" in team.model.requests[-1].text

    await team.jobs_done()
    await team.restart()
    runs = team.bot.recorded("check_run")
    await chat.click(chat.bob, live, "Open 2")
    racer, _ = await team.fork_thread(parent, words="Racer")
    assert "The slice was wrong." in (await team.answer(racer, 2)).text
    await team.jobs_done()
    assert (await team.answer(racer, 2)).text.endswith("· check passed")
    assert team.bot.recorded("check_run") == runs
    await chat.click(chat.alice, live, "Open 2")
    await team.ephemeral_reply(chat.alice, "has a thread")

    await team.look(
        racer, 3, "touch junk", user=chat.bob
    )  # too late: the button is for what the board shows
    await chat.click(chat.alice, live, "Adopt 2")
    assert "1 file +1 −1" in (await team.answer(parent, 2)).text
    seen = await team.look(parent, 3, "cat prices.py; ls")
    assert "sum(prices)" in seen and "junk" not in seen
    assert "The slice was wrong." in "".join(team.model.requests[-1].prompts)
    assert '"type":"branch_summary"' in team.bot.stored()
    await chat.click(chat.bob, live, "Adopt 2")
    await team.ephemeral_reply(chat.bob, "nothing to adopt")
    assert chat.refused == []


async def test_a_race_can_start_a_thread_and_stop_ends_all_its_racers(team):
    await team.start(repos=CHECKED)
    team.model.script(Say("Busy ", asyncio.Event()), bash("sleep 100"))
    thread = await team.ask("!race test/test-model test/test-model — fix it")
    await team.post(thread, "1 step")
    assert len(team.model.requests) == 2
    await team.reply(thread, "!stop")
    text = (await board(team, thread)).text
    assert text.count("stopped") == 2 and "No racer finished, so none is first." in text
    assert "prices.py" in await team.look(thread, 1, "ls")


@one_platform
async def test_a_race_that_is_badly_put_changes_nothing(team):
    await team.start(platform=f'maintainers = ["{team.chat.alice}"]')
    thread = await team.answered("hello")
    for text, words in [
        ("!race fake/a gpt -- go", "no model `gpt`"),
        (f"!race {'fake/a ' * 5}-- go", "from 2 to 4 racers, and that is 5"),
        ("!race 999999999 -- go", "that is 999999999"),
        ("!race 0 -- go", "that is 0"),
        ("!race 2 -- model:opus go", "no model `opus`"),
        ("!race fake/a -- go", "that is 1"),
        ("!race fake/a fake/b go", "-- PROMPT"),
    ]:
        await team.reply(thread, text)
        await team.ephemeral_reply(team.chat.alice, words)
    await team.reply(thread, "!race fake/a fake/b -- go", user=team.chat.bob)
    await team.ephemeral_reply(team.chat.bob, "Only a maintainer")
    await team.chat.say(team.chat.alice, "!race fake/a fake/b -- branch:nope go", mention=True)
    await team.ephemeral_reply(team.chat.alice, "named `nope`")
    assert '"type":"leaf"' not in team.bot.stored()
    assert len(list(team.bot.data.glob("sessions/*"))) == 1


@pytest.mark.slow
async def test_an_adoption_merges_names_its_conflicts_and_can_be_undone(team):
    await team.start()
    team.model.script(bash("seq 9 > list; echo base > motto"), Say("Made."))
    team.model.script(bash("sed -i s/1/one/ list; echo ours > motto"), Say("Changed."))
    parent = await team.answered("first", "second")
    team.model.script(bash("sed -i s/9/nine/ list; echo theirs > motto"), Say("Nine is a word."))
    await team.reply(parent, "!fork 1 third")
    child, _ = await team.fork_thread(parent)
    await team.answer(child, 2)

    await team.reply(child, "!adopt")
    await team.chat.click(
        team.chat.alice, await team.post_with_button(child, "Merge both"), "Merge both"
    )
    await team.post(child, "Adopted into")
    assert "1 conflict: `motto`" in (await team.answer(parent, 3)).text
    seen = await team.look(parent, 4, "cat list motto")
    assert all(words in seen for words in ("one\n2", "8\nnine", "<<<<<<<", "ours", "theirs"))
    told = "".join(team.model.requests[-1].prompts)
    assert "Nine is a word." in told and "markers and all: motto" in told
    assert "kept too: `list`, `motto`" in told

    await team.reply(parent, "!undo 2")
    assert await team.look(parent, 5, "cat motto; tail -1 list") == "ours\n9\n"
    assert "Nine is a word." not in team.model.requests[-1].text
    assert team.model.refused == []


async def test_a_rival_fix_is_adopted_only_as_a_person_chooses(team):
    chat, take = team.chat, "Take the fork's files"
    await team.start()
    team.model.script(bash("echo b > second"), Say("Fixed my way."))
    thread = await team.ask("!race fake/offline test/test-model -- fix it\n$ echo a > first")
    race = await board(team, thread)
    await chat.click(chat.alice, race, "Adopt 1")
    await team.answer(thread, 1)
    await chat.click(chat.alice, race, "Adopt 2")
    question = await team.post_with_button(thread, take)
    assert "has changed `first`" in question.text and question.buttons == [take, "Merge both"]

    await team.restart()
    await chat.click(chat.alice, question, take)
    await team.answer(thread, 2)
    await chat.click(chat.bob, question, "Merge both")
    await team.ephemeral_reply(chat.bob, "has moved on")
    assert await team.look(thread, 3, "git status --short") == "?? second\n"
    assert "dropped from /workspace: `first`" in "".join(team.model.requests[-1].prompts)
    await team.reply(thread, "!undo 1")
    assert await team.look(thread, 4, "git status --short") == "?? first\n"
