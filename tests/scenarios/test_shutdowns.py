"""SIGTERM at chosen moments, as in a deploy. The next start finishes the job."""

import asyncio
import sys

import pytest

from bot.chat import recovery
from tests.scenarios.installed import PATIENCE
from tests.scenarios.team import SHOP_TABLE, bash, one_platform
from tests.standins.model import Call, Say

HANG = "echo ran >> count; echo begun; sleep 300"
RACE = "!race test/test-model test/test-model -- compete"
WITH_A_COMMAND_THAT_MEETS_THE_SHUTDOWN = """
from pathlib import Path
import anyio
from adapters.cli.entry import main
from bot.chat import intake

async def handle_late(request, handle=intake.handle_event):
    if request.event.text.startswith("!"):
        Path("handling").touch()
        while not request.tasks.is_shutting_down or request.thread.run:
            await anyio.sleep(0.01)
    await handle(request)

intake.handle_event = handle_late
main()
"""
WITH_ENDLESS_ERASING = """
import threading
from pathlib import Path
from adapters.cli.entry import main
from bot import disk

def erase_for_ever(path, *_):
    if path.name == "set-aside":  # the last step in removing the folder that an undo has left
        Path("erasing").touch()
        threading.Event().wait()

disk._erase = erase_for_ever
main()
"""


async def test_a_run_goes_on_in_its_post_and_a_queued_prompt_waits_for_it(team):
    chat, model = team.chat, team.model
    await team.start()
    model.script(Say(Call("bash", command=HANG), Call("bash", command="echo second >> count")))
    thread = await team.ask("begin")
    running = await team.post(thread, "begun\n")
    for text in ("steer", "!queue afterwards"):
        await team.received(await team.reply(thread, text))
    await team.bot.shut_down()
    assert "goes on once it is back" in running.text and running.buttons == []

    model.script(bash("cat count"), Say("All done."))
    await team.resume()
    await team.answer(thread, 2)
    assert await team.answer(thread, 1) is running
    assert "All done." in running.text and "once it is back" not in running.text
    resumed, last, queued = model.requests[1:]
    interrupted, skipped, count = last.results
    assert "may have run in part" in interrupted and "Not run" in skipped and count == "ran\n"
    assert resumed.prompts[-1].endswith("steer") and "afterwards" not in last.text
    assert queued.prompts[-1].endswith("afterwards") and "All done." in queued.answers
    assert len(chat.posts(thread)) == 2 and model.refused == []


@one_platform
@pytest.mark.slow
async def test_a_race_goes_on_in_its_board_whether_a_racer_is_working_or_being_checked(team):
    await team.start(repos=f'{SHOP_TABLE}check = "sleep 300"\n')
    team.model.script(Say("Fast."), Say("Slow ", asyncio.Event()))
    thread = await team.ask(RACE)
    board = await team.post(thread, "checking")
    await team.until(lambda: len(team.model.requests) == 2)  # the endless reply is used up
    await team.until(lambda: any(team.bot.data.glob("temporary/*")))
    await team.bot.shut_down()
    assert board.text.count("paused") == board.text.count("not checked") == 1
    assert "once it is back" in board.text and board.buttons == []

    team.model.script(Say("Steady."))
    await team.start(repos=f'{SHOP_TABLE}check = "true"\n')
    await team.until(lambda: board.buttons == ["Open 1", "Adopt 1", "Open 2", "Adopt 2"])
    assert board.text.count("check passed") == 2 and "once it is back" not in board.text
    assert "Fast." in board.text and "Steady." in board.text
    assert team.chat.posts(thread) == [board] and len(team.bot.recorded("answer")) == 2


@one_platform
@pytest.mark.slow
async def test_no_number_of_shutdowns_gives_up_a_run_a_race_or_a_push(team):
    model = team.model
    await team.start()
    model.script(bash("echo 1 > one"), Say("Changed."))
    pushing = await team.answered("change it")
    model.respond = lambda request: Say("Here goes ", asyncio.Event())
    run, race = await team.ask("begin"), await team.ask(RACE)
    await team.reply(pushing, "!pr")
    for tries in range(1, 6):
        await team.until(lambda n=tries: len(model.requests) == 2 + 4 * n)
        await team.bot.shut_down()
        if tries == 5:
            model.respond = None
        await team.resume()

    assert "OK." in (await team.answer(run, 1)).text
    await team.post_with_button(race, "Adopt 2")
    await team.post(pushing, "Alice pushed")
    assert not [post for post in team.chat.all_posts if "went down" in post.text]


@one_platform
async def test_a_stop_just_before_or_during_the_downtime_holds(team):
    model = team.model
    team.bot.override(recovery, "_WAIT_FOR_A_STOP", PATIENCE)
    await team.start()
    model.respond = lambda request: Say("Here goes ", asyncio.Event())
    before, during, race = await team.ask("one"), await team.ask("two"), await team.ask(RACE)
    await team.until(lambda: len(model.requests) == 4)
    await team.reply(before, "!stop")
    await team.until(lambda: team.bot.recorded("stopping"))
    await team.bot.shut_down()
    for thread in during, race:
        await team.reply(thread, "!stop")

    await team.resume()
    await team.jobs_done()
    for thread in before, during:
        post = team.chat.posts(thread)[0]
        assert "Stopped by Alice" in post.text and "answer 1 · stopped" in post.text
    board = team.chat.posts(race)[0]
    assert board.text.count("stopped") == 2 and len(model.requests) == 4


@one_platform
@pytest.mark.parametrize("ending", ["shut_down", "kill"])
async def test_a_summary_and_a_reload_still_wait_for_the_run_that_was_cut_off(team, ending):
    await team.start()
    team.model.script(bash(HANG))
    thread = await team.ask("begin")
    await team.post(thread, "begun\n")
    for command in "!compact", "!reload":
        await team.reply(thread, command)
    await team.post(thread, "I will reload")
    await getattr(team.bot, ending)()

    if ending == "shut_down":  # the run also waits until its message has been read again
        team.chat.fail_next("conversations.replies", 500, times=14)
    await team.resume()
    await team.jobs_done()
    names = {each["data"]["job"]["type"]: each["key"] for each in team.bot.recorded("owed")}
    done_at = {each["key"]: each["time"] for each in team.bot.recorded("settled")}
    [answer] = team.bot.recorded("answer")
    assert answer["data"]["outcome"] == "finished"
    assert answer["time"] < min(done_at[names["compacting"]], done_at[names["reloading"]])


@one_platform
async def test_a_shell_command_is_stopped_and_not_run_again(team):
    await team.start()
    thread = await team.ask(f"!sh {HANG}")
    post = await team.post(thread, "begun\n")
    await team.bot.shut_down()
    assert "shut down" in post.text and "answer 1 · stopped" in post.text
    await team.resume()
    assert (await team.result(thread, "!sh cat count")).text.count("ran") == 1


@one_platform
@pytest.mark.slow
async def test_a_shutdown_does_not_wait_for_an_undo_that_cannot_be_cancelled(team):
    bot = team.bot
    await team.start()
    team.model.script(bash("echo 1 > one"), Say("One."), bash("echo 2 > two"), Say("Two."))
    thread = await team.answered("first", "second")
    await team.jobs_done()
    await bot.shut_down()
    await bot.serve(program=[sys.executable, "-c", WITH_ENDLESS_ERASING])
    await team.reply(thread, "!undo")
    await team.until((bot.folder / "erasing").exists)

    await team.restart()  # which fails if the bot has to be killed
    await team.post(thread, "back to answer 1")
    seen = await team.look(thread, 3, "ls")
    assert "one" in seen and "two" not in seen and len(bot.recorded("moved")) == 1


@one_platform
@pytest.mark.slow
async def test_a_shutdown_cancels_a_setup_and_a_push_and_the_next_start_makes_them(github, team):
    await team.start_on(github)
    team.model.script(bash("echo 1 > one"), Say("Changed."))
    pushing = await team.answered("change it")
    remote = github.git.folder("acme/shop")
    (remote / "hooks").mkdir(exist_ok=True)
    hook = remote / "hooks/pre-receive"
    hook.write_text("#!/bin/sh\ntouch held\nwhile test -e hooks/pre-receive; do sleep 0.1; done\n")
    hook.chmod(0o755)
    await team.bot.shut_down()
    repos = f'{github.settings()}[repos.shop]\nurl = "{github.repo.url}"\n'
    try:
        await team.start(repos=f'{repos}setup = "echo installing; sleep 300"\n', **github.env)
        await team.reply(pushing, "!pr")
        setting_up = await team.ask("!sh echo ready")
        await team.post(setting_up, "installing")
        await team.until((remote / "held").exists)
        await team.bot.shut_down()
    finally:
        hook.unlink()
    assert "did not end in time" not in team.bot.log and team.bot.strays() == []
    for thread in pushing, setting_up:
        assert "once it is back" in team.chat.posts(thread)[-1].text

    await team.start(repos=f'{repos}setup = "true"\n', **github.env)
    assert "ready" in (await team.answer(setting_up, 1)).text
    await team.post(pushing, "pull request #1")
    assert len(github.pulls) == 1


@one_platform
@pytest.mark.parametrize(("command", "stopped"), [("!undo", False), ("!stop", True)])
async def test_a_run_that_a_shutdown_has_just_paused_still_counts_as_running(
    team, command, stopped
):
    bot = team.bot
    await team.start()
    thread = await team.answered("first")
    await team.jobs_done()
    await bot.shut_down()
    await bot.serve(program=[sys.executable, "-c", WITH_A_COMMAND_THAT_MEETS_THE_SHUTDOWN])
    await team.until(lambda: bot.log.count("Connected to") == 2)
    team.model.script(bash(HANG))
    await team.reply(thread, "second")
    await team.post(thread, "begun\n")
    await team.reply(thread, command)
    await team.until((bot.folder / "handling").exists)
    await bot.shut_down()
    assert bot.recorded("moved") == []
    await team.resume()
    assert ("Stopped by Alice" in (await team.answer(thread, 2)).text) is stopped
