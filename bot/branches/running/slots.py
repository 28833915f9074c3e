"""Bounds the runs that go on at once. Those that wait take turns by person."""

from bisect import insort
from collections.abc import Callable
from dataclasses import dataclass, field

import anyio


@dataclass(eq=False)
class Slot:
    person: str | None
    show_place: Callable[[int | None], None]
    """Gets its place in the line, from 1, and None when its turn has come."""
    place: int | None = None
    round: int = 0
    granted: anyio.Event = field(default_factory=anyio.Event)


class Slots:
    def __init__(self, size: int) -> None:
        self.going: list[Slot] = []
        self.waiting: list[Slot] = []
        self._size = size
        self._round = 0

    async def take(self, slot: Slot) -> None:
        """Each person has one run in a round. `give_up` must follow, also if this is cancelled."""
        own = (each.round for each in (*self.going, *self.waiting) if each.person == slot.person)
        slot.round = max(self._round, max(own, default=-1) + 1)
        insort(self.waiting, slot, key=lambda each: each.round)
        self._move_up()
        await slot.granted.wait()

    def give_up(self, slot: Slot) -> None:
        for slots in (self.going, self.waiting):
            if slot in slots:
                slots.remove(slot)
                self._move_up()

    def _move_up(self) -> None:
        for at, slot in enumerate([*self.waiting], 1 + len(self.going) - self._size):
            if at < 1:
                self.waiting.remove(slot)
                self.going.append(slot)
                self._round = slot.round
                slot.granted.set()
            if slot.place != (place := at if at >= 1 else None):
                slot.place = place
                slot.show_place(place)
