"""Runs REST calls to their end, and turns the SDK's errors into the platform protocol's."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import aiohttp
import discord

from adapters.discord.failures import CONNECTION_ERRORS, failure
from bot.chat.incoming import Place
from bot.chat.platform import Unavailable

T = TypeVar("T")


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
