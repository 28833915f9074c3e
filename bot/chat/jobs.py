"""The jobs that are owed. One path begins them, whether they are new or found after a restart."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Generic, TypeVar

from bot.branches.branch import Branch
from bot.chat.events import ChatEvent, MessageEvent
from bot.chat.job_records import (
    JobDone,
    JobQueued,
    JobRetried,
    JobSpec,
    PushCommits,
    Requester,
    RunRace,
)
from bot.chat.records import JobRunStarted, StopRequested
from bot.problem import Problem
from bot.sessions.entries import new_id

MOST_TRIES = 4
GIVEN_UP = (
    f"forkbot went down {MOST_TRIES} times during this, so I have stopped it. "
    "The operator finds the cause in forkbot's log or the system's."
)
J = TypeVar("J", bound=JobSpec, covariant=True)


@dataclass(eq=False)
class Job(Generic[J]):
    """A job that is owed to a branch's thread, until it is settled.

    Whatever shows its end settles it: its live posts once they are final, a report, or else the
    dispatcher when its work returns or fails. Only a shutdown or a crash leaves it owed.
    """

    branch: Branch
    name: str
    job: J
    asker: Requester
    act: ChatEvent
    tried: datetime | None = None
    """When it was first owed, if an earlier process may have done part of it."""
    after_crash: bool = False
    """Whether the process before this one crashed, as opposed to being shut down."""
    is_put_off: bool = False
    """By a shutdown: its posts end, but it stays owed for the next start."""

    @property
    def id(self) -> str:
        return self.name.partition(":")[2]

    @property
    def seconds_owed(self) -> float:
        """How long its asker has waited, if an earlier process took the job. Otherwise 0."""
        return (datetime.now(UTC) - self.tried).total_seconds() if self.tried else 0

    @property
    def earlier_run(self) -> str | None:
        """The run that an earlier process began for it."""
        begun = self.branch.own(JobRunStarted).values() if self.tried else ()
        return next((each.run for each in begun if each.name == self.name), None)

    @property
    def work(self) -> str | None:
        """The id by which it is stopped. A prompt or a shell command has none before its run."""
        return self.id if isinstance(self.job, RunRace | PushCommits) else self.earlier_run

    @property
    def stop_note(self) -> str | None:
        """Why its work is not to go on."""
        work, stops = self.work, self.branch.own(StopRequested).values()
        return next((each.note for each in stops if each.work == work), None)

    def settle(self) -> None:
        with suppress(Problem):  # the disk is full, and a restart sees what became of the job
            self.branch.record(JobDone(name=self.name))

    def count_try(self) -> int:
        """Which try this is. Past `MOST_TRIES`, the job may be the cause of the crashes."""
        if not self.after_crash:
            return 1
        self.branch.record(retried := JobRetried(name=self.name))
        return 1 + [*self.branch.own(JobRetried).values()].count(retried)

    def try_again(self) -> bool:
        """Counts a try, and says whether it may be made."""
        return self.count_try() <= MOST_TRIES


class JobQueue:
    def __init__(self, platform: str, begin: Callable[[Job[JobSpec]], None]) -> None:
        """`begin` sets a job going, and never waits."""
        self._platform = platform
        self._begin = begin

    def owe(self, branch: Branch, act: ChatEvent, job: JobSpec) -> Job[JobSpec]:
        """The job begins once it is in the log, with all that is recorded together with it."""
        post = act.post if isinstance(act, MessageEvent) else None
        asker = Requester(place=act.place, person=act.author, shared=act.shared, post=post)
        duty = Job(branch, f"{self._platform}:{new_id()}", job, asker, act)
        branch.record(JobQueued(name=duty.name, asker=asker, job=job))
        branch.log.once_written(partial(self._begin, duty))
        return duty


def unfinished_jobs(branch: Branch) -> dict[str, JobQueued]:
    """By entry, oldest first."""
    settled = {each.name for each in branch.own(JobDone).values()}
    return {key: owed for key, owed in branch.own(JobQueued).items() if owed.name not in settled}
