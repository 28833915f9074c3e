"""Up to when the bot has heard everything, and whether it knows its servers yet."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime


class Pulse:
    def __init__(self) -> None:
        self._latest: datetime | None = None
        self._holds: dict[object, datetime | None] = {}
        self._settled = asyncio.Event()
        self._settled.set()

    @property
    def heard_at(self) -> datetime | None:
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
