"""Discord's rate limits: those that the scheduler keeps, and those that only headers announce."""

import aiohttp
import discord
from discord.http import Ratelimit

from bot.chat.platform import RateLimit, Urgency

LIMITS = (
    # Discord's window is 5 s. The rest allows for requests that travel at different speeds.
    RateLimit(("post", "edit", "upload"), "thread", 5, 5.25),
    RateLimit(("post", "edit", "upload"), "thread", 3, 5, holds_back=Urgency.PROGRESS),
    RateLimit(
        ("post", "edit", "delete", "receipt", "ephemeral", "thread", "upload", "rename"),
        "bot",
        45,
        1,
        reported=False,  # discord.py sleeps through the global limit's 429
    ),
    RateLimit(("rename",), "thread", 2, 605),
)
LONGEST_WAIT = 30
"""The seconds of a 429 beyond which discord.py raises instead of sleeping. It accepts no less."""


class Bucket(Ratelimit):
    """Replaces discord.py's bucket, so that a long window holds up calls only once it is used up.

    New threads have such a window: 50 in 300 s. With a `max_ratelimit_timeout`, discord.py refuses
    every call in it after the first. Without one, a call that succeeded sleeps until the reset if
    it was the last, or one of a large burst.
    """

    def __init__(self, max_ratelimit_timeout: float | None) -> None:
        super().__init__(max_ratelimit_timeout=None)
        self._is_long = False
        self._empty_until = 0.0

    def update(self, response: aiohttp.ClientResponse, *, use_clock: bool = False) -> None:
        super().update(response, use_clock=use_clock)
        self._is_long |= self.reset_after > LONGEST_WAIT
        if self._is_long:
            if response.headers["X-RateLimit-Remaining"] == "0":
                self._empty_until = self._loop.time() + self.reset_after
            # This leaves discord.py no window to sleep through.
            self.reset()  # type: ignore[no-untyped-call]

    async def acquire(self) -> None:
        if (wait := self._empty_until - self._loop.time()) > 0:
            raise discord.RateLimited(wait)
        await super().acquire()
