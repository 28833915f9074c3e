"""Ranks the contenders of a race or a comparison by what forkbot has observed of each."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from bot.coding.proof import Proof
from bot.coding.usage import Cost, EstimatedCost
from bot.workspace.api import Size

TrialOutcome = Literal["failed", "timed_out", "unclear", "passed"]
Criterion = Literal["finished", "check", "trials", "proven", "change", "size", "cost"]


@dataclass(frozen=True)
class Trial:
    """How one contender's tests went on another's code."""

    outcome: TrialOutcome
    """It is unclear if the tests were flaky, lacked a host or could not be run."""
    failure: str | None = None
    """The entry of the run of the check, if that did not pass."""


@dataclass
class Contender:
    """What is known of one racer or thread. Its texts are masked, and it grows as results come."""

    number: int
    """Its number on the board and its buttons, which no ranking changes."""
    is_finished: bool = False
    seconds: float = 0
    costs: tuple[Cost, ...] = ()
    size: Size | None = None
    source_lines: int | None = None
    """How many lines it adds and removes outside tests, or None if that is not known."""
    changes_source: bool = False
    has_mixed_tests: bool = False
    """Whether it put tests into source files, so that they cannot be run on other code."""
    contents: dict[str, str | None] = field(default_factory=dict)
    """For each path that it changed, what identifies the new content. None stands for deleted."""
    proof: Proof | None = None
    trials: dict[int, Trial] = field(default_factory=dict)
    """By the number of the contender whose tests were run on this one's code."""
    trouble: str | None = None
    """A sentence on why its change could not be read."""

    @property
    def passed(self) -> bool:
        return bool(self.proof and self.proof.check == "passed")

    @property
    def is_unchanged(self) -> bool:
        """Whether it is known to have changed nothing."""
        return bool(self.size and not self.size.files)

    def tried_by(self, *outcomes: TrialOutcome) -> list[int]:
        """Return the numbers of the contenders whose tests had one of these outcomes here."""
        return sorted(number for number, trial in self.trials.items() if trial.outcome in outcomes)


@dataclass(frozen=True)
class Ranking:
    order: Sequence[Contender]
    """The best comes first. Those that tie stay in the order of their numbers."""
    decided_by: Criterion | None
    """What puts the first before the second, or None if they tie."""
    tied: Sequence[int]
    """The numbers of the first and of all that tie with it."""


def rank(contenders: Sequence[Contender]) -> Ranking:
    """Rank two or more contenders by check, by tests, and then by size and cost."""
    # A figure that is not known for all of them says nothing about which has less.
    finished = [each for each in contenders if each.is_finished]
    by_size = all(each.source_lines is not None for each in finished)
    by_cost = all(None not in each.costs for each in finished)
    authors = {number for each in contenders for number in each.trials}

    def unclear(each: Contender) -> int:
        """Count the tests with no clear result. None can be run on a change that is unread."""
        return len(authors) if each.trouble else len(each.tried_by("unclear"))

    def faults(each: Contender) -> dict[Criterion, tuple[int, ...]]:
        """Return what counts against a contender, the weightiest first."""
        return {
            "finished": (not each.is_finished,),
            "check": (not each.passed,),
            "trials": (len(each.tried_by("failed", "timed_out")), unclear(each)),
            "proven": (not (each.proof and each.proof.is_proven),),
            "change": (each.is_unchanged, by_size and not each.changes_source),
            "size": ((each.source_lines or 0) if by_size else 0,),
            "cost": (_cents(each.costs) if by_cost else 0,),
        }

    order = sorted(contenders, key=lambda each: ([*faults(each).values()], each.number))
    first, second = map(faults, order[:2])
    decided_by = next((name for name in first if first[name] != second[name]), None)
    return Ranking(order, decided_by, [each.number for each in order if faults(each) == first])


def _cents(costs: Sequence[Cost]) -> int:
    """Return the sum as the board shows it, so that no unseen difference decides."""
    amounts = (cost.dollars if isinstance(cost, EstimatedCost) else cost or 0 for cost in costs)
    return round(100 * sum(amounts))
