"""A thread pays for a copy, a checkpoint or a snapshot only when it needs one."""

import pytest

from bot.branches import files
from bot.branches.agent_run import AgentRun
from bot.branches.attachments import store_attachment
from bot.branches.eviction import evict
from bot.branches.history import fork
from bot.branches.records import AcceptedMessage, AnswerChanges, SessionTarget
from bot.sessions.replay import replay
from bot.workspace.worker import Worker


@pytest.fixture
def operations(monkeypatch):
    """The names of the operations that workers have been asked for."""
    names, download = [], Worker.download

    def recording(worker, operation, *arguments, **named):
        names.append(operation)
        return download(worker, operation, *arguments, **named)

    monkeypatch.setattr(Worker, "download", recording)
    return names


@pytest.fixture
def branch(branches):
    branch = branches.create()
    branch.record(SessionTarget(repo="shop"))
    return branch


async def ask(branch, text, attached=()):
    """Get an answer, and return how many files it changed, and how many all answers did."""
    branch.accept(AcceptedMessage(speaker="alice", text=text, files=attached))
    assert await AgentRun(branch).execute(lambda event: None) == "finished"
    await files.save_answer(branch)
    changes = branch.path.latest(AnswerChanges)
    assert changes.answer == branch.latest_answer
    return changes.change.files, changes.total.files


async def test_a_thread_that_calls_no_tool_gets_no_files_until_it_does(branch, operations):
    note = await store_attachment(branch, "note.txt", b"attached")
    assert await ask(branch, "What is this?", (note,)) == (0, 0)
    child = await fork(branch, 1)
    assert await ask(child, "And here?") == (0, 0)
    assert operations == []
    assert not list(branch.services.data_dir.glob("workspaces/*/*"))

    await ask(child, f"$ cat {note.path}")
    assert replay(child.path).messages[-2].content.strip() == "attached"


async def test_an_answer_that_changed_nothing_takes_no_snapshot(branch, operations):
    assert await ask(branch, "$ ls") == (0, 0)
    assert "snapshot" not in operations
    assert await ask(branch, "$ echo new > new") == (1, 1)

    operations.clear()
    assert await ask(branch, "Thank you.") == (0, 1)
    assert operations == []
    assert await ask(branch, "$ cat new") == (0, 1)
    assert operations == ["save"]


async def test_an_eviction_saves_even_what_was_written_from_outside(branch):
    await ask(branch, "$ ls")
    [clone] = branch.services.data_dir.glob("workspaces/*/*/workspace")
    (clone / "outside").write_text("by the operator")
    assert await evict(branch)
    await files.workspace_of(branch).fill()
    assert (clone / "outside").read_text() == "by the operator"


async def test_a_change_between_answers_counts_for_the_next_even_after_an_eviction(branch):
    await ask(branch, "$ ls")
    await files.workspace_of(branch).write("drift", b"from a background process")
    assert await evict(branch)
    assert await ask(branch, "Thank you.") == (1, 1)
