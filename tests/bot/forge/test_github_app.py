"""forkbot as a GitHub App: its key, its tokens for the API, and its logins for git."""

import hashlib
import shutil
import subprocess
import sys
import time
import tomllib
from base64 import b64encode
from dataclasses import replace

import httpx
import pytest

from adapters.cli.doctor.checks import check_repository
from adapters.cli.settings import load
from adapters.cli.wiring import secrets_of
from bot.forge.errors import AccessDenied, TransientError
from bot.forge.forges import Forges
from bot.forge.github.app_git import AppGitTokens
from bot.forge.github.settings import GitHubSettings
from bot.git_urls import Login
from bot.problem import Problem
from bot.secrets import IssuedTokens
from bot.workspace.diagnostics import require_fetchable, require_pushable
from bot.workspace.git.command import GitFailed, create_bare_repository
from bot.workspace.git.lfs import LfsStore
from bot.workspace.git.remote import Remote, explaining_git_failure
from bot.workspace.inside.lfs import LfsPointer
from tests.standins.github import shapes
from tests.standins.github.app import APP_ID, GRANTED, AppStandin, pem_of, private_key
from tests.standins.github.branches import push

READ = {"contents": "read", "metadata": "read"}
WRITE = {"contents": "write", "metadata": "read"}


@pytest.fixture
def app(github):
    app = AppStandin(github)
    app.install("acme/shop")
    return app


@pytest.fixture
def issued():
    return IssuedTokens()


def table(app, **changes):
    return GitHubSettings(**tomllib.loads(app.settings())["github"] | changes)


@pytest.fixture
async def connect(app, issued):
    def connect(key=app.pem, **changes):
        return Forges([table(app, **changes)], {"GITHUB_APP_KEY": key}, client, issued)

    async with httpx.AsyncClient(trust_env=False, verify=False) as client:
        yield connect


@pytest.fixture
def logins(app, issued):
    return [Login(app.github.git.url, "x-access-token", AppGitTokens(table(app), app.pem, issued))]


def scopes(app):
    return [(token.names, token.permissions) for token in app.tokens.values()]


async def test_one_token_serves_one_repository_with_no_more_than_is_needed(
    github, app, shop, number, project, issued
):
    github.host("acme/payroll", project)
    app.install("acme/payroll").permissions |= {"administration": "write", "checks": "write"}
    pull = await shop.pull(number)
    await shop.forge.post_comment(pull, "Done.")
    assert scopes(app) == [(["acme/shop"], GRANTED)]
    assert {*app.tokens, *app.jwts} <= set(issued.values)


async def test_commits_are_by_the_apps_bot_user(github, forge):
    login = "forkbot-acme[bot]"
    address = f"{shapes.user(login)['id']}+{login}@users.noreply.127.0.0.1"
    assert await forge.commit_author(github.repo.url) == f"{login} <{address}>"


async def test_a_token_is_renewed_before_it_expires(github, app, shop, number):
    app.token_seconds = 600
    await shop.pull(number)
    app.token_seconds = 3600
    await shop.pull(number)
    await shop.pull(number)
    assert len(app.tokens) == 2
    assert 401 not in [request.status for request in github.requests]


async def test_a_write_with_a_revoked_token_lands_once(github, app, shop, number):
    pull = await shop.pull(number)
    app.expire_tokens()
    await shop.forge.post_comment(pull, "Done.")
    assert [said.text for said in github.said(number)] == ["Done."]
    assert len(app.tokens) == 2


async def test_a_server_that_refuses_every_token_is_not_asked_for_ever(app, shop, number):
    app.token_seconds = -1
    with pytest.raises(Problem, match="refused a new token of the GitHub App `forkbot-acme`"):
        await shop.pull(number)
    assert len(app.tokens) == 2


async def test_a_renewed_token_is_masked_in_what_github_sends(github, app, shop, number):
    await shop.pull(number)
    app.expire_tokens()
    await shop.pull(number)
    leak = github.add_issue("Leak", " ".join(app.tokens))
    assert (await shop.forge.issue(leak)).body == "[secret] [secret]"


async def test_an_outage_while_renewing_passes(github, app, shop, number):
    github.fail_once(502, "Bad Gateway", at="access_tokens")
    with pytest.raises(TransientError, match="502"):
        await shop.pull(number)
    assert (await shop.pull(number)).number == number


async def test_a_missing_installation_names_its_link_and_needs_no_restart(
    github, app, shop, number
):
    app.installations.clear()
    with pytest.raises(Problem, match=r"not installed on acme/shop.*/installations/new$"):
        await shop.pull(number)
    installation = app.install("acme/shop")
    installation.suspended = True
    with pytest.raises(Problem, match=rf"is suspended .*/installations/{installation.id}$"):
        await shop.pull(number)
    installation.suspended = False
    assert (await shop.pull(number)).number == number


async def test_a_missing_permission_is_named_and_counts_once_it_is_granted(app, shop, number):
    granted = app.installations["acme"].permissions
    granted["pull_requests"] = "read"
    with pytest.raises(AccessDenied, match='`forkbot-acme` the permission "Pull requests: write"'):
        await shop.update_pull(number, title="New")
    assert (await shop.pull(number)).title == "Mend the total"
    assert len(app.tokens) == 1
    granted["pull_requests"] = "write"
    assert (await shop.update_pull(number, title="New")).title == "New"


async def test_so_does_the_permission_to_mark_a_draft_ready(github, app, shop):
    granted = app.installations["acme"].permissions
    granted["contents"] = "read"
    push(github.repo, "fix")
    pull = await shop.open_pull(shop, "fix", base="main", title="Mend", body="")
    with pytest.raises(AccessDenied, match=r'`forkbot-acme` the permission .*"Contents: write"'):
        await shop.forge.mark_ready(pull.number)
    granted["contents"] = "write"
    await shop.forge.mark_ready(pull.number)
    assert not (await shop.pull(pull.number)).draft


async def test_expired_tokens_leave_the_masks_and_others_stay(
    app, shop, number, issued, monkeypatch
):
    issued.add("a-lasting-token")
    await shop.pull(number)
    old, tomorrow = {*app.tokens, *app.jwts}, time.time() + 24 * 3600
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    await shop.pull(number)
    assert set(issued.values) == {"a-lasting-token", *app.tokens, *app.jwts} - old


async def test_each_wrong_login_has_its_own_remedy(github, app, connect):
    async def refusal(*arguments, **changes):
        with pytest.raises(Problem) as caught:
            await connect(*arguments, **changes).repository(github.repo.url).forge.present_name()
        return str(caught.value)

    assert "GITHUB_APP_KEY is not set" in await refusal("")
    for key in ("/etc/forkbot/app.pem", app.pem[:900], "schlüssel"):
        assert "is no private key" in await refusal(key)
    assert f"refused the key of App {APP_ID}" in await refusal(pem_of(private_key("another")))
    assert "Check `app_id`" in await refusal(app_id=1)
    for app.clock_ahead in (-900, 900):
        assert "Set this machine's clock" in await refusal()


@pytest.mark.parametrize("form", ["file", "escaped", "spaces", "base64", "body"])
async def test_the_key_works_and_is_masked_however_it_is_written(
    github, app, connect, tmp_path, caplog, form
):
    written = {
        "file": f'"{app.pem}"',
        "escaped": app.pem.replace("\n", r"\n"),
        "spaces": app.pem.replace("\n", " "),
        "base64": b64encode(app.pem.encode()).decode(),
        "body": app.env["GITHUB_APP_KEY"],
    }[form]
    (tmp_path / ".env").write_text(f"GITHUB_APP_KEY={written}\n")
    config = load(tmp_path / "forkbot.toml", may_be_new=True)
    key = config.variables["GITHUB_APP_KEY"]
    assert await connect(key).repository(github.repo.url).forge.present_name() == "acme/shop"
    mask = secrets_of(config).mask
    assert mask(key) == "[secret]" and not caplog.records
    assert {mask(line) for line in app.pem.splitlines()[1:-2]} == {"[secret]"}


def test_no_repository_can_ask_for_the_key(tmp_path):
    (tmp_path / "forkbot.toml").write_text('[repos.shop]\nurl = "a"\nenv = ["GITHUB_APP_KEY"]')
    with pytest.raises(Problem, match="goes into no sandbox"):
        load(tmp_path / "forkbot.toml")


def test_a_start_imports_no_library_for_the_app(tmp_path):
    (tmp_path / "forkbot.toml").write_text("[github]\napp_id = 1")
    (tmp_path / ".env").write_text("GITHUB_APP_KEY=QUJDREVGR0hJSktMTU5PUA==")
    script = """import sys
from adapters.cli import settings, wiring
config = settings.load()
assert config.logins and wiring.secrets_of(config) and wiring.forges_of(config, None)
print(sys.modules.keys() & {"jwt", "cryptography", "gidgethub"})"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"set()\n"


async def test_a_renamed_repository_still_gets_tokens(github, app, shop, number):
    github.rename("acme/shop", "acme/store")
    assert (await shop.pull(number)).number == number
    assert scopes(app) == [(["acme/store"], GRANTED)]


async def test_a_pull_request_from_a_private_fork_takes_a_token_for_both(github, app, forge, shop):
    fork = forge.repository(github.fork("acme/shop", "acme/bot-shop"))
    app.install("acme/bot-shop")
    push(github.repos["acme/bot-shop"], "fix")
    pull = await shop.open_pull(fork, "fix", base="main", title="Mend", body="")
    assert (pull.from_fork, pull.author) == (True, "forkbot-acme[bot]")
    await shop.forge.mark_ready(pull.number)
    assert not (await shop.pull(pull.number)).draft
    names = [["acme/bot-shop"], ["acme/shop"], ["acme/shop", "acme/bot-shop"]]
    assert [token.names for token in app.tokens.values()] == names


async def test_git_fetches_with_a_token_that_cannot_push(github, app, logins, issued, project):
    other = github.host("acme/web", project)
    app.install("acme/web")
    for url in (github.repo.url, f"{github.repo.url}.git", other):
        await require_fetchable(url, logins)
    await require_pushable(github.repo.url, logins)
    app.installations["acme"].permissions["workflows"] = "write"
    await require_pushable(github.repo.url, logins)
    assert scopes(app) == [
        (["acme/shop"], READ),
        (["acme/web"], READ),
        (["acme/shop"], WRITE),
        (["acme/shop"], WRITE | {"workflows": "write"}),
    ]
    assert set(app.tokens) <= set(issued.values)


async def test_git_gets_a_new_token_after_a_refusal_but_only_once(github, app, logins):
    await require_fetchable(github.repo.url, logins)
    app.expire_tokens()
    await require_fetchable(github.repo.url, logins)
    app.expire_tokens()
    app.token_seconds = -1
    with pytest.raises(Problem, match="Check that the GitHub App is installed"):
        await require_fetchable(github.repo.url, logins)
    assert len(app.tokens) == 3


async def test_git_says_why_it_got_no_token(github, app, logins, project):
    with pytest.raises(Problem, match=r"^Cannot fetch .* not installed on acme/web"):
        await require_fetchable(github.host("acme/web", project), logins)
    app.installations["acme"].permissions["contents"] = "read"
    with pytest.raises(Problem, match=r'cannot push .* the permission "Contents: write"'):
        await require_pushable(github.repo.url, logins)
    assert github.git.passwords == []


async def test_a_public_repository_needs_no_installation_to_be_fetched(github, logins, project):
    github.git.gate = lambda *request: 200
    assert await require_fetchable(url := github.host("other/library", project), logins) == url


async def test_doctor_only_warns_of_a_public_repository_without_the_app(
    github, app, project, tmp_path
):
    github.git.gate = lambda *request: 200
    url = github.host("other/library", project)
    (tmp_path / "forkbot.toml").write_text(f'{app.settings()}[repos.library]\nurl = "{url}"')
    config = replace(load(tmp_path / "forkbot.toml"), variables=app.env)
    findings = [finding async for finding in check_repository(config, "library")]
    assert [finding.level for finding in findings] == ["ok", "warning", "warning"]
    assert "is not installed on other/library" in findings[-1].text


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
async def test_lfs_follows_a_renewal(github, app, logins, tmp_path):
    content, remote = b"a picture", Remote(github.repo.url, logins)
    pointer = LfsPointer(hashlib.sha256(content).hexdigest(), len(content))
    github.git.lfs[pointer.oid] = content
    await require_fetchable(github.repo.url, logins)
    app.expire_tokens()
    await create_bare_repository(mirror := tmp_path / "mirror")
    assert await LfsStore(mirror).fetch([pointer], remote) is None
    github.git.lfs.clear()
    await LfsStore(mirror).upload([pointer], remote)
    assert github.git.lfs == {pointer.oid: content}


def test_a_refused_workflow_names_the_permission():
    said = "! [remote rejected] (refusing to allow a GitHub App to create or update workflow `x`)"
    with pytest.raises(Problem, match='"Workflows: write"'), explaining_git_failure("No", str):
        raise GitFailed(said)


async def test_the_stand_in_holds_a_token_to_its_narrowing(github, app, logins, project):
    other = github.host("acme/web", project)
    app.install("acme/web")
    await require_fetchable(github.repo.url, logins)
    [token], [jwt] = app.tokens, app.jwts
    fixed = [Login(github.git.url, "x-access-token", token)]
    with pytest.raises(Problem, match="not found"):
        await require_fetchable(other, fixed)
    with pytest.raises(Problem, match="403"):
        await require_pushable(github.repo.url, fixed)
    async with httpx.AsyncClient(base_url=github.api_url, trust_env=False, verify=False) as api:
        for login, path, status in [
            (token, "/repos/acme/shop", 200),
            (token, "/repos/acme/shop/pulls", 403),
            (token, "/repos/acme/web", 404),
            (token, "/app", 401),
            (jwt, "/repos/acme/shop", 401),
        ]:
            response = await api.get(path, headers={"Authorization": f"Bearer {login}"})
            assert response.status_code == status, path
