"""Reading in bulk: it takes only a share of each rate limit, and waits when told to."""

from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from adapters.slack.api import Api, Json
from adapters.slack.limits import MINUTE
from bot.chat.lanes import Lanes
from bot.chat.platform import RateLimited

T = TypeVar("T")

# Of 50, 50, 50 and 20 a minute. The rest is for people who are waiting for an answer.
SHARES = {
    "conversations.history": 35,
    "conversations.info": 35,
    "conversations.replies": 35,
    "users.conversations": 15,
}


class Pace:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._turns = Lanes()
        self._sent: defaultdict[str, deque[float]] = defaultdict(deque)

    async def read(self, method: str, **arguments: str) -> Json:
        async def in_turn() -> Json:
            async with self._turns[method]:
                sent = self._sent[method]
                if len(sent) >= SHARES[method]:
                    await anyio.sleep_until(sent[0] + MINUTE)
                    sent.popleft()
                sent.append(anyio.current_time())
            return await self._api.read_patiently(method, **arguments)

        return await unhurried(in_turn)


async def unhurried(call: Callable[[], Awaitable[T]]) -> T:
    """Wait out every 429, however long."""
    while True:
        try:
            return await call()
        except RateLimited as limited:
            await anyio.sleep(limited.seconds)
