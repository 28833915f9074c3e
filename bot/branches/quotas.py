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

_DAILY_REMEDY = "It starts afresh at 00:00 UTC. The operator can raise `limits.{setting}`."
_ESTIMATE_NOTE = " The sum includes an estimate. The operator can set prices in `[models]`."


class SpendingLedger:
    """Adds up what each person in chat spends in a day, and enforces the daily budgets.

    Only one `forkbot serve` uses a data folder, so the sums can be kept in memory.
    """

    def __init__(self, limits: Limits, earlier: Iterable[Spent] = ()) -> None:
        self.limits = limits
        self._days: dict[date, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._estimated: dict[date, set[str]] = defaultdict(set)
        """The payers whose sum for a day includes an estimate."""
        for spent in earlier:
            self.add(spent)

    @classmethod
    async def of_today(cls, limits: Limits, index: Index) -> "SpendingLedger":
        """Return a ledger that starts from what the index says has been spent today."""
        return cls(limits, await index.records(Spent, today().isoformat()))

    def add(self, spent: Spent) -> None:
        if spent.payer and spent.day:
            self._days[spent.day][spent.payer] += spent.charge
            if spent.estimate:
                self._estimated[spent.day].add(spent.payer)

    def spent_by(self, payer: str) -> float | EstimatedCost:
        """Return the dollars that a person has spent today."""
        dollars = self._days[today()].get(payer, 0)
        return EstimatedCost(dollars) if payer in self._estimated[today()] else dollars

    def check(self, payer: str) -> None:
        """Raise a `Problem` if the person or the team has used up today's budget."""
        own, shared = self.limits.person_daily_dollars, self.limits.daily_dollars
        sums, estimated = self._days[today()], self._estimated[today()]
        if sums.get(payer, 0) >= own:
            remedy = _DAILY_REMEDY.format(setting="person_daily_dollars")
            remedy += _ESTIMATE_NOTE if payer in estimated else ""
            raise Problem(f"You have used your budget of ${own:,.2f} for today. {remedy}")
        if shared is not None and sum(sums.values()) >= shared:
            remedy = _DAILY_REMEDY.format(setting="daily_dollars")
            remedy += _ESTIMATE_NOTE if estimated else ""
            raise Problem(f"The team has used its budget of ${shared:,.2f} for today. {remedy}")


@dataclass
class RunBudget:
    """Adds up what one run, or one task between runs, has cost, and enforces its limit."""

    ledger: SpendingLedger
    payer: str | None
    """The person who pays. It is None in the operator's terminal, which has no daily budget."""
    run: str | None = None
    dollars: float = 0
    capped: bool = False
    """Whether a request was refused for the run's own limit, so that another run could go on."""
    estimated: bool = False
    """Whether `dollars` includes an estimate."""

    def add(self, spent: Spent) -> None:
        self.dollars += spent.charge
        self.estimated |= bool(spent.estimate)
        self.ledger.add(spent)

    def check(self) -> None:
        """Raise a `Problem` if the run has reached its limit, or a daily budget is used up."""
        if self.payer:
            self.ledger.check(self.payer)
        if self.dollars >= (cap := self.ledger.limits.run_dollars):
            self.capped = True
            note = _ESTIMATE_NOTE if self.estimated else ""
            raise Problem(f"The run reached its limit of ${cap:,.2f}. Ask it to go on.{note}")


def today() -> date:
    """Return the date in UTC, which is the day that the daily budgets count."""
    return datetime.now(UTC).date()


@dataclass(eq=False)
class RunSlot:
    """One run's request for a slot."""

    person: str | None
    on_place_change: Callable[[int | None], None]
    """Called with the run's place in the line, from 1, and with None when its wait is over."""
    place: int | None = None
    round: int = 0
    granted: anyio.Event = field(default_factory=anyio.Event)


class RunSlots:
    """Limits how many runs go on at once.

    Runs wait in rounds, and each person has one run in a round. So one person's many runs do not
    keep another person waiting.
    """

    def __init__(self, size: int) -> None:
        self.going: list[RunSlot] = []
        self.waiting: list[RunSlot] = []
        self._size = size
        self._round = 0

    async def acquire(self, slot: RunSlot) -> None:
        """Wait for a free slot. The caller must call `release`, even if this wait is cancelled."""
        own = (each.round for each in (*self.going, *self.waiting) if each.person == slot.person)
        slot.round = max(self._round, max(own, default=-1) + 1)
        insort(self.waiting, slot, key=lambda each: each.round)
        self._advance_line()
        await slot.granted.wait()

    def release(self, slot: RunSlot) -> None:
        """Give up a slot, or a place in the line. It does nothing if the run has neither."""
        for slots in (self.going, self.waiting):
            if slot in slots:
                slots.remove(slot)
                self._advance_line()

    def _advance_line(self) -> None:
        """Grant the free slots, and report each place in the line that has changed."""
        for at, slot in enumerate([*self.waiting], 1 + len(self.going) - self._size):
            if at < 1:
                self.waiting.remove(slot)
                self.going.append(slot)
                self._round = slot.round
                slot.granted.set()
            if slot.place != (place := at if at >= 1 else None):
                slot.place = place
                slot.on_place_change(place)


_QUIET_SECONDS = 0.03
_MAX_WAIT_SECONDS = 1.0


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
