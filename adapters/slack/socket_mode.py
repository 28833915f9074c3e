"""Keeps a Socket Mode connection open, and passes its payloads through Bolt.

The SDK's own client replaces a socket without saying so. It is not used, because the chat layer
must know of each gap in order to fetch what it missed.
"""

import logging
import random
import re
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import NoReturn

import aiohttp
import anyio
from aiohttp import ClientWebSocketResponse, WSMsgType
from anyio.abc import TaskGroup
from slack_bolt.async_app import AsyncAck, AsyncApp, AsyncBoltRequest
from slack_bolt.authorization import AuthorizeResult

from adapters.slack.api import (
    TIMEOUT,
    TOKEN_ERRORS,
    Json,
    SlackApi,
    SlackRefused,
    proxy_for,
    require_socket_mode,
    web_client,
    with_retries,
)
from adapters.slack.payloads import FORK_SHORTCUT
from bot.chat.platform import PlatformUnavailable, RateLimited

log = logging.getLogger(__name__)

_bolt_log = logging.getLogger(f"{__name__}.bolt")
_bolt_log.setLevel(logging.ERROR)  # Bolt warns that it leaves SLACK_BOT_TOKEN unused

DEADLINE_SECONDS = 20.0
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 30.0
_PINGS = 3
_CLOSE_SECONDS = 0.5
_STEADY_SECONDS = 1
_OVERLAP_SECONDS = 1  # for what is still on its way over an old socket when the next one opens


class SocketModeConnection:
    """One WebSocket after another, each watched with pings and replaced when it fails.

    `deliver` gets each payload in the order of arrival, and must not wait.
    """

    def __init__(self, api_url: str, app_token: str, deliver: Callable[[Json], None]) -> None:
        self.last_alive_at: datetime | None = None
        self._api = SlackApi(api_url, app_token)
        self._app = _bolt_app(api_url, deliver)
        self._greeted_at: float | None = None
        self._overlap = anyio.CancelScope()  # in which the socket before this one is still read

    async def keep_open(self, connected: Callable[[], None]) -> NoReturn:
        """Stay connected until cancelled, and call `connected` for each new socket.

        Raises if the first socket does not open, and later only if Slack rejects the token.
        """
        async with anyio.create_task_group() as tasks:
            try:
                await self._reconnect_forever(connected, tasks)
            except (SlackRefused, PlatformUnavailable, RateLimited) as error:
                ended = error  # raised outside, where the task group cannot wrap it
                tasks.cancel_scope.cancel()
        raise ended

    async def _reconnect_forever(self, connected: Callable[[], None], tasks: TaskGroup) -> NoReturn:
        pause = 0.0
        while True:
            self._greeted_at = None
            try:
                async with AsyncExitStack() as closer:
                    socket = await closer.enter_async_context(
                        self._socket(await self._request_url())
                    )
                    await self._read(socket, connected)
                    self._overlap = anyio.CancelScope()
                    tasks.start_soon(self._drain_old, socket, closer.pop_all(), self._overlap)
            except (SlackRefused, PlatformUnavailable, RateLimited) as error:
                if self.last_alive_at is None or _is_fatal(error):
                    raise
                log.warning("Not connected to Slack, and trying again: %s", error)
                if isinstance(error, RateLimited):
                    await anyio.sleep(error.seconds)
            pause = 0 if self._was_steady() else min(max(pause * 2, FIRST_PAUSE), LONGEST_PAUSE)
            await anyio.sleep(pause * random.uniform(0.5, 1))

    def _was_steady(self) -> bool:
        """Return whether the last socket lasted long enough to be replaced without a pause."""
        since = self._greeted_at
        return since is not None and anyio.current_time() - since >= _STEADY_SECONDS

    async def _request_url(self) -> str:
        async def ask() -> str:
            response = await self._api.read("apps.connections.open")
            require_socket_mode(response)
            return str(response["url"])

        return await (ask() if self.last_alive_at else with_retries(ask))

    @asynccontextmanager
    async def _socket(self, url: str) -> AsyncIterator[ClientWebSocketResponse]:
        http, socket = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT)), None
        try:
            socket = await http.ws_connect(
                url, autoping=False, proxy=proxy_for(url), max_msg_size=0
            )
            yield socket
        except (aiohttp.ClientError, OSError) as error:
            # The error's text may hold the address, which is a credential.
            raise PlatformUnavailable(f"its WebSocket failed with {type(error).__name__}") from None
        finally:
            with anyio.CancelScope(shield=True):
                with anyio.move_on_after(_CLOSE_SECONDS):  # a dead peer never confirms
                    if socket is not None:
                        await socket.close()
                await http.close()

    async def _read(self, socket: ClientWebSocketResponse, connected: Callable[[], None]) -> None:
        """Read a socket until Slack asks for a new one, as it does every few hours."""
        while True:
            frame = await _next_frame(socket)
            body = _parse_frame(frame)
            if body.get("type") == "disconnect":
                if self._greeted_at is None:
                    raise PlatformUnavailable(f"it closed the WebSocket ({body.get('reason')})")
                return
            if self._greeted_at is None and body:
                self._greeted_at = anyio.current_time()
                self._overlap.deadline = self._greeted_at + _OVERLAP_SECONDS
                connected()
            if self._greeted_at is not None:
                self.last_alive_at = datetime.now(UTC)
            await self._acknowledge(socket, frame, body)

    async def _drain_old(
        self, socket: ClientWebSocketResponse, closer: AsyncExitStack, overlap: anyio.CancelScope
    ) -> None:
        """Go on reading a socket that Slack is about to close, until the next one is open.

        Slack never sends a command or a click twice, so any gap between the two would lose them.
        """
        with suppress(PlatformUnavailable), overlap:
            async with closer:
                while True:
                    frame = await _next_frame(socket)
                    await self._acknowledge(socket, frame, _parse_frame(frame))

    async def _acknowledge(
        self, socket: ClientWebSocketResponse, frame: aiohttp.WSMessage, body: Json
    ) -> None:
        """Answer a ping, or dispatch an envelope and acknowledge it."""
        if frame.type is WSMsgType.PING:
            await socket.pong(frame.data)
        elif "envelope_id" in body and await self._dispatch(body):
            await socket.send_json({"envelope_id": body["envelope_id"]})

    async def _dispatch(self, envelope: Json) -> bool:
        """Pass an envelope through Bolt, and return whether to acknowledge it.

        It never raises, because the connection must outlive any one envelope.
        """
        try:
            request = AsyncBoltRequest(mode="socket_mode", body=envelope["payload"])
            return (await self._app.async_dispatch(request)).status == 200
        except Exception:
            log.exception("Dropped an envelope of an unexpected shape")
            return False


def _bolt_app(api_url: str, deliver: Callable[[Json], None]) -> AsyncApp:
    """Return a Bolt app that acknowledges each payload and gives it to `deliver`."""

    async def authorize() -> AuthorizeResult:
        # Bolt's own check calls Slack at the first payload, and later ones would overtake it.
        return AuthorizeResult(enterprise_id=None, team_id=None)

    async def listener(ack: AsyncAck, body: Json) -> None:
        await ack()
        try:
            deliver(body)
        except (AttributeError, KeyError, TypeError):  # Bolt would take the ack back
            log.exception("Dropped a payload of an unexpected shape")

    app = AsyncApp(
        name="forkbot",
        logger=_bolt_log,
        client=web_client(api_url),
        authorize=authorize,
        process_before_response=True,
        request_verification_enabled=False,  # payloads on a socket are not signed
        ignoring_self_events_enabled=False,
    )
    # Slack sends again what is not acknowledged, so even what will be dropped needs a listener.
    anything = re.compile("")
    app.event(anything)(listener)
    app.command(anything)(listener)
    app.action(anything)(listener)
    app.message_shortcut(FORK_SHORTCUT)(listener)
    return app


async def _next_frame(socket: ClientWebSocketResponse) -> aiohttp.WSMessage:
    """Return the next frame, pinging while the socket is silent. Raises if the socket is dead.

    It counts pings, not time, so that a pause of this process does not condemn the socket.
    """
    for pings in range(_PINGS + 1):
        if pings:
            await socket.ping()
        try:
            frame = await socket.receive(DEADLINE_SECONDS / (_PINGS + 1))
        except TimeoutError:
            continue
        if frame.type in (WSMsgType.CLOSE, WSMsgType.CLOSING, WSMsgType.CLOSED, WSMsgType.ERROR):
            raise PlatformUnavailable("its WebSocket closed")
        return frame
    raise PlatformUnavailable(f"its WebSocket was silent for {DEADLINE_SECONDS:g} s")


def _parse_frame(frame: aiohttp.WSMessage) -> Json:
    try:
        body = frame.json() if frame.type is WSMsgType.TEXT else None
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}


def _is_fatal(error: Exception) -> bool:
    return isinstance(error, SlackRefused) and error.code in (*TOKEN_ERRORS, "missing_scope")
