"""A GitHub App, from `forkbot init` to a pull request."""

import re
import tomllib
from base64 import b64decode
from html import unescape
from subprocess import DEVNULL

import httpx
import pytest
from dotenv import dotenv_values

from tests.scenarios.installed import git, make_repo
from tests.scenarios.keyboard import at_a_terminal
from tests.scenarios.team import bash, one_platform
from tests.scenarios.test_deleting import files_holding
from tests.scenarios.test_doctor import assert_each_holds, marked
from tests.standins.github.app import APP_ID, GRANTED, AppStandin, pem_of, private_key

OTHER_ANSWERS = ("--platform", "none", "--setup=", "--check=")


@pytest.fixture
def app(github):
    return AppStandin(github)


@pytest.fixture
def url(bot, github):
    bot.env["PATH"] = "/usr/bin:/bin"  # without this machine's toolchains
    return github.host("acme/shop", make_repo(bot.folder / "source"))


def submit(app, page, button):
    """Press a button of the registration page, and return where GitHub sends the browser."""
    action = re.search(rf'formaction="([^"]+)">[^<]*{button}', page)[1]
    manifest = re.search("<textarea name=manifest hidden>(.*)</textarea>", page)[1]
    return app.register(unescape(action), unescape(manifest))


def pasted_page(screen):
    return b64decode(re.search(r"data:text/html;base64,(\S+)", screen)[1]).decode()


def saved(bot):
    table = tomllib.loads((bot.folder / "forkbot.toml").read_text())["github"]
    return table.get("app_id"), dotenv_values(bot.folder / ".env")


async def test_init_registers_an_app_in_a_browser_and_waits_for_its_installation(bot, app, url):
    bot.configure(app.github.settings())
    flags = (*OTHER_ANSWERS, "--repo", url)
    async with (
        at_a_terminal(bot, "init", *flags) as person,
        httpx.AsyncClient(trust_env=False, verify=False) as browser,
    ):
        await person.answers("Log in to GitHub with", "")
        await person.sees("it ends at a page")
        server, path = re.search(r"(http://localhost:\d+)(\S+)", person.screen).groups()
        assert (await browser.get(server)).status_code == 400
        back = submit(app, (await browser.get(server + path)).text, "organisation")
        assert (await browser.get(back.replace("state=", "state=x"))).status_code == 400
        assert (await browser.get(back)).status_code == 200
        await person.sees("/apps/forkbot-acme/installations/new")
        await person.answers("Press Enter when", "")
        await person.sees("is not installed")
        await person.sees("Check again?")
        app.install("acme/shop")
        await person.answers("", "")
        await person.sees("git can fetch")
        await person.answers("PROVIDER/MODEL", "fake")
        await person.sees("Next:")
        assert await person.status() == 0
    assert (app.registered_at, app.permissions) == (
        "/organizations/acme/settings/apps/new",
        GRANTED,
    )
    assert saved(bot) == (APP_ID, app.env)
    assert (bot.folder / ".env").stat().st_mode & 0o777 == 0o600
    assert not any(text in person.screen for text in (app.pem.splitlines()[1], *app.tokens))


async def test_on_a_headless_server_both_addresses_are_pasted_and_the_key_outlives_ctrl_c(
    bot, app, url
):
    bot.configure(f'{app.github.settings()}[repos.shop]\nurl = "{url}"\n', GITHUB_TOKEN="ghp_old")
    async with at_a_terminal(bot, "init", "--github-app") as person:
        await person.sees("it ends at a page")
        back = submit(app, pasted_page(person.screen), "personal")
        await person.answers("", back.replace("state=", "state=x"))
        await person.answers("That is not where", back)
        await person.answers("Press Enter when", "\x03", end="")
        await person.sees("Only the GitHub App was saved")
        assert await person.status() == 1
    assert app.registered_at == "/settings/apps/new"
    assert saved(bot) == (APP_ID, {"GITHUB_TOKEN": "ghp_old", **app.env})
    again = await bot.run("init", "--github-app", stdin=DEVNULL)
    assert again.status == 1 and "would replace the GitHub App" in again.err


async def test_a_code_that_github_refuses_says_how_to_recover(bot, app, url):
    bot.configure(f'{app.github.settings()}[repos.shop]\nurl = "{url}"\n')
    async with at_a_terminal(bot, "init", "--github-app") as person:
        await person.sees("it ends at a page")
        back = submit(app, pasted_page(person.screen), "personal")
        await person.answers("", back.replace("code=", "code=0"))
        await person.sees("--github-app-key FILE")
        assert await person.status() == 1
    assert saved(bot) == (None, {})


async def test_an_existing_app_is_stored_once_github_accepts_its_key(bot, app, url):
    bot.configure(f'{app.github.settings()}[repos.shop]\nurl = "{url}"\n')
    file, flags = bot.folder / "app.pem", ("--github-app-id", str(APP_ID), "--github-app-key")
    file.write_text(pem_of(private_key("another")))
    wrong = await bot.run("init", *flags, file, stdin=DEVNULL)
    assert "GitHub refused the key" in wrong.err and saved(bot) == (None, {})
    file.write_text(app.pem)
    result = await bot.run("init", *flags, file, stdin=DEVNULL)
    assert (result.status, saved(bot)) == (0, (APP_ID, app.env))
    assert_each_holds(marked(result, "!"), ["/apps/forkbot-acme/installations/new"])


async def test_doctor_says_what_the_app_lacks_in_each_repository(bot, github, app, url):
    app.install("acme/shop")
    tables = f'[repos.shop]\nurl = "{url}"\n'
    for name in ("short/web", "acme/payroll"):
        tables += f'[repos.{name[-3:]}]\nurl = "{github.host(name, bot.folder / "source")}"\n'
    app.install("short/web").permissions |= {"issues": "read"}
    bot.configure(app.settings() + tables, **app.env)
    result = await bot.run("doctor")
    assert_each_holds(marked(result, "✗"), ["is not installed on acme/payroll"])
    assert any('the permission "Issues: write"' in text for text in marked(result, "!"))
    assert "The App may open pull requests in acme/shop." in marked(result, "✓")
    assert "Commits are by forkbot-acme[bot] <" in result.out


@one_platform
async def test_a_thread_works_as_the_app_while_its_tokens_are_replaced(github, app, team):
    library = github.host("acme/library", make_repo(team.bot.folder / "library", {"lib": "one\n"}))
    web = github.host("acme/web", make_repo(team.bot.folder / "web", {"page": "two\n"}))
    (team.repo / ".gitmodules").write_text(f'[submodule "lib"]\npath = lib\nurl = {library}\n')
    commit = git(team.bot.folder / "library", "rev-parse", "HEAD")
    git(team.repo, "add", ".gitmodules")
    git(team.repo, "update-index", "--add", "--cacheinfo", f"160000,{commit},lib")
    git(team.repo, "commit", "-qm", "Add the library")
    url = github.host("acme/shop", team.repo)
    for name in ("shop", "library", "web"):
        app.install(f"acme/{name}")
    shop = f'url = "{url}"\nsubmodules = ["{library}"]'
    repos = f'[repos.shop]\n{shop}\n[repos.web]\nurl = "{web}"\n'
    await team.start(repos=app.settings() + repos, **app.env)

    team.model.script(bash("cat lib/lib /repos/web/page | tee both"))
    thread = await team.answered("repo:shop repo:web gather them")
    assert "one\ntwo" in team.model.requests[-1].results[-1]
    app.expire_tokens()
    assert "opened draft" in (await team.result(thread, "!pr Gather")).text
    [pull] = github.pulls
    people = git(github.git.folder("acme/shop"), "log", "-1", "--format=%an %cn", pull.head)
    assert {pull.author, *people.split()} == {"forkbot-acme[bot]"}

    app.expire_tokens()
    github.merge(pull.number)
    await team.post(thread, "was merged")
    sweep = f"grep -rsh ghs_{APP_ID} /workspace /repos /home /tmp /mirror"
    seen = await team.look(thread, 2, f"git fetch; env; cat /proc/*/environ; {sweep}; echo looked")
    assert "HOME=" in seen and "looked" in seen and "[secret]" not in seen
    tokens = list(app.tokens)
    await team.reply(thread, f"are {' '.join(tokens)} valid?")
    await team.answer(thread, 3)
    assert f"are {'[secret] ' * len(tokens)}valid?" in team.model.requests[-1].text
    assert all(len(token.repos) == 1 for token in app.tokens.values())
    for secret in (*tokens, *app.jwts, app.pem.splitlines()[1]):
        assert secret not in team.bot.log and files_holding(secret, team.bot.data) == []
    assert github.refused == []
