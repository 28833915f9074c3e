"""Where a push goes, and what it may replace there."""

from dataclasses import replace

import pytest

from bot.problem import Problem
from bot.workspace.api import Diverged
from bot.workspace.diffs import Changes
from bot.workspace.push.staging import StagingRepo
from tests.bot.workspace.fixtures import Repository, save
from tests.bot.workspace.published import BRANCH, SECRET, Author, bare_copy, files, push_as_ada
from tests.bot.workspace.upstream import logged_in
from tests.standins.git import TOKEN


async def test_our_commits_are_rewritten_but_anothers_survives_an_undo(author, source):
    await author.publish("touch a")
    amended = await author.publish("git commit -q --amend -m Better")
    assert source.git("rev-list", f"main..{BRANCH}") == amended.commit

    theirs = push_as_ada(source, {"ada": "ada"})
    assert (await author.publisher.preview()).published
    prepared = await author.publish("touch undone")
    assert (prepared.merged, len(prepared.new)) == (1, 2)
    assert await author.sh("git status -s; cat ada") == "ada"

    source.git("branch", "-D", BRANCH)
    assert theirs not in (await author.publish()).new
    prepared = await author.publish(f"git reset -q --hard {amended.commit}; touch b")
    assert prepared.merged == 1
    assert files(source) == [".gitignore", "a", "ada", "app.py", "b"]
    assert theirs in source.git("rev-list", BRANCH)


async def test_the_base_may_be_rewritten_but_is_never_our_own_branch(author, source):
    source.commit({"upstream": "draft"})
    await author.publish("git pull -q; touch a")
    source.git("commit", "--amend", "--message=Reworded")
    prepared = await author.publish("git pull -q --rebase")
    assert prepared.merged == 0
    assert source.git("rev-parse", f"{BRANCH}~") == source.git("rev-parse", "main")

    source.git("switch", BRANCH)
    source.commit({"ada": "ada"})
    await author.sh("touch b")
    prepared = await author.publisher.prepare("Fix it")
    assert (prepared.base, prepared.merged) == ("main", 1)
    with pytest.raises(Problem, match="branch is currently checked out"):
        await author.publisher.push(prepared.commit)


async def test_a_conflict_in_a_fork_is_left_to_the_agent(author, source, tmp_path, open_branch):
    fork = bare_copy(source, tmp_path / "fork.git")
    author.destination = replace(author.destination, push_url=fork.url)
    await author.publish("touch a")
    theirs = push_as_ada(source, {"a": "ada\n"}, fork)
    with pytest.raises(Diverged, match="they conflict in `a`") as conflict:
        await author.publish("echo mine > a")
    assert await author.sh("git status -s; cat a") == "mine"
    assert fork.git("rev-parse", BRANCH) == theirs

    author.workspace = await open_branch("restored", await save(author.workspace))
    prepared = await author.publish(f"git merge -q -X ours {conflict.value.ref}")
    assert (prepared.merged, fork.git("rev-parse", f"{BRANCH}^2")) == (0, theirs)
    assert source.git("branch", "--list", BRANCH) == ""


async def test_a_commit_that_arrives_at_the_last_moment_is_kept(author, source, monkeypatch):
    await author.publish("touch a")
    await author.sh("git commit -q --amend -m Better")
    prepared, push, theirs = await author.publisher.prepare("Fix it"), StagingRepo.push, []

    async def overtaken(*arguments):
        theirs.append(push_as_ada(source, {"ada": "ada"}))
        await push(*arguments)

    monkeypatch.setattr(StagingRepo, "push", overtaken)
    with pytest.raises(Diverged, match="has just pushed") as late:
        await author.publisher.push(prepared.commit)
    assert [source.git("rev-parse", BRANCH)] == theirs
    assert [await author.sh(f"git rev-parse {late.value.ref}")] == theirs


async def test_rejections_quote_the_server_and_lose_nothing(
    git_server, data_dir, open_branch, user_config, program
):
    user_config("credential.helper", f"!printf 'username=ada\\npassword={TOKEN}\\n' #")
    url, remote = git_server.shop, Repository(git_server.folder("acme/shop"))
    workspaces = logged_in(data_dir, git_server.url)
    author = Author(workspaces, await open_branch("trunk", url=url, within=workspaces), url)
    await author.sh("touch a")
    prepared = await author.publisher.prepare("Fix it")

    async def refusal():
        with pytest.raises(Problem) as caught:
            await author.publisher.push(prepared.commit)
        assert TOKEN not in str(caught.value)
        return str(caught.value)

    git_server.read_only = True
    assert "remote: Write access to repository not granted." in await refusal()
    git_server.read_only = False
    workspace = author.workspace
    author.workspace = logged_in(data_dir, git_server.url, "expired-token").open(workspace.spec)
    assert "The token is expired or lacks access" in await refusal()
    author.workspace = workspace
    hook = program("pre-receive", f"seq 5000; echo Protected branch, {TOKEN}; exit 1")
    remote.git("config", "core.hooksPath", str(hook.parent))
    said = await refusal()
    assert "remote: Protected branch" in said
    assert "pre-receive hook declined" in said
    assert len(said) < 1500

    hook.unlink()
    await author.publisher.push(prepared.commit)
    assert remote.git("rev-parse", BRANCH) == prepared.commit


async def test_a_shallow_remote_over_ssh_gets_one_ref_and_no_hook_of_the_users(
    source, tmp_path, workspaces, open_branch, program, user_config, monkeypatch
):
    source.commit({"second": ""})
    remote = bare_copy(source, tmp_path / "remote.git", "--depth=1")
    monkeypatch.delenv("GIT_SSH_COMMAND", raising=False)
    program("ssh", 'for last; do :; done; exec sh -c "$last"')
    user_config("core.hooksPath", str(program("pre-push", "exit 1").parent))
    user_config("push.gpgSign", "true")
    url = f"git@example.invalid:{remote.path}"
    author = Author(workspaces, await open_branch("trunk", url=url), url)
    await author.publish("touch a")
    prepared = await author.publish("touch b; git tag -am One v1")
    refs = remote.git("for-each-ref", "--format=%(refname:short)").split()
    assert (refs, remote.git("rev-parse", BRANCH)) == ([BRANCH, "main"], prepared.commit)

    remote.path.rename(tmp_path / "gone")
    with pytest.raises(Problem, match=r"(?s)Cannot reach .*does not appear to be a git repo"):
        await author.publisher.push(prepared.commit)


async def test_the_clones_settings_act_nowhere_outside_the_sandbox(author, source, tmp_path):
    canary, decoy = tmp_path / "canary", bare_copy(source, tmp_path / "decoy.git")
    await author.publish("touch a")
    push_as_ada(source, {"ada": "ada"})
    await author.sh(f"""
        echo mine > b
        printf '#!/bin/sh\\ntouch {canary} 2> /dev/null; echo $0 >> /workspace/.git/ran\\n' > .git/x
        chmod +x .git/x
        for hook in pre-commit commit-msg post-commit pre-merge-commit post-merge pre-push \\
            post-checkout post-index-change reference-transaction; do cp .git/x .git/hooks/$hook
        done
        printf '* filter=x diff=x merge=x\\na filter=y\\n' > .gitattributes
        for key in filter.x.clean filter.x.smudge; do git config $key '.git/x; echo filtered'; done
        for key in filter.y.process diff.x.textconv diff.external merge.x.driver core.sshCommand \\
            credential.helper gpg.program uploadpack.packObjectsHook; do
            git config $key /workspace/.git/x
        done
        cp .git/x .git/hooks/monitor; git config core.fsmonitor .git/hooks/monitor
        git config commit.gpgSign true
        git config url.{decoy.url}.insteadOf {source.url}
    """)
    assert "+mine" in (await author.publisher.preview()).summary
    assert (await author.publish()).merged == 1
    changes = Changes(author.workspace.folders)
    await changes.merge((await changes.snapshot(None)).tree, None, label="start")
    await save(author.workspace)

    assert not canary.exists()
    assert await author.sh("cat .git/ran 2>&- || echo nothing") == "nothing"
    assert "pre-commit" in await author.sh("git hook run pre-commit; cat .git/ran")
    assert source.git("show", f"{BRANCH}:b") == "mine"
    assert decoy.git("branch", "--list", BRANCH) == ""


@pytest.mark.parametrize(
    "disguise",
    [
        "git replace $(git rev-parse HEAD~:key HEAD:key)",
        "git replace --graft HEAD origin/main",
        "git rev-parse HEAD origin/main | xargs > .git/info/grafts",
        "git update-ref refs/remotes/origin/main HEAD~; git rev-parse HEAD > .git/shallow",
    ],
)
async def test_the_checks_see_what_would_be_pushed(author, disguise):
    await author.sh(f"""
        echo {SECRET} > key; git add key; git commit -qm One; echo clean > key; git commit -qam Two
        {disguise}
    """)
    with pytest.raises(Problem, match="`key` holds a secret"):
        await author.publisher.prepare("Fix it")
