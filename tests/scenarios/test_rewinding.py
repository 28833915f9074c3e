"""What the model is told after an undo or in a fork: notes, background and facts from outside."""

import asyncio
import json

import pytest

from tests.pictures import screenshot
from tests.scenarios.installed import git
from tests.scenarios.team import bash, one_platform
from tests.scenarios.test_pull_requests import changed, commit_to
from tests.standins.model import Say

pytestmark = [one_platform, pytest.mark.slow]

RACE = "!race test/test-model test/test-model -- go"
REFUSAL = "Others pushed to your branch"


async def next_request(team, thread, number, text="go on"):
    """Send a prompt, wait for its answer, and return the prompts of the model's last request."""
    await team.reply(thread, text, mention=True)
    await team.answer(thread, number)
    return "\n".join(team.model.requests[-1].prompts)


async def forked(team, thread, command, number, *known):
    await team.reply(thread, command)
    child, _ = await team.fork_thread(thread, *known)
    return child, await next_request(team, child, number)


async def raced(team, thread, command=RACE):
    """Run a race, and return the prompts of each racer's request."""
    before = len(team.model.requests)
    await team.reply(thread, command, mention=True)
    board = await team.post_with_button(thread, "Open 1")
    await team.until(lambda: "Stop" not in board.buttons)
    return ["\n".join(request.prompts) for request in team.model.requests[before:]]


async def refused_push(team, github):
    """Return a thread at answer 2, whose second push met a conflict."""
    await team.start_on(github)
    thread = await changed(team, "echo 1 > one")
    await team.result(thread, "!pr")
    commit_to(github.git.folder("acme/shop"), github.pulls[0].head, "two", "theirs\n")
    await team.look(thread, 2, "echo ours > two")
    assert "I did not push" in (await team.result(thread, "!pr")).text
    return thread


@pytest.mark.parametrize("undo", ["!undo 0", "!undo 1"])
async def test_an_undo_takes_back_a_refusal_but_no_news_and_no_talk(github, team, undo):
    thread = await refused_push(team, github)
    github.review(1, "carol", "Name it better")
    await team.post_with_button(thread, "Fix")
    await team.received(await team.reply(thread, "!aside mind the tests"))
    await team.result(thread, undo)

    told = await next_request(team, thread, 3)
    assert REFUSAL not in told and "Your changes were committed" not in told
    assert "Name it better" in told and "mind the tests" in told
    assert "open pull request #1" in told
    assert ("has since been undone" in told) == (undo == "!undo 0")


async def test_a_redo_brings_a_refusal_back(github, team):
    thread = await refused_push(team, github)
    await team.result(thread, "!undo 0")
    await team.result(thread, "!redo")
    assert (await next_request(team, thread, 3)).count(REFUSAL) == 1


async def test_a_refusal_goes_only_where_the_files_that_it_is_about_go(github, team):
    thread = await refused_push(team, github)
    assert [REFUSAL in told for told in await raced(team, thread)] == [False, False]
    first, told = await forked(team, thread, "!fork 2", 3)
    assert REFUSAL not in told and "no pull request of its own" in told

    await team.reply(thread, "!sh true")
    await team.answer(thread, 3)
    _, told = await forked(team, thread, "!fork 3", 4, first)
    assert told.count(REFUSAL) == 1
    assert (await next_request(team, thread, 4)).count(REFUSAL) == 1
    await team.result(thread, "!undo 3")
    assert (await next_request(team, thread, 5)).count(REFUSAL) == 1


async def test_the_end_of_a_pull_request_outlasts_an_undo(github, team):
    await team.start_on(github)
    thread = await changed(team, "echo 1 > one")
    await team.result(thread, "!pr")
    github.merge(1)
    await team.post(thread, "was merged")
    assert "#1 was merged by carol" in await next_request(team, thread, 2)
    await team.result(thread, "!undo 1")
    assert "#1 was merged by carol" in await next_request(team, thread, 3)


async def test_a_held_prompt_keeps_its_background_through_an_undo(github, team):
    await team.start_on(github)
    issue = github.add_issue("Totals are off", "By one cent.")
    thread = await team.answered("hello")
    team.model.script(Say("Busy ", asyncio.Event()))
    await team.reply(thread, "work")
    await team.post(thread, "Busy")
    await team.received(await team.reply(thread, f"!queue see #{issue} and #99"))
    await team.reply(thread, "!stop")
    await team.answer(thread, 2)
    await team.result(thread, "!undo 0")
    told = await next_request(team, thread, 3)
    assert "see #1" in told and "By one cent." in told and "#99 could not be read" in told


async def discussed(team, github, **settings):
    """Return a thread of people that links an issue and a CI run, and has a picture."""
    chat = team.chat
    await team.start_on(github, **settings)
    issue = github.topics[github.add_issue("Totals are off", "By one cent.")]
    github.add_issue("Another matter", "Only the prompt names this.")
    report = f"See {issue.url} and {github.add_run('test', 'assert 101 == 100')}"
    first = await chat.say(chat.bob, report, files={"total.png": screenshot((40, 30))})
    return await chat.open_thread(first)


def has_the_discussion(told):
    return [told.count(text) for text in ("By one cent.", "101 == 100", "total.png")] == [1, 1, 1]


async def test_what_a_discussion_links_is_given_again_from_the_start(github, team):
    thread = await discussed(team, github)
    first = await next_request(team, thread, 1, "fix this and #2")
    assert has_the_discussion(first) and "Only the prompt" in first

    child, told = await forked(team, thread, "!fork 0", 1)
    assert has_the_discussion(told) and "Only the prompt" not in told
    assert len(team.model.requests[-1].images) == 1
    assert "total.png" in await team.look(child, 2, "ls ~/attachments/*")
    assert has_the_discussion("\n".join(team.model.requests[-1].prompts))

    await team.result(thread, "!undo 0")
    assert [*map(has_the_discussion, await raced(team, thread))] == [True, True]
    assert has_the_discussion(await next_request(team, thread, 2))


async def test_what_came_before_a_repository_was_picked_is_given_again(github, team):
    same_url = f'[repos.other]\nurl = "{github.git.url}/acme/shop"'  # so that no link can choose
    thread = await discussed(team, github, tables=same_url)
    await team.reply(thread, "fix this", mention=True)
    await team.post(thread, "Which repository?")
    await team.received(await team.reply(thread, "!aside only with coupons"))
    await next_request(team, thread, 1, "repo:shop")
    await team.result(thread, "!undo 0")
    told = await next_request(team, thread, 2)
    assert has_the_discussion(told) and "only with coupons" in told


async def test_a_race_that_starts_a_thread_leaves_it_the_discussion(github, team):
    thread = await discussed(team, github)
    assert [*map(has_the_discussion, await raced(team, thread))] == [True, True]
    _, told = await forked(team, thread, "!fork 0", 1)
    assert has_the_discussion(told)


async def test_a_prompt_that_comes_back_from_a_fork_brings_its_background(github, team):
    await team.start_on(github)
    github.add_issue("Totals are off", "By one cent.")
    thread = await team.answered("hello", "again")
    await team.reply(thread, "see #1", reply_to=await team.answer(thread, 1))
    child, _ = await team.fork_thread(thread)
    await team.answer(child, 2)
    label = "Continue here instead"
    await team.chat.click(team.chat.alice, await team.post_with_button(thread, label), label)
    await team.answer(thread, 3)
    assert "By one cent." in team.model.requests[-1].prompts[-1]


async def test_an_earlier_log_rewinds_and_keeps_its_description(github, team):
    """forkbot 0.3.0 did not record what background belongs to, or what a proposal updates."""
    thread = await discussed(team, github)
    team.model.script(bash("echo 1 > one"))
    await next_request(team, thread, 1)
    await team.result(thread, "!pr", mention=True)
    [pull] = github.pulls
    body, remote = pull.body, github.git.folder("acme/shop")
    team.model.script(bash("echo ours > two; forkbot propose-pr Rebase 'Rebased on main.'"))
    await next_request(team, thread, 2)
    await team.post(thread, "The agent proposes")
    commit_to(remote, pull.head, "two", "theirs\n")
    assert "I did not push" in (await team.result(thread, "!pr", mention=True)).text

    await team.jobs_done()
    await team.bot.shut_down()
    strip_new_fields(team.bot.data)
    await team.resume()
    await team.result(thread, "!undo 0", mention=True)
    told = await next_request(team, thread, 3)
    assert has_the_discussion(told) and REFUSAL not in told and "open pull request #3" in told

    await team.result(thread, "!undo 2", mention=True)
    git(remote, "update-ref", f"refs/heads/{pull.head}", f"{pull.head}~")
    assert "updated" in (await team.result(thread, "!pr", mention=True)).text
    assert pull.body == body


def strip_new_fields(data):
    new = {"accepted": ["belongs_to"], "proposed": ["opens", "updates", "note"]}
    [log] = data.glob("sessions/*.jsonl")
    entries = [json.loads(line) for line in log.read_bytes().splitlines()]
    for entry in entries:
        for field in new.get(entry.get("kind"), ()):
            del entry["data"][field]
    log.write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))
    for index in data.glob("index.db*"):
        index.unlink()
