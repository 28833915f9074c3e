"""`forkbot init` and `forkbot doctor` with a token, on each forge."""

import re
import tomllib
from subprocess import DEVNULL

import pytest
from dotenv import dotenv_values

from tests.scenarios.installed import make_repo
from tests.scenarios.keyboard import at_a_terminal
from tests.scenarios.test_doctor import marked

OTHER_ANSWERS = ("--platform", "none", "--model", "fake", "--setup=", "--check=")


@pytest.fixture(autouse=True)
def without_toolchains(bot):
    bot.env["PATH"] = "/usr/bin:/bin"


def settings(bot):
    return tomllib.loads((bot.folder / "forkbot.toml").read_text())


async def test_init_learns_of_a_server_and_doctor_checks_its_token(forge, bot):
    url = forge.host("acme/shop", make_repo(bot.folder / "source"))
    [(variable, token)], table = forge.env.items(), tomllib.loads(forge.settings())[forge.kind]
    # A stand-in has its API on another port, which nobody is asked about.
    api_url = table.get("api_url")
    bot.configure(f'[{forge.kind}]\napi_url = "{api_url}"\n' if api_url else "")
    async with at_a_terminal(bot, "init", *OTHER_ANSWERS, "--repo", url) as person:
        await person.answers("What runs at", forge.kind)
        await person.answers("Its web address", "https://git.example.com")
        await person.answers("Its web address", "")
        if forge.kind == "github":
            await person.answers("Log in to GitHub with", "token")
        await person.answers(f"{variable} (hidden", "a-mistyped-token")
        await person.sees("refused the token")
        await person.answers(f"{variable} (hidden", token)
        await person.sees("Next:")
        assert await person.status() == 0
    assert settings(bot)[forge.kind]["url"] == table["url"]
    assert dotenv_values(bot.folder / ".env") == forge.env and token not in person.screen

    result = await bot.run("doctor")
    assert (result.status, f"git may push to {url}" in result.out) == (0, True), result.out
    assert f"{variable} may open pull requests in acme/shop." in marked(result, "✓")
    assert re.search(rf"Commits are by .*{forge.login}", result.out)
    forge.expire_token()
    result = await bot.run("doctor")
    assert "The token is expired" in marked(result, "✗")[0]


@pytest.mark.parametrize(
    ("url", "flags", "table"),
    [
        ("git@git.example.com:acme/shop.git", ("--forge", "gitea"), "https://git.example.com"),
        ("https://gitea.example.com/acme/shop", (), None),
    ],
)
async def test_with_no_terminal_only_an_option_names_a_forge(bot, url, flags, table):
    await bot.run("init", *OTHER_ANSWERS, "--no-verify", "--repo", url, *flags, stdin=DEVNULL)
    assert settings(bot).get("gitea", {}).get("url") == table


async def test_a_second_server_does_not_take_the_first_ones_token(bot):
    bot.configure('[repos.web]\nurl = "https://gitlab.com/acme/web"\n', GITLAB_TOKEN="glpat-first")
    flags = ("--no-verify", "--repo", "https://git.example.com/acme/shop", "--forge", "gitlab")
    result = await bot.run("init", *OTHER_ANSWERS, *flags, stdin=DEVNULL)
    assert "serves one GitLab server" in result.err and "gitlab" not in settings(bot)
