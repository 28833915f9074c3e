"""Discord's errors, as the three that a platform may raise, each refusal with its remedy.

Runs REST calls to their end, and turns the SDK's errors into the platform protocol's.

Up to when the bot has heard everything, and whether it knows its servers yet.

The discord.py client: what it asks Discord for, the channels it knows, and its end.

The permissions that the bot needs, and the link that grants them.

Sends all traffic to Discord through `HTTPS_PROXY`, which discord.py does not read.
"""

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
import discord
from discord import app_commands
from discord.http import HTTPClient

from adapters.discord.limits import LONGEST_WAIT, Bucket
from adapters.discord.markup import channel_name
from bot.chat.events import Place
from bot.chat.platform import PlatformRefused, PlatformUnavailable, RateLimited

CONNECTION_ERRORS = (aiohttp.ClientError, OSError)
ANSWERS = (discord.HTTPException, aiohttp.ClientResponseError)
"""The errors that have a status."""
WRONG_TOKEN = (
    "Discord does not accept DISCORD_TOKEN. At https://discord.com/developers/applications, "
    "open the application's Bot page, reset the token and copy the new one."
)
LOCKED = "This thread is locked. Ask a moderator to unlock it."
_BAN_SECONDS = 60
_REMEDIES = {
    10003: "That channel or thread no longer exists. Start again in another.",
    10008: "That message no longer exists.",
    10015: "Discord takes replies to a command for 15 minutes only. Run it again.",
    40005: "That file is larger than this server allows.",
    40067: "This forum needs a tag on every post. Add one to this post and try again.",
    50008: "A forum holds only posts. Start one, and mention forkbot in it.",
    50024: "Discord allows no thread here. Use a text channel or a forum.",
    50083: "This thread is archived. Send a message in it to reopen it.",
    160005: LOCKED,
    160006: "This server has as many active threads as Discord allows. Close some.",
}


def failure(error: Exception, channel: object, needs: Sequence[str]) -> Exception:
    """`channel` is None if the bot cannot see it. `needs` are the permissions of the call."""
    match error:
        case discord.RateLimited():
            return RateLimited(error.retry_after)
        case discord.HTTPException(status=429):
            return RateLimited(float(error.response.headers.get("Retry-After", _BAN_SECONDS)))
        case discord.HTTPException() if error.status >= 500:
            return PlatformUnavailable(f"Discord answered {error.status}")
        case discord.HTTPException():
            return PlatformRefused(_remedy(error, channel, needs))
    return PlatformUnavailable(f"cannot reach Discord: {cause(error)}")


def cause(error: Exception) -> str:
    """Say why Discord was not reached. aiohttp's own words may hold the password of a proxy."""
    if isinstance(error, ANSWERS):
        return f"status {error.status}"
    if isinstance(error, aiohttp.InvalidURL):
        return "an address is not valid"
    return (str(error) or "no answer") if isinstance(error, CONNECTION_ERRORS) else "it hung up"


def lacking(channel: object, needs: Sequence[str] = ()) -> list[str]:
    """The permissions that the bot is known to lack there, without a request."""
    if not isinstance(channel, discord.abc.GuildChannel):
        return []
    held = channel.permissions_for(channel.guild.me)
    return [name for name in ("view_channel", *needs) if not getattr(held, name)]


def require(channel: object, needs: Sequence[str]) -> None:
    if wanted := lacking(channel, needs):
        raise PlatformRefused(_ask_for(wanted, channel))


def _remedy(error: discord.HTTPException, channel: object, needs: Sequence[str]) -> str:
    if error.code in _REMEDIES:
        return _REMEDIES[error.code]
    if error.status == 401:
        return WRONG_TOKEN
    if error.status != 403:
        return f"Discord refused: {error.text or error.status}"
    if wanted := lacking(channel, needs) if channel else ["view_channel", *needs]:
        return _ask_for(wanted, channel)
    return (
        f"Discord refused in {_where(channel)}: {error.text}. "
        "If this is a private thread, mention forkbot in it to let it in."
    )


def _ask_for(wanted: Sequence[str], channel: object) -> str:
    names = ", ".join(name.replace("_", " ").title().replace(" In ", " in ") for name in wanted)
    return (
        f"forkbot lacks a permission in {_where(channel)}. "
        f"In the channel's settings, under Permissions, give its role: {names}."
    )


def _where(channel: object) -> str:
    return channel_name(channel) or "this channel"


T = TypeVar("T")


def without_thread_retries() -> aiohttp.TraceConfig:
    """discord.py repeats a request after a 5xx, though the first may have opened a thread."""

    async def check(_: object, __: object, end: aiohttp.TraceRequestEndParams) -> None:
        if end.method == "POST" and end.url.name == "threads" and end.response.status >= 500:
            end.response.close()
            raise PlatformUnavailable(f"Discord answered {end.response.status}")

    trace = aiohttp.TraceConfig()
    trace.on_request_end.append(check)
    return trace


class Calls:
    def __init__(self, client: discord.Client) -> None:
        self._client = client
        self._running: set[asyncio.Task[object]] = set()

    async def make(
        self, call: Callable[[], Awaitable[T]], place: Place, needs: Sequence[str] = ()
    ) -> T:
        """`needs` names the permissions that the call takes in `place`, as discord.py does.

        A cancelled caller leaves at once, but the call goes on: cancelling one that waits out a
        global rate limit would leave discord.py blocking every later call.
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

    def abandon(self) -> None:
        """For when the client closes, after which no later call can be harmed."""
        for task in self._running:
            task.cancel()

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
            raise failure(error, self._client.get_channel(int(place.channel)), needs) from error


class Pulse:
    def __init__(self) -> None:
        self._latest: datetime | None = None
        self._holds: dict[object, datetime | None] = {}
        self._settled = asyncio.Event()
        self._settled.set()

    @property
    def last_alive_at(self) -> datetime | None:
        return next(iter(self._holds.values()), self._latest)

    def beat(self) -> None:
        self._latest = datetime.now(UTC)

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Keep `heard_at` before a message that a crash could still lose."""
        hold = object()
        self._holds[hold] = self._latest
        try:
            yield
        finally:
            del self._holds[hold]

    def unsettle(self) -> None:
        """A new session starts with no servers, and with a gap that nobody has been told of."""
        self._holds.setdefault(self, self._latest)
        self._settled.clear()

    def settle(self) -> None:
        self._holds.pop(self, None)
        self._settled.set()

    def abandon(self) -> None:
        """Free those who wait for a session that will never settle."""
        self._settled.set()

    async def settled(self) -> None:
        await self._settled.wait()


if TYPE_CHECKING:
    from discord.abc import PrivateChannel
    from discord.guild import GuildChannel

log = logging.getLogger(__name__)


class Client(discord.Client):
    def __init__(self) -> None:
        discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False
        discord.http.Ratelimit = Bucket  # type: ignore[misc]
        super().__init__(
            intents=discord.Intents(guilds=True, guild_messages=True, message_content=True),
            allowed_mentions=discord.AllowedMentions.none(),
            max_ratelimit_timeout=LONGEST_WAIT,
            max_messages=None,
            http_trace=without_thread_retries(),
        )
        self.calls = Calls(self)
        self.pulse = Pulse()
        self._kept: dict[int, GuildChannel] = {}
        self._under_way: set[anyio.CancelScope] = set()
        self.tree = app_commands.CommandTree(
            self,
            allowed_contexts=app_commands.AppCommandContext(guild=True),
            allowed_installs=app_commands.AppInstallationType(guild=True),
        )

    async def setup_hook(self) -> None:
        try:
            await self.tree.sync()
        except (discord.HTTPException, discord.RateLimited) as error:
            log.warning("Could not register /forkbot with Discord; mentions still work: %s", error)

    async def close(self) -> None:
        for handler in self._under_way:
            handler.cancel()
        self.calls.abandon()
        self.pulse.abandon()
        await super().close()

    def keep_channels(self) -> None:
        """A new session empties the cache until Discord has announced the servers again."""
        self._kept |= {channel.id: channel for channel in self.get_all_channels()}

    def release_channels(self) -> None:
        self._kept = {}

    def get_channel(
        self, channel: int, /
    ) -> "GuildChannel | discord.Thread | PrivateChannel | None":
        return super().get_channel(channel) or self._kept.get(channel)

    async def find_channel(self, channel: int) -> discord.abc.GuildChannel | discord.Thread:
        """An archived thread is not in the cache."""
        found = self.get_channel(channel) or await self.fetch_channel(channel)
        if isinstance(found, discord.abc.PrivateChannel):
            raise PlatformRefused("forkbot works in servers only.")
        return found

    def holder(self, place: Place, post: str | None = None) -> discord.PartialMessageable:
        """Where the messages of a place are, or that one of them.

        A thread has the id of the post that it hangs from, which stays in the channel. Only a
        forum keeps it in the thread.
        """
        channel = self.get_channel(int(place.channel))
        guild = channel.guild.id if isinstance(channel, discord.abc.GuildChannel) else None
        is_starter = post == place.thread and not isinstance(channel, discord.ForumChannel)
        holder = place.channel if is_starter or place.thread is None else place.thread
        return self.get_partial_messageable(int(holder), guild_id=guild)

    @contextmanager
    def handling(self, what: str) -> Iterator[None]:
        """discord.py starts a task for each event and forgets it. This ends them on closing."""
        with anyio.CancelScope() as scope:
            self._under_way.add(scope)
            try:
                yield
            except (PlatformRefused, PlatformUnavailable, RateLimited) as error:
                log.warning("Could not handle a %s from Discord: %s", what, error)
            finally:
                self._under_way.discard(scope)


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


def invite_link(application: int) -> str:
    scopes = ("bot", "applications.commands")
    return discord.utils.oauth_url(application, permissions=PERMISSIONS, scopes=scopes)


def proxy_for(url: str) -> str | None:
    """Return the proxy that the environment names, unless `NO_PROXY` exempts the address."""
    proxy = getproxies().get("https")
    if not proxy or proxy_bypass(urlsplit(url).netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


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


def network_advice(key: str, url: str) -> str:
    """Say what to check when the address under a key of the settings cannot be reached."""
    route = "the proxy in HTTPS_PROXY" if proxy_for(url) else "this machine's network"
    return f"Check {route}, and `{key}` under [discord]."
