import pytest
from slack_sdk.web.async_client import AsyncWebClient

from tests.standins.slack import SlackStandin


@pytest.fixture
async def slack(monkeypatch):
    for name in "HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy":
        monkeypatch.delenv(name, raising=False)  # the SDK ignores NO_PROXY
    async with SlackStandin() as standin:
        yield standin


@pytest.fixture
def client(slack):
    return AsyncWebClient(slack.env["SLACK_BOT_TOKEN"], base_url=slack.api_url, retry_handlers=[])
