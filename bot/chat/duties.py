"""The jobs that are owed. One path begins them, whether they are new or found after a restart."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar

from bot.branches.branch import Branch
from bot.chat.incoming import Act, Said
from bot.chat.jobs import Asker, Job, Owed, Retried, Settled
from bot.chat.records import Stopping
from bot.problem import Problem
from bot.sessions.entries import new_id

MOST_TRIES = 4
GIVEN_UP = (
    f"forkbot went down {MOST_TRIES} times during this, so I have stopped it. "
    "The operator finds the cause in forkbot's log or the system's."
)
J = TypeVar("J", bound=Job, covariant=True)


@dataclass(eq=False)
class Duty(Generic[J]):
    branch: Branch
    name: str
    job: J
    asker: Asker
    act: Act
    tried: datetime | None = None
    """When it was first owed, if an earlier process may have done part of it."""

    @property
    def id(self) -> str:
        return self.name.partition(":")[2]

    def settle(self) -> None:
        with suppress(Problem):  # the disk is full, and a restart sees what became of the job
            self.branch.record(Settled(name=self.name))

    def try_again(self) -> bool:
        """Counts a try after a restart. False once the job may be the cause of the crashes."""
        if self.tried is None:
            return True
        self.branch.record(retried := Retried(name=self.name))
        return [*self.branch.own(Retried).values()].count(retried) < MOST_TRIES

    @property
    def stop_note(self) -> str | None:
        """If a race or a push was stopped."""
        stops = self.branch.own(Stopping).values()
        return next((each.note for each in stops if each.work == self.id), None)


class Duties:
    def __init__(self, platform: str) -> None:
        self.begin: Callable[[Duty[Job]], None] = lambda duty: None
        """Set by whoever knows how to do each job. It never waits."""
        self._platform = platform
        self._fresh: list[Duty[Job]] | None = None

    def owe(self, branch: Branch, act: Act, job: Job) -> Duty[Job]:
        post = act.post if isinstance(act, Said) else None
        asker = Asker(place=act.place, person=act.author, shared=act.shared, post=post)
        duty = Duty(branch, f"{self._platform}:{new_id()}", job, asker, act)
        with self.together(branch):
            branch.record(Owed(name=duty.name, asker=asker, job=job))
            assert self._fresh is not None
            self._fresh.append(duty)
        return duty

    @contextmanager
    def together(self, branch: Branch) -> Iterator[None]:
        """A crash keeps all that the block records, or none. Its jobs begin once it has ended."""
        if self._fresh is not None:
            yield
            return
        fresh = self._fresh = []
        try:
            with branch.log.together():
                yield
        finally:
            self._fresh = None
        for duty in fresh:
            self.begin(duty)


def unsettled(branch: Branch) -> dict[str, Owed]:
    """By entry, oldest first."""
    settled = {each.name for each in branch.own(Settled).values()}
    return {key: owed for key, owed in branch.own(Owed).items() if owed.name not in settled}
