"""How soon the watchdog looks at a sandbox again. The less it does, the less it is looked at."""

from typing import NamedTuple, Self

from bot.workspace.limits.process_usage import Process

BUSY_SECONDS = 0.25
QUIET_SECONDS = 30.0
_QUIET_TICKS_A_SECOND = 2
_HUNGRY_TICKS_A_SECOND = 40
_QUIET_BYTES = 64 << 10


class Activity(NamedTuple):
    """What a sandbox did between two looks."""

    was_asked: bool
    has_stirred: bool
    is_alone: bool
    """Nothing runs in it but the helper."""
    ticks: int
    written: int

    @classmethod
    def between(cls, before: list[Process], now: list[Process], *, was_asked: bool) -> Self:
        return cls(
            was_asked,
            has_stirred=was_asked or now != before,
            is_alone=len(now) <= 1,
            ticks=max(sum(p.ticks for p in now) - sum(p.ticks for p in before), 0),
            written=max(sum(p.written for p in now) - sum(p.written for p in before), 0),
        )

    def is_hungry(self, pause: float) -> bool:
        return self.ticks > pause * _HUNGRY_TICKS_A_SECOND

    def next_pause(self, pause: float) -> float:
        if self.is_alone and not self.ticks:
            return QUIET_SECONDS
        is_working = self.ticks > pause * _QUIET_TICKS_A_SECOND or self.written > _QUIET_BYTES
        return BUSY_SECONDS if self.was_asked or is_working else min(2 * pause, QUIET_SECONDS)
