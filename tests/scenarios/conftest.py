from datetime import UTC, datetime

import anyio
import pytest

from tests.bot.workspace.prepared import barrier
from tests.cluster.cluster import IMAGE, LOCAL_CLUSTER, Cluster
from tests.disks import Disk
from tests.scenarios.installed import Installed
from tests.scenarios.team import Team
from tests.standins.discord import DiscordStandin
from tests.standins.forges import FORGES
from tests.standins.github import GitHubStandin
from tests.standins.mcp import Tracker
from tests.standins.model import ModelStandin
from tests.standins.slack import SlackStandin

__all__ = ["barrier"]

_SERVICES = {"slack": SlackStandin, "discord": DiscordStandin}


@pytest.fixture
async def within_one_day():
    """Wait for midnight if it is near, since the daily limits start afresh then."""
    seconds_left = -datetime.now(UTC).timestamp() % 86_400
    await anyio.sleep(seconds_left if seconds_left < 120 else 0)


@pytest.fixture
def cluster(request):
    """The test's own namespace. Under `make test-cluster`, the bot starts its pods there."""
    if not IMAGE:
        pytest.skip("It needs a cluster. Run `make test-cluster`.")
    with Cluster(alone="power" in request.fixturenames) as cluster:
        yield cluster


@pytest.fixture
def power(cluster):
    """Lets a test call `cluster.cut_power`. Other tests wait, since they use the same nodes."""
    if not LOCAL_CLUSTER:
        pytest.skip("Only the local cluster's nodes can lose their power.")


@pytest.fixture
def bot(request, tmp_path):
    bot = Installed(tmp_path)
    if IMAGE:
        bot.cluster = request.getfixturevalue("cluster")
    return bot


@pytest.fixture
def disk(bot):
    """The data folder's own disk. Ask for it before `team`, so that it outlasts the bot."""
    with Disk(bot.data) as disk:
        yield disk


@pytest.fixture
async def model():
    async with ModelStandin() as model:
        yield model


@pytest.fixture
async def github(tmp_path):
    """Ask for it before `team`, so that it outlasts the bot."""
    async with GitHubStandin(tmp_path / "github") as github:
        yield github


@pytest.fixture(params=FORGES)
async def forge(request, tmp_path):
    """Each forge in turn. Ask for it before `team`, so that it outlasts the bot."""
    async with FORGES[request.param](tmp_path / "forge") as forge:
        yield forge


@pytest.fixture
async def tracker():
    """A real MCP server that knows the error `E1`."""
    async with Tracker({"E1": "KeyError in cart.py"}).running() as tracker:
        yield tracker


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
