"""What has been spent today, and whether more may be."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime

from bot.branches.limits import Limits
from bot.branches.records import Spent
from bot.coding.cost import Estimate
from bot.problem import Problem
from bot.sessions.index import Index

_TOMORROW = "It starts afresh at 00:00 UTC. The operator can raise `limits.{setting}`."
_ESTIMATED = " The sum includes an estimate. The operator can set prices in `[models]`."


class Ledger:
    """Counts what people in chat spend. One `serve` owns a data folder, so memory will do."""

    def __init__(self, limits: Limits, earlier: Iterable[Spent] = ()) -> None:
        self.limits = limits
        self._days: dict[date, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._estimated: dict[date, set[str]] = defaultdict(set)
        """The payers whose sum for a day includes an estimate."""
        for spent in earlier:
            self.add(spent)

    @classmethod
    async def of_today(cls, limits: Limits, index: Index) -> "Ledger":
        return cls(limits, await index.records(Spent, today().isoformat()))

    def add(self, spent: Spent) -> None:
        if spent.payer and spent.day:
            self._days[spent.day][spent.payer] += spent.charge
            if spent.estimate:
                self._estimated[spent.day].add(spent.payer)

    def spent_by(self, payer: str) -> float | Estimate:
        dollars = self._days[today()].get(payer, 0)
        return Estimate(dollars) if payer in self._estimated[today()] else dollars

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
class Tab:
    """What one run, or one request between runs, has come to, and who pays."""

    ledger: Ledger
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
