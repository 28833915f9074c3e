"""Keeps calls to a platform within its rate limits.

`Scheduler` and `RateLimiter` ration the calls of a `Sender`. Adapters use `Throttle` and `retry`
for their own calls, and `KeyedLock` to keep calls in order.
"""

import math
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import TypeVar, get_args
from weakref import WeakValueDictionary

import anyio

from bot.chat.events import Place
from bot.chat.platform import CallKind, PlatformUnavailable, RateLimit, RateLimited, Urgency

T = TypeVar("T")
_TIDY_SECONDS = 60


class RateLimiter:
    """Counts calls against a platform's rate limits. Time is an argument, so it never waits."""

    def __init__(self, limits: Sequence[RateLimit]) -> None:
        self._limits_on = {
            call: [limit for limit in limits if call in limit.calls] for call in get_args(CallKind)
        }
        self._expiries: dict[tuple[RateLimit, Hashable], deque[float]] = {}
        """When each of a limit's latest `count` calls stops counting against it."""
        self._paused: dict[tuple[CallKind, Hashable], float] = {}

    def delay(self, call: CallKind, place: Place, urgency: Urgency, now: float) -> float:
        """Return the seconds until such a call may go out."""
        free_at = [now, self._paused.get(self._pause_key(call, place), now)]
        for limit in self._limits_on[call]:
            expiries = self._expiries.get((limit, _scope(limit, place)), deque())
            if urgency >= limit.holds_back and len(expiries) == limit.count:
                free_at.append(expiries[0])
        return max(free_at) - now

    def spend(self, call: CallKind, place: Place, now: float) -> None:
        """Count a call against each limit that covers it."""
        for limit in self._limits_on[call]:
            key = (limit, _scope(limit, place))
            expiries = self._expiries.setdefault(key, deque(maxlen=limit.count))
            if limit.token_bucket:  # it gets its calls back one after another
                expiries.append(max([now, *expiries]) + limit.seconds / limit.count)
            else:
                expiries.append(now + limit.seconds)

    def pause(self, call: CallKind, place: Place, until: float) -> None:
        """Hold back the calls that a 429 is likely to be about."""
        self._paused[self._pause_key(call, place)] = until

    def forget_past(self, now: float) -> None:
        """Drop the pauses and the counts that have expired."""
        self._paused = {key: until for key, until in self._paused.items() if until > now}
        self._expiries = {key: times for key, times in self._expiries.items() if times[-1] > now}

    def _pause_key(self, call: CallKind, place: Place) -> tuple[CallKind, Hashable]:
        # A 429 does not say which limit was hit. The one with the longest window is the likeliest.
        # With no known limit, only this channel pauses. Any other channel gets a 429 of its own.
        reported = (limit for limit in self._limits_on[call] if limit.reported)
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
    """Shares one platform's rate limits among all its threads.

    The most urgent call goes first, and among equals the one that has waited longest. Callers wait
    for a turn and only then render their page, so no page goes stale in the queue.
    """

    def __init__(self, limiter: RateLimiter) -> None:
        self._limiter = limiter
        self._waiting: list[_Ticket] = []
        self._next_grant = math.inf
        """No waiting call can go out before this time."""
        self._sleep = anyio.CancelScope()

    def delay(self, call: CallKind, place: Place, urgency: Urgency) -> float:
        """Return the seconds until the limits allow such a call, ignoring other waiting calls."""
        return self._limiter.delay(call, place, urgency, anyio.current_time())

    def pause(self, call: CallKind, place: Place, seconds: float) -> None:
        """Hold back such calls for as long as a 429 has asked."""
        until = anyio.current_time() + seconds
        self._limiter.pause(call, place, until)
        self._grant_by(until)  # it may have replaced a longer pause

    def take_free_turn(self, call: CallKind, place: Place, urgency: Urgency) -> bool:
        """Count a call against the limits if it may go out at once, and return whether it may."""
        now = anyio.current_time()
        if now >= self._next_grant:  # those who have waited go first
            self._grant(now)
        if self._limiter.delay(call, place, urgency, now):
            return False
        self._limiter.spend(call, place, now)
        return True

    async def turn(self, call: CallKind, place: Place, urgency: Urgency) -> None:
        """Wait until a call may go out, and count it against the limits."""
        if self.take_free_turn(call, place, urgency):
            return
        ticket = _Ticket(call, place, urgency)
        self._waiting.append(ticket)
        self._grant_by(anyio.current_time() + self.delay(call, place, urgency))
        try:
            await ticket.granted.wait()
        finally:
            self._waiting.remove(ticket)

    async def run(self) -> None:
        """Grant turns until cancelled."""
        while True:
            self._sleep = anyio.CancelScope()
            self._grant(anyio.current_time())
            with self._sleep:
                await anyio.sleep(_TIDY_SECONDS)

    def _grant(self, now: float) -> None:
        """Grant every turn that the limits allow, and note when the next one is due."""
        self._limiter.forget_past(now)
        soonest = math.inf
        for ticket in sorted(self._waiting, key=lambda ticket: ticket.urgency):
            if ticket.granted.is_set():
                continue
            if delay := self._limiter.delay(ticket.call, ticket.place, ticket.urgency, now):
                soonest = min(soonest, delay)
            else:
                self._limiter.spend(ticket.call, ticket.place, now)
                ticket.granted.set()
        self._next_grant = self._sleep.deadline = now + soonest

    def _grant_by(self, time: float) -> None:
        """Make `run` look at the waiting calls no later than `time`."""
        self._next_grant = self._sleep.deadline = min(self._next_grant, time)


class Throttle:
    """Allows at most `count` tries in any `seconds`, in order of arrival. It is for bulk reads."""

    def __init__(self, count: int, seconds: float) -> None:
        self._seconds = seconds
        self._tries: deque[float] = deque(maxlen=count)
        self._lock = anyio.Lock()

    async def call(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Make a call in its turn, and again in a later turn after each 429."""

        async def in_turn() -> T:
            await self._wait_for_turn()
            return await attempt()

        return await retry_on_rate_limit(in_turn)

    async def _wait_for_turn(self) -> None:
        async with self._lock:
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
    """A lock for each key. `async with locks[key]` admits tasks in the order that they asked."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[Hashable, anyio.Lock] = WeakValueDictionary()

    def __getitem__(self, key: Hashable) -> anyio.Lock:
        return self._locks.setdefault(key, anyio.Lock())
