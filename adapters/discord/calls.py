"""Runs REST calls to their end, and turns the SDK's errors into the platform protocol's."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import aiohttp
import discord

from bot.chat.incoming import Place
from bot.chat.platform import RateLimited, Refused, Unavailable

T = TypeVar("T")

CONNECTION_ERRORS = (aiohttp.ClientError, OSError)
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


def without_thread_retries() -> aiohttp.TraceConfig:
    """discord.py repeats a request after a 5xx, though the first may have opened a thread."""

    async def check(_: object, __: object, end: aiohttp.TraceRequestEndParams) -> None:
        if end.method == "POST" and end.url.name == "threads" and end.response.status >= 500:
            end.response.close()
            raise Unavailable(f"Discord answered {end.response.status}")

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
            raise Unavailable("not connected to Discord")
        task = asyncio.create_task(self._translating(call, place, needs))
        self._running.add(task)
        task.add_done_callback(self._forget)
        await asyncio.wait([task])
        if task.cancelled():
            raise Unavailable("the connection to Discord was closed")
        return task.result()

    def lacking(self, place: Place, needs: Sequence[str] = ()) -> list[str]:
        """The permissions that the bot is known to lack in `place`, without a request."""
        channel = self._client.get_channel(int(place.channel))
        if not isinstance(channel, discord.abc.GuildChannel):
            return []
        held = channel.permissions_for(channel.guild.me)
        return [name for name in ("view_channel", *needs) if not getattr(held, name)]

    def require(self, place: Place, needs: Sequence[str]) -> None:
        if lacking := self.lacking(place, needs):
            raise Refused(self._ask_for(lacking, place))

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
        except discord.RateLimited as error:
            raise RateLimited(error.retry_after) from error
        except discord.HTTPException as error:
            if error.status == 429:
                wait = error.response.headers.get("Retry-After", _BAN_SECONDS)
                raise RateLimited(float(wait)) from error
            if error.status >= 500:
                raise Unavailable(f"Discord answered {error.status}") from error
            raise Refused(self._remedy(error, place, needs)) from error
        except CONNECTION_ERRORS as error:
            raise Unavailable(f"cannot reach Discord: {error!r}") from error

    def _remedy(self, error: discord.HTTPException, place: Place, needs: Sequence[str]) -> str:
        if error.code in _REMEDIES:
            return _REMEDIES[error.code]
        if error.status == 401:
            return WRONG_TOKEN
        if error.status != 403:
            return f"Discord refused: {error.text or error.status}"
        if not self._client.get_channel(int(place.channel)):
            return self._ask_for(["view_channel", *needs], place)
        if lacking := self.lacking(place, needs):
            return self._ask_for(lacking, place)
        return (
            f"Discord refused in {self._name(place)}: {error.text}. "
            "If this is a private thread, mention forkbot in it to let it in."
        )

    def _ask_for(self, wanted: Sequence[str], place: Place) -> str:
        names = ", ".join(name.replace("_", " ").title().replace(" In ", " in ") for name in wanted)
        return (
            f"forkbot lacks a permission in {self._name(place)}. "
            f"In the channel's settings, under Permissions, give its role: {names}."
        )

    def _name(self, place: Place) -> str:
        channel = self._client.get_channel(int(place.channel))
        return f"#{channel}" if channel else "this channel"
