"""What all work towards an answer has in common: one start, at most one error, and one end.

The work from a prompt to its answer.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol

import anyio

from bot.agent import events
from bot.agent.events import Event, Listener, Outcome
from bot.agent.harness import Harness
from bot.agent.messages import Message, Reminder, ToolResult, UserMessage
from bot.agent.signal import CancelSignal
from bot.branches import attachments, corrections, files, pending
from bot.branches import run_log as story
from bot.branches.branch import Branch, is_reply
from bot.branches.compaction import AutoCompactingProvider
from bot.branches.model import model_name, model_of
from bot.branches.quotas import RunBudget, RunSlot
from bot.branches.records import Accepted, Answer, Base, Resumed, RunStarted, Spent
from bot.branches.secrets import record_committed
from bot.branches.session_start import start_session, tools_of
from bot.coding.calls import translated
from bot.problem import Problem, explain
from bot.sessions.entries import MessageEntry
from bot.sessions.replay import replay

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
        self._slot = RunSlot(payer, lambda place: branch.audience.show_place(place))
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
            return base or await start_session(self._branch)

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
                await attachments.copy_to_sandbox(branch)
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


_WAS_STOPPED = "Your last run was stopped. Go on with it only if asked."
_RESTARTED = "forkbot was restarted in mid-run, which ended your background processes. Go on."
_INTERRUPTED = (
    "Interrupted by a restart of forkbot. It may have run in part, or in full. "
    "Check what it did before you run it again."
)
_NOT_RUN = "Not run, because forkbot was restarted first."


class Run:
    """Gives a branch's pending messages to the model, and writes what follows into the log.

    A run that got as far as asking the model has recorded an `Answer` by its end, unless it was
    paused. A pause leaves the log as a crash at that moment would have.
    """

    def __init__(
        self,
        branch: Branch,
        model: str | None = None,
        *,
        payer: str | None = None,
        resumes: Resumption | None = None,
        is_reserved: Callable[[str], bool] = lambda entry: False,
        before_asking: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """A reserved entry waits for a later run."""
        self._lifecycle = Lifecycle(branch, self.stop, payer, resumes)
        self.id = self._lifecycle.id
        self._earlier = story.messages_of(branch, self.id) if resumes else []
        self.was_cut_off = bool(self._earlier) and not self._lifecycle.is_answered
        self._branch = branch
        self._model = model or model_name(branch)
        self._model_before = branch.model
        spent = branch.own(Spent).values() if resumes else ()
        dollars = sum(each.charge for each in spent if each.run == self.id)
        self._tab = RunBudget(branch.services.ledger, payer, self.id, dollars)
        self._is_reserved = is_reserved
        self._before_asking = None if self._earlier else before_asking
        self._harness: Harness | None = None
        self._waiting: deque[dict[str, Accepted]] = deque()  # the sources of each queued message
        self._turns = 0
        self._capped = False

    async def work(self, listener: Listener) -> Outcome:
        return await self._lifecycle.start_to_end(listener, self._reach_answer)

    def steer(self) -> None:
        """Queue what has been accepted since for the next turn, less what has been withdrawn."""
        if self._harness is None:
            return
        untold = pending.untold(self._branch)
        if any(key not in untold for sources in self._waiting for key in sources):
            self._harness.clear_steering()
            self._waiting.clear()
        fresh = self._fresh()
        if pending.has_prompt(fresh) or corrections.has_correction(fresh):
            self._harness.steer(self._hand_over(fresh))

    def stop(self) -> None:
        self._lifecycle.signal.cancel()
        if self._harness:
            self._harness.cancel()

    def pause(self) -> None:
        self._lifecycle.pause()

    @property
    def is_paused(self) -> bool:
        return self._lifecycle.is_paused

    async def _reach_answer(self) -> None:
        lifecycle, harness = self._lifecycle, None
        if self._earlier and story.is_answer(self._earlier[-1]):  # only its record was lost
            lifecycle.outcome = "finished"
        else:
            with lifecycle.catching():
                self._report_open_calls()
            with lifecycle.signal.scope(), lifecycle.catching():
                harness = await self._set_up()
        if harness and not lifecycle.signal.cancelled:
            await self._converse(harness)
        if self._harness or self._earlier:
            await lifecycle.conclude(capped=self._capped)

    def _report_open_calls(self) -> None:
        """Calls run in order, so only the first without a result can have begun."""
        for at, call in enumerate(map(translated, story.open_calls(self._earlier))):
            result = ToolResult.failed(call, _NOT_RUN if at else _INTERRUPTED)
            self._on_event(events.ToolExecutionStart(tool_call=call))
            self._on_event(events.ToolExecutionEnd(result=result))

    async def _set_up(self) -> Harness:
        branch = self._branch
        model = model_of(branch, self._model, self._tab)
        await self._lifecycle.wait_for_turn()
        base = await self._lifecycle.base()
        if self._before_asking:
            await self._before_asking()
        await corrections.wait_for_edits(branch.services, corrections.origins_of(branch))

        def is_corrected() -> bool:
            return any(map(corrections.has_correction, self._waiting))

        def shorten(messages: list[Message]) -> None:
            harness.messages[:] = messages

        harness = Harness(
            provider=AutoCompactingProvider(branch, model, on_compaction=shorten),
            model=model.vendor_name,
            system=base.system,
            tools=[
                corrections.unless_corrected(tool, branch, is_corrected)
                for tool in tools_of(branch, base)
            ],
            messages=replay(branch.path).messages,
            max_turns=branch.services.limits.run_turns,
            translate_call=translated,
        )
        harness.subscribe(self._on_event)
        return harness

    async def _converse(self, harness: Harness) -> None:
        """The first request goes out while the clone is made."""
        lifecycle = self._lifecycle
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lifecycle.prepare_workspace)
            with lifecycle.catching():
                self._harness = harness
                outcome = await harness.run(*self._opening())
                if lifecycle.outcome != "failed":
                    lifecycle.outcome = outcome

    def _opening(self) -> list[UserMessage]:
        """A run that was cut off goes on even if nobody has said more."""
        fresh, last = self._fresh(), self._branch.path.latest(Answer)
        if not (self._earlier or pending.has_prompt(fresh)):
            return []
        after_stop = _WAS_STOPPED if last and last.outcome == "stopped" else None
        notes = (_RESTARTED if self._earlier else after_stop, files.missing_note(self._branch))
        return [self._hand_over(fresh, *filter(None, notes))]

    def _fresh(self) -> dict[str, Accepted]:
        """What is for this run, and has not been handed to the harness."""
        taken = {key for sources in self._waiting for key in sources}
        untold = pending.untold(self._branch).items()
        return {key: said for key, said in untold if not (key in taken or self._is_reserved(key))}

    def _hand_over(self, said: dict[str, Accepted], *notes: str) -> UserMessage:
        self._waiting.append(said)
        return pending.message_of(self._branch, [*said.values()], [*notes])

    def _on_event(self, event: Event) -> None:
        if self.is_paused:  # half a reply or a stopped call is no part of the run that goes on
            return
        match event:
            case events.AgentStart() | events.AgentEnd():
                return  # the run begins before the loop does, and ends after it
            case events.MessageEnd(message=message) | events.ToolExecutionEnd(result=message):
                self._store(message)
            case events.TurnEnd():
                self._turns = event.turn
            case events.Error() | events.Retry():
                masked = self._branch.secrets.mask(event.message)
                event = event.model_copy(update={"message": masked})
        if isinstance(event, events.Error):
            self._capped = self._tab.capped or self._turns == self._branch.services.limits.run_turns
        self._lifecycle.listener(event)

    def _store(self, message: Message) -> None:
        branch = self._branch
        # Not sooner, or a mistyped model would stick. And not over someone's later choice.
        if is_reply(message) and branch.model == self._model_before:
            branch.use_model(self._model)
        was_queued = isinstance(message, UserMessage) and not isinstance(message, Reminder)
        sources = self._waiting.popleft() if was_queued else {}
        with branch.log.together():
            attachments.expect(branch, (file for said in sources.values() for file in said.files))
            branch.log.append(branch.name, MessageEntry(message=message, sources=tuple(sources)))
