"""How much of a platform's rate limits is spent. Time is an argument, so this never waits."""

from collections import deque
from collections.abc import Hashable, Sequence

from bot.chat.incoming import Place
from bot.chat.limits import Call, Limit, Urgency


class Budget:
    def __init__(self, limits: Sequence[Limit]) -> None:
        self._limits = limits
        self._spent: dict[tuple[Limit, Hashable], deque[float]] = {}
        self._paused: dict[tuple[Call, Hashable], float] = {}

    def delay(self, call: Call, place: Place, urgency: Urgency, now: float) -> float:
        """The seconds until such a call may go out."""
        free_at = [now, self._paused.get(self._pause_key(call, place), now)]
        for limit in self._limits_on(call):
            times = self._spent.get((limit, _scope(limit, place)), deque())
            if urgency >= limit.holds_back and len(times) == limit.count:
                free_at.append(times[0] + limit.seconds)
        return max(free_at) - now

    def spend(self, call: Call, place: Place, now: float) -> None:
        for limit in self._limits_on(call):
            key = (limit, _scope(limit, place))
            self._spent.setdefault(key, deque(maxlen=limit.count)).append(now)

    def pause(self, call: Call, place: Place, until: float) -> None:
        """Obey a 429."""
        self._paused[self._pause_key(call, place)] = until

    def forget_past(self, now: float) -> None:
        self._paused = {key: until for key, until in self._paused.items() if until > now}
        self._spent = {
            (limit, scope): times
            for (limit, scope), times in self._spent.items()
            if times[-1] + limit.seconds > now
        }

    def _limits_on(self, call: Call) -> list[Limit]:
        return [limit for limit in self._limits if call in limit.calls]

    def _pause_key(self, call: Call, place: Place) -> tuple[Call, Hashable]:
        # A 429 does not say whom it is for. The limit with the longest window is the likeliest.
        # Failing that, it pauses one channel. Any other that it concerns gets a 429 of its own.
        reported = (limit for limit in self._limits_on(call) if limit.reported)
        limit = max(reported, key=lambda limit: limit.seconds, default=None)
        return call, _scope(limit, place) if limit else place.channel


def _scope(limit: Limit, place: Place) -> Hashable:
    return {"bot": None, "channel": place.channel, "thread": place}[limit.per]
