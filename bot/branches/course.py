"""What all work towards an answer has in common: one start, at most one error, and one end."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

import anyio

from bot.agent import events
from bot.agent.events import Listener, Outcome
from bot.agent.signal import CancelSignal
from bot.branches import attachments, files
from bot.branches.base import lay_base
from bot.branches.branch import Branch
from bot.branches.records import Answer, Base, RunStarted
from bot.problem import Problem, explain


class Work(Protocol):
    """A model's run, or a person's shell command."""

    id: str

    async def work(self, listener: Listener) -> Outcome:
        """The caller holds the branch's `busy`, and saves the answer's files afterwards.

        The listener always hears one `agent_start` and one `agent_end`, whatever goes wrong.
        """

    def steer(self) -> None:
        """Take in what has been accepted since, if that is possible."""

    def stop(self) -> None: ...


class Course:
    def __init__(self, branch: Branch, stop: Callable[[], None]) -> None:
        self.id = branch.record(RunStarted())
        self.signal = CancelSignal()
        self.outcome: Outcome = "stopped"
        self.listener: Listener = lambda event: None
        self._branch = branch
        self._stop = stop
        self._started = anyio.current_time()

    def begin(self, listener: Listener) -> None:
        self.listener = listener
        listener(events.AgentStart())

    async def base(self) -> Base:
        await self._branch.services.require_sandbox()
        with suppress(Problem):  # the last answer's files, if a crash or a fault left them unsaved
            await files.save_answer(self._branch)
        return self._branch.base or await lay_base(self._branch)

    async def prepare(self) -> None:
        first = not self._branch.answers
        with self.signal.scope(), self.failing():
            workspace = files.workspace_of(self._branch)
            await workspace.prepare()
            for note in workspace.folders.notes() if first else ():
                workspace.tell(note)

    async def conclude(self, *, capped: bool = False) -> None:
        branch = self._branch
        if not self.signal.cancelled:
            with self.signal.scope(), self.failing():
                await attachments.land(branch)
        with self.failing():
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
            await branch.commit()

    def end(self) -> Outcome:
        self.listener(events.AgentEnd(outcome=self.outcome))
        return self.outcome

    @contextmanager
    def failing(self) -> Iterator[None]:
        """Turn whatever goes wrong into the one `error` event."""
        try:
            yield
        except Exception as error:
            message = self._branch.services.secrets.mask(explain(error))
            if self.outcome != "failed":
                self.outcome = "failed"
                self.listener(events.Error(message=message, recoverable=False))
            self._stop()
