"""The `[discord]` table. It imports no SDK, so that reading the settings stays quick.

Discord's rate limits: those that the scheduler keeps, and those that only headers announce.
"""

import aiohttp
import discord
from discord.http import Ratelimit
from pydantic import field_validator

from bot.chat.access import Access
from bot.chat.platform import Limit, Urgency
from bot.problem import Problem
from bot.settings import Table, quoted

_FINDING_IDS = (
    "To copy an id, turn on Developer Mode in Discord's settings and right-click the role or user."
)


class DiscordSettings(Table):
    allow_users: tuple[str, ...] = ()
    allow_roles: tuple[str, ...] = ()
    """A server's own id is that of its @everyone role."""
    maintainers: tuple[str, ...] = ()
    """Users or roles."""
    api_url: str = "https://discord.com/api/v10"
    gateway_url: str = "wss://gateway.discord.gg/"

    @field_validator("allow_users", "allow_roles", "maintainers")
    @classmethod
    def _refuse_names(cls, ids: tuple[str, ...]) -> tuple[str, ...]:
        for each in ids:
            if not (each.isascii() and each.isdecimal()):
                raise ValueError(
                    f"{quoted(each)} is not an id, which has only digits. {_FINDING_IDS}"
                )
        return ids

    def access(self) -> Access:
        if not self.allow_users and not self.allow_roles:
            raise Problem(
                "Nobody may use forkbot on Discord yet. Under [discord] in forkbot.toml, add "
                f'allow_roles = ["ROLE_ID"] or allow_users = ["USER_ID"]. {_FINDING_IDS}'
            )
        return Access(
            allowed=frozenset(self.allow_users + self.allow_roles),
            maintainers=frozenset(self.maintainers),
            setting="allow_users or allow_roles under [discord]",
        )


LIMITS = (
    # Discord's window is 5 s. The rest allows for requests that travel at different speeds.
    Limit(("post", "edit", "upload"), "thread", 5, 5.25),
    Limit(("post", "edit", "upload"), "thread", 3, 5, holds_back=Urgency.PROGRESS),
    Limit(
        ("post", "edit", "delete", "receipt", "thread", "upload", "rename"),
        "bot",
        45,
        1,
        reported=False,  # discord.py sleeps through the global limit's 429
    ),
    Limit(("rename",), "thread", 2, 605),
)
LONGEST_WAIT = 30
"""The least that discord.py takes. It raises for a longer 429 instead of sleeping."""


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
