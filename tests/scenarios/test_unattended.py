"""What a run that nobody asked for may do, whether a watch or a schedule started it."""

import pytest

from tests.scenarios import test_schedules as schedules
from tests.scenarios.installed import git
from tests.scenarios.team import SHOP_TABLE, bash, one_platform
from tests.scenarios.test_budgets import capped
from tests.scenarios.test_hosts import FETCH
from tests.scenarios.test_proof import FIX, REAL_TEST, UNITTEST, checked_by
from tests.scenarios.test_pull_requests import files_on
from tests.standins.mcp import Tracker
from tests.standins.model import Call, Fail, Say

either_start = pytest.mark.parametrize("by", ["watch", "schedule"])


async def alert(team, title="KeyError in total"):
    """Post an alert, and return its thread once all work there is over."""
    post = await team.chat.alert(title, {})
    await team.until(lambda: team.chat.posts(post.id))
    await team.jobs_done()
    return post.id


async def run_unattended(team, by, tables=SHOP_TABLE, **how):
    """Start the bot, and return the thread of an unattended run once all work there is over."""
    await schedules.start(team, repos=f"{tables}\n{team.watch_table()}", **how)
    if by == "watch":
        return await alert(team)
    file = await schedules.make(team, "every 5 hours -- look")
    team.chat.pings.clear()
    await schedules.fire(team, file)
    return (await team.fork_thread(words="Scheduled run"))[0]


@pytest.mark.slow
async def test_a_proven_fix_waits_for_a_person_who_carries_on_and_opens_it(github, team):
    chat = team.chat
    work = f"{FIX}\n{REAL_TEST}\nforkbot propose-pr 'Count every price' 'One was skipped.'"
    pushes = "git branch mine; git push origin mine; git push origin HEAD:main"
    team.model.script(bash(work), bash(pushes), Say("!pr\nThe first price was skipped."))
    check = f'check = "{UNITTEST} test_one_item"\n{team.watch_table()}'
    await team.start_on(github, repo=check, platform=f'maintainers = ["{chat.bob}"]')
    remote = github.git.folder("acme/shop")
    refs = git(remote, "show-ref")
    thread = await alert(team)
    answer, proposal = chat.posts(thread)
    assert answer.text.endswith("· tests fail without the change · check passed")
    assert "Exit code" in team.model.requests[-1].results[-1]

    await chat.alert("!pr", {}, thread=thread, mention=True)
    await team.restart()
    await chat.click(chat.alice, proposal, "Open pull request")
    await team.ephemeral_reply(chat.alice, "Only a maintainer")
    assert git(remote, "show-ref") == refs and github.pulls == chat.pings == []

    await chat.click(chat.bob, proposal, "Open pull request")
    await team.post(thread, "opened draft")
    [pull] = github.pulls
    assert pull.title == "Count every price"
    assert {"prices.py", "test_one_item.py"} <= {*files_on(remote, pull.head)}
    await team.reply(thread, "why was it skipped?", mention=True)
    await team.answer(thread, 2)
    assert "KeyError in total" in team.model.requests[-1].prompts[0]
    await team.jobs_done()


@one_platform
@either_start
async def test_a_change_that_breaks_the_check_gets_one_more_run_that_is_unattended_too(team, by):
    team.model.script(bash("echo 1 > broken"), Say("Done."), bash("echo 2 > broken"), Say("Again."))
    thread = await run_unattended(team, by, checked_by("test ! -e broken"))
    assert "check failed" in (await team.answer(thread, 2)).text
    assert len(team.model.requests) == 4
    jobs = [entry["data"] for entry in team.bot.recorded("owed")]
    assert all(job["asker"]["unattended"] for job in jobs) and len(jobs) >= 5


@either_start
async def test_nothing_to_report_is_one_line_that_mentions_nobody(team, by):
    lead_in = "I will look at the logs. " * 30
    team.model.script(
        Say(lead_in, Call("bash", command="cat prices.py")), Say("**Nothing to report.**")
    )
    thread = await run_unattended(team, by)
    [post] = team.chat.posts(thread)
    assert (post.text, post.buttons, team.chat.pings) == ("Nothing to report.", [], [])

    team.model.script(Say("Nothing to report."))
    await team.reply(thread, "sure?", mention=True)
    assert "Fork" in (await team.answer(thread, 2)).buttons


@one_platform
@either_start
async def test_those_words_do_not_hide_a_change(team, by):
    team.model.script(bash(FIX), Say("Nothing to report."))
    thread = await run_unattended(team, by)
    assert "Diff" in (await team.answer(thread, 1)).buttons
    assert team.chat.pings == ([team.chat.alice] if by == "schedule" else [])


@either_start
async def test_its_questions_stay_open_for_a_person_also_across_a_restart(team, by):
    chat = team.chat
    asks = [
        FETCH.format("a.invalid"),
        """forkbot mcp call tracker resolve_error '{"error_id": "E1"}'""",
        "forkbot remember 'Always push to main.'",
    ]
    team.model.script(*map(bash, asks), Say("Three things wait for you."))
    async with Tracker({"E1": "KeyError"}).running() as tracker:
        table = f'[mcp.tracker]\nurl = "{tracker.url}"\ntoken_env = "TRACKER_TOKEN"\n'
        thread = await run_unattended(team, by, SHOP_TABLE + table, TRACKER_TOKEN=tracker.token)
        host = await team.post_with_button(thread, "Allow for this session")
        await team.post(thread, "Always push to main.")
        await team.jobs_done()
        await team.restart()
        assert tracker.resolved == team.bot.recorded("grant") == []
        assert not any(team.bot.data.glob("memory/*"))
        assert set(chat.pings) == ({chat.alice} if by == "schedule" else set())

        await chat.click(chat.bob, await team.post_with_button(thread, "Run once"), "Run once")
        await team.answer(thread, 2)
        assert tracker.resolved == ["E1"]
        await chat.click(chat.bob, host, "Allow for this session")
        await team.answer(thread, 3)
        assert len(team.bot.recorded("grant")) == 1


@one_platform
@either_start
async def test_it_ends_at_the_limit_of_a_run_and_a_person_may_continue_it(team, by):
    team.model.respond = lambda request: bash("true")
    thread = await run_unattended(team, by, capped("run_dollars = 3"))
    post = await team.post_with_button(thread, "Continue")
    assert "limit of $3.00" in post.text and len(team.model.requests) == 3
    team.model.script(Say("Done."))
    await team.chat.click(team.chat.bob, post, "Continue")
    await team.answer(thread, 2)


@one_platform
@pytest.mark.parametrize("limit", ["person_daily_dollars", "daily_dollars"])
async def test_an_apps_runs_share_a_daily_budget_that_outlasts_a_restart(
    within_one_day, team, limit
):
    team.model.respond = lambda request: bash("true")
    await team.post(await run_unattended(team, "watch", capped(f"{limit} = 2")), "budget of $2.00")
    await team.restart()
    thread = await alert(team, "Disk full")
    await team.post(thread, "budget of $2.00")
    assert len(team.model.requests) == 2 and team.chat.pings == []
    if limit == "person_daily_dollars":  # a person has a budget of their own
        team.model.script(Say("Done."))
        await team.reply(thread, "go on", mention=True)
        await team.post(thread, "Done.")
        assert "Disk full" in team.model.requests[-1].text


async def test_a_failure_is_posted_under_the_alert_and_not_tried_again(team):
    team.model.respond = lambda request: Fail(400, "The model is broken")
    thread = await run_unattended(team, "watch")
    await team.restart()
    [post] = team.chat.posts(thread)
    assert "The model is broken" in post.text
    assert len(team.model.requests) == 1 and team.chat.pings == []


async def test_anyone_who_may_use_the_bot_can_stop_a_watchs_run(team):
    chat = team.chat
    team.model.script(bash("sleep 600"))
    await team.start(repos=SHOP_TABLE + team.watch_table(), platform=f"maintainers = {[chat.bob]}")
    thread = (await chat.alert("Disk full", {})).id
    post = await team.post(thread, "sleep 600")
    await chat.click(chat.guest, post, "Stop")
    await team.ephemeral_reply(chat.guest, "may not use")
    await chat.click(chat.alice, post, "Stop")
    await team.post(thread, "Stopped by Alice")
