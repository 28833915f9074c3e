"""A run: the work towards one answer, with one start, at most one error, and one end.

`Run` owns a run's state. `AgentRun` asks a model, and `ShellRun` runs a person's command.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import anyio

from bot.agent import events
from bot.agent.events import Listener, Outcome
from bot.agent.signal import CancelSignal
from bot.branches import attachments, files, lost_files
from bot.branches.branch import Branch
from bot.branches.records import Answer, Checkpoint, RunResumed, RunStarted, SessionBase
from bot.branches.scheduling import RunSlot
from bot.branches.secrets import record_committed
from bot.branches.session_start import start_session
from bot.notices import Note, Waiting
from bot.problem import Problem, explain

_REASON_LOST = "The run failed just as forkbot went down. Ask again."


class StopSignal(CancelSignal):
    """Ends some work, either for good (`cancel`) or until the next start (`pause`).

    Whichever comes first counts. A signal that has a parent is also set when its parent is.
    """

    def __init__(self, parent: "StopSignal | None" = None) -> None:
        super().__init__()
        self.is_pause: bool = bool(parent and parent.is_pause)
        self.cancelled: bool = bool(parent and parent.cancelled)
        self._children: list[StopSignal] = []
        if parent:
            parent._children.append(self)

    def pause(self) -> None:
        if not self.cancelled:
            self.is_pause = True
            for child in self._children:
                child.pause()
            self.cancel()

    def cancel(self) -> None:
        super().cancel()
        for child in self._children:
            child.cancel()


@dataclass(frozen=True)
class Resumption:
    """Names a run that an earlier process began."""

    run: str
    after_crash: bool
    """Only a try that follows a crash counts towards giving the run up."""


class Run(ABC):
    """The work towards one answer. It can be stopped, or paused until the next start.

    A run that got going has recorded an `Answer` by its end, unless it was paused. A pause
    leaves the log as a crash at that moment would have.
    """

    def __init__(
        self,
        branch: Branch,
        stop: StopSignal | None,
        payer: str | None,
        resumes: Resumption | None,
    ) -> None:
        self.id = resumes.run if resumes else branch.record(RunStarted())
        self.has_ended = False
        self._branch = branch
        self._resumes = resumes
        self._signal = StopSignal(stop)  # of its own, so that a failing racer stops no other
        self._slot = RunSlot(payer, lambda place: branch.notify(Waiting(place)))
        self._listener: Listener = lambda event: None
        self._started = anyio.current_time()
        self._is_prepared = False
        answer = branch.answer_to(self.id) if resumes else None
        self._is_answered = answer is not None
        self._outcome: Outcome = branch.own(Answer)[answer].outcome if answer else "stopped"

    async def execute(self, listener: Listener) -> Outcome:
        """Do the run. The caller holds the branch's `busy` lock, and calls `save_files` after.

        The listener always gets one `agent_start` and one `agent_end`, whatever goes wrong.
        """
        self._listener = listener
        listener(events.AgentStart())
        if self._is_answered and self._outcome == "failed":
            listener(events.Error(message=_REASON_LOST, recoverable=True))
        try:
            if not self._is_answered:
                await self._reach_answer()
        finally:
            self._branch.services.slots.release(self._slot)
        if self.is_paused:
            self._outcome = "stopped"
        self.has_ended = True
        self.stop()  # a later shutdown has nothing to pause
        listener(events.AgentEnd(outcome=self._outcome))
        return self._outcome

    async def save_files(self) -> None:
        """Take a checkpoint of the files that the run ended with, or was paused with."""
        if not self.is_paused:
            await files.save_answer(self._branch)
        elif self._branch.workspace:
            with suppress(Problem):  # the next process goes on in the same folder
                await files.save_present(self._branch)

    def stop(self) -> None:
        """Stop this run alone, and not the job or the racer that it belongs to."""
        self._signal.cancel()

    def steer(self) -> None:  # noqa: B027 - only a model can be steered
        """Take in the messages that the branch has accepted since the run began."""

    @property
    def is_paused(self) -> bool:
        """Whether a shutdown paused the run before it was answered, failed or was stopped."""
        return self._signal.is_pause and not (self._is_answered or self._outcome == "failed")

    @property
    @abstractmethod
    def was_cut_off(self) -> bool:
        """Whether a restart interrupted the run after it had begun its work."""

    @abstractmethod
    async def _reach_answer(self) -> None:
        """Do the work, set `_outcome`, and call `_record_answer` if the work got going."""

    async def _wait_for_slot(self) -> None:
        """Wait until the limits let another run work. After a crash, log this as a further try."""
        await self._branch.services.slots.acquire(self._slot)
        self._started = anyio.current_time()
        if self._resumes and self._resumes.after_crash:
            self._branch.record(RunResumed(run=self.id))

    async def _ensure_base(self) -> SessionBase:
        """Return the session's base, creating it on the first run."""
        branch = self._branch
        with branch.services.idle.busy():
            await files.check_sandbox(branch)
            with suppress(Problem):  # the last answer's files, if a fault left them unsaved
                await files.save_answer(branch)
            await files.forget_withdrawn_setup(branch)
            if base := branch.base:  # the settings may have gained secrets since
                await record_committed(branch, base.url, base.commit)
            return base or await start_session(branch)

    async def _prepare_workspace(self) -> None:
        """Get the workspace ready, once. The first run to use it passes on the clone's warnings."""
        if self._is_prepared:
            return
        self._is_prepared = True
        saved = self._branch.path.latest(Checkpoint)
        with self._signal.scope(), self._failing_on_error():
            workspace = files.workspace_of(self._branch)
            async with lost_files.left_for_later(workspace):
                await workspace.prepare()
                for note in () if saved and saved.files else await workspace.clone_warnings():
                    self._branch.notify(Note(note))
                    workspace.add_note(f"[{note}]")

    async def _record_answer(self, *, capped: bool = False) -> None:
        """Record the answer, unless the run is paused."""
        branch = self._branch
        if self._is_prepared and not self._signal.cancelled:
            with self._signal.scope(), self._failing_on_error():
                async with lost_files.left_for_later(files.workspace_of(branch)):
                    await attachments.copy_to_sandbox(branch)
        if self.is_paused:
            return
        with self._failing_on_error():
            if self._signal.cancelled:
                await files.close(branch)
            answer = Answer(
                number=branch.next_number,
                run=self.id,
                outcome=self._outcome,
                seconds=round(anyio.current_time() - self._started, 1),
                capped=capped,
            )
            branch.record(answer)
            self._is_answered = True
            await branch.commit()

    @contextmanager
    def _failing_on_error(self) -> Iterator[None]:
        """Turn whatever the block raises into the run's one `error` event, and stop the run."""
        try:
            yield
        except Exception as error:
            message = explain(error)
            if self._outcome != "failed" and not self.is_paused:
                self._outcome = "failed"
                self._emit(events.Error(message=message, recoverable=False))
            self.stop()

    def _emit(self, event: events.Event) -> None:
        """Give an event to the listener. The reason for an error or a retry is masked here."""
        if isinstance(event, events.Error | events.Retry):
            event = event.model_copy(update={"message": self._branch.secrets.mask(event.message)})
        self._listener(event)
