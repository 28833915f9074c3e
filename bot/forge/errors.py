"""The kinds of failure of a request to a forge. Each one's text has the cause and a remedy."""

import math
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import TypeVar

from cachetools import TTLCache

from bot.problem import Problem

ACCESS_CACHE_SECONDS = 300
"""How long a denial, or a person's write access, is remembered."""

Item = TypeVar("Item")


class TransientError(Problem):
    """A failure that may go away by itself: a rate limit, an outage, or the network."""


class ForgeRateLimited(TransientError):
    """The forge accepts no request before the time `until`."""

    def __init__(self, forge: str, until: float) -> None:
        self.until = until
        minutes = max(1, math.ceil((until - time.time()) / 60))
        super().__init__(
            f"{forge}'s rate limit is reached until {datetime.fromtimestamp(until, UTC):%H:%M:%S} "
            f"UTC. Try again in {'a minute' if minutes == 1 else f'{minutes} minutes'}."
        )


class NotFound(Problem):
    """The thing does not exist, or the forge hides it from the token."""


class AccessDenied(Problem):
    """The token is valid but may not do this, or there is no token and one is needed."""


class InvalidRequest(Problem):
    """The forge rejected the request as it was written. The message quotes its reason."""


class DenialCache:
    """Lets one source of data be denied without failing the others.

    A denial is remembered for some minutes: unlike an unchanged response, it costs rate limit.
    """

    def __init__(self) -> None:
        self._reasons = TTLCache[str, str](math.inf, ACCESS_CACHE_SECONDS)

    async def read(self, source: str, fetch: Callable[[], Awaitable[list[Item]]]) -> list[Item]:
        """Return what `fetch` returns, or an empty list if the source is denied."""
        if self.reason(source):
            return []
        try:
            return await fetch()
        except (AccessDenied, NotFound) as problem:
            self._reasons[source] = str(problem)
            return []

    def reason(self, source: str) -> str | None:
        """Return why a source was recently denied, if it was."""
        return self._reasons.get(source)
