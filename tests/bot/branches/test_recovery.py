"""Workspaces after a power cut, which these tests stage without root."""

import shutil

import anyio
import pytest

from bot.branches import eviction, files
from bot.branches.agent_run import AgentRun
from bot.branches.history import fork
from bot.branches.records import AcceptedMessage
from bot.problem import Problem
from bot.sessions.replay import replay
from bot.workspace.checkpointer import Checkpointer
from tests.bot.branches.project import People, project, work

__all__ = ["project"]


async def cut_power(project, branch):
    """Restart, with the folder marked by an earlier mount. Returns the new branch and its clone."""
    root = files.workspace_of(branch).folders.root
    await files.close(branch)
    branch = await project.restart(branch)
    branch.observer = People()
    (root / "unsynced-earlier-mount").touch()
    return branch, root / "workspace"


def reports(branch):
    return [m.content for m in replay(branch.path).messages if "lost power" in str(m.content)]


async def test_a_fork_of_an_answer_whose_files_were_lost_is_told_so_too(project):
    branch = await project.start({"app.py": "1\n"})
    branch.accept(AcceptedMessage(speaker="alice", text="$ echo 2 > app.py"))
    await AgentRun(branch).execute(lambda event: None)  # the cut comes before its checkpoint
    branch, clone = await cut_power(project, branch)
    (clone / "app.py").write_text("")

    child = await fork(branch, 1)
    [report] = branch.observer.notes
    assert "as they were at the start" in report and "recovered" not in report
    for each in (branch, child):
        assert await work(each, "cat app.py") == "1\n"
        assert len(reports(each)) == 1


async def test_damage_to_saved_files_is_repaired_in_silence(project):
    branch = await project.start({"app.py": "1\n"})
    await work(branch, "echo 2 > app.py; echo 3 > three; git commit -qam Two")
    branch, clone = await cut_power(project, branch)
    (clone / "app.py").write_text("")
    (clone / "three").unlink()
    shutil.rmtree(clone / ".git/objects")
    looked = await work(branch, "cat app.py three; git log -1 --format=%s; ls ~")
    assert looked == "2\n3\nTwo\n" and branch.observer.notes == reports(branch) == []


@pytest.mark.parametrize("step", ["restore", "salvage"])
async def test_a_recovery_that_is_cut_off_loses_no_salvaged_file(project, monkeypatch, step):
    branch = await project.start({"app.py": "1\n"})
    await work(branch, "true")
    branch, clone = await cut_power(project, branch)
    (clone / "draft").write_text("unsaved\n")
    original = getattr(Checkpointer, step)

    async def then_stop(*arguments):
        await original(*arguments)
        scope.cancel()
        await anyio.sleep_forever()

    with monkeypatch.context() as patch, anyio.CancelScope() as scope:
        patch.setattr(Checkpointer, step, then_stop)
        await files.save_answer(branch)
    assert await work(branch, "find ~ -name draft -exec cat {} +") == "unsaved\n"
    [report] = branch.observer.notes
    assert "draft" in report and "answer 1" in report


async def test_a_folder_is_not_evicted_before_its_thread_has_heard_of_a_loss(project):
    branch = await project.start({"app.py": "1\n"})
    await work(branch, "true")
    branch, clone = await cut_power(project, branch)
    (clone / "draft").write_text("unsaved\n")
    assert not await eviction.evict(branch) and branch.observer.notes == []
    await work(branch, "true")
    assert len(branch.observer.notes) == 1 and await eviction.evict(branch)


async def test_an_eviction_and_a_fork_on_a_full_disk_do_not_wait_for_each_other(
    project, monkeypatch
):
    branch = await project.start({"app.py": "1\n"})
    branch.accept(AcceptedMessage(speaker="alice", text="$ echo 2 > app.py"))
    await AgentRun(branch).execute(lambda event: None)

    async def full(*arguments):
        await anyio.sleep(0.05)
        raise OSError("No space left on device")

    monkeypatch.setattr(Checkpointer, "save", full)
    with anyio.fail_after(60):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(eviction.evict_oldest, branch.registry)
            while not branch.busy.locked():
                await anyio.sleep(0)
            with pytest.raises(Problem, match="is full"):
                await fork(branch, 1)
