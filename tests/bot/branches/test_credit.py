"""Whose work is in a branch's files after adoptions, races and undos."""

import pytest

from bot.branches import files
from bot.branches.adopt import adopt
from bot.branches.agent_run import AgentRun
from bot.branches.history import fork, undo
from bot.branches.race import fork_racers, race_fork_point
from bot.branches.records import AcceptedMessage, MessageWithdrawn, SessionTarget
from bot.chat.pull_requests import contributors


def wish(name):
    return AcceptedMessage(speaker=name, text=f"$ touch {name}")


async def work(branch, *names):
    for name in names:
        branch.accept(wish(name))
    await AgentRun(branch).execute(lambda event: None)
    await files.save_answer(branch)


@pytest.fixture
async def parent(branches):
    branch = branches.create()
    branch.record(SessionTarget(repo="shop"))
    await work(branch, "alice")
    return branch


async def test_taking_a_forks_files_drops_the_credit_for_what_they_replace(parent):
    rival, earlier = await fork(parent, 1), await fork(parent, 1)
    await work(rival, "bob")
    await work(earlier, "carol")
    await work(parent, "dave")
    await adopt(earlier, 2)
    await adopt(rival, 2, replace=True)
    assert [*contributors(parent)] == ["alice", "bob"]
    await undo(parent)
    assert [*contributors(parent)] == ["alice", "carol", "dave"]


async def test_a_race_counts_once_a_racer_is_adopted(parent):
    [racer] = fork_racers(parent, await race_fork_point(parent), [parent.model], wish("bob"))
    await work(racer)
    assert [*contributors(parent)] == ["alice"]
    await adopt(racer, 2)
    assert [*contributors(parent)] == ["alice", "bob"]


async def test_talk_and_a_prompt_that_was_deleted_in_time_do_not_count(parent):
    parent.accept(AcceptedMessage(speaker="bob", text="Nice", background=True))
    parent.record(MessageWithdrawn(entry=parent.accept(wish("carol"))))
    await work(parent, "dave", "erin")
    assert [*contributors(parent)] == ["alice", "dave", "erin"]
