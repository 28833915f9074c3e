import anyio
import pytest

from bot.problem import Problem
from bot.workspace.git.mirror import Start
from tests.bot.workspace.fixtures import Repository, sh
from tests.bot.workspace.upstream import propose


async def test_refreshes_that_come_together_share_a_fetch(
    workspaces, source, data_dir, tmp_path, monkeypatch
):
    await workspaces.fetch(source.url, None)
    mirror = Repository(next(data_dir.glob("mirrors/*.git")))
    second, proposed = source.commit({}), propose(source, 12, {"app.py": "proposed"})
    monkeypatch.setenv("GIT_TRACE", str(tmp_path / "commands"))
    async with anyio.create_task_group() as group:
        for pull in (None, None, 12, 12):
            group.start_soon(workspaces.refresh, source.url, pull)
    assert mirror.git("rev-parse", "main", "pull/12/head").split() == [second, proposed]
    assert (tmp_path / "commands").read_text().count("built-in: git fetch") == 2

    third = source.commit({})
    await workspaces.refresh(source.url)
    assert mirror.git("rev-parse", "main") == third


async def test_a_session_starts_on_the_newest_head_of_a_pull_request(workspaces, source):
    for text in ("first", "rewritten"):
        commit = propose(source, 12, {"app.py": text})
        start = await workspaces.fetch(source.url, "refs/pull/12/head")
        assert start == Start(commit, "pr-12")
    workspace = workspaces.open("session", "trunk", source.url, start, None)
    try:
        assert await sh(workspace, "git status -sb; cat app.py") == "## pr-12\nrewritten"
    finally:
        await workspace.close()
    with pytest.raises(Problem, match=r"has no pull request 13\. Check the number"):
        await workspaces.fetch(source.url, "refs/pull/13/head")
