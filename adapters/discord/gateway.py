"""One gateway socket after another, resuming the session wherever Discord allows.

`Client.connect` will not do. It crashes if its first socket fails, waits up to 17 minutes between
tries, and does not tell when a resume has finished replaying.

Logs in and stays connected, or says why Discord would not have it.
"""

import asyncio
import logging
import random
from collections.abc import Callable
from typing import NoReturn

import aiohttp
import anyio
import anyio.lowlevel
import discord
import yarl
from anyio.abc import TaskStatus
from discord.gateway import DiscordWebSocket, ReconnectWebSocket

from adapters.discord.client import (
    ANSWERS,
    CONNECTION_ERRORS,
    WRONG_TOKEN,
    Client,
    cause,
    connect_to,
    network_advice,
)
from adapters.discord.settings import DiscordSettings
from bot.chat.platform import PlatformUnreachable
from bot.problem import Problem

log = logging.getLogger(__name__)

FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30
SESSION_GAP = 5.0
"""The least that Discord allows between two new sessions."""
_SESSIONS_AN_HOUR, _SLOW_SESSION_GAP = 20, 120
"""Discord resets the token of a bot that starts 1,000 sessions in a day."""
_GREETING_SECONDS, _ACK_SECONDS, _CLOSING_SECONDS = 30, 10, 1
_RESUME_TRIES = 10
_KEEP_SESSION, _NORMAL_CLOSE = 4000, 1000
DROPS = (ReconnectWebSocket, *CONNECTION_ERRORS)


class Gateway:
    def __init__(self, client: Client, on_session: Callable[[], None]) -> None:
        self._client = client
        self._on_session = on_session
        self._sessions: list[float] = []
        self._resumable: DiscordWebSocket | None = None
        self._failures = 0
        self._got_in = False

    async def run(self) -> NoReturn:
        """Raises `ConnectionClosed` if turned away, and one of `DROPS` if it never got in."""
        while True:
            try:
                await self._use(await self._open())
            except Exception as error:
                refused = (
                    isinstance(error, discord.ConnectionClosed) and error.code != _NORMAL_CLOSE
                )
                if refused or not self._got_in:
                    raise
                self._report(error)
            pause = min(FIRST_PAUSE * 2 ** min(self._failures, 10), _LONGEST_PAUSE)
            self._failures += 1
            if self._failures > _RESUME_TRIES:  # The session's own address may be gone for good.
                self._resumable = None
            await anyio.sleep(pause * random.uniform(0.5, 1))

    async def _open(self) -> DiscordWebSocket:
        if (old := self._resumable) and old.session_id:
            with anyio.fail_after(_GREETING_SECONDS):
                return await DiscordWebSocket.from_client(
                    self._client,
                    resume=True,
                    gateway=old.gateway,
                    session=old.session_id,
                    sequence=old.sequence,
                )
        await anyio.sleep_until(self._next_session())
        self._client.keep_channels()
        with anyio.fail_after(_GREETING_SECONDS):
            # Unless it is told that this is the first, discord.py waits 5 s more.
            socket = await DiscordWebSocket.from_client(self._client, initial=True)
        self._sessions.append(anyio.current_time())
        return socket

    def _next_session(self) -> float:
        if not self._sessions:
            return 0
        last = self._sessions[-1]
        self._sessions = [start for start in self._sessions if start > last - 3600]
        many = len(self._sessions) >= _SESSIONS_AN_HOUR
        return last + (_SLOW_SESSION_GAP if many else SESSION_GAP)

    async def _use(self, socket: DiscordWebSocket) -> None:
        self._client.ws = self._resumable = socket
        try:
            await self._read(socket)
        except Exception:
            # Nothing answers a close on a half-open socket.
            with anyio.move_on_after(_CLOSING_SECONDS):
                await socket.close(_KEEP_SESSION)
            raise

    async def _read(self, socket: DiscordWebSocket) -> NoReturn:
        is_new = socket.session_id is None
        # RESUMED comes after the last event of a replay, and heartbeat acks may come before it.
        admitted = socket.wait_for("READY" if is_new else "RESUMED", lambda _: True)
        patience = _patience(socket)
        with anyio.fail_after(_GREETING_SECONDS):
            while not admitted.done():
                with anyio.fail_after(patience):
                    await socket.poll_event()
        if self._failures > 1:
            log.info("Connected to Discord again.")
        self._failures, self._got_in = 0, True
        if is_new:
            self._on_session()
        while True:
            await anyio.lowlevel.checkpoint()  # An event's handler takes its hold on the pulse.
            self._client.pulse.beat()
            with anyio.fail_after(patience):
                await socket.poll_event()

    def _report(self, error: Exception) -> None:
        if not isinstance(error, (*DROPS, discord.ConnectionClosed)):
            log.error("Could not read an event from Discord. Reconnecting.", exc_info=error)
        elif self._failures == 1:  # Discord often asks for a reconnection, which is no outage.
            why = error if isinstance(error, discord.ConnectionClosed) else cause(error)
            log.warning("Lost the connection to Discord (%s). Trying until it is back.", why)


def _patience(socket: DiscordWebSocket) -> float:
    """Each heartbeat draws an ack, so a longer silence than this means that one was missed."""
    heart = socket._keep_alive
    if heart is None or heart.interval is None:
        raise ConnectionError("the gateway sent no greeting")
    return heart.interval + min(heart.interval, _ACK_SECONDS)


_LOGIN_SECONDS, _SERVERS_SECONDS, _CLOSING_SECONDS_CONNECTION = 60, 5, 2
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
        with anyio.move_on_after(_CLOSING_SECONDS_CONNECTION, shield=True):
            await client.close()


async def _log_in(client: Client, settings: DiscordSettings, token: str) -> None:
    try:
        with anyio.fail_after(_LOGIN_SECONDS):
            await client.login(token)
    except discord.LoginFailure:
        raise Problem(WRONG_TOKEN) from None
    except discord.RateLimited as error:
        raise PlatformUnreachable(f"Discord asks to wait {error.retry_after:.0f} s.") from None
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
    return (PlatformUnreachable if may_pass else Problem)(
        f"Cannot reach Discord at {url} ({cause(error)}). {network_advice(key, url)}"
    )
