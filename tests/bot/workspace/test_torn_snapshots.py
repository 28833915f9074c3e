"""A power cut can leave any file that was not yet synced empty, cut short or full of zeros."""

import pytest

from bot.workspace.api import Size
from bot.workspace.diffs import Changes
from bot.workspace.inside.protocol import ARCHIVE
from bot.workspace.sandbox.rootfs import python
from tests.bot.workspace.fixtures import sh

TEARS = {
    "empty": lambda data: b"",
    "half": lambda data: data[: len(data) // 2],
    "nearly whole": lambda data: data[:-2],
    "zeros": lambda data: bytes(len(data)),
}
WORK = "mkdir -p deep; seq 3000 > deep/list; echo two > app.py; git switch -qC other"
SIZE = Size(files=2, added=3001, removed=1)


@pytest.fixture(params=TEARS)
def tear(request):
    def tear(paths):
        assert paths
        for path in paths:
            path.chmod(0o600)
            path.write_bytes(TEARS[request.param](path.read_bytes()))

    return tear


@pytest.fixture
def stored(data_dir):
    return lambda: {path for path in data_dir.glob("changes/**/*") if path.is_file()}


async def test_a_torn_store_gives_the_same_start_snapshot_and_diff(workspace, tear, stored):
    changes = Changes(workspace.folders)
    await sh(workspace, "echo lock > generated")
    await changes.mark_start()
    tear(stored())
    await changes.mark_start()
    assert await changes.leftovers() == ["generated"]

    synced = stored()
    await sh(workspace, WORK)
    snapshot = await changes.snapshot(None)
    diff = await changes.diff(None, snapshot.tree)
    assert diff.size == SIZE
    tear(stored() - synced)
    assert await changes.snapshot(None) == snapshot
    assert await changes.diff(None, snapshot.tree) == diff


async def test_each_file_may_be_the_only_torn_one(workspace, stored):
    changes = Changes(workspace.folders)
    await sh(workspace, WORK)
    snapshot = await changes.snapshot(None)
    for path in stored():
        path.chmod(0o600)
        path.write_bytes(path.read_bytes()[:-5])
        assert await changes.snapshot(None) == snapshot, path
        assert (await changes.diff(None, snapshot.tree)).size == SIZE, path


async def test_the_loss_of_one_snapshot_does_not_cost_the_next(workspace, tear, stored):
    changes = Changes(workspace.folders)
    await sh(workspace, "echo lost > app.py")
    lost = await changes.snapshot(None)
    tear(stored())
    await sh(workspace, WORK)
    assert (await changes.snapshot(lost.tree)).total == SIZE


async def test_a_torn_merge_result_is_made_again(workspace, tear, stored):
    changes, first, last = Changes(workspace.folders), "sed -i 1d list", "sed -i '$d' list"
    await sh(workspace, "seq 9 > list")
    base = await changes.snapshot(None)
    await sh(workspace, first)
    theirs = await changes.snapshot(None)
    synced = stored()
    for _ in range(2):
        await sh(workspace, f"seq 9 > list; {last}")
        await changes.merge(base.tree, theirs.tree, label="fork")
        assert await sh(workspace, "echo $(cat list)") == "2 3 4 5 6 7 8"
        tear(stored() - synced)


async def half_a_merge(workspace):
    """Return the journal's list of steps."""
    half = """if True:
        import os
        from inside.worktree import FileContent, editing
        with editing() as edits:
            edits.write("notes", FileContent(0o100644, b"theirs"))
            os._exit(0)
    """
    await sh(workspace, f"echo only copy > notes; PYTHONPATH={ARCHIVE} {python()} -Bc '{half}'")
    await workspace.close()
    [steps] = workspace.folders.root.glob("workspace/.forkbot-edits-*/steps")
    return steps


@pytest.mark.parametrize("tail", [b'["fi', bytes(20), bytes(9) + b'"app.py"]\n'])
async def test_a_torn_last_step_of_a_journal_was_never_taken(workspace, tail):
    steps = await half_a_merge(workspace)
    steps.write_bytes(steps.read_bytes() + tail)
    assert await sh(workspace, "git status --short; cat notes") == "?? notes\nonly copy"


async def test_a_torn_journal_loses_no_file_and_is_in_no_diff(workspace, tear):
    tear([await half_a_merge(workspace)])
    await sh(workspace, "grep -r 'only copy' .")
    assert (await workspace.snapshot(None)).total.files == 1
