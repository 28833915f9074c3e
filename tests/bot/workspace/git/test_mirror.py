import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import anyio
import pytest

from bot.git_urls import public_url
from bot.problem import Problem
from bot.workspace.api import StartPoint
from bot.workspace.git.command import GitFailed, git
from bot.workspace.git.mirror import Mirror
from bot.workspace.local import LocalWorkspaces
from tests.bot.workspace.fixtures import Repository, refreshing, sh


@pytest.fixture
def locked_server(monkeypatch):
    """The address of a server that asks for a password and accepts none."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            self.end_headers()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.delenv("GIT_ASKPASS", raising=False)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


async def read(data_dir, source, commit, path):
    return await Mirror(data_dir / "mirrors", source.url).read(commit, path)


async def test_a_ref_may_be_a_branch_a_tag_or_a_commit(workspaces, source):
    first = source.git("rev-parse", "HEAD")
    source.git("tag", "--annotate", "--message=One", "v1")
    source.git("branch", "fix/login")
    source.git("checkout", "-b", "develop")
    second = source.commit({})

    assert await workspaces.fetch(source.url, None) == StartPoint(second, "develop")
    assert await workspaces.fetch(source.url, "fix/login") == StartPoint(first, "fix/login")
    assert await workspaces.fetch(source.url, "v1") == StartPoint(first, "from-v1")
    assert await workspaces.fetch(source.url, first[:9]) == StartPoint(first, f"from-{first[:7]}")


async def test_a_commit_on_no_branch_is_fetched_by_its_id(workspaces, source):
    proposed = source.commit({"app.py": "proposed"})
    source.git("update-ref", "refs/pull/1/head", proposed)
    source.git("reset", "--hard", "HEAD~")
    assert (await workspaces.fetch(source.url, proposed)).commit == proposed


@pytest.mark.parametrize("ref", ["nope", "main~0", "--all", "a b", "main\nmain", "f" * 40])
async def test_an_unknown_ref_is_named(workspaces, source, ref):
    with pytest.raises(Problem, match="no branch, tag or commit named"):
        await workspaces.fetch(source.url, ref)


async def test_a_base_outlives_a_forced_push(workspaces, source, data_dir):
    source.commit({"app.py": "base"})
    start = await workspaces.fetch(source.url, None)
    source.git("reset", "--hard", "HEAD~")
    assert await workspaces.fetch(source.url, None) != start

    mirror = Repository(next(data_dir.glob("mirrors/*.git")))
    assert mirror.git("config", "gc.auto") == "0"
    assert source.url not in mirror.git("config", "--list")
    mirror.git("gc", "--prune=now")
    assert await read(data_dir, source, start.commit, "app.py") == b"base"


async def test_a_detached_or_dangling_head_still_gives_a_start(workspaces, source):
    main = source.git("rev-parse", "HEAD")
    source.git("branch", "alpha")
    source.git("checkout", "--detach")
    assert await workspaces.fetch(source.url, None) == StartPoint(main, "main")
    loose = source.commit({})
    assert await workspaces.fetch(source.url, None) == StartPoint(loose, f"from-{loose[:7]}")
    source.git("symbolic-ref", "HEAD", "refs/heads/gone")
    assert await workspaces.fetch(source.url, None) == StartPoint(main, "main")


async def test_a_shallow_source_gives_a_working_clone(open_branch, workspaces, source, tmp_path):
    source.commit({"app.py": "two"})
    source.git("clone", "--depth=1", source.path.as_uri(), str(tmp_path / "shallow"))
    url = str(tmp_path / "shallow")
    workspace = await open_branch("trunk", url=url, attend=refreshing(workspaces, url))
    script = "git commit -q --allow-empty -m More; git fetch -q; git rev-list --count HEAD"
    assert await sh(workspace, script) == "2"
    assert await sh(workspace, "cat .git/objects/info/alternates") == "/mirror/objects"


async def test_a_clone_of_a_tag_is_on_a_branch_of_its_own(open_workspace, workspaces, source):
    source.git("tag", "v1")
    source.commit({"app.py": "later"})
    workspace = await open_workspace(
        workspaces, "s", "b", source.url, await workspaces.fetch(source.url, "v1"), None
    )
    try:
        assert await sh(workspace, "git status -sb; cat app.py") == "## from-v1\nprint('one')"
    finally:
        await workspace.close()


async def test_spellings_of_a_local_path_share_a_mirror(workspaces, source, data_dir, monkeypatch):
    monkeypatch.chdir(source.path)
    for url in (".", "../source/", source.url):
        await workspaces.fetch(url, None)
    assert len(list(data_dir.glob("mirrors/*.git"))) == 1


async def test_many_fetch_at_once(source, data_dir):
    starts = set()

    async def fetch():
        starts.add(await LocalWorkspaces(data_dir).fetch(source.url, None))

    async with anyio.create_task_group() as group:
        for _ in range(4):
            group.start_soon(fetch)
    assert starts == {StartPoint(source.git("rev-parse", "HEAD"), "main")}


async def test_a_lock_left_by_a_killed_git_is_cleared(workspaces, source, data_dir):
    await workspaces.fetch(source.url, None)
    (next(data_dir.glob("mirrors/*.git")) / "refs/heads/main.lock").touch()
    commit = source.commit({})
    assert (await workspaces.fetch(source.url, None)).commit == commit


async def test_an_empty_or_missing_repository_gets_a_remedy(workspaces, tmp_path):
    with pytest.raises(Problem, match="It needs a first commit"):
        await workspaces.fetch(Repository.create(tmp_path / "empty").url, None)
    with pytest.raises(Problem, match=r"Cannot fetch .*missing.*Check the address"):
        await workspaces.fetch(str(tmp_path / "missing"), None)


@pytest.mark.parametrize("login", ["", "ada:s3cret@", "s3cret@", "ada:s3cret%21@"])
async def test_a_refused_login_neither_prompts_nor_shows(
    workspaces, locked_server, data_dir, login
):
    with pytest.raises(Problem, match=f"Cannot fetch http://{locked_server}/shop") as caught:
        await workspaces.fetch(f"http://{login}{locked_server}/shop", None)
    assert "s3cret" not in str(caught.value)
    assert not any(b"s3cret" in path.read_bytes() for path in data_dir.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("https://ada:p@ss/word@example.com/shop", "https://example.com/shop"),
        ("https://example.com:8443/@ada/shop", "https://example.com:8443/@ada/shop"),
        ("ssh://git:word@example.com/shop", "ssh://git@example.com/shop"),
        ("git@example.com:acme/shop", "git@example.com:acme/shop"),
    ],
)
def test_only_credentials_are_taken_out_of_a_url(url, public):
    assert public_url(url) == public


async def test_git_gives_up_on_a_silent_server(source):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"git://127.0.0.1:{server.getsockname()[1]}/shop"
        with pytest.raises(GitFailed, match="no result after"):
            await git(source.path / ".git", "ls-remote", url, timeout=0.1)


async def test_reading_follows_only_links_that_stay_in_the_repository(workspaces, source, data_dir):
    (source.path / "AGENTS.md").symlink_to("RULES.md")
    (source.path / "outside").symlink_to(source.path / "app.py")
    (source.path / "docs").mkdir()
    source.commit({"RULES.md": "Run the tests.\n", "docs/empty": ""})
    commit = (await workspaces.fetch(source.url, None)).commit

    assert await read(data_dir, source, commit, "AGENTS.md") == b"Run the tests.\n"
    assert await read(data_dir, source, commit, "docs/empty") == b""
    for path in ("outside", "docs", "absent"):
        assert await read(data_dir, source, commit, path) is None


def test_gits_complaint_about_another_users_repository_keeps_its_remedy():
    said = (
        "fatal: detected dubious ownership in repository at '/srv/shop/.git'\n"
        "To add an exception for this directory, call:\n\n"
        "\tgit config --global --add safe.directory /srv/shop/.git\n"
        "fatal: Could not read from remote repository.\n"
    )
    assert str(GitFailed(said)).endswith(
        "call: git config --global --add safe.directory /srv/shop/.git"
    )


async def test_a_partial_clone_is_named_as_the_cause(data_dir, source, tmp_path):
    for text in ("old", "new"):
        source.commit({"menu": text})
    source.git("config", "uploadpack.allowFilter", "true")
    source.git("clone", "--filter=blob:none", source.path.as_uri(), str(tmp_path / "partial"))
    source.path.rename(tmp_path / "gone")  # an older git would fetch what is missing from there
    with pytest.raises(Problem, match="It is a partial clone"):
        await LocalWorkspaces(data_dir).fetch(str(tmp_path / "partial"), None)
