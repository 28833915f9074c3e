"""Pushes to a branch that belongs to someone else, and pushes that may only add commits."""

from dataclasses import replace

import pytest

from bot.problem import Problem
from bot.workspace.api import Diverged

THEIRS = "ada/feature"


@pytest.fixture
async def guest(author, source):
    """A thread whose clone is at the tip of Ada's branch, which it has seen."""
    source.git("branch", THEIRS)
    add_as_ada(source, {"feature": "1"})
    author.destination = replace(author.destination, branch=THEIRS, base="main", is_theirs=True)
    assert await author.publisher.merge_pushed("Keep") == 1
    return author


def add_as_ada(source, files, *, on=THEIRS):
    source.git("switch", "-C", THEIRS, on)
    commit = source.commit(files)
    source.git("switch", "main")
    return commit


def files(source):
    return set(source.git("diff", "--name-only", f"main...{THEIRS}").split())


async def test_a_branch_that_has_moved_is_never_forced(guest, source):
    assert (await guest.publisher.preview()).published
    await guest.sh("echo 1 > ours")
    prepared = await guest.publisher.prepare("Add ours", guest.authorship)
    later = add_as_ada(source, {"later": "1"})
    with pytest.raises(Diverged, match="has moved"):
        await guest.publisher.push(prepared.commit)
    with pytest.raises(Diverged, match="has moved") as moved:
        await guest.publish()
    assert source.git("rev-parse", THEIRS).strip() == later

    await guest.publish(f"git merge --no-edit {moved.value.ref}")
    assert files(source) == {"feature", "later", "ours"}


@pytest.mark.parametrize(
    "rewrite", ["git commit -q --amend -m Reworded", "git reset -q --soft origin/main"]
)
async def test_history_that_was_rewritten_here_is_never_forced(guest, source, rewrite):
    await guest.publish("echo 1 > ours")
    tip = source.git("rev-parse", THEIRS)
    with pytest.raises(Diverged, match="undone or rewritten here"):
        await guest.publish(rewrite)
    assert source.git("rev-parse", THEIRS) == tip


async def test_work_that_was_undone_here_is_said_to_stay(guest):
    await guest.publish("echo 1 > ours")
    await guest.sh("git reset -q --hard HEAD^")
    preview = await guest.publisher.preview()
    assert preview.published and f"stays on `{THEIRS}`" in preview.notes[0]


async def test_what_a_force_push_removed_does_not_come_back(guest, source):
    await guest.sh("echo 1 > ours")
    add_as_ada(source, {"rewritten": "1"}, on="main")
    with pytest.raises(Problem, match="by a force-push"):
        await guest.publisher.merge_pushed("Keep")
    with pytest.raises(Problem, match="by a force-push") as refusal:
        await guest.publish()
    await guest.publish(str(refusal.value).split("`")[3])
    assert files(source) == {"rewritten", "ours"}


async def test_a_deleted_branch_is_not_created_again(guest, source):
    source.git("branch", "-D", THEIRS)
    with pytest.raises(Problem, match="has been deleted"):
        await guest.publish("echo 1 > ours")
    assert not source.git("branch", "--list", THEIRS).strip()


@pytest.mark.parametrize(("branch", "base"), [("main", THEIRS), (THEIRS, THEIRS)])
async def test_a_default_or_base_branch_is_refused(guest, source, branch, base):
    guest.destination = replace(guest.destination, branch=branch, base=base)
    with pytest.raises(Problem, match="a default or a base branch"):
        await guest.publish("echo 1 > ours")


async def test_a_push_that_only_adds_keeps_the_threads_own_commits(author):
    await author.publish("echo 1 > ours")
    author.destination = replace(author.destination, only_adds=True)
    with pytest.raises(Problem, match="takes a force-push"):
        await author.publish("echo 2 > ours && git commit -qa --amend --no-edit")
