"""What all work towards an answer has in common: one start, at most one error, and one end."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol

import anyio

from bot.agent import events
from bot.agent.events import Listener, Outcome
from bot.agent.signal import CancelSignal
from bot.branches.branch import Branch
from bot.branches.records import Answer, Base, Resumed, RunStarted
from bot.branches.running.base import lay_base
from bot.branches.running.slots import Slot
from bot.branches.sandbox import attachments, files
from bot.branches.secrets import record_committed
from bot.problem import Problem, explain

_REASON_LOST = "The run failed just as forkbot went down. Ask again."


class Work(Protocol):
    """A model's run, or a person's shell command."""

    id: str
    was_cut_off: bool
    """Whether an earlier process had got it going."""

    async def work(self, listener: Listener) -> Outcome:
        """The caller holds the branch's `busy`, and calls `save_files` afterwards.

        The listener always hears one `agent_start` and one `agent_end`, whatever goes wrong.
        """

    def steer(self) -> None:
        """Take in what has been accepted since, if that is possible."""

    def stop(self) -> None: ...

    def pause(self) -> None:
        """End without an answer, so that the next process can go on, if that is possible."""

    @property
    def is_paused(self) -> bool: ...


@dataclass(frozen=True)
class Resumption:
    """Names a run that an earlier process began."""

    run: str
    after_crash: bool
    """Only a try that follows a crash counts towards giving the run up."""


async def save_files(branch: Branch, work: Work) -> None:
    """Take a checkpoint of the files that a piece of work ended with, or was paused with."""
    if not work.is_paused:
        await files.save_answer(branch)
    elif branch.workspace:
        with suppress(Problem):  # the next process goes on in the same folder
            await files.save_present(branch)


class Lifecycle:
    def __init__(
        self,
        branch: Branch,
        stop: Callable[[], None],
        payer: str | None,
        resumes: Resumption | None,
    ) -> None:
        """`stop` ends the work after an error, or for a pause."""
        self.id = resumes.run if resumes else branch.record(RunStarted())
        self.signal = CancelSignal()
        self.outcome: Outcome = "stopped"
        self.listener: Listener = lambda event: None
        self.is_answered = False
        """The log has its answer, so there is only the end left to tell."""
        self.is_paused = False
        self._branch = branch
        self._resumes = resumes
        self._stop = stop
        self._slot = Slot(payer, lambda place: branch.audience.show_place(place))
        self._started = anyio.current_time()
        if resumes and (entry := branch.answer_to(self.id)):
            self.is_answered, self.outcome = True, branch.own(Answer)[entry].outcome

    async def start_to_end(
        self, listener: Listener, reach_answer: Callable[[], Awaitable[None]]
    ) -> Outcome:
        self.listener = listener
        listener(events.AgentStart())
        if self.is_answered and self.outcome == "failed":
            listener(events.Error(message=_REASON_LOST, recoverable=True))
        try:
            if not self.is_answered:
                await reach_answer()
        finally:
            self._branch.services.slots.give_up(self._slot)
        if self.is_paused:
            self.outcome = "stopped"
        listener(events.AgentEnd(outcome=self.outcome))
        return self.outcome

    def pause(self) -> None:
        """Work that has been answered or stopped, or has failed, is left to end as it would."""
        if not (self.is_answered or self.signal.cancelled or self.outcome == "failed"):
            self.is_paused = True
            self._stop()

    async def wait_for_turn(self) -> None:
        await self._branch.services.slots.take(self._slot)
        self._started = anyio.current_time()
        if self._resumes and self._resumes.after_crash:
            self._branch.record(Resumed(run=self.id))

    async def base(self) -> Base:
        """A session's first run lays it."""
        with self._branch.services.lull.busy():
            await self._branch.services.require_sandbox()
            with suppress(Problem):  # the last answer's files, if a fault left them unsaved
                await files.save_answer(self._branch)
            if base := self._branch.base:  # the settings may have new secrets since it was laid
                await record_committed(self._branch, base.url, base.commit)
            return base or await lay_base(self._branch)

    async def prepare_workspace(self) -> None:
        first = not self._branch.answers
        with self.signal.scope(), self.catching():
            workspace = files.workspace_of(self._branch)
            if not workspace.running:  # a clone would take the CPU from other first requests
                await self._branch.services.lull.wait()
            await workspace.prepare()
            for note in workspace.folders.notes() if first else ():
                workspace.tell(note)
                workspace.notes.add(f"[{note}]")

    async def conclude(self, *, capped: bool = False) -> None:
        """Record the answer, unless the work is paused."""
        branch = self._branch
        if not self.signal.cancelled:
            with self.signal.scope(), self.catching():
                await attachments.land(branch)
        if self.is_paused:
            return
        with self.catching():
            if self.signal.cancelled:
                await files.close(branch)
            answer = Answer(
                number=branch.next_number,
                run=self.id,
                outcome=self.outcome,
                seconds=round(anyio.current_time() - self._started, 1),
                capped=capped,
            )
            branch.record(answer)
            self.is_answered = True
            await branch.commit()

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Turn whatever goes wrong into the one `error` event."""
        try:
            yield
        except Exception as error:
            message = self._branch.secrets.mask(explain(error))
            if self.outcome != "failed" and not self.is_paused:
                self.outcome = "failed"
                self.listener(events.Error(message=message, recoverable=False))
            self._stop()
