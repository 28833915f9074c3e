"""The run that gives a branch's pending messages to the model, and logs what follows."""

from collections.abc import Awaitable, Callable

from pydantic import Field

from bot.agent import events
from bot.agent.events import Event
from bot.agent.harness import Harness
from bot.agent.messages import Message, ToolResult, UserMessage
from bot.branches import attachments, corrections, files, mcp, pending, run_log
from bot.branches.branch import Branch, is_reply
from bot.branches.compaction import AutoCompactingProvider
from bot.branches.model import metered_model, model_name
from bot.branches.records import AcceptedMessage, RequestCost
from bot.branches.run import Resumption, Run, StopSignal
from bot.branches.session_start import session_tools
from bot.branches.spending import RunBudget
from bot.coding.calls import translate_call
from bot.sessions.entries import MessageEntry
from bot.sessions.replay import replay

_WAS_STOPPED = "Your last run was stopped. Go on with it only if asked."
_RESTARTED = "forkbot was restarted in mid-run, which ended your background processes. Go on."
_INTERRUPTED = (
    "Interrupted by a restart of forkbot. It may have run in part, or in full. "
    "Check what it did before you run it again."
)
_NOT_RUN = "Not run, because forkbot was restarted first."


class _SourcedMessage(UserMessage):
    """A message on its way through the harness, with the accepted messages that it is made of."""

    sources: dict[str, AcceptedMessage] = Field(exclude=True)


class AgentRun(Run):
    """A run of the agent's loop, which new prompts and corrections can steer."""

    def __init__(
        self,
        branch: Branch,
        stop: StopSignal | None = None,
        *,
        model: str | None = None,
        payer: str | None = None,
        resumes: Resumption | None = None,
        is_reserved: Callable[[str], bool] = lambda entry: False,
        before_asking: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """Start a run in the log, unless it `resumes` one.

        `is_reserved` says whether an accepted message must wait for a later run. `before_asking`
        is awaited before the model's first request.
        """
        super().__init__(branch, stop, payer, resumes)
        self._earlier = run_log.messages_of(branch, self.id) if resumes else []
        self._model = model or model_name(branch)
        self._model_before = branch.model
        spent = branch.own(RequestCost).values() if resumes else ()
        dollars = sum(each.charge for each in spent if each.run == self.id)
        self._budget = RunBudget(branch.services.ledger, payer, self.id, dollars)
        self._is_reserved = is_reserved
        self._before_asking = None if self._earlier else before_asking
        self._harness: Harness | None = None
        self._turns = 0
        self._capped = False

    @property
    def was_cut_off(self) -> bool:
        return bool(self._earlier) and not self._is_answered

    def steer(self) -> None:
        """Queue the new messages for the model's next turn, and take back the withdrawn ones."""
        if self._harness is None:
            return
        if not self._queued().keys() <= pending.unsent_messages(self._branch).keys():
            self._harness.clear_steering()
        fresh = self._fresh()
        if pending.has_prompt(fresh) or corrections.has_correction(fresh):
            self._harness.steer(self._message_from(fresh))

    async def _reach_answer(self) -> None:
        harness = None
        if self._earlier and run_log.is_answer(self._earlier[-1]):  # only its record was lost
            self._outcome = "finished"
        else:
            with self._failing_on_error():
                self._fail_open_calls()
            with self._signal.scope(), self._failing_on_error():
                harness = await self._build_harness()
        if harness and not self._signal.cancelled:
            await self._converse(harness)
        if self._harness or self._earlier:
            await self._record_answer(capped=self._capped)

    def _fail_open_calls(self) -> None:
        """Give a result to each call that a restart cut off. Only the first can have begun."""
        for at, call in enumerate(map(translate_call, run_log.open_calls(self._earlier))):
            result = ToolResult.failed(call, _NOT_RUN if at else _INTERRUPTED)
            self._on_event(events.ToolExecutionStart(tool_call=call))
            self._on_event(events.ToolExecutionEnd(result=result))

    async def _build_harness(self) -> Harness:
        """Wait until the model may be asked, and return a harness with the conversation so far."""
        branch = self._branch
        model = metered_model(branch, self._model, self._budget)
        await self._wait_for_slot()
        base = await self._ensure_base()
        await mcp.learn_tool_names(branch)
        if self._before_asking:
            await self._before_asking()
        await corrections.wait_for_edits(branch)

        def is_corrected() -> bool:
            return corrections.has_correction(self._queued())

        def shorten(messages: list[Message]) -> None:
            harness.messages[:] = messages

        harness = Harness(
            provider=AutoCompactingProvider(branch, model, on_compaction=shorten),
            model=model.vendor_name,
            system=base.system,
            tools=session_tools(branch, base, is_corrected, self._prepare_workspace),
            messages=replay(branch.path).messages,
            max_turns=branch.services.limits.run_turns,
            translate_call=translate_call,
        )
        harness.subscribe(self._on_event)
        return harness

    async def _converse(self, harness: Harness) -> None:
        """Run the agent's loop. The workspace is left alone until the model calls a tool."""
        with self._failing_on_error():
            self._harness = harness
            self._branch.is_model_working = True
            try:
                outcome = await harness.run(*self._first_messages(), signal=self._signal)
            finally:
                self._branch.is_model_working = False
            if not (self._outcome == "failed" or self.is_paused):
                self._outcome = outcome

    def _first_messages(self) -> list[UserMessage]:
        """Return the opening message. A run that was cut off has one even with no new prompt."""
        fresh, last = self._fresh(), run_log.last_model_answer(self._branch)
        if not (self._earlier or pending.has_prompt(fresh)):
            return []
        after_stop = _WAS_STOPPED if last and last.outcome == "stopped" else None
        notes = (_RESTARTED if self._earlier else after_stop, files.missing_note(self._branch))
        return [self._message_from(fresh, *filter(None, notes))]

    def _queued(self) -> dict[str, AcceptedMessage]:
        """Return the accepted messages that wait in the harness for the model's next turn."""
        waiting = self._harness.steering if self._harness else ()
        return {key: said for message in waiting for key, said in _sources_of(message).items()}

    def _fresh(self) -> dict[str, AcceptedMessage]:
        """Return the accepted messages that are for this run, and that the harness lacks."""
        queued, untold = self._queued(), pending.unsent_messages(self._branch).items()
        return {key: said for key, said in untold if not (key in queued or self._is_reserved(key))}

    def _message_from(self, sources: dict[str, AcceptedMessage], *notes: str) -> UserMessage:
        message = pending.next_message(self._branch, [*sources.values()], [*notes])
        return _SourcedMessage(**dict(message), sources=sources)

    def _on_event(self, event: Event) -> None:
        """Log each finished message, and pass the loop's events on to the run's listener."""
        if self.is_paused:  # half a reply or a stopped call is no part of the run that goes on
            return
        match event:
            case events.AgentStart() | events.AgentEnd():
                return  # the run begins before the loop does, and ends after it
            case events.MessageEnd(message=message) | events.ToolExecutionEnd(result=message):
                self._store(message)
            case events.TurnEnd():
                self._turns = event.turn
            case events.Error():
                most_turns = self._branch.services.limits.run_turns
                self._capped = self._budget.capped or self._turns == most_turns
        self._emit(event)

    def _store(self, message: Message) -> None:
        branch, sources = self._branch, _sources_of(message)
        # The branch keeps the model only once it has replied, or a mistyped name would stick.
        # A model that someone has chosen in the meantime stays.
        if is_reply(message) and branch.model == self._model_before:
            branch.use_model(self._model)
        with branch.log.together():
            attached = (file for said in sources.values() for file in said.files)
            attachments.queue_for_sandbox(branch, attached)
            branch.log.append(branch.name, MessageEntry(message=message, sources=tuple(sources)))


def _sources_of(message: Message) -> dict[str, AcceptedMessage]:
    return message.sources if isinstance(message, _SourcedMessage) else {}
