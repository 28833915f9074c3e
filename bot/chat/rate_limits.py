"""For an adapter that reads in bulk: take a share of a rate limit, and wait when told to.

First come, first served, for each key on its own.

How much of a platform's rate limits is spent. Time is an argument, so this never waits.

Shares one platform's budget among all its threads.
"""

import math
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import TypeVar
from weakref import WeakValueDictionary

import anyio

from bot.chat.events import Place
from bot.chat.platform import CallKind, PlatformUnavailable, RateLimit, RateLimited, Urgency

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

        return await retry_on_rate_limit(in_turn)

    async def _take_turn(self) -> None:
        async with self._line:
            if len(self._tries) == self._tries.maxlen:
                await anyio.sleep_until(self._tries[0] + self._seconds)
            self._tries.append(anyio.current_time())


async def retry(
    call: Callable[[], Awaitable[T]],
    pauses: Iterable[float],
    *,
    within: float = math.inf,
    on: tuple[type[Exception], ...] = (RateLimited, PlatformUnavailable),
) -> T:
    """Make a call to a platform, and try again after each of `pauses` while it fails.

    A 429 names its own pause. The last failure is raised when no pause is left, or when the next
    try would begin more than `within` seconds after the first.
    """
    deadline = anyio.current_time() + within
    for pause in pauses:
        try:
            return await call()
        except on as error:
            wait = error.seconds if isinstance(error, RateLimited) else pause
            if anyio.current_time() + wait > deadline:
                raise
        await anyio.sleep(wait)
    return await call()


async def retry_on_rate_limit(call: Callable[[], Awaitable[T]]) -> T:
    """Make a call, and wait out every 429, however long."""
    return await retry(call, repeat(0), on=(RateLimited,))


class KeyedLock:
    """`async with lanes[key]` admits tasks one at a time, in the order that they asked."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[Hashable, anyio.Lock] = WeakValueDictionary()

    def __getitem__(self, key: Hashable) -> anyio.Lock:
        return self._locks.setdefault(key, anyio.Lock())


class RateLimiter:
    def __init__(self, limits: Sequence[RateLimit]) -> None:
        self._limits = limits
        self._spent: dict[tuple[RateLimit, Hashable], deque[float]] = {}
        self._paused: dict[tuple[CallKind, Hashable], float] = {}

    def delay(self, call: CallKind, place: Place, urgency: Urgency, now: float) -> float:
        """The seconds until such a call may go out."""
        free_at = [now, self._paused.get(self._pause_key(call, place), now)]
        for limit in self._limits_on(call):
            times = self._spent.get((limit, _scope(limit, place)), deque())
            if urgency >= limit.holds_back and len(times) == limit.count:
                free_at.append(times[0] + limit.seconds)
        return max(free_at) - now

    def spend(self, call: CallKind, place: Place, now: float) -> None:
        for limit in self._limits_on(call):
            key = (limit, _scope(limit, place))
            self._spent.setdefault(key, deque(maxlen=limit.count)).append(now)

    def pause(self, call: CallKind, place: Place, until: float) -> None:
        """Obey a 429."""
        self._paused[self._pause_key(call, place)] = until

    def forget_past(self, now: float) -> None:
        self._paused = {key: until for key, until in self._paused.items() if until > now}
        self._spent = {
            (limit, scope): times
            for (limit, scope), times in self._spent.items()
            if times[-1] + limit.seconds > now
        }

    def _limits_on(self, call: CallKind) -> list[RateLimit]:
        return [limit for limit in self._limits if call in limit.calls]

    def _pause_key(self, call: CallKind, place: Place) -> tuple[CallKind, Hashable]:
        # A 429 does not say whom it is for. The limit with the longest window is the likeliest.
        # Failing that, it pauses one channel. Any other that it concerns gets a 429 of its own.
        reported = (limit for limit in self._limits_on(call) if limit.reported)
        limit = max(reported, key=lambda limit: limit.seconds, default=None)
        return call, _scope(limit, place) if limit else place.channel


def _scope(limit: RateLimit, place: Place) -> Hashable:
    return {"bot": None, "channel": place.channel, "thread": place}[limit.per]


@dataclass(eq=False)
class _Ticket:
    call: CallKind
    place: Place
    urgency: Urgency
    granted: anyio.Event = field(default_factory=anyio.Event)


class Scheduler:
    """The most urgent go first, and among those the longest waiting.

    It hands out turns, not frames. A post draws its frame once it has a turn, so none is stale.
    """

    def __init__(self, budget: RateLimiter) -> None:
        self._budget = budget
        self._waiting: list[_Ticket] = []
        self._arrival = anyio.Event()

    def delay(self, call: CallKind, place: Place, urgency: Urgency) -> float:
        return self._budget.delay(call, place, urgency, anyio.current_time())

    def pause(self, call: CallKind, place: Place, seconds: float) -> None:
        self._budget.pause(call, place, anyio.current_time() + seconds)

    async def turn(self, call: CallKind, place: Place, urgency: Urgency) -> None:
        ticket = _Ticket(call, place, urgency)
        self._waiting.append(ticket)
        self._arrival.set()
        try:
            await ticket.granted.wait()
        finally:
            self._waiting.remove(ticket)

    async def run(self) -> None:
        while True:
            self._arrival = anyio.Event()
            with anyio.move_on_after(self._grant(anyio.current_time())):
                await self._arrival.wait()

    def _grant(self, now: float) -> float:
        """Returns the seconds until another ticket may be granted."""
        self._budget.forget_past(now)
        soonest = math.inf
        for ticket in sorted(self._waiting, key=lambda ticket: ticket.urgency):
            if ticket.granted.is_set():
                continue
            if delay := self._budget.delay(ticket.call, ticket.place, ticket.urgency, now):
                soonest = min(soonest, delay)
            else:
                self._budget.spend(ticket.call, ticket.place, now)
                ticket.granted.set()
        return soonest
