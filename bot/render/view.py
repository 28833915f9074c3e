"""The view of a run: all that there is to show of it, folded from its events and notices."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from bot.agent import events
from bot.agent.events import Event, Outcome
from bot.agent.messages import AssistantMessage, ToolCall, UserMessage
from bot.coding.usage import Cost
from bot.notices import Cloning, Note, Notice, SettingUp, Summarising, Waiting
from bot.render.page import Page
from bot.render.text.blocks import MessageText
from bot.workspace.api import Size

if TYPE_CHECKING:
    from bot.render.text.streaming import PageCache

_PASSING_REMARK = 400  # characters; text before a tool call that is longer has substance


@dataclass(frozen=True)
class Answered:
    """Comes again, with the size of the change, once the files are saved."""

    number: int
    entry: str
    seconds: float = 0
    costs: tuple[Cost, ...] = ()
    change: Size | None = None
    capped: bool = False
    confirmation: tuple[Page, ...] = ()
    """The posts that ask a person to confirm the pull request that the agent proposes."""


@dataclass
class Step:
    call: ToolCall
    started: float
    output: str = ""
    ok: bool | None = None
    """None while it runs."""


@dataclass
class View:
    started: float = 0
    ended: float = 0
    outcome: Outcome | None = None
    said: list[str] = field(default_factory=list)
    """The replies that stay in the finished post."""
    remark: str = ""
    """What the model said before its latest tool calls. It shows only until there is more."""
    deltas: list[str] = field(default_factory=list)
    spoken_to: bool = False
    """Someone has steered, so the model's next words may be its only reply to them."""
    thinking: bool = False
    cloning: str | None = None
    setup: str | None = None
    place: int | None = None
    summarising: bool = False
    steps: list[Step] = field(default_factory=list)
    retry: events.Retry | None = None
    queued: int = 0
    error: str | None = None
    answer: Answered | None = None
    notes: list[MessageText] = field(default_factory=list)
    page_cache: "PageCache | None" = field(default=None, repr=False, compare=False)
    """The pages of its texts as they last were, which saves making them all again."""

    @property
    def texts(self) -> list[str]:
        passing = "" if self.outcome == "finished" and self.said else self.remark
        texts = (*self.said, self._streamed() or passing)
        return [text for text in texts if text and not text.isspace()]

    def fold(self, item: Event | Notice | Answered, now: float) -> None:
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
                self._keep(reply)
            case events.MessageEnd(message=UserMessage()):
                self.spoken_to = bool(self.steps or self.said)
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
            case Answered():
                self.answer = item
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
        if text not in self.notes:
            self.notes.append(text)

    def _streamed(self) -> str:
        """Asked for after each delta. A string with no other reference grows without a copy."""
        text = self.deltas.pop(0) if self.deltas else ""
        text += "".join(self.deltas)
        self.deltas = [text] if text else []
        return text

    def _keep(self, reply: AssistantMessage) -> None:
        text = reply.text
        if not text.strip():
            return
        substance = self.spoken_to or len(text) > _PASSING_REMARK or "```" in text
        self.spoken_to = False
        if reply.tool_calls and not substance:
            self.remark = text
        else:
            self.remark = ""
            self.said.append(text)


Write = Callable[[str], object]


class Renderer(Protocol):
    def render(self, event: Event) -> None: ...

    def finish(self) -> bool:
        """No more events will come. Returns whether the run finished well."""
