"""The discord.py client as forkbot sets it up: its REST calls, their errors, and its proxy."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import anyio
import anyio.lowlevel
import discord
from discord import app_commands
from discord.http import HTTPClient

from adapters.discord.limits import LONGEST_WAIT, Bucket
from adapters.discord.markup import channel_name
from bot.chat.events import Place
from bot.chat.platform import PlatformRefused, PlatformUnavailable, RateLimited
from bot.retry_after import parse_retry_after

if TYPE_CHECKING:
    from discord.abc import PrivateChannel
    from discord.guild import GuildChannel

log = logging.getLogger(__name__)

T = TypeVar("T")

CONNECTION_ERRORS = (aiohttp.ClientError, OSError)
STATUS_ERRORS = (discord.HTTPException, aiohttp.ClientResponseError)
"""The errors that have a status."""
WRONG_TOKEN = (
    "Discord does not accept DISCORD_TOKEN. At https://discord.com/developers/applications, "
    "open the application's Bot page, reset the token and copy the new one."
)
_LOCKED = "This thread is locked. Ask a moderator to unlock it."
_ARCHIVED = 50083
_BAN_SECONDS = 60  # for a 429 that names no wait
_REMEDIES = {
    10003: "That channel or thread no longer exists. Start again in another.",
    10008: "That message no longer exists.",
    10015: "Discord takes replies to a command for 15 minutes only. Run it again.",
    40005: "That file is larger than this server allows.",
    40067: "This forum needs a tag on every post. Add one to this post and try again.",
    50008: "A forum holds only posts. Start one, and mention forkbot in it.",
    50024: "Discord allows no thread here. Use a text channel or a forum.",
    _ARCHIVED: "This thread is archived. Send a message in it to reopen it.",
    160005: _LOCKED,
    160006: "This server has as many active threads as Discord allows. Close some.",
}


class DiscordClient(discord.Client):
    """A discord.py client that pings nobody, caches no messages, and ends its tasks on closing."""

    def __init__(self) -> None:
        discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False
        discord.http.Ratelimit = Bucket  # type: ignore[misc]
        super().__init__(
            intents=discord.Intents(guilds=True, guild_messages=True, message_content=True),
            allowed_mentions=discord.AllowedMentions.none(),
            max_ratelimit_timeout=LONGEST_WAIT,
            max_messages=None,
            http_trace=_without_thread_retries(),
        )
        self.calls = RestCalls(self)
        self.liveness = Liveness()
        self._kept_channels: dict[int, GuildChannel] = {}
        self._handler_scopes: set[anyio.CancelScope] = set()
        self.tree = app_commands.CommandTree(
            self,
            allowed_contexts=app_commands.AppCommandContext(guild=True),
            allowed_installs=app_commands.AppInstallationType(guild=True),
        )

    async def setup_hook(self) -> None:
        """Register the commands with Discord. discord.py calls this after logging in."""
        try:
            await self.tree.sync()
        except (discord.HTTPException, discord.RateLimited) as error:
            log.warning("Could not register /forkbot with Discord; mentions still work: %s", error)

    async def close(self) -> None:
        """End the event handlers and the REST calls that are under way, then disconnect."""
        for handler in self._handler_scopes:
            handler.cancel()
        self.liveness.release_waiters()
        await self.calls.close()
        await super().close()

    def keep_channels(self) -> None:
        """Keep the known channels available until `release_channels`.

        A new session empties the cache until Discord has announced the servers again.
        """
        self._kept_channels |= {channel.id: channel for channel in self.get_all_channels()}

    def release_channels(self) -> None:
        self._kept_channels = {}

    def get_channel(
        self, channel: int, /
    ) -> "GuildChannel | discord.Thread | PrivateChannel | None":
        return super().get_channel(channel) or self._kept_channels.get(channel)

    async def find_channel(self, channel: int) -> discord.abc.GuildChannel | discord.Thread:
        """Return a channel or thread, fetching it if need be. An archived thread is not cached."""
        found = self.get_channel(channel) or await self.fetch_channel(channel)
        if isinstance(found, discord.abc.PrivateChannel):
            raise PlatformRefused("forkbot works in servers only.")
        return found

    def messageable(self, place: Place, post: str | None = None) -> discord.PartialMessageable:
        """Return the channel or thread that holds the messages of a place, or this one post.

        A thread has the id of the post that it hangs from, which stays in the channel. Only a forum
        keeps that post in the thread.
        """
        channel = self.get_channel(int(place.channel))
        guild = channel.guild.id if isinstance(channel, discord.abc.GuildChannel) else None
        is_starter = post == place.thread and not isinstance(channel, discord.ForumChannel)
        container = place.channel if is_starter or place.thread is None else place.thread
        return self.get_partial_messageable(int(container), guild_id=guild)

    async def retry_if_archived(self, thread: int, call: Callable[[], Awaitable[object]]) -> None:
        """Make a call in a thread. If the thread is archived, reopen it and call again.

        A new post reopens an archived thread by itself, but nothing else does.
        """
        try:
            await call()
            return
        except discord.HTTPException as error:
            if error.code != _ARCHIVED:
                raise
        found = await self.fetch_channel(thread)
        if isinstance(found, discord.Thread) and found.archived:
            if found.locked:
                raise PlatformRefused(_LOCKED)
            await found.edit(archived=False)
        await call()

    @contextmanager
    def handling(self, what: str) -> Iterator[None]:
        """Run the handler of an event until it ends or the client closes, and log its failure.

        discord.py starts a task for each event and forgets it, so nothing else would end that task.
        """
        with anyio.CancelScope() as scope:
            self._handler_scopes.add(scope)
            try:
                yield
            except (PlatformRefused, PlatformUnavailable, RateLimited) as error:
                log.warning("Could not handle a %s from Discord: %s", what, error)
            finally:
                self._handler_scopes.discard(scope)


class RestCalls:
    """Runs each REST call in a task of its own, and owns those tasks until they end.

    A call must outlive a cancelled caller: cancelling one that waits out a global rate limit would
    leave discord.py blocking every later call. Only `close` cancels a call.
    """

    def __init__(self, client: discord.Client) -> None:
        self._client = client
        # A task group would need a host task, and a client can be connected without `listen`.
        self._running: set[asyncio.Task[object]] = set()

    async def make(
        self, call: Callable[[], Awaitable[T]], place: Place, needs: Sequence[str] = ()
    ) -> T:
        """Make a call, and raise only the errors of `Platform`. A cancelled caller leaves at once.

        `needs` names the permissions that the call takes in `place`, as discord.py spells them.
        """
        if self._client.user is None or self._client.is_closed():
            raise PlatformUnavailable("not connected to Discord")
        task = asyncio.create_task(self._translating(call, place, needs))
        self._running.add(task)
        task.add_done_callback(self._forget)
        await asyncio.wait([task])
        if task.cancelled():
            raise PlatformUnavailable("the connection to Discord was closed")
        return task.result()

    async def close(self) -> None:
        """Cancel the calls that are still running, and wait until they have ended.

        The client is closing, so there is no later call that this could block.
        """
        while self._running:
            # Cancel again each time, because discord.py may sleep as a call leaves its bucket.
            for task in self._running:
                task.cancel()
            await anyio.lowlevel.checkpoint()

    def _forget(self, task: asyncio.Task[object]) -> None:
        self._running.discard(task)
        if not task.cancelled():
            task.exception()  # Otherwise asyncio logs the failure of a call that nobody awaits.

    async def _translating(
        self, call: Callable[[], Awaitable[T]], place: Place, needs: Sequence[str]
    ) -> T:
        try:
            return await call()
        except (discord.RateLimited, discord.HTTPException, *CONNECTION_ERRORS) as error:
            raise _translate_error(
                error, self._client.get_channel(int(place.channel)), needs
            ) from error


class Liveness:
    """Tracks up to when the bot has received everything, and whether its session is ready.

    After a crash, the chat layer fetches what was written since `last_alive_at`. That time must
    therefore not pass a message that is not yet stored.
    """

    def __init__(self) -> None:
        self._latest: datetime | None = None
        self._holds: dict[object, datetime | None] = {}
        self._ready = asyncio.Event()
        self._ready.set()

    @property
    def last_alive_at(self) -> datetime | None:
        """The time that the oldest hold keeps, or else when the gateway was last known to work."""
        return next(iter(self._holds.values()), self._latest)

    def mark_alive(self) -> None:
        self._latest = datetime.now(UTC)

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Keep `last_alive_at` before a message that a crash could still lose."""
        hold = object()
        self._holds[hold] = self._latest
        try:
            yield
        finally:
            del self._holds[hold]

    def begin_session(self) -> None:
        """Hold `last_alive_at`, and make `wait_until_ready` wait, until `mark_ready`.

        A new session starts with no servers, and with a gap not yet reported to the chat layer.
        """
        self._holds.setdefault(self, self._latest)
        self._ready.clear()

    def mark_ready(self) -> None:
        """Note that the servers are known, and that the chat layer has been told of the gap."""
        self._holds.pop(self, None)
        self._ready.set()

    def release_waiters(self) -> None:
        """Free the tasks that wait for a session that will never be ready."""
        self._ready.set()

    async def wait_until_ready(self) -> None:
        await self._ready.wait()


def _without_thread_retries() -> aiohttp.TraceConfig:
    """Return a hook that raises at a 5xx to a request for a new thread.

    discord.py would repeat the request, though the first may have opened a thread.
    """

    async def check(_: object, __: object, end: aiohttp.TraceRequestEndParams) -> None:
        if end.method == "POST" and end.url.name == "threads" and end.response.status >= 500:
            end.response.close()
            raise PlatformUnavailable(f"Discord answered {end.response.status}")

    trace = aiohttp.TraceConfig()
    trace.on_request_end.append(check)
    return trace


def connect_to(client: discord.Client, api_url: str) -> None:
    """Point a client at the REST API, and choose the proxy for that and for each socket."""
    discord.http.Route.BASE = api_url.rstrip("/")  # There is no setting, so it is process-wide.
    client.http.proxy = proxy_for(api_url)

    async def ws_connect(url: str, **options: Any) -> aiohttp.ClientWebSocketResponse:
        # discord.py has one proxy for both, but the gateway is in another domain.
        http = copy(client.http)
        http.proxy = proxy_for(url)
        return await HTTPClient.ws_connect(http, url, **options)

    client.http.ws_connect = ws_connect  # type: ignore[method-assign]


def proxy_for(url: str) -> str | None:
    """Return the proxy in HTTPS_PROXY, unless NO_PROXY exempts the address.

    discord.py reads neither variable. The Slack adapter's `proxy_for` differs because it follows
    Slack's SDK, which also falls back on HTTP_PROXY.
    """
    proxy = getproxies().get("https")
    if not proxy or proxy_bypass(urlsplit(url).netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def network_advice(key: str, url: str) -> str:
    """Say what to check when the address under a key of the settings cannot be reached."""
    route = "the proxy in HTTPS_PROXY" if proxy_for(url) else "this machine's network"
    return f"Check {route}, and `{key}` under [discord]."


def describe_error(error: Exception) -> str:
    """Say why Discord was not reached. aiohttp's own words may hold the password of a proxy."""
    if isinstance(error, STATUS_ERRORS):
        return f"status {error.status}"
    if isinstance(error, aiohttp.InvalidURL):
        return "an address is not valid"
    return (str(error) or "no answer") if isinstance(error, CONNECTION_ERRORS) else "it hung up"


def missing_permissions(channel: object, needs: Sequence[str] = ()) -> list[str]:
    """Return the permissions that the bot is known to lack in a channel, without a request."""
    if not isinstance(channel, discord.abc.GuildChannel):
        return []
    held = channel.permissions_for(channel.guild.me)
    return [name for name in ("view_channel", *needs) if not getattr(held, name)]


def require_permissions(channel: object, needs: Sequence[str]) -> None:
    """Raise `PlatformRefused`, with the remedy, if the bot is known to lack a permission."""
    if missing := missing_permissions(channel, needs):
        raise PlatformRefused(_permission_remedy(missing, channel))


def _translate_error(error: Exception, channel: object, needs: Sequence[str]) -> Exception:
    """Return the `Platform` error for an error of the SDK's, with the remedy for a refusal.

    `channel` is None if the bot cannot see it. `needs` are the permissions that the call takes.
    """
    match error:
        case discord.RateLimited():
            return RateLimited(error.retry_after)
        case discord.HTTPException(status=429):
            seconds = parse_retry_after(error.response.headers.get("Retry-After"))
            return RateLimited(_BAN_SECONDS if seconds is None else seconds)
        case discord.HTTPException() if error.status >= 500:
            return PlatformUnavailable(f"Discord answered {error.status}")
        case discord.HTTPException():
            return PlatformRefused(_remedy(error, channel, needs))
    return PlatformUnavailable(f"cannot reach Discord: {describe_error(error)}")


def _remedy(error: discord.HTTPException, channel: object, needs: Sequence[str]) -> str:
    if error.code in _REMEDIES:
        return _REMEDIES[error.code]
    if error.status == 401:
        return WRONG_TOKEN
    if error.status != 403:
        return f"Discord refused: {error.text or error.status}"
    if missing := missing_permissions(channel, needs) if channel else ["view_channel", *needs]:
        return _permission_remedy(missing, channel)
    return (
        f"Discord refused in {_where(channel)}: {error.text}. "
        "If this is a private thread, mention forkbot in it to let it in."
    )


def _permission_remedy(missing: Sequence[str], channel: object) -> str:
    names = ", ".join(name.replace("_", " ").title().replace(" In ", " in ") for name in missing)
    return (
        f"forkbot lacks a permission in {_where(channel)}. "
        f"In the channel's settings, under Permissions, give its role: {names}."
    )


def _where(channel: object) -> str:
    return channel_name(channel) or "this channel"
