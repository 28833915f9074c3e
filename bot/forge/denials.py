"""Reads that may be denied one by one, without failing the rest."""

import math
from collections.abc import Awaitable, Callable
from typing import TypeVar

from cachetools import TTLCache

from bot.forge.failures import Forbidden, Missing

T = TypeVar("T")

MEMORY_SECONDS = 300


class Denials:
    """Remembers each for some minutes: unlike an unchanged answer, a denial costs rate limit."""

    def __init__(self) -> None:
        self._reasons = TTLCache[str, str](math.inf, MEMORY_SECONDS)

    async def read(self, source: str, fetch: Callable[[], Awaitable[list[T]]]) -> list[T]:
        """Nothing, from a source that is denied."""
        if self.reason(source):
            return []
        try:
            return await fetch()
        except (Forbidden, Missing) as problem:
            self._reasons[source] = str(problem)
            return []

    def reason(self, source: str) -> str | None:
        return self._reasons.get(source)
