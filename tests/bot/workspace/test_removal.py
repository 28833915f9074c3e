import os

import anyio
import pytest

from bot.problem import Problem
from tests.bot.workspace.fixtures import save, sh

STUBBORN = """
mkdir -p shut/inner; touch shut/inner/file; chmod 0 shut/inner shut ~
python3 -c '
import os
for _ in range(3000):
    os.mkdir("deep")
    os.chdir("deep")'
"""


async def test_removal_takes_any_mode_and_depth_and_follows_no_link(workspace, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir(mode=0o750)
    (outside / "file").touch()
    await sh(workspace, f"ln -s {outside} link; {STUBBORN}")
    await workspace.close()
    await save(workspace)

    await workspace.remove()
    assert not workspace.folders.root.exists()
    assert (outside / "file").exists()
    assert outside.stat().st_mode & 0o777 == 0o750
    assert await workspace.folders.save() is None
    await workspace.remove()


async def test_removed_folders_come_back_as_their_origin(workspace, open_branch):
    await sh(workspace, "echo origin > note")
    fork = await open_branch("fork", await save(workspace))
    await sh(fork, "echo later > note")
    await fork.close()
    async with anyio.create_task_group() as group:
        for step in (fork.remove, fork.folders.save, fork.remove):
            group.start_soon(step)
    assert await sh(fork, "cat note") == "origin"


async def test_a_removal_that_stops_half_way_leaves_nothing_that_looks_ready(workspace):
    await workspace.fill()
    async with anyio.create_task_group() as group:
        group.start_soon(workspace.remove)
        await anyio.lowlevel.checkpoint()
        group.cancel_scope.cancel()
    assert await workspace.folders.save() is None
    assert await sh(workspace, "git status -s; ls") == "app.py"


async def test_folders_are_idle_until_they_are_filled_or_saved(open_branch, workspaces):
    old, recent = await open_branch("old"), await open_branch("recent")
    await old.fill()
    await recent.fill()
    os.utime(old.folders.root / "ready", (1, 1))
    assert await workspaces.idle_folders(3600) == [("session", "old")]
    await old.folders.save()
    assert await workspaces.idle_folders(3600) == []


async def test_deleting_a_session_spares_the_others(
    workspace, workspaces, open_workspace, source, data_dir
):
    other = await open_workspace(workspaces, "other", "trunk", source.url, workspace.spec.start)
    for branch in (workspace, other):
        await save(branch)
        await branch.snapshot(None)
    await workspaces.delete_session("session")
    await workspaces.delete_session("session")
    assert not list(data_dir.glob("*/session*"))
    assert len(list(data_dir.glob("*/other*"))) == 3


@pytest.mark.parametrize("session", ["", "..", "../mirrors"])
async def test_only_a_session_can_be_deleted(workspaces, session):
    with pytest.raises(Problem, match="not the id of a session"):
        await workspaces.delete_session(session)


async def test_a_session_that_goes_while_the_idle_folders_are_listed_is_left_out(
    workspaces, data_dir, monkeypatch
):
    for session in ("going", "staying"):
        (data_dir / "workspaces" / session / "trunk").mkdir(parents=True)
    scandir = os.scandir

    def scandir_too_late(path):
        if str(path).endswith("going"):
            os.removedirs(data_dir / "workspaces/going/trunk")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scandir_too_late)
    assert await workspaces.idle_folders(-1) == [("staying", "trunk")]
