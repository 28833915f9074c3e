"""Reads that may be denied one by one, without failing the rest."""

from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TypeVar

from bot.forge.failures import Forbidden, Missing

T = TypeVar("T")

MEMORY_SECONDS = 300


class Sources:
    """Remembers a denial for some minutes: unlike an unchanged answer, each costs rate limit."""

    def __init__(self) -> None:
        self._denials: dict[str, tuple[float, str]] = {}

    async def read(self, source: str, fetch: Callable[[], Awaitable[list[T]]]) -> list[T]:
        if self.denial(source):
            return []
        try:
            return await fetch()
        except (Forbidden, Missing) as problem:
            self._denials[source] = (monotonic() + MEMORY_SECONDS, str(problem))
            return []

    def denial(self, source: str) -> str | None:
        until, reason = self._denials.get(source, (0, None))
        return reason if monotonic() < until else None
