"""The work from a prompt to its answer."""

from collections import deque
from collections.abc import Awaitable, Callable

import anyio

from bot.agent import events
from bot.agent.events import Event, Listener, Outcome
from bot.agent.harness import Harness
from bot.agent.messages import AssistantMessage, Message, ToolResult, UserMessage
from bot.branches import attachments, files, pending, story
from bot.branches.base import tools_of
from bot.branches.branch import Branch, is_reply
from bot.branches.course import Course
from bot.branches.fitting import Fitting
from bot.branches.ledger import Tab
from bot.branches.models import model_name, model_of
from bot.branches.records import Accepted, Answer, Spent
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

    A run that got as far as asking the model has recorded an `Answer` by its end.
    """

    def __init__(
        self,
        branch: Branch,
        model: str | None = None,
        *,
        payer: str | None = None,
        resumes: str | None = None,
        is_reserved: Callable[[str], bool] = lambda entry: False,
        before_asking: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`resumes` is a run that a crash cut off. A reserved entry waits for a later run."""
        self._course = Course(branch, self.stop, payer, resumes)
        self.id = self._course.id
        self._earlier = story.messages_of(branch, resumes) if resumes else []
        self.was_cut_off = bool(self._earlier) and not self._course.is_answered
        self._branch = branch
        self._model = model or model_name(branch)
        self._model_before = branch.model
        spent = branch.own(Spent).values() if resumes else ()
        dollars = sum(each.charge for each in spent if each.run == resumes)
        self._tab = Tab(branch.services.ledger, payer, self.id, dollars)
        self._is_reserved = is_reserved
        self._before_asking = None if self._earlier else before_asking
        self._harness: Harness | None = None
        self._waiting: deque[dict[str, Accepted]] = deque()  # the sources of each queued message
        self._turns = 0
        self._capped = False

    async def work(self, listener: Listener) -> Outcome:
        course, harness = self._course, None
        with course.going(listener):
            if course.is_answered:
                return course.outcome
            if self._earlier and _is_answer(self._earlier[-1]):
                course.outcome = "finished"
            else:
                with course.failing():
                    self._report_open_calls()
                with course.signal.scope(), course.failing():
                    harness = await self._set_up()
            if harness and not course.signal.cancelled:
                await self._converse(harness)
            if self._harness or self._earlier:
                await course.conclude(capped=self._capped)
            return course.outcome

    def steer(self) -> None:
        """Queue what has been accepted since, for the model's next turn."""
        if self._harness and (message := self._take_pending()):
            self._harness.steer(message)

    def stop(self) -> None:
        self._course.signal.cancel()
        if self._harness:
            self._harness.cancel()

    def _report_open_calls(self) -> None:
        """Calls run in order, so only the first without a result can have begun."""
        for at, call in enumerate(story.open_calls(self._earlier)):
            result = ToolResult.failed(call, _NOT_RUN if at else _INTERRUPTED)
            self._on_event(events.ToolExecutionStart(tool_call=call))
            self._on_event(events.ToolExecutionEnd(result=result))

    def _take_pending(self, *notes: str | None) -> UserMessage | None:
        taken = {key for sources in self._waiting for key in sources}
        untold = pending.untold(self._branch).items()
        fresh = {key: said for key, said in untold if not (key in taken or self._is_reserved(key))}
        if all(said.background for said in fresh.values()) and _RESTARTED not in notes:
            return None
        self._waiting.append(fresh)
        return pending.message_of(self._branch, [*fresh.values()], [*filter(None, notes)])

    async def _set_up(self) -> Harness:
        branch = self._branch
        model = model_of(branch, self._model, self._tab)
        base = await self._course.base()
        if self._before_asking:
            await self._before_asking()

        def shorten(messages: list[Message]) -> None:
            harness.messages[:] = messages

        harness = Harness(
            provider=Fitting(branch, model, on_compaction=shorten),
            model=model.vendor_name,
            system=base.system,
            tools=tools_of(branch, base),
            messages=replay(branch.path).messages,
            max_turns=branch.services.limits.run_turns,
        )
        harness.subscribe(self._on_event)
        return harness

    async def _converse(self, harness: Harness) -> None:
        branch, course, last = self._branch, self._course, self._branch.path.latest(Answer)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(course.prepare)
            with course.failing():
                self._harness = harness
                after_stop = _WAS_STOPPED if last and last.outcome == "stopped" else None
                note = _RESTARTED if self._earlier else after_stop
                prompt = self._take_pending(note, files.missing_note(branch))
                outcome = await harness.run(*filter(None, [prompt]))
                if course.outcome != "failed":
                    course.outcome = outcome

    def _on_event(self, event: Event) -> None:
        match event:
            case events.AgentStart() | events.AgentEnd():
                return  # the run begins before the loop does, and ends after it
            case events.MessageEnd(message=message) | events.ToolExecutionEnd(result=message):
                self._store(message)
            case events.TurnEnd():
                self._turns = event.turn
            case events.Error() | events.Retry():
                masked = self._branch.services.secrets.mask(event.message)
                event = event.model_copy(update={"message": masked})
        if isinstance(event, events.Error):
            self._capped = self._tab.capped or self._turns == self._branch.services.limits.run_turns
        self._course.listener(event)

    def _store(self, message: Message) -> None:
        branch = self._branch
        # Not sooner, or a mistyped model would stick. And not over someone's later choice.
        if is_reply(message) and branch.model == self._model_before:
            branch.use_model(self._model)
        sources = self._waiting.popleft() if isinstance(message, UserMessage) else {}
        with branch.log.together():
            attachments.expect(branch, (file for said in sources.values() for file in said.files))
            branch.log.append(branch.name, MessageEntry(message=message, sources=tuple(sources)))


def _is_answer(message: Message) -> bool:
    if not isinstance(message, AssistantMessage):
        return False
    return message.stop_reason == "stop" and not message.tool_calls
