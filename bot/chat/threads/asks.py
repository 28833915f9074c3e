"""The prompts and shell commands that wait for their turn in a thread."""

from collections.abc import Container
from itertools import takewhile

from bot.branches.branch import Branch
from bot.branches.records import RunStarted
from bot.chat.jobs.duties import Duty
from bot.chat.jobs.jobs import Asking, Job, Owed, Shelling
from bot.chat.records import Stopping
from bot.render.phrases import count, naming
from bot.sessions.entries import Leaf

Ask = Duty[Asking | Shelling]


def is_taken(duty: Duty[Job], pending: Container[str]) -> bool:
    """Whether it is a prompt that went to a run which another prompt started."""
    job = duty.job
    return isinstance(job, Asking) and job.prompt not in pending and not duty.earlier_run


def is_overtaken(ask: Ask) -> bool:
    """Its end could not be recorded, as on a full disk, and the thread has gone on since."""
    if (run := ask.earlier_run) is None:
        return False
    later = takewhile(lambda entry: entry.id != run, reversed(ask.branch.own_entries))
    return any(isinstance(entry, Leaf) or RunStarted.is_kind_of(entry) for entry in later)


class WaitingAsks:
    """An ask that is dropped is settled. Its prompt stays pending, and goes with the next."""

    def __init__(self, branch: Branch) -> None:
        self._branch = branch
        self._asks: list[Ask] = []
        self._skipped_commands: list[str] = []

    def __len__(self) -> int:
        return len(self._asks)

    def untaken(self) -> int:
        pending = self._branch.pending
        return sum(not is_taken(ask, pending) for ask in self._asks)

    def reserves(self, entry: str) -> bool:
        """Whether an accepted entry waits for a run of its own."""
        jobs = self._queued().values()
        return any(entry == job.prompt or entry in job.background for job in jobs)

    def add(self, ask: Ask) -> None:
        """One that a crash cut off goes first, and an edited message keeps its place."""
        places: dict[str, int] = {}
        for at, owed in enumerate(self._branch.own(Owed).values()):
            places.setdefault(owed.asker.post or owed.name, at)
        self._asks.append(ask)
        self._asks.sort(key=lambda a: (not a.earlier_run, places[a.asker.post or a.name]))

    def pop(self) -> Ask | None:
        self.drop_taken()
        return self._asks.pop(0) if self._asks else None

    def stop(self, note: str) -> None:
        unbegun = (ask.job for ask in self._asks if not ask.earlier_run)
        self._skipped_commands += [job.said.text for job in unbegun if isinstance(job, Shelling)]
        self.withdraw({ask.name for ask in self._asks}, note)

    def withdraw(self, names: Container[str], note: str) -> bool:
        """Drop the asks of these names. Return whether one has a post that will show the note."""
        asks = [ask for ask in self._asks if ask.name in names]
        runs = [run for ask in asks if (run := ask.earlier_run)]
        for run in runs:  # it keeps its turn, since it has a post to finish
            self._branch.record(Stopping(work=run, note=note))
        self._drop([ask for ask in asks if not ask.earlier_run])
        return bool(runs)

    def leave_owed(self) -> None:
        """For the next start."""
        self._asks.clear()

    def drop_taken(self) -> None:
        pending = self._branch.pending
        self._drop([ask for ask in self._asks if is_taken(ask, pending)])

    def drop_queued(self) -> bool:
        """After a run that failed, on which they may have counted. Returns whether any were."""
        queued = [*self._queued()]
        self._drop(queued)
        return bool(queued)

    def leftovers(self) -> list[str]:
        """What was dropped, in words."""
        asked = {ask.job.prompt for ask in self._asks if isinstance(ask.job, Asking)}
        pending = self._branch.pending.items()
        held = sum(not said.background and key not in asked for key, said in pending)
        notes = [f"I am holding {count(held, 'message')} for the next prompt."] if held else []
        if self._skipped_commands:
            notes.append(f"I did not run {naming(self._skipped_commands)}.")
            self._skipped_commands = []
        return notes

    def _queued(self) -> dict[Ask, Asking]:
        return {
            ask: ask.job for ask in self._asks if isinstance(ask.job, Asking) and ask.job.queued
        }

    def _drop(self, asks: list[Ask]) -> None:
        self._asks = [ask for ask in self._asks if ask not in asks]
        for ask in asks:
            ask.settle()
