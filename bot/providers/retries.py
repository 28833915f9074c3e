"""Whether a failed request is tried again, and after how long."""

import random
from dataclasses import dataclass, field

from bot.providers.failures import Cause, RequestFailed

_MANY_ATTEMPTS = 16  # about eight minutes, which outlasts most overloads
_FEW_ATTEMPTS = 5  # about seven seconds
_LONGEST_BACKOFF = 120  # times the first wait, which makes a minute


@dataclass
class Retries:
    """The retries of one request."""

    first_wait_seconds: float
    max_wait_seconds: float
    """Of all the waits together."""
    has_answered: bool
    """Whether the server has ever answered. If not, its address may be mistyped."""
    _causes: list[Cause] = field(default_factory=list)
    _waited: float = 0

    def wait_after(self, failure: RequestFailed) -> float | None:
        """Count a failure, and return the seconds until the next attempt, or None to give up."""
        self._causes.append(failure.cause)
        if self.attempts_left() <= 0:
            return None
        failures = len(self._causes)
        backoff = self.first_wait_seconds * min(2 ** (failures - 1), _LONGEST_BACKOFF)
        wait: float = backoff * random.uniform(0.75, 1)  # threads that failed together drift apart
        if (asked := failure.retry_after) is not None:
            # A server that always names a short wait would use up the attempts in seconds.
            wait = asked if failures < _FEW_ATTEMPTS else max(asked, wait)
        self._waited += wait
        return wait if self._waited <= self.max_wait_seconds else None

    @property
    def has_waited_a_minute(self) -> bool:
        return self._waited >= self.first_wait_seconds * _LONGEST_BACKOFF

    def attempts_left(self) -> int:
        """Return how many attempts may follow, if they all fail like the latest."""
        cause = self._causes[-1]
        limits: dict[Cause, int] = {
            "passing": _MANY_ATTEMPTS,
            "unreachable": _MANY_ATTEMPTS if self.has_answered else _FEW_ATTEMPTS,
            "broken": _FEW_ATTEMPTS,  # each of these is paid for
            "stalled": 2,
        }
        of_this_cause = limits.get(cause, 0) - self._causes.count(cause)
        return min(of_this_cause, _MANY_ATTEMPTS - len(self._causes))
