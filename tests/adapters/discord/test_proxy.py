"""Which of the calls to Discord go through the proxy that the environment names."""

import anyio
import pytest
from discord.http import Route

from adapters.discord.client import proxy_for
from adapters.discord.doctor import check_application
from adapters.discord.settings import DiscordSettings
from bot.chat.events import Place
from bot.chat.platform import PlatformUnavailable, PlatformUnreachable
from bot.problem import Problem
from bot.render.page import Page
from tests.standins.discord.proxy import PASSWORD, ForwardProxy

PROXY = "http://proxy.example.com:3128"
REST, GATEWAY = "https://discord.com/api/v10", "wss://gateway-us-east1-b.discord.gg/?v=10"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, [None, None]),
        ({"HTTPS_PROXY": PROXY}, [PROXY, PROXY]),
        ({"https_proxy": "proxy.example.com:3128"}, [PROXY, PROXY]),
        ({"HTTPS_PROXY": PROXY, "NO_PROXY": "localhost, .discord.gg"}, [PROXY, None]),
        ({"HTTPS_PROXY": PROXY, "no_proxy": "discord.com"}, [None, PROXY]),
        ({"HTTPS_PROXY": PROXY, "NO_PROXY": "*"}, [None, None]),
    ],
)
def test_the_proxy_is_chosen_for_each_host(monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert [proxy_for(REST), proxy_for(GATEWAY)] == expected


async def test_the_gateway_is_proxied_though_the_api_is_exempt(discord, running, monkeypatch):
    async with ForwardProxy(discord.address) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        monkeypatch.setenv("NO_PROXY", "localhost")
        discord.api_url = discord.api_url.replace("127.0.0.1", "localhost")
        async with running():
            assert proxy.paths == ["/gateway"]


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_proxy_that_refuses_is_named_without_its_password(discord, monkeypatch, scheme):
    settings = DiscordSettings(api_url=discord.api_url.replace("http", scheme))
    async with ForwardProxy(discord.address) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("s3cret", "wrong"))
        with pytest.raises(PlatformUnreachable, match=r"status 407.*HTTPS_PROXY") as raised:
            await check_application(settings, discord.env["DISCORD_TOKEN"])
    assert "wrong" not in str(raised.value)


async def test_a_tunnel_that_fails_does_not_show_the_proxys_password(discord, running, monkeypatch):
    async with ForwardProxy(discord.address) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        async with running() as platform:
            # The stand-in speaks no TLS, which fails as an inspecting proxy's certificate does.
            monkeypatch.setattr(Route, "BASE", discord.api_url.replace("http", "https"))
            with pytest.raises(PlatformUnavailable, match="Cannot connect") as raised:
                await platform.post(Place(discord.channel), Page("hello"), "key")
    assert PASSWORD not in str(raised.value)


async def test_a_malformed_proxy_is_named_without_its_password(discord, new_platform, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://bot:{PASSWORD}@127.0.0.1:port")
    settings = DiscordSettings(api_url=discord.api_url)
    with pytest.raises(Problem, match=r"not valid.*HTTPS_PROXY") as checked:
        await check_application(settings, discord.env["DISCORD_TOKEN"])
    with pytest.raises(Problem, match=r"not valid.*HTTPS_PROXY") as served:
        await new_platform().listen(None, task_status=anyio.TASK_STATUS_IGNORED)
    assert PASSWORD not in f"{checked.value} {served.value}"
