"""What people see while a repository is first fetched."""

import asyncio
import json

import pytest

from tests.bot.workspace.fixtures import Repository
from tests.bot.workspace.stalling import HALF_WAY, Stall
from tests.scenarios.team import one_platform
from tests.standins.model import Say

CLONING = f"Cloning the repository: {HALF_WAY}"
BIG_TABLE = '[repos.big]\nurl = "big"\n'


@pytest.fixture
def stall(bot, tmp_path):
    bot.env["GIT_CONFIG_GLOBAL"] = str(tmp_path / "gitconfig")
    return Stall(Repository.create(bot.folder / "big"), tmp_path / "gitconfig")


@one_platform
async def test_the_post_shows_how_far_the_clone_is_until_it_is_done(team, stall):
    await team.start(repos=BIG_TABLE)
    thread = await team.ask("hello")
    await team.post(thread, CLONING)
    stall.go_on()
    assert "Cloning" not in (await team.answer(thread, 1)).text


@pytest.mark.slow
async def test_ask_shows_it_on_standard_error_alone(bot, model, stall):
    bot.configure(
        f'model = "test/test-model"\n{model.settings("anthropic")}{BIG_TABLE}', **model.env
    )
    model.script(Say("Hello."))
    process = await bot.spawn("ask", "--output", "json", "hello")
    try:
        await asyncio.wait_for(process.stderr.readuntil(f"{CLONING}\n".encode()), 60)
    finally:
        stall.go_on()
        out, _ = await asyncio.wait_for(process.communicate(), 60)
    assert json.loads(out.splitlines()[-1]) == {"type": "agent_end", "outcome": "finished"}
    assert b"Cloning" not in out
