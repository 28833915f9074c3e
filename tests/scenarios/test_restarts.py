"""What must not happen after a restart, and what a shutdown must keep."""

import asyncio
import resource

from bot.chat import recovery
from tests.scenarios.installed import PATIENCE, git
from tests.scenarios.team import SHOP_TABLE, bash, one_platform
from tests.standins.model import Say

ONE_AT_A_TIME = f"{SHOP_TABLE}[limits]\nruns_at_once = 1\n"


async def occupied(team):
    await team.start(repos=ONE_AT_A_TIME)
    team.model.script(Say("Busy ", asyncio.Event()))
    await team.post(thread := await team.ask("take the only turn"), "Busy")
    return thread


@one_platform
async def test_a_push_that_ended_or_was_stopped_is_not_made_again(team):
    chat, model = team.chat, team.model
    await team.start()
    model.when("change it", *[bash("echo 1 > one"), Say("Changed.")] * 2)
    ended, stopped = await team.answered("change it"), await team.answered("change it")
    model.when("<change>", Say(asyncio.Event()))
    await team.reply(stopped, "!pr")
    await team.post(stopped, "Pushing")
    await team.until(lambda: len(model.requests) == 5)

    for call in ("edit", "post"):
        chat.fail_next(call, 429, retry_after=300)
    await team.received(await team.reply(stopped, "!stop"))
    await team.reply(ended, "!pr")
    await team.until(lambda: "forkbot/" in git(team.repo, "branch"))
    await team.reply(ended, "!sh echo private > experiment")
    await team.until(lambda: team.bot.stored().count('"kind":"run_ended"') == 3)
    await team.until(lambda: not chat.has_faults_left)  # or the next process would meet one
    await team.crash()

    await team.resume()
    await team.post(ended, "Alice pushed")
    await team.post(stopped, "The push was stopped")
    [name] = git(team.repo, "branch", "--list", "forkbot/*").split()
    assert git(team.repo, "diff", "--name-only", "main", name) == "one"


@one_platform
async def test_what_waited_at_a_shutdown_goes_on_in_order_unless_stopped_meanwhile(team):
    team.bot.override(recovery, "_WAIT_FOR_A_STOP", PATIENCE)
    await occupied(team)
    race = await team.ask("!race test/test-model test/test-model -- compete")
    shell, unwanted = await team.ask("!sh echo 1 >> f"), await team.ask("!sh echo regret")
    await team.received(await team.reply(shell, "!sh echo 2 >> f; cat f"))
    await team.bot.shut_down()
    assert team.still_working() == [] and await team.post(shell, "once it is back")
    await team.reply(unwanted, "!undo")
    await team.reply(unwanted, "!stop")

    await team.resume()
    assert "1\n2\n" in (await team.answer(shell, 2)).text
    await team.post_with_button(race, "Adopt 2")
    await team.jobs_done()
    assert len(team.chat.posts(shell)) == 2 and team.bot.stored().count("shell_begun") == 2


@one_platform
async def test_work_that_the_settings_no_longer_allow_is_called_off_and_no_other(team):
    chat, carol = team.chat, team.chat.add_user("Carol")
    thread = await occupied(team)
    await team.received(await team.reply(thread, "!queue banned", user=chat.bob, mention=True))
    shell = await team.ask("!sh echo ran", user=carol)
    chat.fail_next("thread", 429, retry_after=300)
    await chat.slash(chat.bob, "banned too")
    await team.until(lambda: "rate limited" in team.bot.log)
    await team.crash()

    lists = f"allow_users = {[chat.alice, carol]}\nmaintainers = {[chat.alice]}"
    await team.start(platform=lists)
    assert "OK." in (await team.answer(thread, 1)).text
    await team.post(thread, "Bob may no longer")
    await team.post(shell, "Carol may no longer")
    await team.reply(thread, "go on")
    await team.answer(thread, 2)
    await team.jobs_done()
    assert "shell_begun" not in team.bot.stored()
    assert not [request for request in team.model.requests if "banned" in request.text]


@one_platform
async def test_a_run_that_a_full_disk_failed_stays_over_and_a_shutdown_still_ends_posts(team):
    def fill_disk(full):
        [log] = team.bot.data.glob("sessions/*.jsonl")
        most = log.stat().st_size if full else resource.RLIM_INFINITY
        resource.prlimit(team.bot.server.pid, resource.RLIMIT_FSIZE, (most, resource.RLIM_INFINITY))

    rest = asyncio.Event()
    await team.start()
    thread = await team.answered("a log longer than the bot's own " * 900)
    team.model.script(Say("Busy ", rest), Say("Fine."), Say("Busy again ", asyncio.Event()))
    await team.reply(thread, "one")
    await team.post(thread, "Busy")
    fill_disk(True)
    rest.set()
    await team.post(thread, "could not be saved")
    await team.until(lambda: not team.still_working())
    fill_disk(False)
    await team.reply(thread, "two")
    answer = await team.post(thread, "Fine.")
    await team.until(lambda: "Fork" in answer.buttons)  # the text shows while it still streams
    await team.restart()
    await team.jobs_done()
    assert len(team.model.requests) == 3

    await team.reply(thread, "three")
    await team.post(thread, "Busy again")
    fill_disk(True)
    await team.bot.shut_down()
    assert team.bot.server.returncode == 0


@one_platform
async def test_waiting_through_a_shutdown_neither_stops_a_run_later_nor_counts_as_a_crash(team):
    first = await occupied(team)
    team.model.respond = lambda request: Say("Mine now ", asyncio.Event())
    thread = await team.ask("wait")
    await team.restart()
    await team.reply(first, "!stop")
    await team.answer(first, 1)
    await team.post(thread, "Mine now")
    await team.crash()
    team.model.respond = None
    await team.resume()
    answer = await team.answer(thread, 1)
    assert "OK." in answer.text and "stopped" not in answer.text
    assert len(team.bot.recorded("resumed")) == 1
