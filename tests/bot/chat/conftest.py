import anyio
import pytest

from adapters.cli.settings import load
from adapters.cli.wiring import open_branches
from adapters.slack.platform import SlackPlatform
from adapters.slack.settings import SlackSettings
from bot.chat.access import Access
from bot.chat.events import Person, Place
from bot.chat.job_records import Requester
from bot.chat.server import ChatServer
from bot.forge.forges import Forges
from bot.forge.github.settings import GitHubSettings
from tests.scenarios.installed import make_repo
from tests.standins.slack import SlackStandin

SETTINGS = 'data_dir = "data"\nmodel = "fake/offline"\n[repos.shop]\nurl = "shop"\n'


@pytest.fixture
async def slack(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    async with SlackStandin() as standin:
        yield standin


@pytest.fixture
async def branches(tmp_path):
    make_repo(tmp_path / "shop")
    (tmp_path / "forkbot.toml").write_text(SETTINGS)
    (tmp_path / ".env").write_text("GITHUB_TOKEN=ghp_0123456789abcdef")
    async with open_branches(load(tmp_path / "forkbot.toml")) as branches:
        yield branches


@pytest.fixture
async def server(slack, branches):
    """The chat layer, in this process and connected to the Slack stand-in."""
    tokens = slack.env["SLACK_BOT_TOKEN"], slack.env["SLACK_APP_TOKEN"]
    platform = SlackPlatform(SlackSettings(api_url=slack.api_url), *tokens)
    github = Forges([GitHubSettings()], {}, None)
    async with anyio.create_task_group() as tasks:
        server = ChatServer(platform, Access(), branches, github, tasks)
        tasks.start_soon(server.sender.scheduler.run)
        tasks.start_soon(server.listen)
        await slack.connected()
        await server.intake.ready.wait()
        yield server
        tasks.cancel_scope.cancel()


@pytest.fixture
def schedule(slack):
    """A requester that has sent no message."""
    return Requester(place=Place(slack.channel), person=Person(slack.alice, "nightly"))


@pytest.fixture
def branch(branches):
    return branches.create()
