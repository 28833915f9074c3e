"""The view of a run: all that there is to show of it, folded from its events and notices."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from bot.agent import events
from bot.agent.events import Event, Outcome
from bot.agent.messages import AssistantMessage, ToolCall, UserMessage
from bot.coding.proof import CheckProgress, Proof
from bot.coding.usage import Cost
from bot.notices import Cloning, Note, Notice, SettingUp, Summarising, Waiting
from bot.render.page import Page
from bot.render.text.blocks import MessageText
from bot.workspace.api import Size

if TYPE_CHECKING:
    from bot.render.text.streaming import PageCache

NOTHING_TO_REPORT = "Nothing to report."
"""The reply with which the model ends an unattended run that nobody needs to read."""

_DECORATION = " \n.!*_`\"'"
_MAX_INTERIM_LENGTH = 400  # longer text before a tool call stays in the finished post


@dataclass(frozen=True)
class AnswerDetails:
    """The facts of a run's answer. They come a second time, with `change`, once files are saved."""

    number: int
    entry: str
    seconds: float = 0
    costs: tuple[Cost, ...] = ()
    change: Size | None = None
    capped: bool = False
    confirmation: tuple[Page, ...] = ()
    """The posts that ask a person to confirm the pull request that the agent proposes."""


@dataclass(frozen=True)
class CheckState:
    """How far forkbot's own check of a finished answer has got."""

    proof: Proof | None = None
    progress: CheckProgress | None = None
    """The command that is running, or None once the work is over."""
    job: str = ""
    """The id for the Stop button."""
    note: str | None = None


@dataclass
class Step:
    """One tool call, with its latest output."""

    call: ToolCall
    started: float
    output: str = ""
    ok: bool | None = None
    """Whether the call succeeded, or None while it runs."""


@dataclass
class View:
    """The state of a run as people see it. Posts and the terminal's output are made from it."""

    is_unattended: bool = False
    """Whether a watch or a schedule started the run, so that nobody is waiting for it."""
    started: float = 0
    ended: float = 0
    outcome: Outcome | None = None
    replies: list[str] = field(default_factory=list)
    """The replies that stay in the finished post."""
    interim_text: str = ""
    """What the model said before its latest tool calls. It shows until the model says more."""
    deltas: list[str] = field(default_factory=list)
    """The pieces of the reply that is being streamed."""
    was_steered: bool = False
    """Someone has steered, so the model's next words may be its only reply to them."""
    was_ever_steered: bool = False
    """Whether someone has steered at any time. What the model told them must stay in the post."""
    thinking: bool = False
    cloning: str | None = None
    setup: str | None = None
    place: int | None = None
    """The run's place in the line for a slot."""
    summarising: bool = False
    steps: list[Step] = field(default_factory=list)
    retry: events.Retry | None = None
    queued: int = 0
    """How many messages wait for the model's next turn."""
    error: str | None = None
    answer: AnswerDetails | None = None
    check: CheckState = CheckState()
    notes: list[MessageText] = field(default_factory=list)
    page_cache: "PageCache | None" = field(default=None, repr=False, compare=False)
    """The pages that were last made of `texts`, so that only new text has to be laid out."""

    @property
    def texts(self) -> list[str]:
        """The model's texts to show now: the kept replies, then a streaming or an interim one."""
        interim = "" if self.outcome == "finished" and self.replies else self.interim_text
        texts = (*self.replies, self._streamed_text() or interim)
        return [text for text in texts if text and not text.isspace()]

    @property
    def has_nothing_to_report(self) -> bool:
        """Whether an unattended run has said so, and has left no change and no proposal."""
        if not (self.is_unattended and self.outcome == "finished" and self.replies):
            return False
        answer = self.answer
        has_left_work = answer and (answer.confirmation or (answer.change and answer.change.files))
        if has_left_work or self.was_ever_steered or self.error or self.check != CheckState():
            return False
        return self.replies[-1].strip(_DECORATION).lower() == NOTHING_TO_REPORT.strip(".").lower()

    def fold(self, item: Event | Notice | AnswerDetails | CheckState, now: float) -> None:
        """Update the view with an event or a notice that arrived at the time `now`."""
        match item:
            case events.AgentStart():
                self.started = now
            case events.AgentEnd():
                self.ended, self.outcome = now, item.outcome
            case events.ThinkingDelta():
                self.thinking, self.retry = True, None
            case events.MessageDelta():
                self.thinking, self.retry = False, None
                self.deltas.append(item.delta)
            case events.Retry():
                self.thinking, self.retry, self.deltas = False, item, []
            case events.MessageEnd(message=AssistantMessage() as reply):
                self.thinking, self.retry, self.deltas = False, None, []
                self._add_reply(reply)
            case events.MessageEnd(message=UserMessage()):
                self.was_steered = bool(self.steps or self.replies)
                self.was_ever_steered |= self.was_steered
            case events.ToolExecutionStart():
                self.steps.append(Step(item.tool_call, now))
            case events.ToolExecutionUpdate():
                self.steps[-1].output = item.output
            case events.ToolExecutionEnd():
                self.steps[-1].ok = item.result.ok
            case events.QueueUpdate():
                self.queued = len(item.steering) + len(item.follow_up)
            case events.Error():
                self.error = self.error or item.message
            case AnswerDetails():
                self.answer = item
            case CheckState():
                self.check = item
            case Cloning():
                self.cloning = item.text
            case SettingUp():
                self.setup = item.text
            case Waiting():
                self.place = item.place
            case Summarising():
                self.summarising = item.going_on
            case Note():
                self.add_note(item.text)

    def add_note(self, text: MessageText) -> None:
        """Add a note, unless the view has it already."""
        if text not in self.notes:
            self.notes.append(text)

    def _streamed_text(self) -> str:
        """Return the reply so far, and join its pieces into one.

        This is called after each delta. Python extends a string in place if nothing else refers
        to it, which is why the first piece is taken out of the list.
        """
        text = self.deltas.pop(0) if self.deltas else ""
        text += "".join(self.deltas)
        self.deltas = [text] if text else []
        return text

    def _add_reply(self, reply: AssistantMessage) -> None:
        """Keep a reply for the finished post, unless it is only a short lead-in to tool calls."""
        text = reply.text
        if not text.strip():
            return
        is_worth_keeping = self.was_steered or len(text) > _MAX_INTERIM_LENGTH or "```" in text
        self.was_steered = False
        if reply.tool_calls and not is_worth_keeping:
            self.interim_text = text
        else:
            self.interim_text = ""
            self.replies.append(text)
