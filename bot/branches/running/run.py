"""The work from a prompt to its answer."""

from collections import deque
from collections.abc import Awaitable, Callable

import anyio

from bot.agent import events
from bot.agent.events import Event, Listener, Outcome
from bot.agent.harness import Harness
from bot.agent.messages import Message, Reminder, ToolResult, UserMessage
from bot.branches.branch import Branch, is_reply
from bot.branches.context.fitting import Fitting
from bot.branches.models.ledger import Tab
from bot.branches.models.metered import model_name, model_of
from bot.branches.records import Accepted, Answer, Spent
from bot.branches.running import corrections, pending, story
from bot.branches.running.base import tools_of
from bot.branches.running.lifecycle import Lifecycle, Resumption
from bot.branches.sandbox import attachments, files
from bot.coding.calls import translated
from bot.sessions.entries import MessageEntry
from bot.sessions.replay import replay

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
        self._tab = Tab(branch.services.ledger, payer, self.id, dollars)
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
            provider=Fitting(branch, model, on_compaction=shorten),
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
