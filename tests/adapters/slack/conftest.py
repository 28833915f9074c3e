from dataclasses import dataclass, field

import anyio
import pytest

from adapters.slack.settings import SlackSettings
from tests.standins.slack import SlackStandin


@pytest.fixture
async def slack(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    async with SlackStandin() as standin:
        yield standin


@pytest.fixture
def no_retry_pauses(monkeypatch):
    """No pause between the tries at one call."""
    monkeypatch.setattr("adapters.slack.api._RETRY_PAUSES", (0, 0, 0))


@pytest.fixture
def make_platform(slack):
    from adapters.slack.platform import SlackPlatform  # the dialect's tests need no SDK

    def make(*, bot_token=None, app_token=None, api_url=None):
        return SlackPlatform(
            SlackSettings(api_url=api_url or slack.api_url),
            slack.env["SLACK_BOT_TOKEN"] if bot_token is None else bot_token,
            slack.env["SLACK_APP_TOKEN"] if app_token is None else app_token,
        )

    return make


@pytest.fixture
def platform(make_platform):
    return make_platform()


@dataclass
class Inbox:
    slack: SlackStandin
    events: list = field(default_factory=list)
    connections: int = 0

    def connected(self):
        self.connections += 1

    async def receive(self, event):
        self.events.append(event)

    async def wait_for(self, count=1):
        """Wait for this many events, then remove and return all that have come."""
        await self.slack.until(lambda: len(self.events) >= count, timeout=10)
        taken, self.events = self.events, []
        return taken


@pytest.fixture
async def inbox(slack, platform):
    """The platform is listening, and this is what it has received."""
    inbox = Inbox(slack)
    async with anyio.create_task_group() as tasks:
        await tasks.start(platform.listen, inbox.receive, inbox.connected)
        yield inbox
        tasks.cancel_scope.cancel()
