"""What has been spent today, and whether more may be.

Bounds the runs that go on at once. Those that wait take turns by person.

Lets work that can wait give way to prompts that are still on their way to the model.
"""

from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, date, datetime

import anyio

from bot.branches.records import Spent
from bot.branches.settings import Limits
from bot.coding.usage import EstimatedCost
from bot.problem import Problem
from bot.sessions.index import Index

_TOMORROW = "It starts afresh at 00:00 UTC. The operator can raise `limits.{setting}`."
_ESTIMATED = " The sum includes an estimate. The operator can set prices in `[models]`."


class SpendingLedger:
    """Counts what people in chat spend. One `serve` owns a data folder, so memory will do."""

    def __init__(self, limits: Limits, earlier: Iterable[Spent] = ()) -> None:
        self.limits = limits
        self._days: dict[date, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._estimated: dict[date, set[str]] = defaultdict(set)
        """The payers whose sum for a day includes an estimate."""
        for spent in earlier:
            self.add(spent)

    @classmethod
    async def of_today(cls, limits: Limits, index: Index) -> "SpendingLedger":
        return cls(limits, await index.records(Spent, today().isoformat()))

    def add(self, spent: Spent) -> None:
        if spent.payer and spent.day:
            self._days[spent.day][spent.payer] += spent.charge
            if spent.estimate:
                self._estimated[spent.day].add(spent.payer)

    def spent_by(self, payer: str) -> float | EstimatedCost:
        dollars = self._days[today()].get(payer, 0)
        return EstimatedCost(dollars) if payer in self._estimated[today()] else dollars

    def check(self, payer: str) -> None:
        own, shared = self.limits.person_daily_dollars, self.limits.daily_dollars
        sums, estimated = self._days[today()], self._estimated[today()]
        if sums.get(payer, 0) >= own:
            remedy = _TOMORROW.format(setting="person_daily_dollars")
            remedy += _ESTIMATED if payer in estimated else ""
            raise Problem(f"You have used your budget of ${own:,.2f} for today. {remedy}")
        if shared is not None and sum(sums.values()) >= shared:
            remedy = _TOMORROW.format(setting="daily_dollars")
            remedy += _ESTIMATED if estimated else ""
            raise Problem(f"The team has used its budget of ${shared:,.2f} for today. {remedy}")


@dataclass
class RunBudget:
    """What one run, or one request between runs, has come to, and who pays."""

    ledger: SpendingLedger
    payer: str | None
    """None in the operator's terminal, which has no daily budget."""
    run: str | None = None
    dollars: float = 0
    capped: bool = False
    """A request was refused for the run's own cap, so another run could go on."""
    estimated: bool = False
    """Whether `dollars` includes an estimate."""

    def add(self, spent: Spent) -> None:
        self.dollars += spent.charge
        self.estimated |= bool(spent.estimate)
        self.ledger.add(spent)

    def check(self) -> None:
        if self.payer:
            self.ledger.check(self.payer)
        if self.dollars >= (cap := self.ledger.limits.run_dollars):
            self.capped = True
            note = _ESTIMATED if self.estimated else ""
            raise Problem(f"The run reached its limit of ${cap:,.2f}. Ask it to go on.{note}")


def today() -> date:
    return datetime.now(UTC).date()


@dataclass(eq=False)
class RunSlot:
    person: str | None
    show_place: Callable[[int | None], None]
    """Gets its place in the line, from 1, and None when its turn has come."""
    place: int | None = None
    round: int = 0
    granted: anyio.Event = field(default_factory=anyio.Event)


class RunSlots:
    def __init__(self, size: int) -> None:
        self.going: list[RunSlot] = []
        self.waiting: list[RunSlot] = []
        self._size = size
        self._round = 0

    async def acquire(self, slot: RunSlot) -> None:
        """Each person has one run in a round. `release` must follow, also if this is cancelled."""
        own = (each.round for each in (*self.going, *self.waiting) if each.person == slot.person)
        slot.round = max(self._round, max(own, default=-1) + 1)
        insort(self.waiting, slot, key=lambda each: each.round)
        self._move_up()
        await slot.granted.wait()

    def release(self, slot: RunSlot) -> None:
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


_QUIET = 0.03  # seconds
_LONGEST = 1.0


class IdleGate:
    def __init__(self) -> None:
        self._busy = 0
        self._last = 0.0

    @contextmanager
    def busy(self) -> Iterator[None]:
        self._busy += 1
        try:
            yield
        finally:
            self._busy -= 1
            self._last = anyio.current_time()

    async def wait(self) -> None:
        with anyio.move_on_after(_LONGEST):
            while self._busy or anyio.current_time() - self._last < _QUIET:
                await anyio.sleep(_QUIET)


class PendingEdits:
    """Holds back the work for a chat message while its edit or deletion is being stored."""

    def __init__(self) -> None:
        self._origins: dict[anyio.Event, str] = {}

    def __bool__(self) -> bool:
        return bool(self._origins)

    @contextmanager
    def hold(self, origin: str) -> Iterator[None]:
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
