"""The rest of a pull request's life: a teammate's branch, drafts, and conflicts with the base."""

import pytest

from tests.scenarios.team import bash, one_platform
from tests.standins.model import Say

pytestmark = one_platform
one_forge = pytest.mark.parametrize("forge", ["github"], indirect=True)

RESOLVE = "git fetch -q origin; git merge origin/main; echo both > one && git commit -qa --no-edit"


def history(forge, branch):
    return forge.git("rev-list", branch).split()


async def started_on(team, number, command):
    team.model.script(bash(command), Say("I changed it."))
    return await team.answered(f"pr:{number} change it")


async def test_work_goes_to_a_teammates_branch_and_is_followed_there(forge, team):
    chat = team.chat
    await team.start_on(forge, platform=f'maintainers = ["{chat.alice}"]')
    first = forge.commit("feature", {"feature": "1\n"})
    number = forge.add_pull("feature", "A feature", "Her words", author="carol")
    thread = await started_on(team, number, "echo 1 > one")
    await team.reply(thread, "!push", user=chat.bob, mention=True)
    await team.ephemeral_reply(chat.bob, "Only a maintainer")
    assert f"updated pull request #{number}" in (await team.result(thread, "!push")).text
    assert history(forge, "feature")[1] == first

    second = forge.commit("feature", {"later": "1\n"})
    await team.look(thread, 2, "echo 2 > one")
    assert "`feature` has moved" in (await team.result(thread, "!push")).text
    assert history(forge, "feature")[0] == second

    await team.until(lambda: forge.pull_views()[0].commit == second)
    forge.add_status(number, "tests", "failure", "boom")
    failure = await team.post_with_button(thread, "Fix")
    assert "Fix pushes to `feature`" in failure.text
    team.model.script(bash("echo 2 > later"), Say("Fixed."))
    await chat.click(chat.alice, failure, "Fix")
    await team.until(lambda: forge.git("show", "feature:later").strip() == "2")
    await team.jobs_done()
    [pull] = forge.pull_views()
    assert second in history(forge, "feature") and forge.git("show", "feature:one").strip() == "2"
    assert (pull.title, pull.body) == ("A feature", "Her words")


@one_forge
async def test_what_was_fetched_and_then_force_pushed_away_does_not_come_back(forge, team):
    await team.start_on(forge)
    first = forge.commit("feature", {"feature": "1\n"})
    number = forge.add_pull("feature", author="carol")
    thread = await started_on(team, number, "true")
    forge.commit("feature", {"password": "1\n"})
    await team.look(thread, 2, "git fetch -q && git merge -q origin/feature && echo 1 > one")
    forge.git("update-ref", "refs/heads/feature", first)
    assert "has moved by a force-push" in (await team.result(thread, "!push")).text
    assert history(forge, "feature")[0] == first


@one_forge
async def test_a_push_that_is_refused_leaves_a_separate_pull_request_possible(forge, team):
    await team.start_on(forge)
    forge.fork("acme/shop", "carol/shop")
    forge.commit("forked", {"feature": "1\n"}, fork="carol/shop")
    forked = forge.add_pull("forked", author="carol", fork="carol/shop")
    thread = await started_on(team, forked, "echo 1 > one")
    assert "is in a fork" in (await team.result(thread, "!push")).text

    forge.commit("feature", {"feature": "1\n"})
    number = forge.add_pull("feature", author="carol")
    thread = await started_on(team, number, "echo 1 > one && forkbot propose-pr")
    rewritten = forge.commit("feature", {"other": "1\n"}, force=True)
    label = f"Push to #{number} instead"
    await team.chat.click(team.chat.alice, await team.post_with_button(thread, label), label)
    await team.post(thread, "has moved by a force-push")
    assert "opened draft" in (await team.result(thread, "!pr")).text
    assert "has its own pull request" in (await team.result(thread, "!push")).text
    assert history(forge, "feature")[0] == rewritten
    forge.add_status(number, "tests", "failure", "boom")
    assert not (await team.post(thread, f"failed on pull request #{number}")).buttons


async def test_a_draft_is_marked_ready_and_a_conflict_is_told_once_and_resolved(forge, team):
    chat = team.chat
    await team.start_on(forge)
    team.model.script(bash("echo ours > one"), Say("I changed it."))
    thread = await team.answered("change it")
    await team.reply(thread, "!ready")
    await team.ephemeral_reply(chat.alice, "has no pull request")
    await team.reply(thread, "!push")
    await team.ephemeral_reply(chat.alice, "started from a pull request")
    opened = await team.result(thread, "!pr Add one")
    [draft] = forge.pull_views()
    await chat.click(chat.alice, opened, "Mark ready")
    await team.post(thread, "ready for review")
    assert draft.draft and [(p.draft, p.title) for p in forge.pull_views()] == [(False, "Add one")]
    assert "already ready" in (await team.result(thread, "!ready")).text

    base = forge.commit("main", {"one": "theirs\n"})
    conflict = await team.post_with_button(thread, "Resolve")
    assert "now conflicts with `main`" in conflict.text
    forge.comment(draft.number, "carol", "A later poll finds this")
    await team.post(thread, "A later poll finds this")
    team.model.script(bash(RESOLVE), Say("Merged."))
    await chat.click(chat.alice, conflict, "Resolve")
    await team.post(thread, "updated pull request")
    assert {base, draft.commit} <= set(history(forge, draft.head))
    assert sum("now conflicts" in post.text for post in chat.posts(thread)) == 1

    await team.until(lambda: "resolved 0" in team.bot.stored())
    forge.commit("main", {"one": "theirs again\n"})
    again = await team.post_with_button(thread, "Resolve", conflict)
    pushed = history(forge, draft.head)
    team.model.script(bash("git fetch -q origin && git reset --hard origin/main && echo 3 > one"))
    await chat.click(chat.alice, again, "Resolve")
    await team.post(thread, "takes a force-push")
    assert history(forge, draft.head) == pushed


@one_forge
async def test_no_undo_and_no_adoption_takes_a_teammates_work_off_their_branch(forge, team):
    await team.start_on(forge)
    forge.commit("feature", {"feature": "1\n"})
    thread = await started_on(team, forge.add_pull("feature", author="carol"), "echo 1 > one")
    await team.look(thread, 2, "echo 2 > two")
    await team.result(thread, "!push")
    await team.result(thread, "!undo")
    assert "undone or rewritten here" in (await team.result(thread, "!push")).text

    await team.reply(thread, "!fork")
    fork, _ = await team.fork_thread(thread)
    hers = forge.commit("feature", {"later": "1\n"})
    await team.look(thread, 3, "git pull --no-rebase --no-edit origin feature; echo 3 > three")
    await team.look(fork, 2, "echo 4 > four")
    assert "has moved" in (await team.result(fork, "!push")).text
    question = await team.result(fork, "!adopt")
    await team.chat.click(team.chat.alice, question, "Take the fork's files")
    await team.answer(thread, 4)
    await team.result(thread, "!push")
    files = set(forge.git("diff", "--name-only", "main...feature").split())
    assert {"feature", "later", "four"} <= files and hers in history(forge, "feature")
    assert "three" not in files


@one_forge
async def test_a_push_to_a_teammates_branch_that_a_crash_cut_off_is_finished_once(forge, team):
    await team.start_on(forge)
    first = forge.commit("feature", {"feature": "1\n"})
    number = forge.add_pull("feature", author="carol")
    thread = await started_on(team, number, "echo 1 > one")
    hook = forge.git.folder("acme/shop") / "hooks/post-receive"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\nwhile test -e hooks/post-receive; do sleep 0.1; done\n")
    hook.chmod(0o755)
    try:
        await team.reply(thread, "!push")
        await team.until(lambda: history(forge, "feature")[0] != first)
        await team.bot.kill()
    finally:
        hook.unlink()
    await team.until(lambda: not team.chat.is_connected and not team.bot.strays())
    assert team.bot.recorded("pushed") == []

    forge.commit("feature", {"later": "1\n"})
    before = history(forge, "feature")
    await team.resume()
    await team.post(thread, f"updated pull request #{number}")
    assert f"Nothing is new for pull request #{number}" in (await team.result(thread, "!pr")).text
    assert history(forge, "feature") == before and len(forge.pull_views()) == 1


@one_forge
async def test_a_push_url_keeps_pushes_off_a_teammates_branch(forge, team):
    await team.start_on(forge, repo=f'push_url = "{forge.git.url}/acme-bot/shop"')
    forge.fork("acme/shop", "acme-bot/shop")
    first = forge.commit("feature", {"feature": "1\n"})
    thread = await started_on(team, forge.add_pull("feature", author="carol"), "echo 1 > one")
    assert "`push_url` keeps my pushes out" in (await team.result(thread, "!push")).text
    assert history(forge, "feature")[0] == first
