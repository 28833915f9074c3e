"""An account of a session, for people to read. Its texts are masked, and hold no controls."""

from dataclasses import dataclass
from datetime import datetime

from bot.agent.events import Outcome
from bot.agent.messages import Image, Usage
from bot.coding.cost import Cost
from bot.render.phrases import count, dollars, dotted, duration, point, tokens
from bot.workspace.checkpoints.changes import Size


@dataclass(frozen=True)
class Said:
    speaker: str
    time: datetime
    text: str
    manner: str | None = None
    """How it differs from a plain prompt, in a few words."""
    background: bool = False
    files: tuple[str, ...] = ()
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class Reply:
    text: str
    """In Markdown."""


@dataclass(frozen=True)
class Pane:
    text: str
    file: str = ""
    """A name that tells its language."""
    is_diff: bool = False


@dataclass(frozen=True)
class Step:
    tool: str
    subject: str
    ok: bool | None
    """None without a result."""
    panes: tuple[Pane, ...]
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class Aside:
    """What few will want to read: thinking, a summary, or forkbot's note to the model."""

    heading: str
    text: str


@dataclass(frozen=True)
class Mark:
    """Something that happened, in forkbot's words."""

    text: str


Item = Said | Reply | Step | Aside | Mark


@dataclass(frozen=True)
class FileDiff:
    path: str
    added: int
    removed: int
    remark: str = ""
    hunks: str = ""


@dataclass(frozen=True)
class Change:
    size: Size | None = None
    files: tuple[FileDiff, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Ending:
    entry: str
    number: int
    outcome: Outcome
    seconds: float
    costs: tuple[Cost, ...]
    models: tuple[str, ...]
    error: str | None
    undone: bool
    change: Change


@dataclass(frozen=True)
class Passage:
    """What led to one answer. Without an ending, what led to none."""

    items: tuple[Item, ...]
    ending: Ending | None = None

    @property
    def facts(self) -> str:
        assert self.ending
        ending, steps = self.ending, sum(isinstance(item, Step) for item in self.items)
        return dotted(
            count(steps, "step") if steps else None,
            duration(ending.seconds) if ending.seconds >= 0.5 else None,
            *ending.models,
            dollars(*ending.costs) if ending.costs else None,
        )


@dataclass(frozen=True)
class Origin:
    parent: str
    number: int
    answer: str | None
    """Its entry, or None for the start."""
    is_racer: bool

    def __str__(self) -> str:
        return f"{'racer' if self.is_racer else 'fork'} from {point(self.number)}"


@dataclass(frozen=True)
class Chapter:
    """A branch."""

    name: str
    title: str
    origin: Origin | None
    """None if the chapter starts at the root."""
    model: str | None
    size: Size | None
    costs: tuple[Cost, ...]
    check: Step | None
    passages: tuple[Passage, ...]


@dataclass(frozen=True)
class Account:
    session: str
    repo: str | None
    start: str | None
    """The git branch and the commit."""
    began: datetime
    usage: Usage
    chapters: tuple[Chapter, ...]
    """A parent comes before its forks."""
    shortened: str | None = None
    """What was left out to make it fit."""

    @property
    def title(self) -> str:
        return self.chapters[0].title

    @property
    def facts(self) -> dict[str, str]:
        costs = [cost for chapter in self.chapters for cost in chapter.costs]
        read, written = tokens(self.usage.input_tokens), tokens(self.usage.output_tokens)
        facts = {
            "Repository": self.repo,
            "Start": self.start,
            "Began": moment(self.began),
            "Cost": dollars(*costs).removeprefix("cost "),
            "Tokens": f"{read} in, {written} out",
        }
        return {name: value for name, value in facts.items() if value}

    def forks_of(self, name: str) -> list[Chapter]:
        return [each for each in self.chapters if each.origin and each.origin.parent == name]

    def forks_at(self, answer: str) -> list[Chapter]:
        return [each for each in self.chapters if each.origin and each.origin.answer == answer]


def moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"
