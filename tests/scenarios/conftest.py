import os
from zlib import crc32

import pytest

from tests.scenarios.installed import Installed
from tests.scenarios.team import Team
from tests.standins.discord import DiscordStandin
from tests.standins.github import GitHubStandin
from tests.standins.model import ModelStandin
from tests.standins.slack import SlackStandin

_SERVICES = {"slack": SlackStandin, "discord": DiscordStandin}


def pytest_collection_modifyitems(config, items):
    """Unless FORKBOT_BOTH is set, a scenario for either platform gets one of them, by its name."""
    pairs = {}
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        if "team" in params and not item.get_closest_marker("on_both"):
            name = item.nodeid.replace(params["team"], "")
            pairs.setdefault(name, []).append(item)
    if not os.environ.get("FORKBOT_BOTH"):
        spared = [pair[crc32(name.encode()) % 2] for name, pair in pairs.items() if len(pair) == 2]
        config.hook.pytest_deselected(items=spared)
        items[:] = [item for item in items if item not in spared]


@pytest.fixture
def bot(tmp_path):
    return Installed(tmp_path)


@pytest.fixture
async def model():
    async with ModelStandin() as model:
        yield model


@pytest.fixture
async def github(tmp_path):
    """Ask for it before `team`, so that it outlasts the bot."""
    async with GitHubStandin(tmp_path / "github") as github:
        yield github


@pytest.fixture(params=_SERVICES)
async def team(request, bot, model):
    """However a scenario goes, it ends with no traceback, no preview and no post left working."""
    async with _SERVICES[request.param]() as chat:
        team = Team(bot, chat, model)
        try:
            yield team
        finally:
            await bot.shut_down()
        assert "Traceback" not in bot.log, bot.log
        assert team.still_working() == []
        assert chat.unfurls == []
        assert "everyone" not in chat.pings
