"""`kill -9` at chosen moments. The restart finishes the job."""

import asyncio
import re
from functools import partial

import pytest

from bot.chat import recovery
from tests.scenarios.installed import PATIENCE
from tests.scenarios.team import bash, one_platform
from tests.standins.chat import BOT
from tests.standins.discord import DiscordStandin
from tests.standins.model import Call, Say

HANG = "echo ran >> count; echo begun; sleep 300"


async def test_an_interrupted_run_goes_on_in_its_post_and_no_call_runs_twice(team):
    chat, model = team.chat, team.model
    team.bot.override(recovery, "_WAIT_FOR_A_STOP", PATIENCE)
    await team.start()
    model.script(Say(Call("bash", command=HANG), Call("bash", command="echo second >> count")))
    thread = await team.ask("begin")
    running = await team.post(thread, "begun\n")
    for text in ("steer", "!queue afterwards"):
        await team.received(await team.reply(thread, text))
    await team.crash()
    await team.reply(thread, "said while it was down")

    model.script(bash("cat count"), Say("All done."))
    await team.resume()
    await team.answer(thread, 2)
    assert await team.answer(thread, 1) is running
    assert "All done." in running.text and "restarted" in running.text
    resumed, last, queued = model.requests[1:]
    interrupted, skipped, count = last.results
    assert "may have run in part" in interrupted and "Not run" in skipped and count == "ran\n"
    assert re.search("restarted.*steer.*it was down$", resumed.prompts[-1], re.DOTALL)
    assert queued.prompts[-1].endswith("afterwards")
    assert len(chat.posts(thread)) == 2 and model.refused == []

    await chat.click(chat.bob, running, "Fork")
    await team.fork_thread(thread)


@one_platform
@pytest.mark.slow
async def test_a_run_that_keeps_taking_the_bot_down_is_stopped_and_reported(team):
    await team.start()
    team.model.respond = lambda request: Say("Here goes ", asyncio.Event())
    thread = await team.ask("begin")
    for asked in range(1, 5):
        await team.until(lambda n=asked: len(team.model.requests) == n)
        await team.crash()
        await team.resume()
    report = await team.post(thread, "went down 4 times")
    assert team.chat.pings == [team.chat.alice] and "answer 1" in report.text
    assert len(team.model.requests) == 4 and "kept going down" in team.bot.log
    await team.jobs_done()
    await team.crash()  # and as if that had been between its answer and the end of its post
    [log] = team.bot.data.glob("sessions/*.jsonl")
    text = log.read_text()
    log.write_text(text[: text.index("\n", text.index('"kind":"answer"')) + 1])
    await team.resume()
    await team.jobs_done()
    assert ["went down 4 times" in post.text for post in team.chat.posts(thread)][-1]
    team.model.respond = None
    await team.reply(thread, "something else")
    await team.answer(thread, 2)


async def test_final_text_and_a_half_made_fork_arrive_after_a_restart(team):
    chat = team.chat
    await team.start()
    thread = await team.answered("hello")
    chat.fail_next("thread", 429, retry_after=300)
    await team.received(await team.reply(thread, "!fork another way"))
    await team.ephemeral_reply(chat.alice, "holding back")  # on Discord, this is a post too
    chat.fail_next("post", 429, retry_after=300)
    team.model.script(Say("The last word."))
    await team.reply(thread, "and you?")
    await team.until(lambda: team.bot.stored().count('"kind":"run_ended"') == 2)
    await team.until(lambda: not chat.has_faults_left)  # or the next process would meet one
    await team.crash()

    await team.resume()
    assert "The last word." in (await team.answer(thread, 2)).text
    child, _ = await team.fork_thread(thread)
    await team.answer(child, 2)
    await team.post(thread, "forked answer 1")
    posts = [post for post in chat.posts(thread) if "holding back" not in post.text]
    assert len(team.model.requests) == len(posts) == 3


@one_platform
async def test_a_shell_command_a_race_and_a_push_each_end_after_a_crash(team):
    chat, model = team.chat, team.model
    await team.start()
    shell = await team.ask(f"!sh {HANG}")
    await team.post(shell, "begun\n")

    model.when("change", bash("echo 1 > one"), Say("Changed."))
    pushing = await team.answered("change it")
    model.when("<change>", Say(asyncio.Event()))
    model.when("compete", Say("Fast."), Say("Slow ", asyncio.Event()))
    await team.reply(pushing, "!pr")
    status = await team.post(pushing, "Pushing")
    race = await team.ask("!race test/test-model test/test-model -- compete")
    board = await team.post(race, "Fast.")
    await team.until(lambda: len(model.requests) == 5)  # no endless reply is left for the restart
    await team.crash()

    await team.resume()
    assert "may have run in part" in (await team.answer(shell, 1)).text
    await team.until(lambda: "pushed `forkbot/" in status.text)
    await team.until(lambda: {"Adopt 1", "Adopt 2"} < set(board.buttons) - {"Stop"})
    assert "Fast." in board.text and chat.posts(race) == [board]
    assert "ran\n```" in (await team.result(shell, "!sh cat count")).text.replace("```\n", "", 1)


@one_platform
@pytest.mark.parametrize("command", ["!diff", "!export"])
async def test_a_file_that_was_posted_just_before_a_crash_is_not_posted_again(team, command):
    await team.start()
    team.model.script(bash("echo 1 > one"), Say("Changed."))
    thread = await team.answered("change it")
    await team.jobs_done()
    await team.reply(thread, command)
    await team.until(lambda: any(post.files for post in team.chat.posts(thread)))
    await team.jobs_done()
    await team.crash()  # and as if that had been just before the job was done
    [log] = team.bot.data.glob("sessions/*.jsonl")
    *lines, last = log.read_text().splitlines(keepends=True)
    assert '"kind":"settled"' in last
    log.write_text("".join(lines))

    await team.resume()
    await team.jobs_done()
    assert sum(bool(post.files) for post in team.chat.posts(thread)) == 1


@one_platform
async def test_a_private_reply_outlasts_an_outage(team):
    await team.start()
    thread = await team.answered("hello")
    team.chat.fail_next("chat.postEphemeral", 503, times=5)
    await team.reply(thread, "!redo")
    await team.ephemeral_reply(team.chat.alice, "nothing to redo")


def is_marked_handled(cursor, post):
    return f":{post.id}\n" in "".join(re.findall(r" done .*\n", cursor.read_text()))


async def test_what_was_said_in_an_outage_is_acted_on_in_order_and_once(team):
    chat, model = team.chat, team.model
    await team.start()
    thread = await team.answered("hello")
    earlier = [
        await chat.say(chat.alice, "!help", mention=True),
        await team.reply(thread, "!redo"),
        await chat.say(chat.guest, "let me in", mention=True),
    ]
    await team.until(
        lambda: len(team.ephemeral_replies(chat.alice)) == 2 and team.ephemeral_replies(chat.guest)
    )
    cursor = team.bot.data / "inbox" / chat.name
    for post in earlier:  # a message is marked as handled only after its reply
        await team.until(partial(is_marked_handled, cursor, post))
    await team.crash()

    for text in ("!undo", "!aside one", "!aside two"):
        await team.reply(thread, text)
    new = await chat.say(chat.bob, "a new task", mention=True)
    chat.fail_next("history", 500)
    await team.resume()
    await team.reply(thread, "three")
    await team.answer(thread, 2)
    await team.answer(new.id, 1)
    [prompt] = next(r for r in model.requests if "three" in r.prompts[-1]).prompts
    assert prompt.index("> one") < prompt.index("> two") < prompt.index("\nthree")
    await team.until(lambda: team.bot.log.count("Caught up") == 1)
    assert (
        len(team.ephemeral_replies(chat.alice)) == 2
        and len(team.ephemeral_replies(chat.guest)) == 1
    )
    assert len(model.requests) == 3


async def test_a_lost_reply_doubles_nothing_and_a_deleted_thread_stops_only_itself(team):
    chat, model = team.chat, team.model
    await team.start()
    chat.lose_next_reply("post")
    thread = await team.answered("hello")
    chat.lose_next_reply("thread")
    await team.reply(thread, "!fork")
    await team.post(thread, "forked")
    roots = [post for post in chat.all_posts if "Fork of" in post.text]
    assert len(roots) == 1 and len(chat.posts(thread)) == 2

    rest = asyncio.Event()
    model.script(Say("Busy ", rest, "secret words"))
    await team.reply(thread, "work")
    await team.post(thread, "Busy")
    await chat.remove_thread(thread)
    rest.set()
    await team.answered("still there?")
    await team.jobs_done()
    assert not [
        p for p in chat.all_posts if p.author == BOT and "secret" in p.text and not p.deleted
    ]


@one_platform
async def test_one_platforms_outage_stops_no_other_and_it_is_served_once_it_is_back(team):
    slack, bot = team.chat, team.bot
    async with DiscordStandin() as discord:
        await team.start(platform=discord.settings(), **discord.env)
        await team.until(lambda: "Connected to Discord" in bot.log and "to Slack" in bot.log)
        await bot.shut_down()
        discord.fail_next("gateway", 503, times=2)
        early = await discord.say(discord.alice, "while it was down", mention=True)
        await team.resume()
        await team.answered("hello")

        slack.fail_next("post", 503, times=1000)
        await team.received(await slack.say(slack.alice, "stuck", mention=True))
        await team.until(lambda: any("answer 1" in p.text for p in discord.posts(early.id)))
        assert "Trying again" in bot.log
        await team.crash()
