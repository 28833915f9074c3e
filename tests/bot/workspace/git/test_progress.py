import anyio
import pytest

from bot.problem import Problem
from bot.workspace.git import command as git
from bot.workspace.git.command import how_far
from tests.bot.workspace.fixtures import until
from tests.bot.workspace.stalling import HALF_WAY, Stall


@pytest.fixture
def stall(source, tmp_path, user_config, monkeypatch):
    monkeypatch.setattr(git, "_REPORT_SECONDS", 0.01)
    return Stall(source, tmp_path / "gitconfig")


async def test_all_who_wait_for_a_first_clone_see_how_far_it_is(workspaces, source, stall):
    first, second, later = [], [], []
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(workspaces.fetch, source.url, None, first.append)
        await until(lambda: HALF_WAY in first)
        tasks.start_soon(workspaces.fetch, source.url, "main", second.append)
        await until(lambda: HALF_WAY in second)
        stall.go_on()
    source.commit({"app.py": "two"})
    await workspaces.fetch(source.url, "main", later.append)

    assert first.count(HALF_WAY) == 1
    assert first[-1] is None and second[-1] is None
    assert later == []


async def test_a_quick_clone_shows_nothing(workspaces, source, monkeypatch):
    monkeypatch.setattr(git, "_REPORT_SECONDS", 60)  # quick on any machine
    shown = []
    await workspaces.fetch(source.url, None, shown.append)
    assert shown == []


async def test_a_clone_that_breaks_off_gives_the_cause_without_the_meters(
    workspaces, source, stall
):
    shown = []

    def show(progress):
        shown.append(progress)
        if progress == HALF_WAY:
            stall.fail()

    with pytest.raises(Problem, match="git-pack-objects died") as raised:
        await workspaces.fetch(source.url, None, show)
    assert "%" not in str(raised.value)
    assert shown[-1] is None


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ("", "waiting for the server"),
        ("remote: Click <here>: 50%\n", "waiting for the server"),
        ("remote: Counting objects:   9% (9/100)   \r", "counting objects, 0%"),
        ("Receiving objects: 100% (3/3), done.\nResolving deltas:  79%", "resolving deltas, 70%"),
    ],
)
def test_progress_is_the_last_of_gits_own_meters(said, expected):
    assert how_far(said) == expected
