"""For an adapter that reads in bulk: take a share of a rate limit, and wait when told to."""

from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from bot.chat.platform import RateLimited

T = TypeVar("T")


class Pace:
    """At most `count` tries in any `seconds`, in the order that they were asked for."""

    def __init__(self, count: int, seconds: float) -> None:
        self._seconds = seconds
        self._tries: deque[float] = deque(maxlen=count)
        self._line = anyio.Lock()

    async def make(self, call: Callable[[], Awaitable[T]]) -> T:
        async def in_turn() -> T:
            await self._take_turn()
            return await call()

        return await unhurried(in_turn)

    async def _take_turn(self) -> None:
        async with self._line:
            if len(self._tries) == self._tries.maxlen:
                await anyio.sleep_until(self._tries[0] + self._seconds)
            self._tries.append(anyio.current_time())


async def unhurried(call: Callable[[], Awaitable[T]]) -> T:
    """Wait out every 429, however long."""
    while True:
        try:
            return await call()
        except RateLimited as limited:
            await anyio.sleep(limited.seconds)
