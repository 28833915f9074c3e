"""Diffs and merges hold only the thread's own work, whatever its clone does about upstream."""

import pytest

from bot.problem import Problem
from bot.workspace.api import Size
from bot.workspace.diffs import Changes
from tests.bot.workspace.fixtures import Repository, refreshing, save, sh
from tests.bot.workspace.upstream import head, library, link, propose

ONE_LINE = Size(files=1, added=1, removed=1)
EDIT = "sed -i 1s/.*/mine/ list"
COMMIT = f"{EDIT}; git commit -qam Mine"
REBASE = "git pull -q --rebase --autostash"


def numbers(**changed):
    return "".join(f"{changed.get(f'n{number}', number)}\n" for number in range(1, 21))


class Thread:
    """Takes a snapshot after each script, as a branch does after each answer."""

    def __init__(self, workspace, latest=None):
        self.workspace, self.changes, self.latest = workspace, Changes(workspace.folders), latest
        self.before = None

    async def answer(self, script):
        await sh(self.workspace, script)
        snapshot = await self.changes.snapshot(self.latest)
        self.before, self.latest = self.latest, snapshot.tree
        return snapshot

    async def diff(self):
        return await self.changes.diff(None, self.latest)

    async def last_diff(self):
        return await self.changes.diff(self.before, self.latest)


def lines(diff):
    rows = diff.patch.decode().splitlines()
    return [row for row in rows if row[0] in "+-" and row[:3] not in ("+++", "---")]


@pytest.fixture
def source(source):
    source.commit({"list": numbers()})
    source.git("tag", "v1")
    source.git("switch", "--create", "release")
    source.commit({"release-notes": "old\n", "list": numbers(n15="release")})
    source.git("switch", "main")
    source.commit({"gone": "soon\n", "app.py": "print('two')\n"})
    return source


@pytest.fixture
def open_branch(workspaces, source, open_workspace):
    attend = refreshing(workspaces, source.url)

    async def open_branch(name, start, origin=None, url=source.url):
        workspace = await open_workspace(
            workspaces, "session", name, url, start, origin, attend=attend
        )
        await workspace.prepare()
        return workspace

    return open_branch


@pytest.fixture
def start(workspaces, source, open_branch):
    async def start(ref=None, url=source.url):
        return Thread(await open_branch("trunk", await workspaces.fetch(url, ref), url=url))

    return start


@pytest.fixture
async def thread(start):
    return await start()


@pytest.fixture
def move(source):
    def move(files=None):
        (source.path / "gone").unlink(missing_ok=True)
        return source.commit(files or {"news": "theirs\n", "list": numbers(n20="theirs")})

    return move


@pytest.fixture
def fork_of(open_branch):
    async def fork_of(parent):
        origin = await save(parent.workspace)
        fork = await open_branch("fork", parent.workspace.folders.start, origin)
        return Thread(fork, parent.latest)

    return fork_of


@pytest.mark.parametrize(
    ("work", "catch_up"),
    [
        (COMMIT, "git fetch -q; git rebase -q origin/main"),
        (COMMIT, "git pull -q --no-rebase --no-edit"),
        (COMMIT, "git fetch -q; git merge -q --no-commit origin/main"),
        (COMMIT, "git fetch -q; git merge -q --squash origin/main; git commit -qm Squash"),
        (COMMIT, f"{REBASE}; git gc -q; git checkout -q --detach; git remote remove origin"),
        (EDIT, REBASE),
        (EDIT, "git stash -q; git pull -q; git stash pop -q"),
    ],
)
async def test_catching_up_is_no_change(thread, move, work, catch_up):
    await thread.answer(work)
    newest = move()
    snapshot = await thread.answer(catch_up)
    assert (snapshot.change, snapshot.total) == (Size(), ONE_LINE)
    assert (await thread.last_diff()).patch == b""
    diff = await thread.diff()
    assert (lines(diff), diff.upstream) == (["-1", "+mine"], (newest,))

    snapshot = await thread.answer("echo more > more")
    assert (snapshot.change.files, snapshot.total.files) == (1, 2)


@pytest.mark.parametrize("ref", ["release", "v1", "HEAD~2", "-b fix origin/release"])
async def test_a_checkout_is_no_change(thread, ref):
    await thread.answer(COMMIT)
    snapshot = await thread.answer(f"git checkout -q {ref}; echo fix > fix")
    assert snapshot.change == snapshot.total == Size(files=1, added=1)
    await thread.answer("rm fix; git checkout -q main")
    diff = await thread.diff()
    assert (lines(diff), diff.upstream) == (["-1", "+mine"], ())


async def test_work_that_is_dropped_in_a_rebase_is_a_change(thread, move):
    await thread.answer(COMMIT)
    move()
    await thread.answer("git fetch -q; git reset -q --hard origin/main")
    assert lines(await thread.last_diff()) == ["-mine", "+1"]


async def test_two_merged_branches_are_both_upstream(thread, move):
    move()
    script = f"{COMMIT}; {REBASE}; git merge -q --no-edit origin/release"
    assert (await thread.answer(script)).total == ONE_LINE
    assert len((await thread.diff()).upstream) == 2


@pytest.mark.parametrize("verb", ["rebase", "merge"])
async def test_a_conflict_shows_only_as_its_markers_and_its_resolution(thread, move, verb):
    await thread.answer(f"sed -i 10s/.*/ten/ list; {COMMIT}")
    move({"news": "theirs\n", "list": numbers(n1="theirs", n20="theirs")})
    await thread.answer(f"git fetch -q; ! git {verb} origin/main")
    diff = await thread.diff()
    assert [file.path for file in diff.files] == ["list"] and "+theirs" not in lines(diff)
    with pytest.raises(Problem, match="unfinished"):
        await thread.changes.merge(None, thread.latest, label="fork")

    conflicted_from = thread.before
    resolve = "sed -i '/^<<</,/^>>>/c both' list; git add list"
    await thread.answer(f"{resolve}; GIT_EDITOR=true git {verb} --continue")
    assert lines(await thread.diff()) == ["-theirs", "+both", "-10", "+ten"]
    assert lines(await thread.changes.diff(conflicted_from, thread.latest)) == ["-theirs", "+both"]


async def test_a_rebase_that_is_given_up_changes_nothing(thread, move):
    first = await thread.answer(COMMIT)
    move({"list": numbers(n1="theirs")})
    await thread.answer(f"! {REBASE}")
    assert (await thread.answer("git rebase --abort")).tree == first.tree


async def test_the_clones_own_refs_cannot_pass_work_off_as_upstreams(thread):
    claim = "git update-ref refs/remotes/origin/main HEAD; git tag v2"
    assert (await thread.answer(f"{COMMIT}; {claim}")).total == ONE_LINE


async def test_upstream_stays_upstream_after_a_force_push_or_the_loss_of_the_clones_history(
    thread, move, source
):
    move()
    await sh(thread.workspace, f"{COMMIT}; {REBASE}")
    source.git("reset", "--hard", "v1")
    move({"other": "history\n"})
    for script in ["git fetch -q", "rm -rf .git", "git init -q; git add -A; git commit -qm All"]:
        assert (await thread.answer(script)).total == ONE_LINE, script


@pytest.mark.parametrize(
    "rewrite",
    [
        "git fetch -q; git rebase -q origin/main",
        "git fetch -q; git merge -q --no-edit origin/main",
        "git reset -q --soft HEAD~2; git commit -qm Squash",
        "git reset -q --soft HEAD~; git commit -q --amend --no-edit",
    ],
)
async def test_the_pull_request_that_a_thread_began_on_is_not_its_work(
    start, move, source, rewrite
):
    propose(source, 7, {"feature": numbers(), "extra": "theirs\n"})
    thread = await start("refs/pull/7/head")
    await thread.answer(COMMIT)
    move()
    for script in (rewrite, "true"):
        snapshot = await thread.answer(script)
        assert (snapshot.change, snapshot.total) == (Size(), ONE_LINE)


async def test_a_branch_that_is_checked_out_reworked_and_rebased_in_one_answer(thread):
    rework = "sed -i s/old/new/ release-notes; git commit -qam New"
    await thread.answer(f"git checkout -q release; {rework}; git rebase -q main")
    assert lines(await thread.diff()) == ["-old", "+new"]


async def test_work_that_upstream_has_squashed_stays_the_threads_until_it_catches_up(
    thread, source
):
    await thread.answer(COMMIT)
    source.commit({"list": numbers(n1="mine")})
    assert (await thread.answer("git fetch -q")).total == ONE_LINE
    snapshot = await thread.answer(REBASE)
    assert snapshot.change == snapshot.total == Size()


async def test_a_backport_is_the_threads_work(start, move):
    move()
    thread = await start()
    await thread.answer("git checkout -q v1; git cherry-pick main~")
    assert [file.path for file in (await thread.diff()).files] == ["app.py", "gone"]


@pytest.mark.parametrize(
    ("scripts", "paths"),
    [
        (["git checkout -q release; git cherry-pick main"], ["fix"]),
        (["git checkout -qb port origin/release", "git cherry-pick main"], ["fix"]),
        (["git checkout -q release; git cherry-pick main~ main"], ["app.py", "fix", "gone"]),
        (
            ["git checkout -q release", "git checkout -q main; git cherry-pick release"],
            ["list", "release-notes"],
        ),
    ],
)
async def test_picking_the_tip_of_another_branch_is_the_threads_work(start, source, scripts, paths):
    source.commit({"fix": numbers() * 3})
    thread = await start()
    for script in [*scripts, "true"]:
        await thread.answer(script)
    assert [file.path for file in (await thread.diff()).files] == paths


async def test_one_file_that_is_taken_from_upstream_is_the_threads_work(thread, source):
    source.commit({"fix": numbers() * 3, "app.py": "print('three')\n"})
    await thread.answer("git fetch -q; git checkout origin/main -- fix")
    assert [file.path for file in (await thread.diff()).files] == ["fix"]


async def test_a_pull_request_that_is_rebased_on_a_new_branch_stays_upstreams(start, move, source):
    propose(source, 7, {"feature": numbers()})
    thread = await start("refs/pull/7/head")
    move()
    script = f"git checkout -qb again; {COMMIT}; git fetch -q; git rebase -q origin/main"
    assert (await thread.answer(script)).total == ONE_LINE


@pytest.mark.parametrize(
    "catch_up", [REBASE, "git stash -qu; git pull -q", "git checkout -q .; git pull -q"]
)
async def test_what_setup_wrote_stays_out(thread, move, catch_up):
    await sh(thread.workspace, "echo lock > generated; sed -i 5s/.*/setup/ list")
    await thread.changes.mark_start()
    move()
    snapshot = await thread.answer(f"{catch_up}; echo mine > app.py")
    assert snapshot.change == snapshot.total == ONE_LINE


async def test_upstreams_huge_and_ignored_files_are_not_named(thread, move, source):
    (source.path / "build").mkdir()
    (source.path / "build/kept").write_text("tracked\n")
    source.git("add", "--force", "build")
    move({"huge": bytes(33 << 20)})
    snapshot = await thread.answer(f"{EDIT}; {REBASE}")
    assert (snapshot.total, snapshot.left_out) == (ONE_LINE, ())


async def test_submodules_that_a_rebase_leaves_behind_are_no_change(start, move, source, tmp_path):
    inner = library(tmp_path / "inner")
    for path in ("moved", "dropped"):
        link(source, path, "../inner", head(inner))
    thread = await start()
    assert await sh(thread.workspace, "cat dropped/name") == "inner"
    source.git("rm", "--quiet", "dropped")
    source.git("update-index", "--cacheinfo", f"160000,{inner.commit({'new': ''})},moved")
    link(source, "added", "../inner", head(inner))
    move()
    snapshot = await thread.answer(f"{COMMIT}; {REBASE} --no-recurse-submodules")
    assert (snapshot.total, snapshot.left_out) == (ONE_LINE, ())


async def test_a_conflict_over_a_binary_file_a_deletion_or_a_folder(thread, move):
    await thread.answer(r"printf '\0a' > logo; echo mine > gone; echo mine > docs; git add -A")
    move({"logo": b"\0b", "docs/index": "theirs\n"})
    script = "git fetch -q; git reset -q --hard origin/main; echo mine > app.py"
    snapshot = await thread.answer(script)
    assert snapshot.change == snapshot.total == ONE_LINE


async def test_a_shallow_source(start, source, tmp_path):
    source.git("clone", "--depth=1", "--no-single-branch", source.path.as_uri(), "../shallow")
    shallow = Repository(tmp_path / "shallow")
    shallow.git("branch", "release", "origin/release")
    thread = await start(url=shallow.url)
    assert (await thread.answer(f"git checkout -q release; {COMMIT}")).total == ONE_LINE


@pytest.mark.parametrize("ours", ["true", REBASE])
@pytest.mark.parametrize("theirs", ["true", REBASE, "git checkout -q release"])
async def test_a_merge_brings_only_the_forks_work(thread, fork_of, move, ours, theirs):
    await thread.answer(COMMIT)
    fork, base = await fork_of(thread), thread.latest
    move()
    await thread.answer(ours)
    await fork.answer(f"{theirs}; sed -i 10s/.*/fork/ list")
    merged = await thread.changes.merge(base, fork.latest, label="fork")
    assert (merged.size, merged.conflicts) == (ONE_LINE, ())
    assert await sh(thread.workspace, "git status --short") == "M list"
    assert (await thread.answer("")).change == ONE_LINE
    assert lines(await thread.diff()) == ["-1", "+mine", "-10", "+fork"]


async def test_the_forks_edit_of_a_file_that_the_parent_lacks_is_a_conflict(thread, fork_of, move):
    fork = await fork_of(thread)
    move()
    await fork.answer(f"{REBASE}; echo fork >> news")
    assert (await thread.changes.merge(None, fork.latest, label="fork")).conflicts == ("news",)
    assert await sh(thread.workspace, "git status --short") == "?? news"
