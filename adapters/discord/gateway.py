"""Logs in to Discord and keeps its gateway connected, resuming the session wherever possible.

discord.py's `Client.connect` will not do. It crashes if its first socket fails, waits up to 17
minutes between tries, and does not tell when a resume has finished replaying.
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
    CONNECTION_ERRORS,
    STATUS_ERRORS,
    WRONG_TOKEN,
    DiscordClient,
    connect_to,
    describe_error,
    network_advice,
)
from adapters.discord.settings import DiscordSettings
from bot.chat.platform import PlatformUnreachable
from bot.problem import Problem

log = logging.getLogger(__name__)

FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30
SESSION_GAP = 5.0
"""The fewest seconds that Discord allows between two new sessions."""
_SESSIONS_AN_HOUR, _SLOW_SESSION_GAP = 20, 120
"""Discord resets the token of a bot that starts 1,000 sessions in a day."""
_GREETING_SECONDS, _ACK_SECONDS, _SOCKET_CLOSE_SECONDS = 30, 10, 1
_RESUME_TRIES = 10
_KEEP_SESSION, _NORMAL_CLOSE = 4000, 1000  # WebSocket close codes
_DISCONNECTS = (ReconnectWebSocket, *CONNECTION_ERRORS)

_LOGIN_SECONDS, _SERVERS_SECONDS, _CLIENT_CLOSE_SECONDS = 60, 5, 2
_CLOSE_REMEDIES = {
    4004: WRONG_TOKEN,
    4014: "Discord does not let this bot read messages. "
    "At https://discord.com/developers/applications, "
    "open the application's Bot page and turn on Message Content Intent.",
}


async def stay_connected(
    client: DiscordClient,
    settings: DiscordSettings,
    token: str,
    connected: Callable[[], None],
    task_status: TaskStatus[str],
) -> None:
    """Log in and stay connected until cancelled. Raises a `Problem` if Discord rejects the bot.

    `connected` is called for each new session, once its servers are known. A resumed session misses
    nothing, so it is not announced.
    """
    connect_to(client, settings.api_url)
    # discord.py has no setting for this, so it holds for the whole process.
    discord.gateway.DiscordWebSocket.DEFAULT_GATEWAY = yarl.URL(settings.gateway_url)
    began = asyncio.Event()

    def on_session() -> None:
        client.liveness.begin_session()
        began.set()

    async def announce_session() -> None:
        await began.wait()
        await _until_servers_are_known(client)
        began.clear()
        client.release_channels()
        connected()
        client.liveness.mark_ready()

    async def announce_sessions() -> None:
        await announce_session()
        task_status.started(client.user.name if client.user else "forkbot")
        while True:
            await announce_session()

    client.liveness.begin_session()
    try:
        await _log_in(client, settings, token)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(announce_sessions)
            problem = await _run_until_rejected(Gateway(client, on_session), settings)
            tasks.cancel_scope.cancel()
        raise problem  # Out here, so that the caller gets it without an exception group.
    finally:
        with anyio.move_on_after(_CLIENT_CLOSE_SECONDS, shield=True):
            await client.close()


class Gateway:
    """Reads one gateway socket after another. `on_session` is called for each new session."""

    def __init__(self, client: DiscordClient, on_session: Callable[[], None]) -> None:
        self._client = client
        self._on_session = on_session
        self._session_starts: list[float] = []
        self._resumable: DiscordWebSocket | None = None
        self._failures = 0
        self._has_connected = False

    async def run(self) -> NoReturn:
        """Read events, and reconnect after each failure.

        Raises `ConnectionClosed` if Discord rejects the bot, and one of `_DISCONNECTS` if the first
        connection fails.
        """
        while True:
            try:
                await self._use(await self._open())
            except Exception as error:
                refused = (
                    isinstance(error, discord.ConnectionClosed) and error.code != _NORMAL_CLOSE
                )
                if refused or not self._has_connected:
                    raise
                self._report(error)
            pause = min(FIRST_PAUSE * 2 ** min(self._failures, 10), _LONGEST_PAUSE)
            self._failures += 1
            if self._failures > _RESUME_TRIES:  # The session's own address may be gone for good.
                self._resumable = None
            await anyio.sleep(pause * random.uniform(0.5, 1))

    async def _open(self) -> DiscordWebSocket:
        """Open a socket that resumes the last session, or else starts a new one."""
        if (old := self._resumable) and old.session_id:
            with anyio.fail_after(_GREETING_SECONDS):
                return await DiscordWebSocket.from_client(
                    self._client,
                    resume=True,
                    gateway=old.gateway,
                    session=old.session_id,
                    sequence=old.sequence,
                )
        await anyio.sleep_until(self._next_session_time())
        self._client.keep_channels()
        with anyio.fail_after(_GREETING_SECONDS):
            # Unless it is told that this is the first, discord.py waits 5 s more.
            socket = await DiscordWebSocket.from_client(self._client, initial=True)
        self._session_starts.append(anyio.current_time())
        return socket

    def _next_session_time(self) -> float:
        """Return the earliest time at which another session may start."""
        if not self._session_starts:
            return 0
        last = self._session_starts[-1]
        self._session_starts = [start for start in self._session_starts if start > last - 3600]
        many = len(self._session_starts) >= _SESSIONS_AN_HOUR
        return last + (_SLOW_SESSION_GAP if many else SESSION_GAP)

    async def _use(self, socket: DiscordWebSocket) -> None:
        """Read a socket until it fails, then close it in a way that keeps the session resumable."""
        self._client.ws = self._resumable = socket
        try:
            await self._read(socket)
        except Exception:
            # Nothing answers a close on a half-open socket.
            with anyio.move_on_after(_SOCKET_CLOSE_SECONDS):
                await socket.close(_KEEP_SESSION)
            raise

    async def _read(self, socket: DiscordWebSocket) -> NoReturn:
        is_new = socket.session_id is None
        # RESUMED comes after the last event of a replay, and heartbeat acks may come before it.
        admitted = socket.wait_for("READY" if is_new else "RESUMED", lambda _: True)
        silence_limit = _silence_limit(socket)
        with anyio.fail_after(_GREETING_SECONDS):
            while not admitted.done():
                with anyio.fail_after(silence_limit):
                    await socket.poll_event()
        if self._failures > 1:
            log.info("Connected to Discord again.")
        self._failures, self._has_connected = 0, True
        if is_new:
            self._on_session()
        while True:
            # Let the last event's handler start, so that it holds `last_alive_at` back first.
            await anyio.lowlevel.checkpoint()
            self._client.liveness.mark_alive()
            with anyio.fail_after(silence_limit):
                await socket.poll_event()

    def _report(self, error: Exception) -> None:
        if not isinstance(error, (*_DISCONNECTS, discord.ConnectionClosed)):
            log.error("Could not read an event from Discord. Reconnecting.", exc_info=error)
        elif self._failures == 1:  # Discord often asks for a reconnection, which is no outage.
            why = error if isinstance(error, discord.ConnectionClosed) else describe_error(error)
            log.warning("Lost the connection to Discord (%s). Trying until it is back.", why)


def _silence_limit(socket: DiscordWebSocket) -> float:
    """Return the seconds of silence after which a socket counts as dead.

    Each heartbeat draws an ack, so a longer silence means that one was missed.
    """
    heartbeat = socket._keep_alive
    if heartbeat is None or heartbeat.interval is None:
        raise ConnectionError("the gateway sent no greeting")
    return heartbeat.interval + min(heartbeat.interval, _ACK_SECONDS)


async def _log_in(client: DiscordClient, settings: DiscordSettings, token: str) -> None:
    try:
        with anyio.fail_after(_LOGIN_SECONDS):
            await client.login(token)
    except discord.LoginFailure:
        raise Problem(WRONG_TOKEN) from None
    except discord.RateLimited as error:
        raise PlatformUnreachable(f"Discord asks to wait {error.retry_after:.0f} s.") from None
    except (discord.HTTPException, *CONNECTION_ERRORS) as error:
        raise _unreachable("api_url", settings.api_url, error) from None


async def _until_servers_are_known(client: DiscordClient) -> None:
    """Wait until Discord has announced each server that READY listed.

    `on_ready` would wait two seconds more, in case of servers that were never announced.
    """
    with anyio.move_on_after(_SERVERS_SECONDS):
        while any(guild.unavailable for guild in client.guilds):
            await anyio.sleep(0.01)


async def _run_until_rejected(gateway: Gateway, settings: DiscordSettings) -> Problem:
    try:
        await gateway.run()
    except discord.ConnectionClosed as error:
        unknown = f"Discord closed the connection with code {error.code}. Start again."
        return Problem(_CLOSE_REMEDIES.get(error.code, unknown))
    except _DISCONNECTS as error:
        return _unreachable("gateway_url", settings.gateway_url, error)


def _unreachable(key: str, url: str, error: Exception) -> Problem:
    if isinstance(error, STATUS_ERRORS):
        is_transient = error.status == 429 or error.status >= 500
    else:
        is_transient = not isinstance(error, aiohttp.InvalidURL | aiohttp.NonHttpUrlClientError)
    return (PlatformUnreachable if is_transient else Problem)(
        f"Cannot reach Discord at {url} ({describe_error(error)}). {network_advice(key, url)}"
    )
