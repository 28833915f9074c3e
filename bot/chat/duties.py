"""The jobs that are owed. One path begins them, whether they are new or found after a restart."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar

from bot.branches.branch import Branch
from bot.chat.incoming import Act, Said
from bot.chat.jobs import Asker, Job, Owed, Retried, Settled
from bot.sessions.entries import new_id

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
    settled: bool = False

    @property
    def id(self) -> str:
        return self.name.partition(":")[2]

    def settle(self) -> None:
        if not self.settled:
            self.branch.record(Settled(name=self.name))
            self.settled = True

    def retry(self) -> int:
        """Count one more try after a restart, and return how many that makes."""
        self.branch.record(retried := Retried(name=self.name))
        return [*self.branch.own(Retried).values()].count(retried)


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
