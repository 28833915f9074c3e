"""Checks Discord's token, intent and permissions, for `forkbot doctor` and `forkbot init`.

It only reads, and never joins the gateway.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp
import anyio
import discord

from adapters.discord.client import WRONG_TOKEN, connect_to, describe_error, network_advice
from adapters.discord.incoming import app_ids, is_from_an_app
from adapters.discord.lookups import fetch_message
from adapters.discord.markup import visible_text
from adapters.discord.settings import DiscordSettings
from adapters.findings import ChannelSample, Finding, SampledPost
from bot.chat.platform import PlatformUnreachable
from bot.problem import Problem

PORTAL = "https://discord.com/developers/applications"

_TIMEOUT_SECONDS = 30
_MAX_SERVERS, _MAX_CHANNELS = 10, 5
_SAMPLED_POSTS, _SAMPLED_FORUM_POSTS = 100, 10
_NOT_IN_FORUMS = discord.Permissions(create_public_threads=True, create_private_threads=True)

# All that the bot needs, and all that its invite link asks for.
PERMISSIONS = discord.Permissions(
    view_channel=True,
    send_messages=True,
    send_messages_in_threads=True,
    create_public_threads=True,
    create_private_threads=True,
    read_message_history=True,
    add_reactions=True,
    attach_files=True,
)


@dataclass(frozen=True)
class Application:
    """The Discord application that a token belongs to, and what its check found."""

    owner_id: str
    owner_name: str
    invite_link: str
    findings: list[Finding]


async def check_application(settings: DiscordSettings, token: str) -> Application:
    """Log in, and check the application's settings in the developer portal."""
    async with _logged_in(settings, token) as client:
        application = client.application
        assert application
        # A team's application has a made-up user as its owner.
        owner = (application.team and application.team.owner) or application.owner
        findings = [
            Finding("ok", f"The bot is {client.user}."),
            *_check_portal_settings(application),
        ]
        return Application(str(owner.id), owner.name, _invite_link(application.id), findings)


async def check_servers(settings: DiscordSettings, token: str) -> list[Finding]:
    """Check the bot's permissions in its servers, and that the allowed roles exist."""
    findings, roles = [], set[str]()
    async with _logged_in(settings, token) as client:
        assert client.user and client.application
        link = _invite_link(client.application.id)
        servers = [server async for server in client.fetch_guilds(limit=_MAX_SERVERS)]
        if not servers:
            return [Finding("failure", f"The bot is in no server. Invite it:\n{link}")]
        for listed in servers:
            server = await client.fetch_guild(listed.id)  # with its roles
            findings += await _check_permissions(await server.fetch_member(client.user.id), link)
            roles |= {str(role.id) for role in server.roles}
    if (unknown := set(settings.allow_roles) - roles) and len(servers) < _MAX_SERVERS:
        text = f"No server of the bot's has the role {', '.join(sorted(unknown))}."
        findings.append(Finding("warning", f"{text} Check `allow_roles` under [discord]."))
    return findings


async def sample_channel(settings: DiscordSettings, token: str, channel: str) -> ChannelSample:
    """Return what other apps have lately posted in a channel. Raises if the bot cannot read it."""
    async with _logged_in(settings, token) as client:
        assert client.user and client.application
        try:
            messages = await _latest_top_level(await client.fetch_channel(int(channel)))
        except (discord.NotFound, discord.Forbidden):
            raise Problem("There is no such channel, or the bot may not read it.") from None
        posts = [
            SampledPost(each.author.display_name, app_ids(each), visible_text(each))
            for each in messages
            if is_from_an_app(each) and each.author.id != client.user.id
        ]
        return ChannelSample(frozenset({str(client.user.id), str(client.application.id)}), posts)


async def _latest_top_level(channel: object) -> list[discord.Message]:
    """Return a text channel's latest messages, or the first ones of a forum's latest posts."""
    if isinstance(channel, discord.TextChannel):
        return [each async for each in channel.history(limit=_SAMPLED_POSTS)]
    if not isinstance(channel, discord.ForumChannel):
        raise Problem("Only a text channel or a forum can be watched, and not a thread.")
    threads = [t for t in await channel.guild.active_threads() if t.parent_id == channel.id]
    latest = sorted(threads, key=lambda thread: thread.id)[-_SAMPLED_FORUM_POSTS:]
    return [first for thread in latest if (first := await fetch_message(thread, thread.id))]


def _check_portal_settings(application: discord.AppInfo) -> Iterator[Finding]:
    page, flags = f"{PORTAL}/{application.id}", application.flags
    if flags.gateway_message_content or flags.gateway_message_content_limited:
        yield Finding("ok", "Message Content Intent is on.")
    else:
        yield Finding("failure", f"Message Content Intent is off. Turn it on at {page}/bot")
    if application.bot_require_code_grant:
        text = "No invite link works while Requires OAuth2 Code Grant is on."
        yield Finding("warning", f"{text} Turn it off at {page}/bot")
    if application.interactions_endpoint_url:
        text = "Commands and clicks go to an Interactions Endpoint URL, not to forkbot."
        yield Finding("failure", f"{text} Clear it at {page}/information")


async def _check_permissions(me: discord.Member, link: str) -> list[Finding]:
    """Report in which channels of a server the bot can work, and what it lacks in the others.

    A channel that is hidden from the bot is taken to be none of its business.
    """
    server, missing = me.guild, {}
    for channel in await server.fetch_channels():
        held = channel.permissions_for(me)
        if isinstance(channel, discord.ForumChannel):
            held |= _NOT_IN_FORUMS
        if isinstance(channel, discord.TextChannel | discord.ForumChannel) and held.view_channel:
            missing[channel] = _missing_from(held)
    usable = sum(not names for names in missing.values())
    if not usable and (names := _missing_from(me.guild_permissions)):
        text = f"In {server.name}, the bot's role lacks: {names}. Invite it again:\n{link}"
        return [Finding("failure", text)]

    if not missing:
        remedy = "Give its role View Channel under Permissions in a channel's settings."
        return [Finding("failure", f"In {server.name}, the bot sees no channel. {remedy}")]

    shortfalls = [f"#{channel} lacks {names}" for channel, names in missing.items() if names]
    if more := shortfalls[_MAX_CHANNELS:]:
        shortfalls[_MAX_CHANNELS:] = [f"and {len(more)} more"]
    remedy = "\n".join(["Mend that under Permissions in a channel's settings.", *shortfalls])
    if not usable:
        return [Finding("failure", f"In {server.name}, the bot can work in no channel. {remedy}")]
    text = f"In {server.name}, it can work in {usable} of the {len(missing)} channels that it sees."
    return [Finding("warning", f"{text} {remedy}") if shortfalls else Finding("ok", text)]


def _missing_from(held: discord.Permissions) -> str:
    """Return the needed permissions that are not held, as Discord's settings spell them."""
    names = (name for name, is_missing in PERMISSIONS & ~held if is_missing)
    spelled = (name.replace("read_messages", "view_channel").replace("_", " ") for name in names)
    return ", ".join(name.title().replace(" In ", " in ") for name in spelled)


@asynccontextmanager
async def _logged_in(settings: DiscordSettings, token: str) -> AsyncIterator[discord.Client]:
    if not (token.isascii() and token.isprintable()):
        raise Problem(WRONG_TOKEN)
    discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False
    try:
        async with discord.Client(intents=discord.Intents(guilds=True)) as client:
            connect_to(client, settings.api_url)
            with anyio.fail_after(_TIMEOUT_SECONDS):
                await client.login(token)
                yield client
    except discord.LoginFailure:
        raise Problem(WRONG_TOKEN) from None
    except (discord.HTTPException, aiohttp.ClientError, OSError) as error:
        raise PlatformUnreachable(
            f"Cannot reach Discord at {settings.api_url} ({describe_error(error)}). "
            + network_advice("api_url", settings.api_url)
        ) from None


def _invite_link(application: int) -> str:
    scopes = ("bot", "applications.commands")
    return discord.utils.oauth_url(application, permissions=PERMISSIONS, scopes=scopes)
