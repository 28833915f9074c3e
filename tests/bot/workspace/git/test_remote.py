import pytest

from bot.problem import Problem
from bot.workspace.git.remote import server_of
from bot.workspace.local import LocalWorkspaces
from tests.bot.workspace.fixtures import sh
from tests.bot.workspace.upstream import head, library, link, logged_in
from tests.standins.git import TOKEN, GitServer


@pytest.mark.parametrize("in_url", [False, True])
async def test_a_token_fetches_and_is_left_nowhere(
    git_server, source, data_dir, tmp_path, user_config, monkeypatch, in_url
):
    user_config("credential.helper", f"store --file={tmp_path / 'stored'}")
    user_config(f"credential.{git_server.url}.helper", f"store --file={tmp_path / 'stored'}")
    monkeypatch.setenv("GIT_TRACE", str(tmp_path / "commands"))
    git_server.token = token = "s3cret $(x) '%s\\/@"
    if in_url:
        login = "ada:s3cret%20%24(x)%20'%25s%5C%2F%40@"
        workspaces, url = LocalWorkspaces(data_dir), git_server.shop.replace("//", f"//{login}")
    else:
        workspaces, url = logged_in(data_dir, git_server.url, token), git_server.shop

    assert (await workspaces.fetch(url, None)).commit == head(source)
    assert "git-remote-http" in (tmp_path / "commands").read_text()
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if b"s3cret" in path.read_bytes()] == []


@pytest.mark.parametrize(
    ("url", "server"),
    [
        ("HTTPS://GitHub.com:443/acme/shop", "https://github.com"),
        ("http://github.com:443/", "http://github.com:443"),
        ("https://github.com.example.com", "https://github.com.example.com"),
        ("https://github.com@example.com/shop", None),
        ("ssh://github.com/acme/shop", None),
    ],
)
def test_a_server_is_a_scheme_a_host_and_a_port(url, server):
    assert server_of(url) == server


async def test_another_server_is_not_offered_the_token(git_server, data_dir):
    for server in ("http://127.0.0.1", git_server.url.replace("http", "https")):
        with pytest.raises(Problem, match="Check the address"):
            await logged_in(data_dir, server).fetch(git_server.shop, None)
    assert git_server.passwords == []


@pytest.mark.parametrize("before_the_login", [True, False])
async def test_a_redirect_does_not_carry_the_token(git_server, data_dir, before_the_login):
    with GitServer(git_server.root) as other:
        git_server.moved_to, git_server.moves_strangers = other.url, before_the_login
        with pytest.raises(Problem, match="Cannot fetch"):
            await logged_in(data_dir, git_server.url).fetch(git_server.shop, None)
    assert other.requests
    assert other.passwords == []


async def test_a_refused_token_gives_way_to_the_users_helper(
    git_server, source, data_dir, user_config
):
    workspaces = logged_in(data_dir, git_server.url, "expired-token")
    with pytest.raises(Problem, match=r"Invalid username.*token is expired or lacks access") as no:
        await workspaces.fetch(git_server.shop, None)
    assert "expired-token" not in str(no.value)

    user_config("credential.helper", f"!printf 'username=ada\\npassword={TOKEN}\\n' #")
    assert (await workspaces.fetch(git_server.shop, None)).commit == head(source)
    with pytest.raises(Problem, match="has no pull request 7"):
        await workspaces.refresh(git_server.shop, 7)


async def test_a_name_in_the_address_still_reaches_the_users_helper(
    git_server, source, workspaces, user_config
):
    user_config("credential.helper", f"!grep -q username=ada && echo password={TOKEN} #")
    start = await workspaces.fetch(git_server.shop.replace("//", "//ada@"), None)
    assert start.commit == head(source)


async def test_only_a_listed_submodule_gets_the_token(
    git_server, source, data_dir, tmp_path, open_branch
):
    for name in ("listed", "unlisted"):
        private = library(tmp_path / name)
        link(source, name, git_server.host(f"acme/{name}", private.path), head(private))
    workspace = await open_branch(
        "trunk",
        url=git_server.host("acme/app", source.path),
        within=logged_in(data_dir, git_server.url),
        submodules=[f"{git_server.url}/acme/listed"],
    )
    script = f"cat */name; ! grep -rs {TOKEN[:-1]}[s] . ~ /mirror /proc/1/environ"
    assert await sh(workspace, script) == "listed"
