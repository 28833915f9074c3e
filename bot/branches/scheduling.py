"""What makes work wait: the limit on runs at once, prompts on their way, and edits in progress."""

from bisect import insort
from collections.abc import Awaitable, Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

import anyio

_QUIET_SECONDS = 0.03
_MAX_WAIT_SECONDS = 1.0

T = TypeVar("T")


@dataclass(eq=False)
class RunSlot:
    """One run's request for a slot."""

    person: str | None
    on_place_change: Callable[[int | None], None]
    """Called with the run's place in the line, from 1, and with None when its wait is over."""
    preempt: Callable[[], None] | None = None
    """Background work has this. It is called when a run has taken the slot away."""
    place: int | None = None
    round: int = 0
    granted: anyio.Event = field(default_factory=anyio.Event)


class RunSlots:
    """Limits how many runs go on at once.

    Runs wait in rounds, and each person has one run in a round. So one person's many runs do not
    keep another person waiting. Background work counts too, but no run ever waits for it.
    """

    def __init__(self, size: int) -> None:
        self.running: list[RunSlot] = []
        self.waiting: list[RunSlot] = []
        self._size = size
        self._round = 0

    async def acquire(self, slot: RunSlot) -> None:
        """Wait for a free slot. The caller must call `release`, even if this wait is cancelled."""
        peers = (each for each in (*self.running, *self.waiting) if _rank(each) == _rank(slot))
        own = (each.round for each in peers if each.person == slot.person)
        slot.round = max(self._round, max(own, default=-1) + 1)
        insort(self.waiting, slot, key=lambda each: (_rank(each), each.round))
        if slot.preempt is None and len(self.running) >= self._size:
            self._preempt_newest()
        self._advance_line()
        await slot.granted.wait()

    async def in_background(
        self, person: str | None, work: Callable[[], Awaitable[T]], on_wait: Callable[[], None]
    ) -> T:
        """Do some work in a slot that no run wants. If one does, cancel the work and redo it."""
        while True:
            with anyio.CancelScope() as scope:
                slot = RunSlot(person, lambda place: on_wait() if place else None, scope.cancel)
                try:
                    await self.acquire(slot)
                    return await work()
                finally:
                    self.release(slot)

    def release(self, slot: RunSlot) -> None:
        """Give up a slot, or a place in the line. It does nothing if the run has neither."""
        for slots in (self.running, self.waiting):
            if slot in slots:
                slots.remove(slot)
                self._advance_line()

    def _preempt_newest(self) -> None:
        """Take the slot of the background work that has the least to lose, if there is any."""
        for slot in reversed(self.running):
            if slot.preempt:
                self.running.remove(slot)
                slot.preempt()
                return

    def _advance_line(self) -> None:
        """Grant the free slots, and report each place in the line that has changed."""
        for at, slot in enumerate([*self.waiting], 1 + len(self.running) - self._size):
            if at < 1:
                self.waiting.remove(slot)
                self.running.append(slot)
                self._round = self._round if slot.preempt else slot.round
                slot.granted.set()
            if slot.place != (place := at if at >= 1 else None):
                slot.place = place
                slot.on_place_change(place)


def _rank(slot: RunSlot) -> int:
    """Return 0 for a run, and 1 for background work, which waits behind every run."""
    return int(slot.preempt is not None)


class IdleGate:
    """Lets work that can wait give way to prompts that are still on their way to the model."""

    def __init__(self) -> None:
        self._busy_blocks = 0
        self._last_busy_at = 0.0

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Make the callers of `wait` give way to the work in this block."""
        self._busy_blocks += 1
        try:
            yield
        finally:
            self._busy_blocks -= 1
            self._last_busy_at = anyio.current_time()

    async def wait(self) -> None:
        """Wait until no block has been busy for a moment, but for one second at most."""
        with anyio.move_on_after(_MAX_WAIT_SECONDS):
            while self._busy_blocks or anyio.current_time() - self._last_busy_at < _QUIET_SECONDS:
                await anyio.sleep(_QUIET_SECONDS)


class PendingEdits:
    """Holds back the work for a chat message while its edit or deletion is being stored."""

    def __init__(self) -> None:
        self._origins: dict[anyio.Event, str] = {}

    def __bool__(self) -> bool:
        return bool(self._origins)

    @contextmanager
    def hold(self, origin: str) -> Iterator[None]:
        """Hold back the work for a chat message until the block ends."""
        stored = anyio.Event()
        self._origins[stored] = origin
        try:
            yield
        finally:
            del self._origins[stored]
            stored.set()

    async def wait_for(self, origins: Container[str | None]) -> None:
        """Wait until none of these chat messages is held."""
        while held := [stored for stored, origin in self._origins.items() if origin in origins]:
            await held[0].wait()
