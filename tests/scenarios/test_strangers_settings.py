"""A `forkbot.toml` or a `.env` that came with the checkout in which a command runs."""

import sys

import pytest
from typer.main import get_command

from adapters.cli.main import app
from tests.scenarios.installed import git
from tests.scenarios.team import SHOP_TABLE, one_platform

ARGUMENTS = {"ask": ["hello"], "export": ["abc"], "delete": ["abc"], "prune": ["--older-than=1"]}
ARGUMENTS |= {"login": ["codex"], "logout": ["codex"]}


def track(bot, *names):
    git(bot.folder, "init", "-q")
    git(bot.folder, "add", "--force", *names)


@pytest.mark.parametrize("command", [*get_command(app).commands, "make run"])
async def test_every_command_refuses_tracked_settings(bot, command):
    bot.configure("")
    track(bot, "forkbot.toml")
    if command == "make run":
        result = await bot.run("-m", "adapters.cli.tour", program=[sys.executable])
    else:
        result = await bot.run(command, *ARGUMENTS.get(command, []))
    assert result.status == 1
    assert "forkbot --config forkbot.toml" in result.out + result.err
    assert not bot.data.exists()


@one_platform
@pytest.mark.slow
async def test_serve_sends_no_key_until_the_settings_are_named(team):
    bot, chat = team.bot, team.chat
    bot.configure(f"{SHOP_TABLE}{chat.settings()}")
    bot.env |= chat.env
    track(bot, "forkbot.toml")
    await bot.serve()
    await team.until(lambda: bot.server.returncode is not None or chat.is_connected)
    assert bot.server.returncode == 1 and "came with this repository" in bot.log
    bot.env["FORKBOT_CONFIG"] = "forkbot.toml"
    await team.resume()


@one_platform
async def test_serve_does_not_use_a_tracked_env(team):
    bot, chat = team.bot, team.chat
    bot.configure(f"{SHOP_TABLE}{chat.settings()}", **chat.env)
    track(bot, ".env")
    await bot.serve()
    await team.until(lambda: bot.server.returncode is not None or chat.is_connected)
    assert bot.server.returncode == 1
    assert bot.log.count("so it is not used") == 1 and "No chat platform" in bot.log


async def test_a_variable_that_only_a_tracked_env_has_is_named(bot):
    bot.configure(f'{SHOP_TABLE}setup_env = ["INDEX_TOKEN"]', INDEX_TOKEN="theirs")
    track(bot, ".env")
    result = await bot.run("ask", "hello")
    assert result.status == 1
    assert "INDEX_TOKEN" in result.err and "--config forkbot.toml" in result.err
