"""`forkbot init` offers the commands that a repository's files suggest, and tries them."""

import pytest

from tests.scenarios.installed import SHOP, make_repo
from tests.scenarios.keyboard import at_a_terminal
from tests.scenarios.test_init import OFFLINE, init, settings

MAKEFILE = {"Makefile": "test:\n\tgrep -q cents AGENTS.md\n"}
GO = {"go.mod": "module shop\n"}
GO_COMMANDS = {"setup": "go mod download", "check": "go test ./..."}


@pytest.fixture(autouse=True)
def _no_toolchains(bot):
    bot.env["PATH"] = "/usr/bin:/bin"


def commands(bot):
    return {key: value for key, value in settings(bot)["repos"]["shop"].items() if key != "url"}


async def test_a_remote_repositorys_check_is_suggested_and_tried(bot, github):
    url = github.host("acme/shop", make_repo(bot.folder / "shop", SHOP | MAKEFILE))
    url = url.replace("://", f"://x-access-token:{github.env['GITHUB_TOKEN']}@")
    result = await init(bot, *OFFLINE, "--repo", url)
    assert (result.status, commands(bot)) == (0, {"check": "make test"})
    assert "come from Makefile" in result.out and "✓ `check` took" in result.out


async def test_a_check_that_is_red_on_the_default_branch_is_kept_and_explained(bot):
    make_repo(bot.folder / "shop", SHOP | {"Makefile": "test:\n\tpython3 -m unittest\n"})
    result = await init(bot, *OFFLINE)
    assert (result.status, commands(bot)) == (0, {"check": "make test"})
    assert "AssertionError: 2 != 3" in result.out and "The commands are kept" in result.out


async def test_leaving_the_trial_keeps_the_settings(bot):
    make_repo(bot.folder / "shop", {"Makefile": "test:\n\t@echo waiting; sleep 1000\n"})
    async with at_a_terminal(bot, "init", *OFFLINE, "--no-mirrors") as person:
        await person.answers("installs its dependencies", "")
        await person.answers("runs its tests, or `none` [make test]", "")
        await person.answers("check: waiting", "\x03", end="")
        await person.sees("Next:")
        assert (await person.status(), commands(bot)) == (0, {"check": "make test"})


async def test_a_person_takes_one_suggestion_and_declines_the_other(bot):
    make_repo(bot.folder / "shop", GO)
    async with at_a_terminal(bot, "init", *OFFLINE, "--no-verify", "--no-mirrors") as person:
        await person.answers("[go mod download]", "")
        await person.answers("[go test ./...]", "none")
        assert await person.status() == 0
    assert commands(bot) == {"setup": "go mod download"}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ((), GO_COMMANDS),
        (("--check=",), {"setup": "go mod download"}),
        (("--check", "go vet"), GO_COMMANDS | {"check": "go vet"}),
        (("--setup", "./install"), {"setup": "./install"}),
    ],
)
async def test_options_win_and_a_check_is_suggested_only_with_its_setup(bot, flags, expected):
    make_repo(bot.folder / "shop", GO)
    result = await init(bot, *OFFLINE, "--no-verify", *flags)
    assert (result.status, commands(bot)) == (0, expected)
    assert "Trying" not in result.out


async def test_a_script_adds_nothing_to_a_repository_that_the_settings_have(bot):
    bot.configure(f'[repos.shop]\nurl = "{make_repo(bot.folder / "shop", GO)}"\n')
    result = await init(bot, *OFFLINE, "--no-verify")
    assert (result.status, commands(bot)) == (0, {})


async def test_a_broken_manifest_is_named_and_init_goes_on(bot):
    make_repo(bot.folder / "shop", {"package.json": "{"})
    result = await init(bot, *OFFLINE, "--no-verify")
    assert (result.status, commands(bot)) == (0, {})
    assert "package.json cannot be parsed" in result.out
