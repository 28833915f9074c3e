"""Submodules in a clone, and which addresses they may be fetched from."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address

import pytest

from bot.workspace.git.submodules import SubmoduleRefused, SubmoduleSource, absolute_url, source_for
from tests.bot.workspace.fixtures import DESCRIBE, Repository, save, sh
from tests.bot.workspace.upstream import head, library, link

REPOSITORY = "https://git.corp/acme/shop"
DNS = {"example.com": ["93.184.216.34"], "mixed.example.com": ["93.184.216.34", "10.0.0.1"]}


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


async def source_of(url, parent_url=REPOSITORY, listed=()):
    async def resolve(name):
        return [ip_address(address) for address in DNS.get(name, [])]

    return await source_for(
        url, parent_url=parent_url, repository_url=REPOSITORY, listed=listed, resolve=resolve
    )


async def test_nested_submodules_work_in_a_clone_and_its_fork(source, open_branch, tmp_path):
    outer, inner = library(tmp_path / "outer"), library(tmp_path / "inner")
    link(outer, "inner", "../inner", head(inner))
    link(source, "vendor/outer", outer.url, head(outer), name="the.outer")
    outer.commit({"name": "later"})

    workspace = await open_branch("trunk")
    assert await sh(workspace, "git status -s; cat vendor/outer/{,inner/}name") == "outerinner"
    assert await sh(workspace, "git submodule status --recursive | cut -c1 | wc -w") == "0"
    assert workspace.folders.clone_warnings() == []
    assert (await workspace.snapshot(None)).total.files == 0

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
    await (await open_branch("first")).fill()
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
    absent, escaping, rewritten = workspace.folders.clone_warnings()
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
    (note,) = workspace.folders.clone_warnings()
    assert "only a local repository may name a local path" in note


async def test_a_private_submodule_needs_the_operators_word(source, open_branch, server, tmp_path):
    link(source, "lib", "../private", head(library(tmp_path / "private")))
    settings = partial(source.git, "config", f"--file={tmp_path / 'gitconfig'}")
    settings("credential.helper", "!printf 'username=ada\\npassword=s3cret\\n' #")
    url = f"http://ada:s3cret@{server}/source"

    refused = await open_branch("refused", url=url)
    assert await sh(refused, "ls lib") == ""
    (note,) = refused.folders.clone_warnings()
    assert "cannot be fetched without credentials" in note
    assert "s3cret" not in note

    allowed = await open_branch("allowed", url=url, submodules=[f"http://{server}/private"])
    assert await sh(allowed, "cat lib/name; ! grep -r s3cret .git") == "private"


@pytest.mark.parametrize(
    ("url", "parent_url", "expected"),
    [
        ("../lib.git", REPOSITORY, "https://git.corp/acme/lib.git"),
        ("./lib", f"{REPOSITORY}/", f"{REPOSITORY}/lib"),
        ("../../../../example.com/lib", REPOSITORY, "https://git.corp/example.com/lib"),
        ("../../other/lib", "git@git.corp:acme/shop", "git@git.corp:other/lib"),
        ("../lib", "/srv/shop", "/srv/lib"),
        ("../lib", "file:///srv/shop", "file:///srv/lib"),
        ("https://token@example.com/lib", REPOSITORY, "https://example.com/lib"),
    ],
)
def test_an_address_is_relative_to_its_parent_and_never_leaves_that_server(
    url, parent_url, expected
):
    assert absolute_url(url, parent_url) == expected


@pytest.mark.parametrize(
    "url",
    [
        "https://example.com/lib",
        "http://example.com/lib",
        "git://example.com/lib",
        "git@example.com:lib",
        "ssh://git@example.com/lib",
    ],
)
async def test_a_public_host_is_asked_over_https_at_the_checked_address(url):
    assert await source_of(url) == SubmoduleSource(
        "https://example.com/lib", anonymous=True, curl_resolve="example.com:443:93.184.216.34"
    )


@pytest.mark.parametrize(
    "url",
    [
        "/srv/secret",
        "secret",
        "file:///srv/secret",
        "ext::sh -c true",
        "fd::3",
        "--upload-pack=true",
        "ftp://example.com/lib",
        "https://example.com:8443/lib",
        "https://git.corp:8443/lib",
        "http://git.corp/lib",
        "https://localhost/lib",
        "https://10.0.0.1/lib",
        "https://0x7f.1/lib",
        "https://[::1]/lib",
        "https://mixed.example.com/lib",
        "https://unknown.example.com/lib",
        "https://git.corp\\@example.com/lib",
    ],
)
async def test_any_other_address_is_refused(url):
    with pytest.raises(SubmoduleRefused):
        await source_of(url)


async def test_credentials_go_only_to_what_the_operator_lists():
    url = "https://git.corp/acme/payroll"
    assert await source_of(url) == SubmoduleSource(url, anonymous=True)
    assert await source_of(url, listed=[url]) == SubmoduleSource(url, anonymous=False)


async def test_a_local_repository_may_name_only_its_neighbours():
    assert (await source_of("/srv/lib", parent_url="/srv/shop")).url == "/srv/lib"
    for url in ("/srv/data/mirrors/other.git", "/srv/../etc", "/srv/.."):
        with pytest.raises(SubmoduleRefused):
            await source_of(url, parent_url="/srv/shop")
