import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from bot.workspace.diffs import Changes
from tests.bot.workspace.fixtures import DESCRIBE, Repository, save, sh
from tests.bot.workspace.upstream import head, library, link


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves the test's repositories. Those named `private…` need a login."""

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if "/info/refs" in self.path:
                Repository(tmp_path / self.path.split("/")[1]).git("update-server-info")
            if self.path.startswith("/private") and "Authorization" not in self.headers:
                self.send_response(401)
                self.send_header("WWW-Authenticate", 'Basic realm="git"')
                self.end_headers()
            else:
                self.path = "/{}/.git/{}".format(*self.path.split("/", 2)[1:])
                super().do_GET()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


async def test_nested_submodules_work_in_a_clone_and_its_fork(source, open_branch, tmp_path):
    outer, inner = library(tmp_path / "outer"), library(tmp_path / "inner")
    link(outer, "inner", "../inner", head(inner))
    link(source, "vendor/outer", outer.url, head(outer), name="the.outer")
    outer.commit({"name": "later"})

    workspace = await open_branch("trunk")
    assert await sh(workspace, "git status -s; cat vendor/outer/{,inner/}name") == "outerinner"
    assert await sh(workspace, "git submodule status --recursive | cut -c1 | wc -w") == "0"
    assert workspace.folders.notes() == []
    assert (await Changes(workspace.folders).snapshot(None)).total.files == 0

    await sh(workspace, "cd vendor/outer/inner; echo more >> name; git commit -qam More")
    fork = await open_branch("fork", await save(workspace))
    assert await sh(fork, DESCRIBE) == await sh(workspace, DESCRIBE)
    assert await sh(fork, "git status -s") == "m vendor/outer"
    assert await sh(fork, "git submodule -q update --recursive; git status -s") == ""


async def test_submodules_whose_names_clash_still_work(source, open_branch, tmp_path):
    lib = library(tmp_path / "lib")
    link(source, "one", "../lib", head(lib), name="a")
    link(source, "two", "../lib", head(lib), name="a/b")
    workspace = await open_branch("trunk")
    assert await sh(workspace, "git status -s; cat one/name two/name") == "liblib"


async def test_a_fetched_submodule_no_longer_needs_its_source(source, open_branch, tmp_path):
    link(source, "lib", "../lib", head(library(tmp_path / "lib")))
    await (await open_branch("first")).folders.fill()
    (tmp_path / "lib").rename(tmp_path / "gone")
    assert await sh(await open_branch("second"), "cat lib/name") == "lib"


async def test_a_submodule_that_fails_is_named_and_spares_the_rest(source, open_branch, tmp_path):
    good = library(tmp_path / "good")
    link(source, "absent", "../absent", "1" * 40)
    link(source, "escaping", "../good", head(good), name="../../hooks")
    link(source, "good", "../good", head(good))
    link(source, "rewritten", "../good", "2" * 40)

    workspace = await open_branch("trunk")
    assert await sh(workspace, "git status -s 2> /dev/null; cat */name") == "good"
    absent, escaping, rewritten = workspace.folders.notes()
    assert "`absent` is empty" in absent
    assert "does not appear to be a git repository" in absent
    assert "is not valid" in escaping
    assert "has no commit 2222222" in rewritten


async def test_a_remote_repository_gets_its_neighbour_but_no_local_path(
    source, open_branch, server, tmp_path
):
    secret = library(tmp_path / "secret")
    link(source, "lib", "../lib", head(library(tmp_path / "lib")))
    link(source, "secret", secret.url, head(secret))
    workspace = await open_branch("trunk", url=f"http://{server}/source")
    assert await sh(workspace, "cat */name") == "lib"
    (note,) = workspace.folders.notes()
    assert "only a local repository may name a local path" in note


async def test_a_private_submodule_needs_the_operators_word(source, open_branch, server, tmp_path):
    link(source, "lib", "../private", head(library(tmp_path / "private")))
    settings = partial(source.git, "config", f"--file={tmp_path / 'gitconfig'}")
    settings("credential.helper", "!printf 'username=ada\\npassword=s3cret\\n' #")
    url = f"http://ada:s3cret@{server}/source"

    refused = await open_branch("refused", url=url)
    assert await sh(refused, "ls lib") == ""
    (note,) = refused.folders.notes()
    assert "cannot be fetched without credentials" in note
    assert "s3cret" not in note

    allowed = await open_branch("allowed", url=url, submodules=[f"http://{server}/private"])
    assert await sh(allowed, "cat lib/name; ! grep -r s3cret .git") == "private"
