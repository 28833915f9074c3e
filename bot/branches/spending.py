"""Adds up what model requests cost, and enforces the budgets of a run, a person and the team."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime

from bot.branches.records import RequestCost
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

    def __init__(self, limits: Limits, earlier: Iterable[RequestCost] = ()) -> None:
        self.limits = limits
        self._days: dict[date, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._estimated: dict[date, set[str]] = defaultdict(set)
        """The payers whose sum for a day includes an estimate."""
        for spent in earlier:
            self.add(spent)

    @classmethod
    async def of_today(cls, limits: Limits, index: Index) -> "SpendingLedger":
        """Return a ledger that starts from what the index says has been spent today."""
        return cls(limits, await index.records(RequestCost, today().isoformat()))

    def add(self, spent: RequestCost) -> None:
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

    def add(self, spent: RequestCost) -> None:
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
