"""What is on the disk when the log names a checkpoint, and who waits for that."""

import os
import threading
from pathlib import Path

import anyio

from bot.agent import events
from bot.branches import files
from bot.branches.agent_run import AgentRun
from bot.branches.records import AcceptedMessage, Checkpoint
from tests.bot.branches.project import project, work

__all__ = ["project"]


async def test_the_text_of_an_answer_does_not_wait_for_a_disk_that_hangs(project, monkeypatch):
    branch = await project.start({"app.py": "print(1)\n"})
    disk, waits, text = threading.Event(), [], anyio.Event()
    monkeypatch.setattr(os, "fsync", lambda descriptor: waits.append(disk.wait(60)))

    def listen(event):
        if isinstance(event, events.MessageEnd) and event.message.role == "assistant":
            text.set()

    branch.accept(AcceptedMessage(speaker="alice", text="hello"))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(AgentRun(branch).execute, listen)
        await text.wait()
        assert waits == [], "no sync has returned yet"
        disk.set()
    assert waits and all(waits)


async def test_a_checkpoint_is_synced_before_the_log_names_it(project, monkeypatch):
    branch = await project.start({"app.py": "print(1)\n"})
    synced, fsync = set(), os.fsync

    def note(descriptor):
        if not branch.own(Checkpoint):
            synced.add(Path(f"/proc/self/fd/{descriptor}").readlink())
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", note)
    await work(branch, "echo 2 > two")
    store = files.workspace_of(branch).folders.store
    written = {store, store.parent, *store.rglob("*")} - {store / "synced"}
    assert any(path.suffix == ".pack" for path in written)
    assert written - synced == set()
