"""The search of `!bisect`: where to run a command next, and what the runs so far have shown.

Candidates are named by their index, oldest first. The oldest need not pass: at a thread's start,
the packages or the test itself are often still missing. So the search goes back from the newest in
growing steps until one passes, and only then halves.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

MOST_CANDIDATES = 20
"""How many candidates one search runs the command on. Two of them may get a second run."""

Outcome = Literal["passed", "failed", "timed_out", "not_run", "not_saved", "too_big"]
"""`not_run` means that an error kept a run from its end. The last two are known without a run."""


@dataclass(frozen=True)
class Attempt:
    """What came of one try to run the command."""

    outcome: Outcome
    entry: str | None = None
    """The entry of the run's record, if it has one."""
    hosts: tuple[str, ...] = ()
    """The hosts that it was refused."""
    trouble: str = ""
    """If it was `not_run`, a sentence on why."""


@dataclass
class Candidate:
    """Consecutive answers that have the same files, and the attempts on those files so far."""

    answers: tuple[int, ...]
    attempts: list[Attempt] = field(default_factory=list)

    @property
    def outcome(self) -> Outcome | None:
        """The outcome of the first attempt, or None if there has been none."""
        return self.attempts[0].outcome if self.attempts else None

    @property
    def is_flaky(self) -> bool:
        return {"passed", "failed"} <= {attempt.outcome for attempt in self.attempts}

    @property
    def is_confirmed(self) -> bool:
        """Whether a second attempt had the outcome of the first."""
        return [attempt.outcome for attempt in self.attempts] == [self.outcome] * 2


@dataclass(frozen=True)
class Finding:
    """What a finished search has observed."""

    kind: Literal["breaks", "flaky", "passes", "fails", "timed_out", "untested"]
    """`passes` and `timed_out` are about the newest candidate that could be run."""
    at: Candidate
    """Where it was seen. With `breaks`, that is the first failure after the last pass."""
    last_pass: Candidate | None = None
    suspects: tuple[int, ...] = ()
    """With `breaks`, the answers of which one broke the command. Untested answers add to them."""
    is_cut_short: bool = False
    """Whether the limit kept the search from candidates that could have told more."""

    @property
    def failure(self) -> Attempt | None:
        """The run whose output people may want to read."""
        return next((a for a in self.at.attempts if a.outcome in ("failed", "timed_out")), None)

    @property
    def hosts(self) -> tuple[str, ...]:
        """The hosts that this run was refused, except those that a pass did without."""
        needless = self.last_pass.attempts[0].hosts if self.last_pass else ()
        refused = self.failure.hosts if self.failure else ()
        return tuple(host for host in refused if host not in needless)


@dataclass(frozen=True)
class Cause:
    """One thing that an answer came from."""

    kind: Literal["prompt", "shell", "adoption"]
    text: str
    """The prompt, the `!sh` command, or the title of the adopted fork."""
    speaker: str | None = None


def next_to_run(candidates: Sequence[Candidate]) -> int | None:
    """Return the candidate to run the command on next, or None if the search is over."""
    tried = sum(each.outcome not in (None, "not_saved", "too_big") for each in candidates)
    if tried < MOST_CANDIDATES and (untried := _next_untried(candidates)) is not None:
        return untried
    passing, failing = _boundary(candidates)
    if passing is None or failing is None or candidates[failing].is_flaky:
        return None
    return next((at for at in (failing, passing) if len(candidates[at].attempts) == 1), None)


def conclude(candidates: Sequence[Candidate]) -> Finding:
    """Return the finding of a search that is over."""
    if flaky := next((each for each in candidates if each.is_flaky), None):
        return Finding("flaky", flaky)
    is_cut_short = _next_untried(candidates) is not None
    if (newest := _newest_run(candidates)) is None:
        return Finding("untested", candidates[-1], is_cut_short=is_cut_short)
    if candidates[newest].outcome == "passed":
        return Finding("passes", candidates[newest])
    passing, failing = _boundary(candidates)
    if failing is None:
        return Finding("timed_out", candidates[newest])
    if passing is None:
        return Finding("fails", candidates[newest], is_cut_short=is_cut_short)
    unknown = [number for each in candidates[passing + 1 : failing] for number in each.answers]
    suspects = (*unknown, candidates[failing].answers[0])
    return Finding("breaks", candidates[failing], candidates[passing], suspects, is_cut_short)


def _next_untried(candidates: Sequence[Candidate]) -> int | None:
    """Return the untried candidate that would tell the most, or None if none would tell more."""
    untried = _with_outcome(candidates, None)
    if not untried:
        return None
    if (newest := _newest_run(candidates)) is None:
        return untried[-1]
    passing, failing = _boundary(candidates)
    if failing is None:
        return None
    if passing is None:
        return _look_for_a_pass(untried, newest)
    between = [at for at in untried if passing < at < failing]
    return between[len(between) // 2] if between else None


def _look_for_a_pass(untried: Sequence[int], newest: int) -> int:
    """Go back 1, 2, 4… candidates as far as the oldest. Then split the widest gap that is left."""
    for power in range(newest.bit_length() + 1):
        if (at := max(newest - 2**power, 0)) in untried:
            return at
    # Along a gap, a candidate's index grows in step with its place in the list.
    gaps = groupby(enumerate(untried), key=lambda pair: pair[1] - pair[0])
    widest = max(([at for _, at in gap] for _, gap in gaps), key=lambda gap: (len(gap), gap))
    return widest[len(widest) // 2]


def _boundary(candidates: Sequence[Candidate]) -> tuple[int | None, int | None]:
    """Return the newest candidate that passed, and the oldest after it that failed."""
    passing = max(_with_outcome(candidates, "passed"), default=None)
    failed = (at for at in _with_outcome(candidates, "failed") if passing is None or at > passing)
    return passing, next(failed, None)


def _newest_run(candidates: Sequence[Candidate]) -> int | None:
    return max(_with_outcome(candidates, "passed", "failed", "timed_out"), default=None)


def _with_outcome(candidates: Sequence[Candidate], *outcomes: Outcome | None) -> list[int]:
    return [at for at, each in enumerate(candidates) if each.outcome in outcomes]
