"""Fetches that run together, just after a push, or while the remote is slow, hangs or refuses."""

import os
import time

import anyio
import pytest

from bot.problem import Problem
from bot.workspace.api import StartPoint
from bot.workspace.git import command, fetching
from bot.workspace.git.command import describe_progress
from bot.workspace.git.mirror import Mirror
from bot.workspace.local import LocalWorkspaces
from tests.bot.workspace.fixtures import Repository, sh, until
from tests.bot.workspace.stalling import HALF_WAY, Stall
from tests.bot.workspace.upstream import propose


class SshServer:
    """Stands in for `ssh`. Each connection is counted, and first runs the test's script."""

    def __init__(self, folder, program):
        self.log, self._script = folder / "calls", folder / "script"
        self.run_first("")
        program("ssh", f'echo >> {self.log}; . {self._script}; eval "git ${{2#git-}}"')

    def run_first(self, script):
        self._script.write_text(script)
        self.log.write_text("")

    def hang(self):
        self.run_first("exec sleep 600")

    @property
    def calls(self):
        return len(self.log.read_text())


@pytest.fixture
def server(tmp_path, program, user_config, monkeypatch):
    monkeypatch.setenv("GIT_SSH_VARIANT", "simple")
    monkeypatch.setattr(command, "_REPORT_SECONDS", 0.05)
    monkeypatch.setattr(fetching, "SILENCE_SECONDS", 2)
    return SshServer(tmp_path, program)


@pytest.fixture
def url(source, server):
    return f"git.example.com:{source.path}"


async def start_together(workspaces, url, refs):
    """Start threads at once. Return each one's start or problem, and all warnings."""
    results, warnings = [], []

    async def start(within, ref):
        try:
            fetched = await within.fetch_or_reuse(url, ref)
            results.append(fetched.start)
            warnings.extend(filter(None, [fetched.warning]))
        except Problem as problem:
            results.append(problem)

    with anyio.fail_after(30):
        async with anyio.create_task_group() as group:
            for within, ref in zip(workspaces, refs, strict=True):
                group.start_soon(start, within, ref)
    return results, warnings


@pytest.fixture
def stall(source, tmp_path, user_config, monkeypatch):
    monkeypatch.setattr(command, "_REPORT_SECONDS", 0.01)
    return Stall(source, tmp_path / "gitconfig")


async def test_a_thread_has_what_was_pushed_just_before_it(workspaces, source):
    await workspaces.fetch(source.url, None)
    pushed = source.commit({})
    assert await workspaces.fetch(source.url, None) == StartPoint(pushed, "main")


async def test_a_fetch_that_began_before_the_push_does_not_count(
    workspaces, source, server, url, tmp_path
):
    await workspaces.fetch(url, None)
    source.commit({})
    source.git("clone", "--bare", ".", str(tmp_path / "before"))
    go_on = tmp_path / "go-on"
    server.run_first(
        f"if [ $(wc -l < {server.log}) -le 2 ]; then\n"
        f"  until [ -e {go_on} ]; do sleep 0.02; done; exec git upload-pack {tmp_path}/before\nfi"
    )
    async with anyio.create_task_group() as group:
        group.start_soon(workspaces.fetch, url, None)
        await until(lambda: server.calls)
        pushed = source.commit({})
        go_on.touch()
        assert await workspaces.fetch(url, None) == StartPoint(pushed, "main")


async def test_threads_that_start_together_share_a_fetch(workspaces, source, server, url):
    first = await workspaces.fetch(url, None)
    server.run_first("")
    starts, warnings = await start_together([workspaces] * 6, url, [None, "main"] * 3)
    assert (starts, warnings) == ([first] * 6, [])
    assert server.calls <= 2


@pytest.mark.parametrize("processes", [1, 5])
async def test_five_threads_share_one_short_try_and_learn_the_mirrors_age(
    workspaces, data_dir, server, url, processes
):
    first = await workspaces.fetch(url, None)
    os.utime(next(data_dir.glob("mirrors/*/last-fetch")), (time.time() - 3 * 3600,) * 2)
    server.hang()
    bots = [workspaces] * 5 if processes == 1 else [LocalWorkspaces(data_dir) for _ in range(5)]
    starts, warnings = await start_together(bots, url, [None, None, None, "main", "main"])
    assert starts == [first] * 5
    assert server.calls == 1
    assert len(warnings) == 5
    assert all("no answer for 2 seconds" in text and "3 hours ago" in text for text in warnings)


async def test_a_refusal_starts_from_the_mirror_until_the_remote_is_back(
    workspaces, source, server, url
):
    first = await workspaces.fetch(url, None)
    pushed = source.commit({})
    server.run_first("echo 'Connection refused' >&2; exit 255")
    starts, [warnings] = await start_together([workspaces], url, [None])
    assert starts == [first]
    assert "(Connection refused" in warnings and "less than a minute ago" in warnings
    with pytest.raises(Problem, match="Connection refused"):  # nobody could be told
        await workspaces.fetch(url, None)
    server.run_first("")
    assert await start_together([workspaces], url, [None]) == ([StartPoint(pushed, "main")], [])


async def test_a_merge_request_of_gitlab_is_fetched_as_a_pull_request(workspaces, source):
    for text in ("proposed", "rewritten"):
        commit = propose(source, 12, {"app.py": text})
        source.git("update-ref", "refs/merge-requests/12/head", commit)
        source.git("update-ref", "-d", "refs/pull/12/head")
        assert (await workspaces.fetch(source.url, "refs/pull/12/head")).commit == commit
    with pytest.raises(Problem, match="has no pull request 13"):
        await workspaces.fetch(source.url, "refs/pull/13/head")


async def test_what_the_mirror_lacks_fails_with_the_cause(workspaces, source, server, url):
    propose(source, 12, {"app.py": "proposed"})
    pull = await workspaces.fetch(url, "refs/pull/12/head")
    server.hang()
    refs = ["new", "refs/pull/13/head", "refs/pull/12/head"]
    results, warnings = await start_together([workspaces] * 3, url, refs)
    assert [result for result in results if "no answer for" not in str(result)] == [pull]
    assert (len(warnings), server.calls) == (1, 1)


async def test_threads_share_the_failure_of_a_first_clone(workspaces, server, url):
    server.run_first("sleep 0.5; echo 'Connection timed out' >&2; exit 255")
    problems, warnings = await start_together([workspaces] * 5, url, [None] * 5)
    assert all("Connection timed out" in str(problem) for problem in problems)
    assert (warnings, server.calls) == ([], 1)


async def test_a_first_clone_may_be_silent_for_longer(workspaces, source, server, url):
    server.run_first(f"test $(wc -l < {server.log}) != 1 || sleep 2.5")
    starts, warnings = await start_together([workspaces] * 2, url, [None] * 2)
    assert (starts, warnings) == ([StartPoint(source.git("rev-parse", "HEAD"), "main")] * 2, [])


async def test_a_slow_fetch_that_makes_progress_is_awaited(workspaces, source, server, url):
    await workspaces.fetch(url, None)
    pushed = source.commit({})
    server.run_first(
        f"test $(wc -l < {server.log}) = 1 || "
        "for n in 1 2 3 4 5 6; do echo Counting objects: $n >&2; sleep 0.5; done"
    )
    starts, warnings = await start_together([workspaces] * 2, url, [None, "main"])
    assert (starts, warnings) == ([StartPoint(pushed, "main")] * 2, [])


async def test_a_transfer_that_stops_half_way_is_a_hang(workspaces, source, server, url, tmp_path):
    first = await workspaces.fetch(url, None)
    Stall(source, tmp_path / "gitconfig")
    starts, warnings = await start_together([workspaces] * 2, url, [None] * 2)
    assert (starts, len(warnings)) == ([first] * 2, 2)


async def test_a_start_does_not_wait_behind_an_agents_hanging_fetch(
    workspaces, data_dir, server, url
):
    first = await workspaces.fetch(url, None)
    server.hang()
    async with anyio.create_task_group() as group:
        group.start_soon(workspaces.refresh, url)
        await until(lambda: server.calls)
        starts, warnings = await start_together([workspaces] * 2, url, [None, "main"])
        with anyio.fail_after(20):
            assert await Mirror(data_dir / "mirrors", url).default() == first
        group.cancel_scope.cancel()
    assert (starts, len(warnings), server.calls) == ([first] * 2, 2, 1)


@pytest.mark.parametrize("remote_hangs_too", [True, False])
async def test_submodules_on_a_hanging_server_cost_one_try_in_all(
    workspaces, source, server, url, tmp_path, remote_hangs_too
):
    library = Repository.create(tmp_path / "library")
    pinned, listed = library.commit({"lib.py": "one"}), []
    for name in ("one", "two"):
        listed.append(f"git.example.com:{tmp_path}/{name}")
        source.git("config", "--file=.gitmodules", f"submodule.{name}.path", name)
        source.git("config", "--file=.gitmodules", f"submodule.{name}.url", listed[-1])
        source.git("update-index", "--add", "--cacheinfo", f"160000,{pinned},{name}")
        (source.path / name).mkdir()
    commit = source.commit({})
    await workspaces.fetch(url, None)
    server.hang()
    if remote_hangs_too:
        await start_together([workspaces], url, [None])
    mirror = workspaces.mirror(url)
    with anyio.fail_after(30):
        notes = [note for _ in range(2) for note in (await mirror.extras(commit, listed)).notes]
    assert len(notes) == 4 and all("no answer for" in note for note in notes)
    assert server.calls == 1


async def test_an_agents_fetch_has_what_was_pushed_just_before_it(workspaces, source, data_dir):
    await workspaces.refresh(source.url)
    pushed = source.commit({})
    await workspaces.refresh(source.url)
    assert (await Mirror(data_dir / "mirrors", source.url).default()).commit == pushed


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


async def test_a_session_starts_on_the_newest_head_of_a_pull_request(
    open_workspace, workspaces, source
):
    for text in ("first", "rewritten"):
        commit = propose(source, 12, {"app.py": text})
        start = await workspaces.fetch(source.url, "refs/pull/12/head")
        assert start == StartPoint(commit, "pr-12")
    workspace = await open_workspace(workspaces, "session", "trunk", source.url, start)
    assert await sh(workspace, "git status -sb; cat app.py") == "## pr-12\nrewritten"
    with pytest.raises(Problem, match=r"has no pull request 13.*Check the number"):
        await workspaces.fetch(source.url, "refs/pull/13/head")


async def test_all_who_wait_for_a_first_clone_see_how_far_it_is(workspaces, source, stall):
    first, second, later = [], [], []
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(workspaces.mirror(source.url).fetch, None, first.append)
        await until(lambda: HALF_WAY in first)
        tasks.start_soon(workspaces.mirror(source.url).fetch, "main", second.append)
        await until(lambda: HALF_WAY in second)
        stall.go_on()
    source.commit({"app.py": "two"})
    await workspaces.mirror(source.url).fetch("main", later.append)

    assert first.count(HALF_WAY) == 1
    assert first[-1] is None and second[-1] is None
    assert later == []


async def test_a_quick_clone_shows_nothing(workspaces, source, monkeypatch):
    monkeypatch.setattr(command, "_REPORT_SECONDS", 60)  # quick on any machine
    shown = []
    await workspaces.mirror(source.url).fetch(None, shown.append)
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
        await workspaces.mirror(source.url).fetch(None, show)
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
    assert describe_progress(said) == expected
