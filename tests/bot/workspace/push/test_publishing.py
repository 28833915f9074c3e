"""What a push holds."""

from dataclasses import replace

import pytest

from bot.problem import Problem
from bot.workspace.api import PushRequest
from bot.workspace.push import staging as packing
from bot.workspace.push.checks import is_ci_file
from tests.bot.workspace.fixtures import DESCRIBE, refreshing
from tests.bot.workspace.published import BRANCH, SECRET, Author, files
from tests.bot.workspace.upstream import head, library, link, propose

WORKFLOW = ".github/workflows/test.yml"


async def test_work_is_previewed_committed_and_pushed(author, source, data_dir):
    author.destination = replace(author.destination, base="from-v1")
    start = source.git("rev-parse", "main")
    await author.sh("""
        echo "print('two')" > app.py; git commit -qam Two; git tag v2; git switch -q --detach
        mkdir build; echo x > build/out; seq 20000 > numbers
        git init -q nested; echo x > nested/file
    """)
    source.commit({"upstream": "later"})
    before = await author.sh(DESCRIBE)
    preview = await author.publisher.preview()
    assert await author.sh(DESCRIBE) == before
    assert (preview.base, preview.notes, preview.published) == ("main", (), False)
    assert "3 files changed" in preview.summary
    assert "+print('two')" in preview.summary
    assert 40_000 < len(preview.summary) < 41_000

    prepared = await author.publish()
    assert files(source) == [".gitignore", "app.py", "nested/file", "numbers"]
    assert prepared.new == tuple(source.git("rev-list", "--reverse", f"{start}..{BRANCH}").split())
    assert (prepared.base, prepared.ci_files, prepared.merged) == ("main", (), 0)
    assert source.git("log", "-1", "--format=%an: %s", BRANCH) == "shop-bot: Fix it"
    assert source.git("tag") == ""
    assert await author.sh("git status -s; git rev-parse HEAD") == prepared.commit
    assert (await author.publisher.preview()).published

    await author.sh("git reset -q HEAD~")  # as an undo to the answer before the push leaves it
    assert (await author.publisher.preview()).published

    await author.workspace.close()
    await author.workspaces.delete_session("session")
    assert list(data_dir.glob("outboxes/*")) == []


async def test_no_change_and_unfinished_work_are_refused(author, source):
    source.commit({"app.py": "theirs\n"})
    for script, reason in [
        ("git commit -q --allow-empty -m Nothing", "this thread has changed no file"),
        ("git pull -q --rebase", "`main` has all these changes"),
        ("echo '<<<<<<< this thread' > a", "`a` still has a conflict"),
        (
            "rm a; git reset -q --hard origin/main~; echo a > app.py; git commit -qam A\n"
            "! git rebase origin/main",
            "A rebase is unfinished",
        ),
        ("git rebase --abort; ! git merge origin/main", "A merge is unfinished"),
        ("git merge --quit", "`app.py` still has a conflict"),
        ("git reset -q --hard; truncate -s 33M big", "`big` cannot be committed"),
    ]:
        await author.sh(script)
        with pytest.raises(Problem, match=reason):
            await author.publisher.preview()


async def test_what_must_not_leave_is_named_and_not_committed(author, source, monkeypatch):
    commit, undo = "git commit -qm Add", "git reset -q --hard origin/main 2>&-; git clean -qffdx"
    for script, reason in [
        (f"echo {SECRET} > key", "`key` holds a secret"),
        (f"printf '\\0{SECRET}' > a; git add a; {commit}; echo > a", "`a` holds a secret"),
        (f"touch {SECRET}.txt", r"`\[secret\].txt` has a secret value in its name"),
        (f"touch a; git add a; git commit -qm {SECRET}", "commit message holds a secret"),
        (
            f"mkdir build; touch a build/x; git add -f build; {commit}; git rm -qr build",
            "`build/x` is ignored, but was added by force",
        ),
        (
            f"git clone -q . inner; git add inner 2> /dev/null; {commit}",
            "`inner` is a nested repository",
        ),
        (
            "tree=$(printf '100644 blob %s\\t.git\\n' $(git rev-parse HEAD:app.py) | git mktree)\n"
            "bad=$(git commit-tree -p HEAD -m Bad $tree)\n"
            "git reset -q $(git commit-tree -p $bad -m Fine HEAD^{tree}); touch a",
            "hasDotgit",
        ),
    ]:
        before = await author.sh(f"{undo}\n{script}\ngit rev-parse HEAD")
        with pytest.raises(Problem, match=reason) as refusal:
            await author.publisher.prepare("Fix it")
        assert SECRET not in str(refusal.value)
        assert await author.sh("git rev-parse HEAD") == before
    with pytest.raises(Problem, match="not ready to be pushed"):
        await author.publisher.push(before)

    await author.sh(f"{undo}; echo {SECRET} > key")
    assert "+[secret]" in (await author.publisher.preview()).summary
    monkeypatch.setattr(packing, "MAX_PACK", 100)
    with pytest.raises(Problem, match="too much to push"):
        await author.publisher.prepare("Fix it")
    assert source.git("branch", "--list", BRANCH) == ""


async def test_a_submodule_moves_only_to_a_commit_that_others_can_fetch(
    open_branch, workspaces, source, tmp_path
):
    lib = library(tmp_path / "lib")
    link(source, "lib", "../lib", head(lib))
    author = Author(workspaces, await open_branch("trunk"), source.url)
    await author.sh("git -C lib commit -q --allow-empty -m Local")
    with pytest.raises(Problem, match=r"`lib` is .* a commit that others cannot fetch"):
        await author.publisher.prepare("Fix it")

    newer = lib.commit({"name": "newer"})
    pin = f"git update-index --cacheinfo 160000,{newer},lib; git commit -qm Bump"
    await author.publish(f"git -C lib checkout -q HEAD~; {pin}; touch other")
    assert source.git("rev-parse", f"{BRANCH}:lib") == newer


async def test_a_rebase_does_not_take_back_upstreams_changes_to_submodules(
    author, open_workspace, source, tmp_path
):
    lib = library(tmp_path / "lib")
    for path in ("moved", "removed"):
        link(source, path, "../lib", head(lib))
    url, workspaces = source.url, author.workspaces
    start = await workspaces.fetch(url, "main")
    attend = refreshing(workspaces, url)
    author.workspace = await open_workspace(workspaces, "other", "trunk", url, start, attend=attend)
    source.git("update-index", "--cacheinfo", f"160000,{lib.commit({})},moved")
    source.git("update-index", "--force-remove", "removed")
    source.git("commit", "--message=Change submodules")
    await author.publish("git pull -q --rebase --no-recurse-submodules; touch a")
    assert source.git("diff", "--name-only", "main", BRANCH) == "a"


async def test_only_the_threads_own_changes_to_ci_are_named(author, source):
    source.commit({WORKFLOW: "one\n", ".travis.yml": "one\n"})
    assert (await author.publish("git pull -q; touch a")).ci_files == ()
    prepared = await author.publish("git mv .travis.yml old; touch Jenkinsfile")
    assert prepared.ci_files == (".travis.yml", "Jenkinsfile")
    source.commit({WORKFLOW: "two\n"})
    assert (await author.publish("git pull -q --rebase")).ci_files == ()
    source.commit({WORKFLOW: "three\n"})
    hidden_in_a_merge = (
        f"git pull -q --no-rebase --no-commit; echo x >> {WORKFLOW}; git commit -am M"
    )
    assert (await author.publish(hidden_in_a_merge)).ci_files == (WORKFLOW,)


async def test_a_pull_requests_changes_to_ci_do_not_count_as_upstream(
    workspaces, open_workspace, source
):
    proposed = propose(source, 12, {WORKFLOW: "a stranger's"})
    start = await workspaces.fetch(source.url, "refs/pull/12/head")
    workspace = await open_workspace(workspaces, "session", "trunk", source.url, start)
    prepared = await Author(workspaces, workspace, source.url, base="pr-12").publish("touch a")
    assert (prepared.base, prepared.ci_files) == ("main", (WORKFLOW,))
    assert prepared.notes == ("The branch `pr-12` is gone, so this work is for `main`.",)
    assert prepared.new == (proposed, prepared.commit)


def test_ci_files_are_known_by_name():
    named = """
        .github .github/actions/x/run.sh tools/action.yaml .gitlab-ci.yml .gitlab/ci/a.yml
        .circleci/config.yml ci/Jenkinsfile.prod azure-pipelines.yml .buildkite/a .drone.yml
        bitbucket-pipelines.yml .woodpecker.yml .woodpecker/a.yml .forgejo/workflows/a.yml
    """
    assert [path for path in named.split() if not is_ci_file(path)] == []
    others = [".github/CODEOWNERS", "transaction.yml", "src/drone.py", ".gitlab/issue.md"]
    assert list(filter(is_ci_file, others)) == []


@pytest.mark.parametrize("branch", ["main", "forkbot/", "forkbot/../main", "forkbot/a:main"])
async def test_no_other_branch_is_a_destination(author, branch):
    with pytest.raises(Problem, match="pushes only to branches named"):
        destination = replace(author.destination, branch=branch)
        await author.workspace.preview_push(PushRequest(destination, frozenset(), ()))
