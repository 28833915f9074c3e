"""Who the pushed commits are by, who is credited, and what `doctor` says of the token's rights."""

import re

from tests.scenarios.installed import git
from tests.scenarios.team import bash, one_platform


@one_platform
async def test_commits_are_by_the_account_and_credit_those_whose_work_stayed(github, team):
    chat = team.chat
    carol, dave = chat.add_user("Carol [skip ci] <c@example.com>"), chat.add_user("Dave")
    co_authors = f'[github.co_authors]\n{chat.bob} = "Bob Ray <bob@example.com>"'
    await team.start_on(github, tables=co_authors)
    team.model.script(bash("echo 1 > one; git add .; git commit -qm One"))
    thread = await team.answered("add one")
    team.model.script(bash("echo 2 > two"))
    await team.reply(thread, "!fork add two", user=carol, mention=True)
    fork, _ = await team.fork_thread(thread)
    await team.answer(fork, 2)
    await team.reply(fork, "!adopt")
    await team.answer(thread, 2)
    await team.result(thread, "!pr")
    [pull], remote = github.pulls, github.repo.folder
    agents_commit = git(remote, "rev-parse", f"{pull.head}~")

    await team.reply(thread, "a bad idea", user=dave, mention=True)
    await team.answer(thread, 3)
    await team.result(thread, "!undo")
    await team.reply(thread, "!sh echo 3 > three", user=chat.bob, mention=True)
    await team.answer(thread, 4)
    assert "updated pull request" in (await team.result(thread, "!pr")).text
    assert git(remote, "rev-parse", f"{pull.head}~") == agents_commit

    people = git(remote, "log", "--format=%an <%ae>%n%cn <%ce>", f"main..{pull.head}")
    [person] = set(people.splitlines())
    assert re.fullmatch(r"forkbot-operator <\d+\+forkbot-operator@users\.noreply\..+>", person)
    trailers = git(remote, "log", "-1", "--format=%(trailers)", pull.head).lower()
    assert trailers.splitlines() == [
        "requested-by: alice",
        "requested-by: carol skip ci c",
        "co-authored-by: bob ray <bob@example.com>",
    ]
    assert "asked for by alice, carol skip ci c and bob in" in pull.body.lower()


@one_platform
async def test_commit_author_mends_a_push_that_an_author_rule_refused(github, team):
    await team.start_on(github)
    remote, settings = github.repo.folder, team.bot.folder / "forkbot.toml"
    hook = remote / "hooks" / "pre-receive"
    hook.write_text("#!/bin/sh\nread old new ref\n! git log --format=%ae%ce $new | grep noreply\n")
    hook.chmod(0o755)
    team.model.script(bash("echo 1 > one"))
    thread = await team.answered("add one")
    assert "I did not push" in (await team.result(thread, "!pr")).text

    chosen = '[github]\ncommit_author = "Shop <shop@example.com>"\n'
    settings.write_text(settings.read_text().replace("[github]\n", chosen))
    await team.restart()
    assert "opened draft pull request" in (await team.result(thread, "!pr")).text
    assert git(remote, "log", "--format=%an %cn", f"main..{github.pulls[0].head}") == "Shop Shop"


@one_platform
async def test_doctor_finds_a_token_that_may_push_but_not_open_a_pull_request(github, team):
    github.use_fine_grained_token("acme")
    github.deny("pull_requests=write")
    await team.start_on(github)
    report = (await team.bot.run("doctor")).out
    assert "git may push" in report and "Commits are by forkbot-operator <" in report
    assert re.search('`!pr` cannot open a pull request.*"Pull requests: write"', report)
    assert github.pulls == []
