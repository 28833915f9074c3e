import pytest

from bot.branches import files
from bot.branches.adopt import adopt, rival_paths
from bot.branches.agent_run import AgentRun
from bot.branches.history import fork, undo
from bot.branches.records import AcceptedMessage, SessionTarget
from bot.problem import Problem
from bot.sessions.replay import replay


async def work(branch, *commands):
    """One answer for each command. Returns what the last one printed."""
    for command in commands:
        branch.accept(AcceptedMessage(speaker="alice", text=f"$ {command}"))
        await AgentRun(branch).execute(lambda event: None)
        await files.save_answer(branch)
    return replay(branch.path).messages[-2].content


async def notes_after_adopting(child, parent, **how):
    await adopt(child, child.latest_number, **how)
    return (await work(parent, "echo *.txt")).split()


@pytest.fixture
async def parent(branches):
    branch = branches.create()
    branch.record(SessionTarget(repo="shop"))
    await work(branch, "echo 1 > one.txt", "echo 2 > two.txt")
    return branch


async def test_an_undo_in_the_fork_does_not_delete_the_parents_work(parent):
    child = await fork(parent, 2)
    await undo(child, 0)
    await work(child, "echo 3 > three.txt")
    assert await notes_after_adopting(child, parent) == ["one.txt", "three.txt", "two.txt"]


async def test_a_fork_of_an_undone_answer_brings_that_answer_too(parent):
    await undo(parent)
    child = await fork(parent, 2)
    await work(child, "echo 3 > three.txt")
    assert await notes_after_adopting(child, parent) == ["one.txt", "three.txt", "two.txt"]


async def test_a_second_adoption_brings_only_what_is_new(parent):
    child = await fork(parent, 2)
    await work(child, "echo 3 > three.txt")
    await adopt(child, 3)
    await work(parent, "rm three.txt")
    await work(child, "echo 4 > four.txt")
    assert await notes_after_adopting(child, parent) == ["four.txt", "one.txt", "two.txt"]
    with pytest.raises(Problem, match="nothing to adopt"):
        await adopt(child, 4)


async def test_what_a_fork_learned_from_its_own_fork_is_passed_on(parent):
    child = await fork(parent, 2)
    grandchild = await fork(child, 2)
    await work(grandchild, "echo the slice was wrong")
    await adopt(grandchild, 3)
    await adopt(child, 3)
    assert "the slice was wrong" in replay(parent.path).messages[-1].content


async def test_adopting_after_an_undo_in_the_fork_takes_back_what_was_undone(parent):
    child = await fork(parent, 2)
    await work(child, "echo wrong > one.txt; touch wrong.txt")
    await adopt(child, 3)
    await undo(child)
    await work(child, "echo right > one.txt")
    assert await notes_after_adopting(child, parent) == ["one.txt", "two.txt"]
    assert await work(parent, "cat one.txt") == "right\n"


async def test_an_answer_before_the_adopted_one_has_nothing_to_bring(parent):
    child = await fork(parent, 2)
    await work(child, "echo old > one.txt", "echo new > one.txt")
    await adopt(child, 4)
    with pytest.raises(Problem, match="nothing to adopt"):
        await adopt(child, 3)


async def test_half_a_merge_does_not_outlive_the_process(parent):
    with pytest.raises(SystemExit):
        async with files.workspace_of(parent).in_flux():
            await files.workspace_of(parent).write("half.txt", b"")
            raise SystemExit
    await files.close(parent)
    assert await work(parent, "echo *.txt") == "one.txt two.txt\n"


async def test_a_second_adoption_never_takes_back_the_parents_own_work(parent):
    child = await fork(parent, 2)
    await work(child, "touch three.txt")
    await adopt(child, 3)
    await undo(child, 0)
    await work(child, "touch four.txt")
    assert {"one.txt", "two.txt", "four.txt"} <= {*await notes_after_adopting(child, parent)}


@pytest.mark.parametrize(
    ("ours", "theirs", "rivals"),
    [
        ("echo a > a.txt; rm one.txt", "echo b > b.txt", ["a.txt", "one.txt"]),
        ("cat one.txt; echo a > ~/note", "echo b > b.txt", []),
        ("echo a > a.txt", "cat one.txt", []),
        ("echo a > a.txt; git add .; git commit -qm A", "echo a > a.txt", []),
    ],
)
async def test_only_different_changes_on_both_sides_are_rivals(parent, ours, theirs, rivals):
    child = await fork(parent, 2)
    await work(parent, ours)
    await work(child, theirs)
    assert await rival_paths(child, 3) == rivals


async def test_taking_the_forks_files_leaves_nothing_of_the_parents_changes(parent):
    child = await fork(parent, 1)
    await work(
        parent,
        "echo ours > one.txt; echo local.txt > .gitignore; echo key > local.txt; git add .; "
        "git commit -qm Ours; mkdir b.txt; echo ours > b.txt/in; echo kept > ~/note",
    )
    await work(child, "echo b > b.txt")
    adoptions = []
    await adopt(child, 2, adoptions.append, replace=True)
    assert (adoptions[0].conflicts, adoptions[0].copies) == ([], [])
    assert "dropped from /workspace: `.gitignore`, `b.txt/in`" in str(replay(parent.path).messages)
    assert await work(parent, "echo *.txt; cat *.txt ~/note") == "b.txt one.txt\nb\n1\nkept\n"
    await undo(parent, 3)
    assert await work(parent, "cat one.txt local.txt b.txt/in") == "ours\nkey\nours\n"


async def test_a_fork_whose_work_was_replaced_can_be_adopted_again_whole(parent):
    first, second = await fork(parent, 2), await fork(parent, 2)
    await work(first, "echo a > a.txt")
    await work(second, "echo b > b.txt")
    await adopt(first, 3)
    assert await notes_after_adopting(second, parent, replace=True) == [
        "b.txt",
        "one.txt",
        "two.txt",
    ]
    with pytest.raises(Problem, match="nothing to adopt"):
        await adopt(second, 3)
    assert await notes_after_adopting(first, parent) == ["a.txt", "b.txt", "one.txt", "two.txt"]
