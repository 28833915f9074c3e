"""What a branch records and adopts after it has pushed, and after upstream has moved."""

import pytest

from bot.branches import push as publish
from bot.branches.adopt import adopt, rival_paths
from bot.branches.history import fork
from bot.branches.records import AnswerChanges, SessionTarget
from bot.chat.export import export_branch
from bot.coding.one_shot import WriteUp
from bot.render.export.formats import ExportFormat
from tests.bot.branches.test_adoption import notes_after_adopting, work
from tests.bot.workspace.fixtures import Repository
from tests.bot.workspace.published import BRANCH, push_as_ada

REBASE = "git pull -q --rebase --autostash"


@pytest.fixture
def shop(branches, tmp_path):
    return Repository(tmp_path / "shop")


@pytest.fixture
async def parent(branches, shop):
    branch = branches.create()
    branch.record(SessionTarget(repo="shop"))
    await work(branch, "echo 1 > one.txt; git add .; git commit -qm One")
    return branch


async def push(branch):
    words = WriteUp(title="One", commit="One", description="One.")
    entry, _ = await publish.prepare_push(
        branch, publish.PushTarget(BRANCH, None), words, None, None
    )
    await publish.push(branch, entry)


def files_changed(branch):
    changed = branch.path.latest(AnswerChanges)
    return changed.change.files, changed.total.files


async def test_footers_exports_and_adoption_leave_upstream_out(parent, shop):
    child = await fork(parent, 1)
    newest = shop.commit({f"upstream-{number}": "theirs\n" for number in range(31)})
    await work(child, f"{REBASE}; test -e upstream-0 && echo 2 > two.txt")
    assert files_changed(child) == (1, 2)

    patch = await export_branch(child, ExportFormat.PATCH)
    assert patch.data.count(b"diff --git") == 2 and newest[:12] in patch.notes[0]
    for form in (ExportFormat.HTML, ExportFormat.MARKDOWN):
        page = (await export_branch(child, form)).data
        assert b"two.txt" in page and b"upstream-30" not in page

    await adopt(child, 2)
    assert files_changed(parent) == (1, 2)
    assert await work(parent, "git status --short") == "?? two.txt\n"


async def test_pushed_commits_stay_the_work_of_the_thread_and_of_its_forks(parent, shop):
    child = await fork(parent, 1)
    await push(parent)
    for branch in (parent, child):
        await work(branch, f"git fetch -q; git reset -q --hard origin/{BRANCH}")
        assert files_changed(branch) == (0, 1)

    shop.git("merge", "--no-ff", "--message=Merge", BRANCH)
    shop.git("branch", "--delete", BRANCH)
    await work(parent, "git fetch -q --prune")
    assert files_changed(parent) == (0, 1)
    await work(parent, f"{REBASE}; echo 2 > two.txt")
    assert files_changed(parent) == (1, 1)


async def test_a_rebase_on_the_forge_leaves_the_work_the_threads(parent, shop):
    await push(parent)
    shop.commit({"upstream": "theirs\n"})
    shop.git("rebase", "main", BRANCH)
    shop.git("switch", "main")
    await work(parent, f"git fetch -q; git reset -q --hard origin/{BRANCH}; test -e upstream")
    assert files_changed(parent) == (0, 1)


async def test_a_reviewers_commit_does_not_hide_the_work_beneath_it(parent, shop):
    await push(parent)
    push_as_ada(shop, {"one.txt": "one\n"})
    await work(parent, f"git pull -q origin {BRANCH}")
    shop.git("branch", "--delete", "--force", BRANCH)
    await work(parent, "git fetch -q --prune")
    assert files_changed(parent) == (0, 1)


@pytest.mark.parametrize("parent_rebases", [True, False])
async def test_taking_a_forks_files_drops_only_the_parents_own_work(parent, shop, parent_rebases):
    child = await fork(parent, 1)
    shop.commit({"upstream.txt": "theirs\n"})
    await work(parent if parent_rebases else child, REBASE)
    await work(parent, "git checkout -qb fix; echo a > a.txt; git add .; git commit -qm A")
    await work(child, "echo b > b.txt")
    assert await rival_paths(child, child.latest_number) == ["a.txt"]
    notes = await notes_after_adopting(child, parent, replace=True)
    assert notes == ["b.txt", "one.txt", *["upstream.txt"] * parent_rebases]
