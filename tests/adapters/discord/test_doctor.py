"""What `doctor` finds out about the application and its servers."""

import pytest

from adapters.discord.doctor import check_application, check_servers
from adapters.discord.settings import DiscordSettings
from bot.chat.platform import PlatformUnreachable
from bot.problem import Problem
from tests.standins.discord import DiscordStandin
from tests.standins.discord.api import TOKEN


@pytest.fixture
async def service():
    async with DiscordStandin() as service:
        yield service


async def found(service, **table):
    findings = await check_servers(DiscordSettings(api_url=service.api_url, **table), TOKEN)
    return [(finding.level, finding.text) for finding in findings]


async def test_a_bot_in_no_server_gets_its_invite_link(service):
    service.guild.has_bot = False
    [(level, text)] = await found(service)
    assert level == "failure" and "oauth2/authorize" in text


async def test_what_the_role_lacks_is_named_as_discord_names_it(service):
    service.guild.not_granted = {"view_channel", "send_messages_in_threads"}
    [(level, text)] = await found(service)
    assert level == "failure" and "lacks: View Channel, Send Messages in Threads. Invite" in text


async def test_no_usable_channel_is_a_failure(service):
    service.guild.channels.clear()
    service.add_channel(deny=["add_reactions"])
    [(level, text)] = await found(service)
    assert level == "failure" and text.endswith("#channel-1 lacks Add Reactions")


async def test_a_server_whose_channels_are_all_hidden_says_so(service):
    service.guild.channels.clear()
    service.add_channel(deny=["view_channel"])
    [(level, text)] = await found(service)
    assert level == "failure" and "sees no channel" in text and "View Channel" in text


async def test_a_listed_role_that_no_server_has_is_pointed_out(service):
    [ok, (level, text)] = await found(service, allow_roles=[service.role, service.guild_id, "77"])
    assert (ok[0], level) == ("ok", "warning") and "the role 77." in text


async def test_an_interactions_url_would_take_the_clicks(service):
    service.interactions_url = "https://example.com/hook"
    application = await check_application(DiscordSettings(api_url=service.api_url), TOKEN)
    assert [finding.level for finding in application.findings] == ["ok", "ok", "failure"]


async def test_a_wrong_token_is_not_taken_for_an_outage(service):
    with pytest.raises(Problem, match="does not accept") as raised:
        await check_application(DiscordSettings(api_url=service.api_url), "wrong")
    assert not isinstance(raised.value, PlatformUnreachable)
