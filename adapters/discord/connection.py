"""Logs in and stays connected, or says why Discord would not have it."""

import asyncio
from collections.abc import Callable

import aiohttp
import anyio
import discord
import yarl
from anyio.abc import TaskStatus

from adapters.discord.client import Client
from adapters.discord.failures import ANSWERS, CONNECTION_ERRORS, WRONG_TOKEN, cause
from adapters.discord.gateway import DROPS, Gateway
from adapters.discord.proxy import connect_to, network_advice
from adapters.discord.settings import DiscordSettings
from bot.chat.platform import Unreachable
from bot.problem import Problem

_LOGIN_SECONDS, _SERVERS_SECONDS, _CLOSING_SECONDS = 60, 5, 2
_TURNED_AWAY = {
    4004: WRONG_TOKEN,
    4014: "Discord does not let this bot read messages. "
    "At https://discord.com/developers/applications, "
    "open the application's Bot page and turn on Message Content Intent.",
}


async def stay_connected(
    client: Client,
    settings: DiscordSettings,
    token: str,
    connected: Callable[[], None],
    task_status: TaskStatus[str],
) -> None:
    connect_to(client, settings.api_url)
    # discord.py has no setting for this, so it holds for the whole process.
    discord.gateway.DiscordWebSocket.DEFAULT_GATEWAY = yarl.URL(settings.gateway_url)
    began = asyncio.Event()

    def on_session() -> None:
        client.pulse.unsettle()
        began.set()

    async def greet_session() -> None:
        await began.wait()
        await _until_servers_are_known(client)
        began.clear()
        client.release_channels()
        connected()
        client.pulse.settle()

    async def greet_sessions() -> None:
        await greet_session()
        task_status.started(client.user.name if client.user else "forkbot")
        while True:
            await greet_session()

    client.pulse.unsettle()
    try:
        await _log_in(client, settings, token)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(greet_sessions)
            problem = await _until_turned_away(Gateway(client, on_session), settings)
            tasks.cancel_scope.cancel()
        raise problem  # Out here, so that the caller gets it without an exception group.
    finally:
        with anyio.move_on_after(_CLOSING_SECONDS, shield=True):
            await client.close()


async def _log_in(client: Client, settings: DiscordSettings, token: str) -> None:
    try:
        with anyio.fail_after(_LOGIN_SECONDS):
            await client.login(token)
    except discord.LoginFailure:
        raise Problem(WRONG_TOKEN) from None
    except discord.RateLimited as error:
        raise Unreachable(f"Discord asks to wait {error.retry_after:.0f} s.") from None
    except (discord.HTTPException, *CONNECTION_ERRORS) as error:
        raise _unreachable("api_url", settings.api_url, error) from None


async def _until_servers_are_known(client: Client) -> None:
    """`on_ready` would wait two seconds more, in case of servers that were never announced."""
    with anyio.move_on_after(_SERVERS_SECONDS):
        while any(guild.unavailable for guild in client.guilds):
            await anyio.sleep(0.01)


async def _until_turned_away(gateway: Gateway, settings: DiscordSettings) -> Problem:
    try:
        await gateway.run()
    except discord.ConnectionClosed as error:
        unknown = f"Discord closed the connection with code {error.code}. Start again."
        return Problem(_TURNED_AWAY.get(error.code, unknown))
    except DROPS as error:
        return _unreachable("gateway_url", settings.gateway_url, error)


def _unreachable(key: str, url: str, error: Exception) -> Problem:
    if isinstance(error, ANSWERS):
        may_pass = error.status == 429 or error.status >= 500
    else:
        may_pass = not isinstance(error, aiohttp.InvalidURL | aiohttp.NonHttpUrlClientError)
    return (Unreachable if may_pass else Problem)(
        f"Cannot reach Discord at {url} ({cause(error)}). {network_advice(key, url)}"
    )
