"""Schedules. A test makes one due by changing its stored time, and so waits for no clock."""

import json
import shutil
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from bot.chat.schedules import requests, runner
from tests.scenarios.installed import git, make_repo
from tests.scenarios.team import SHOP_TABLE, bash, one_platform
from tests.scenarios.test_budgets import capped
from tests.scenarios.test_operation import follow_manual
from tests.standins.model import Fail, Say


async def start(team, **how):
    team.bot.override(runner, "_LONGEST_SLEEP", 0.05)
    await team.start(**how)


def files(team):
    return sorted(team.bot.data.glob("schedules/*/*.json"))


def stored(file):
    return json.loads(file.read_text())


async def make(team, text, user=None, **where):
    """Make a schedule outside any thread, and return its file."""
    user, known = user or team.chat.alice, files(team)
    await team.chat.say(user, f"!schedule {text}", mention=True, **where)
    [file] = await team.until(lambda: [each for each in files(team) if each not in known])
    await team.ephemeral_reply(user, file.stem)
    return file


def make_due(file, hours_ago=1):
    due = datetime.now(UTC) - timedelta(hours=hours_ago)
    draft = file.with_suffix(".test")
    draft.write_text(json.dumps(stored(file) | {"due": due.isoformat()}))
    draft.replace(file)


async def settled(team, file):
    """Wait until a schedule that is due has fired, and its firing's end is counted."""

    def is_settled():
        now = stored(file)
        return datetime.fromisoformat(now["due"]) > datetime.now(UTC) and not now["running"]

    await team.until(is_settled)
    await team.jobs_done()


async def fire(team, file, times=1):
    for _ in range(times):
        make_due(file)
        await settled(team, file)


def posts_with(team, words):
    return [post for post in team.chat.all_posts if words in post.text and post.author == "bot"]


async def test_missed_times_run_once_and_a_crash_repeats_none(team):
    git(team.repo, "branch", "nightly")
    team.model.models.add("other")
    team.model.respond = lambda request: Say("Two tests fail.")
    await start(team, repos=f'{SHOP_TABLE}[limits]\nschedule_time_zone = "Asia/Tokyo"')
    file = await make(team, "every 2 hours — branch:nightly model:test/other run the tests")
    await team.ephemeral_reply(team.chat.alice, "Asia/Tokyo")

    await team.crash()
    make_due(file, hours_ago=49)
    before_firing = file.read_text()
    await team.resume()
    await settled(team, file)
    thread, _ = await team.fork_thread(words="Scheduled run")
    await team.post(thread, "Two tests fail.")
    assert "nightly" in {entry["data"].get("ref") for entry in team.bot.recorded("target")}
    assert "test/other" in team.bot.stored()

    await team.crash()
    file.write_text(before_firing)  # as if the crash had come before the time moved on
    await team.resume()
    await settled(team, file)
    assert len(posts_with(team, "Scheduled run")) == len(team.model.requests) == 1


async def test_three_failures_pause_it_and_only_its_maker_or_a_maintainer_changes_it(team):
    chat = team.chat
    other = chat.add_user("olive")
    team.model.respond = lambda request: Fail(400, "The model is broken")
    await start(team, platform=f"maintainers = {[chat.alice]}")
    file = await make(team, "every 5 hours -- look", chat.bob)
    await fire(team, file, 2)
    assert not stored(file)["pause"]
    await fire(team, file)
    await team.until(lambda: stored(file)["pause"]["is_told"])
    await team.restart()
    [notice] = posts_with(team, "paused after 3 failures")
    assert "The model is broken" in notice.text
    assert chat.bob in notice.text

    for action in ("Resume", "Remove"):
        await chat.click(other, notice, f"{action} {file.stem}")
        await team.ephemeral_reply(other, f"can {action.lower()} it")
        await chat.click(chat.guest, notice, f"{action} {file.stem}")
    await team.ephemeral_reply(chat.guest, "may not use")
    assert stored(file)["pause"]
    await chat.click(chat.bob, notice, f"Resume {file.stem}")
    await team.ephemeral_reply(chat.bob, "Resumed")
    team.model.respond = lambda request: Say("Mended.")
    await fire(team, file)
    assert len(posts_with(team, "Mended.")) == 1
    await chat.click(chat.alice, notice, f"Remove {file.stem}")
    await team.ephemeral_reply(chat.alice, "removed the schedule")
    assert files(team) == []


async def test_a_maker_who_has_lost_access_starts_nothing(team):
    chat = team.chat
    await start(team)
    maker = chat.add_user("olive")
    file = await make(team, "every 5 hours -- look", maker)
    if chat.name == "slack":
        chat.workspace.users[maker] = replace(chat.workspace.users[maker], kind="guest")
    else:
        chat.guild.users[maker].roles.clear()
    await fire(team, file, 3)
    await team.until(lambda: posts_with(team, "may no longer use forkbot"))
    assert team.model.requests == posts_with(team, "Scheduled run") == []


@one_platform
async def test_a_maker_who_has_left_the_channel_starts_nothing(team):
    chat, channels = team.chat, team.chat.workspace.channels
    chat.items_in_a_page = 2  # so that the maker is not on the first page of members
    team.model.respond = lambda request: Say("Done.")
    await start(team)
    file = await make(team, "every 5 hours -- look", chat.bob)
    await fire(team, file)
    channels[chat.channel] = replace(channels[chat.channel], left=(chat.bob,))
    await fire(team, file)
    await team.until(lambda: posts_with(team, "may no longer use forkbot"))
    assert len(posts_with(team, "Scheduled run")) == len(team.model.requests) == 1


@one_platform
async def test_an_archived_channel_pauses_it_and_its_maker_learns_that_elsewhere(team):
    chat = team.chat
    await start(team)
    channel = chat.add_channel()
    file = await make(team, "every 5 hours -- hush", channel=channel)
    await chat.archive_channel(channel)
    await fire(team, file, 3)
    await team.until(lambda: "is paused. Its channel takes no post" in team.bot.log)
    await chat.say(chat.alice, "!schedules", mention=True)
    await team.ephemeral_reply(chat.alice, "may be deleted or archived")
    await chat.click(chat.alice, chat.ephemeral_posts[-1], f"Remove {file.stem}")
    await team.ephemeral_reply(chat.alice, "removed the schedule")
    assert [text for text in team.ephemeral_replies(chat.alice)[1:] if "hush" in text] == []
    assert team.model.requests == files(team) == []


@one_platform
async def test_a_channel_that_has_become_shared_is_not_shown_the_prompt(team):
    chat = team.chat
    await start(team)
    file = await make(team, "in 5 hours -- hush")
    await team.bot.shut_down()
    chat.workspace.channels[chat.channel] = replace(
        chat.workspace.channels[chat.channel], shared=True
    )
    make_due(file)
    await team.resume()
    [notice] = await team.until(lambda: posts_with(team, "is paused"))
    assert "is now shared" in notice.text and "hush" not in notice.text
    assert team.model.requests == []


async def test_a_firing_over_the_budget_starts_nothing_and_says_why(within_one_day, team):
    chat = team.chat
    team.model.respond = lambda request: Say("Done.")
    await start(team, repos=capped("person_daily_dollars = 1"))
    file = await make(team, "every 5 hours -- look", chat.bob)
    await fire(team, file)
    assert {each["data"]["payer"] for each in team.bot.recorded("spent")} == {chat.bob}

    chat.pings.clear()
    await fire(team, file)
    [skipped] = await team.until(lambda: posts_with(team, "did not run"))
    assert "used your budget" in skipped.text and chat.pings == []
    await chat.slash(chat.alice, "!schedules")
    assert "used your budget" in await team.ephemeral_reply(chat.alice, "failed last time")

    await fire(team, file, 2)
    [notice] = await team.until(lambda: posts_with(team, "paused after 3 failures"))
    assert "used your budget" in notice.text
    await team.until(lambda: len(posts_with(team, "did not run")) == 2)
    assert len(posts_with(team, "Scheduled run")) == len(team.model.requests) == 1


@one_platform
async def test_a_schedule_reads_the_repositories_that_its_prompt_or_its_thread_names(team):
    make_repo(team.bot.folder / "web", {"basket.js": "the basket\n"})
    await start(team, repos=f'{SHOP_TABLE}[repos.web]\nurl = "web"\n')
    await team.chat.slash(team.chat.alice, "!schedule daily 9am -- repo:shop repo:nope look")
    await team.ephemeral_reply(team.chat.alice, "no repository `nope`")

    file = await make(team, "every 5 hours -- repo:shop repo:Web compare them")
    await team.ephemeral_reply(team.chat.alice, "in `shop`, reading `web`")
    team.model.script(bash("ls /workspace; cat /repos/web/basket.js"))
    await fire(team, file)
    seen = team.model.requests[-1].results[-1]
    assert "prices.py" in seen and "the basket" in seen

    thread = await team.answered("repo:web repo:shop hello")
    made = await team.result(thread, "!schedule daily 9am -- compare them")
    assert "in `web`, reading `shop`" in made.text


async def test_the_buttons_of_a_private_list_work_and_a_person_has_a_limit(team):
    chat = team.chat
    team.bot.override(requests, "MOST_PER_PERSON", 2)
    await start(team)
    elsewhere = await make(team, "daily 9am -- first", channel=chat.add_channel())
    here = await make(team, "daily 9am -- second")
    await chat.slash(chat.alice, "!schedule daily 9am -- third")
    await team.ephemeral_reply(chat.alice, "One person may have 2 schedules")
    bobs = await make(team, "daily 9am -- fourth", chat.bob)

    # Discord answers only a slash command in private, and Slack's stand-in keeps no such answer.
    if chat.name == "discord":
        await chat.slash(chat.alice, "!schedules")
    else:
        await chat.say(chat.alice, "!schedules", mention=True)
    await team.ephemeral_reply(chat.alice, "fourth")
    listing = chat.ephemeral_posts[-1]
    assert {*listing.buttons} == {f"Remove {here.stem}", f"Remove {bobs.stem}"}
    await chat.click(chat.alice, listing, f"Remove {here.stem}")
    await team.ephemeral_reply(chat.alice, "removed the schedule")
    again = await make(team, "daily 9am -- third")
    assert {*files(team)} == {elsewhere, bobs, again}


@one_platform
async def test_deleting_a_firings_session_repeats_no_firing(team):
    bot = team.bot
    team.model.script(Say("First."), bash("sleep 600"), Say("Third."))
    await start(team)
    file = await make(team, "every 5 hours -- look")
    await fire(team, file)
    await team.bot.shut_down()
    assert (await bot.run("prune", "--older-than", "0", "--yes")).status == 0
    assert not [*bot.data.glob("sessions/*.jsonl")]

    make_due(file)
    await team.resume()
    await team.until(lambda: stored(file)["running"] and posts_with(team, "sleep 600"))
    await team.crash()
    [log] = bot.data.glob("sessions/*.jsonl")
    assert (await bot.run("delete", log.stem)).status == 0
    [working] = posts_with(team, "sleep 600")
    await team.chat.delete(working)  # nothing is left that could finish this post
    await team.resume()
    await settled(team, file)
    assert len(posts_with(team, "Scheduled run")) == 2

    await fire(team, file)
    assert len(posts_with(team, "Scheduled run")) == 3 and posts_with(team, "Third.")


@one_platform
async def test_a_run_that_a_restart_cuts_off_goes_on_and_is_counted_once(team):
    team.model.script(bash("sleep 600"), Fail(400, "The model is broken"))
    await start(team)
    file = await make(team, "every 5 hours -- look")
    make_due(file)
    await team.until(lambda: posts_with(team, "sleep 600"))
    await team.crash()
    await team.resume()
    await settled(team, file)
    assert len(posts_with(team, "Scheduled run")) == stored(file)["failures"] == 1


@one_platform
async def test_a_schedule_fires_from_a_restored_backup(team):
    bot = team.bot
    team.model.respond = lambda request: Say("Done.")
    await start(team)
    file = await make(team, "every 5 hours -- look")
    places = {"DATA": bot.data, "BACKUP": bot.folder / "backup.tar"}
    follow_manual("Backup", bot, **places)
    await bot.shut_down()
    shutil.rmtree(bot.data)
    follow_manual("Restore", bot, **places)
    await team.resume()
    await fire(team, file)
    assert len(posts_with(team, "Done.")) == 1


@one_platform
async def test_a_single_firing_removes_its_schedule(team):
    team.model.respond = lambda request: Say("Done.")
    await start(team)
    file = await make(team, "in 3 hours -- look")
    make_due(file)
    await team.until(lambda: not file.exists())
    await team.jobs_done()
    assert len(posts_with(team, "Done.")) == 1


@one_platform
async def test_a_firing_waits_for_the_last_one_to_end(team):
    team.model.script(bash("sleep 600"), Say("Second run."))
    await start(team)
    file = await make(team, "every 5 hours -- look")
    make_due(file)
    thread, _ = await team.fork_thread(words="Scheduled run")
    await team.until(lambda: stored(file)["running"])
    make_due(file)
    await team.post(thread, "sleep 600")
    assert len(posts_with(team, "Scheduled run")) == 1
    await team.reply(thread, "!stop")
    await settled(team, file)
    assert len(posts_with(team, "Second run.")) == 1


async def test_a_schedule_stays_with_its_audience(team):
    chat = team.chat
    team.model.respond = lambda request: Say("Done.")
    await start(team)
    if chat.name == "discord":
        thread = await chat.private_thread(chat.alice)
        await team.reply(thread, "!schedule daily 9am -- hush", mention=True)
        await team.ephemeral_reply(chat.alice, "private thread")
        assert files(team) == []
        return
    direct = chat.direct(chat.alice)
    file = await make(team, "every 5 hours -- hush", channel=direct)
    await fire(team, file)
    assert {post.channel for post in chat.all_posts} == {direct}
    await chat.slash(chat.alice, "!schedules")
    await team.ephemeral_reply(chat.alice, "has no schedule")
    await chat.slash(chat.bob, f"!schedules remove {file.stem}")
    await team.ephemeral_reply(chat.bob, "no such schedule")


@one_platform
async def test_bad_requests_store_nothing_and_a_channel_has_a_limit(team):
    chat = team.chat
    await start(team)
    for text, error in {
        "daily 9am": "Write it as",
        "sometimes -- look": "cannot read",
        "daily 9am -- !sh make test": "cannot run a command",
        "daily 9am -- repo:nope look": "no repository",
        "daily 9am -- branch:gone look": "gone",
        "daily 9am -- model:no/such look": "no/such",
        f"daily 9am -- use {chat.env['SLACK_BOT_TOKEN']}": "holds a secret",
        f"daily 9am -- {'x' * 4001}": "4,000 characters",
    }.items():
        await chat.slash(chat.alice, f"!schedule {text}")
        await team.ephemeral_reply(chat.alice, error)
    assert files(team) == []
    for number in range(11):
        await chat.slash(chat.bob, f"!schedule in 9 days -- task {number}")
    await team.ephemeral_reply(chat.bob, "may have 10 schedules")
    assert len(files(team)) == 10
