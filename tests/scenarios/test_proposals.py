"""What a proposal, `!pr` and Fix do to the title and the description of an open pull request."""

import re

import pytest

from tests.scenarios.team import bash, one_platform
from tests.scenarios.test_pull_requests import changed, commit_to, files_on
from tests.standins.model import Say

pytestmark = pytest.mark.slow

DESCRIPTION = "Totals were off by a cent.\n\nFixes #7"
PUSH, REPLACE = "Push commits only", "Push and replace"


def write_up(description):
    return Say(f"Title: Round totals\nCommit: Round\n\n{description}")


async def opened(team, github):
    """Return a new thread at answer 1, and its pull request."""
    await team.start_on(github)
    team.model.script(bash("echo 1 > one"), Say("I changed it."))
    thread = await team.answered("change it for #7")
    team.model.script(write_up(DESCRIPTION))
    await team.result(thread, "!pr")
    return thread, github.pulls[0]


async def propose(team, thread, arguments="'Rebase it' 'Rebased on main.'", number=2):
    """Returns what the command printed, and the post that asks to confirm."""
    known = team.chat.posts(thread)
    command = f"echo {number} > two; forkbot propose-pr {arguments}"
    output = await team.look(thread, number, command)
    return output, await team.post_with_button(thread, PUSH, *known)


async def click(team, thread, post, label):
    """Returns the text of the post that the push ends in."""
    known = team.chat.posts(thread)
    await team.chat.click(team.chat.alice, post, label)
    ended = await team.until(
        lambda: [p for p in team.chat.posts(thread) if p not in known and "⏳" not in p.text]
    )
    return ended[0].text


def pushed(github, pull):
    return files_on(github.git.folder("acme/shop"), pull.head)


@one_platform
async def test_a_description_is_replaced_only_by_the_button_under_its_replacement(github, team):
    thread, pull = await opened(team, github)
    body = pull.body
    output, question = await propose(team, thread)
    assert "open pull request #1" in team.model.requests[-1].prompts[-1]
    assert "#1 is already open" in output and "> Fixes #7" in output
    for shown in ("#1", "Round totals", "Rebase it", "Rebased on main.", "drops `Fixes #7`"):
        assert shown in question.text
    assert question.buttons == [PUSH, REPLACE]

    assert "updated" in await click(team, thread, question, PUSH)
    assert (pull.title, pull.body, pushed(github, pull)) == ("Round totals", body, ["one", "two"])
    await team.restart()
    assert "updated" in await click(team, thread, question, REPLACE)
    assert pull.title == "Rebase it" and pull.body.startswith("Rebased on main.\n\n---")


@pytest.mark.parametrize("command", ["!pr", "!pr A title of mine"])
@one_platform
async def test_the_command_keeps_the_description_and_offers_a_new_one(github, team, command):
    thread, pull = await opened(team, github)
    body = pull.body
    await propose(team, thread)
    team.model.script(write_up("Totals and taxes were off.\n\nFixes #7"))
    result = await team.result(thread, command)
    assert (pull.body, pushed(github, pull)) == (body, ["one", "two"])
    assert "updated" in result.text and "Totals and taxes were off." in result.text

    await click(team, thread, result, "Replace description")
    assert pull.body.startswith("Totals and taxes were off.")
    assert pull.title == (command[4:] or "Round totals")


@one_platform
async def test_a_fix_keeps_the_description_and_adds_its_asker(github, team):
    thread, pull = await opened(team, github)
    github.fail_check(pull.number, "test", "boom")
    proposing = bash("echo 2 > two; forkbot propose-pr 'Fix CI' 'Fixed the test.'")
    team.model.script(proposing, Say("Fixed."), write_up("Another text."))
    await team.chat.click(team.chat.bob, await team.post_with_button(thread, "Fix"), "Fix")
    await team.post(thread, "updated pull request")
    assert pull.title == "Round totals" and pull.body.startswith(DESCRIPTION)
    assert "alice and bob" in pull.body.lower()


@one_platform
async def test_what_a_person_wrote_on_github_is_kept(github, team):
    thread, pull = await opened(team, github)
    _, question = await propose(team, thread)
    pull.title, pull.body = "Carol's title", "Carol's words"
    result = await click(team, thread, question, REPLACE)
    assert (pull.title, pull.body) == ("Carol's title", "Carol's words")
    assert "title has changed" in result and "description has changed" in result
    assert pushed(github, pull) == ["one", "two"]

    output, question = await propose(team, thread, "--body 'Rebased on main.'", 3)
    assert "edited" in output and "edited" in question.text and question.buttons == [PUSH]


@one_platform
async def test_a_description_that_is_too_long_to_show_replaces_nothing(github, team):
    thread, _ = await opened(team, github)
    output, question = await propose(team, thread, '--body "$(seq 9000)"')
    assert "too long" in output and "too long" in question.text and question.buttons == [PUSH]


@one_platform
async def test_a_proposal_from_before_the_pull_request_changes_no_text(github, team):
    await team.start_on(github)
    thread = await changed(team, "echo 1 > one; forkbot propose-pr 'First title' 'First text.'")
    first = await team.post_with_button(thread, "Open pull request")
    await team.look(thread, 2, "forkbot propose-pr 'Second title'")
    second = await team.post_with_button(thread, "Open pull request", first)
    assert "First text." in first.text

    team.model.script(write_up(DESCRIPTION))
    await click(team, thread, second, "Open pull request")
    [pull] = github.pulls
    assert "Nothing is new" in await click(team, thread, first, "Open pull request")
    assert pull.title == "Second title" and pull.body.startswith("Totals were off")


@one_platform
async def test_an_update_never_describes_another_pull_request(github, team):
    thread, _ = await opened(team, github)
    _, question = await propose(team, thread)
    github.close(1)
    await team.post(thread, "was closed")
    assert "is over" in await click(team, thread, question, REPLACE)
    team.model.script(write_up(DESCRIPTION))
    await team.result(thread, "!pr")
    assert github.pulls[1].body.startswith(DESCRIPTION)


@one_platform
async def test_a_confirmed_replacement_waits_with_a_change_to_ci(github, team):
    thread, pull = await opened(team, github)
    await team.look(thread, 2, "echo 1 > .gitlab-ci.yml")
    _, question = await propose(team, thread, number=3)
    await click(team, thread, question, REPLACE)
    assert pull.body.startswith(DESCRIPTION)
    await click(team, thread, await team.post_with_button(thread, "Push it"), "Push it")
    assert pull.body.startswith("Rebased on main.")


@one_platform
async def test_the_model_is_told_of_the_pull_request_once_and_keeps_it_in_a_summary(github, team):
    thread, _ = await opened(team, github)
    for number in (2, 3, 4):
        await team.look(thread, number, "seq 4000")
    assert team.model.requests[-1].text.count("open pull request #1") == 1
    team.model.script(Say("They counted."))
    await team.result(thread, "!compact")
    await team.look(thread, 5, "true")
    assert "open pull request #1" in team.model.requests[-1].prompts[0]


@one_platform
async def test_a_thread_on_a_pull_request_learns_that_it_opens_another(github, team):
    await team.start_on(github)
    commit_to(github.git.folder("acme/shop"), "feature", "feature.py", "x", start="main")
    github.add_pull("feature", title="Add the feature", body="Fixes #7")
    thread = await team.answered("pr:1 review this")
    await team.result(thread, "!undo 0")
    output = await team.look(thread, 2, "echo 1 > one; forkbot propose-pr More 'One more.'")
    told = team.model.requests[-1].prompts[0]
    assert "Add the feature" in told and "separate pull request" in told
    question = await team.post_with_button(thread, "Open pull request")
    assert "separate" in output and "#1 stays as it is" in question.text
    await click(team, thread, question, "Open pull request")
    assert [pull.body.partition("\n")[0] for pull in github.pulls] == ["Fixes #7", "One more."]


async def test_a_long_replacement_is_shown_whole_as_text_before_its_button(github, team):
    thread, pull = await opened(team, github)
    known = team.chat.posts(thread)
    text = "$(seq -f 'Line %g of 300.' 1 300) <!-- hidden --> <@here> @everyone"
    _, question = await propose(team, thread, f'--body "{text}"')
    posts = [post for post in team.chat.posts(thread) if post not in known]
    shown = "\n".join(post.text for post in posts)
    assert re.findall(r"Line (\d+) of", shown) == [str(number) for number in range(1, 301)]
    assert "hidden" in shown and question is posts[-1] and team.chat.pings == [team.chat.alice]
    await click(team, thread, question, REPLACE)
    assert pull.title == "Round totals" and "Line 300 of" in pull.body
