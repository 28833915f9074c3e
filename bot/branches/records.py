"""What a branch writes into its session's log, beside the messages.

What a branch's model has been told of the project. They are read along the path.

What a branch writes into the log about its pushes.
"""

from collections.abc import Iterable
from datetime import UTC, date, datetime
from functools import cache
from hashlib import sha256
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, model_validator

from bot.agent.events import Outcome
from bot.agent.messages import Frozen, JsonObject, Usage
from bot.coding.one_shot import WriteUp
from bot.coding.project_context import ProjectContext
from bot.coding.usage import Cost, EstimatedCost
from bot.secrets import Secrets
from bot.sessions.entries import Record
from bot.workspace.api import Size

_NOTES_ON_FILES = (
    "Your work could not be made ready to push",
    "Others pushed to your branch",
    "Commits that others pushed to your branch",
    "Your changes were committed",
    "The branch `",
    "The earlier pull request was merged",
    "What `setup` did to",
    "Work that was undone or rewritten",
)


MASKED = "masked"
"""Marks a field of free text, as in `Annotated[str, MASKED]`. `Branch.record` masks those.

Other fields are left alone, since a secret's value may also be the name of a git branch.
"""


@cache
def masked_fields(model: type[Frozen]) -> list[str]:
    return [name for name, field in model.model_fields.items() if MASKED in field.metadata]


class Attached(Frozen):
    """A file that came with a message. Its bytes are kept beside the log, under their digest."""

    name: str
    size: int = 0
    digest: str | None = None
    path: str | None = None
    """In the sandbox. None if the file could not be had."""
    image: str | None = None
    """The digest of its copy for the model."""
    caption: str = ""
    trouble: str | None = None
    """What went wrong, in words that follow its name."""


class Accepted(Record):
    """What someone said. It is pending until a message names this entry among its sources."""

    kind = "accepted"
    origin: str | None = None
    """Names the chat message, so that a second delivery of it is known."""
    speaker: str | None
    """None for forkbot itself."""
    speaker_id: str | None = None
    text: Annotated[str, MASKED]
    background: bool = False
    """It was not meant for the bot: it starts no run, and goes along with the next prompt."""
    source: Literal["user", "stranger", "app", "github"] = "user"
    """A stranger is a person who may not use the bot."""
    about: str | None = None
    """Where on GitHub it stands."""
    requested: bool = False
    """It is background that a prompt asks about, such as the issue or the review to fix."""
    files: tuple[Attached, ...] = ()
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    belongs_to: Literal["thread", "prompt", "files"] = "thread"
    """Decides what an undo or a fork does with background.

    The thread's background from before the first run is given again. A prompt's goes only with
    that prompt. A note about the files holds only on the paths that lead through it.
    """
    copy_of: str | None = None
    """Names the chat message that it quotes or repeats, so that it follows that message's edits."""
    lead: Annotated[str, MASKED] = ""
    """The command and the options that came before `text` in the chat message."""
    edited: datetime | None = None
    """When the chat message was edited to say this."""
    replaces: str | None = None
    """The withdrawn entry whose place it takes among those that are pending."""
    corrects: str | None = None
    """The wording that the model already has. With no `text` or files, the message was deleted."""
    original: str | None = None
    """The entry of that wording. The correction lapses if an undo takes it back."""

    @model_validator(mode="before")
    @classmethod
    def _classify_stored_note(cls, data: object) -> object:
        """Fill in `belongs_to` for the notes that forkbot 0.3.0 stored without it."""
        if isinstance(data, dict) and data.get("speaker") is None:
            text = str(data.get("text"))
            if text.startswith(_NOTES_ON_FILES):
                return {"belongs_to": "files"} | data
            if text.startswith("This is the skill "):
                return {"belongs_to": "prompt"} | data
        return data

    def key(self) -> str | None:
        return self.origin


class Withdrawn(Record):
    """A prompt that no model is to get after all."""

    kind = "withdrawn"
    entry: str


class PendingAttachments(Record):
    """The attachments that the model has heard of and the home folder lacks. The latest counts."""

    kind = "due"
    files: tuple[Attached, ...]


class Titled(Record):
    """A person or a model chose the label that follows."""

    kind = "titled"


class Target(Record):
    """What the session is to work on. A later one replaces it, until there is a `Base`."""

    kind = "target"
    repo: str | None = None
    ref: str | None = None
    unsure: bool = False
    """The bot has asked which repository, and waits for a name."""
    inferred: bool = False
    """Nobody has named the repository, so a link in the first prompt may still choose another."""


class ToolSpec(Frozen):
    name: str
    description: str
    parameters: JsonObject


class Base(Record):
    """Answer 0: what is fixed for the whole session, so that every request shares a prefix."""

    kind = "base"
    url: str
    commit: str
    git_branch: str
    system: Annotated[str, MASKED]
    tools: tuple[ToolSpec, ...]


class RunStarted(Record):
    """This entry's id is the run's."""

    kind = "run"


class Resumed(Record):
    """A run had its turn again, after a restart."""

    kind = "resumed"
    run: str


class ShellBegun(Record):
    kind = "shell_begun"
    run: str


class ShellEnded(Record):
    kind = "shell_ended"
    run: str
    text: str
    finished: bool


class Answer(Record):
    kind = "answer"
    number: int
    run: str
    outcome: Outcome
    seconds: float = 0
    capped: bool = False
    """It failed only for its limit of dollars or turns."""


class Spent(Record):
    """What one model request came to. No undo takes it back."""

    kind = "spent"
    run: str | None
    """None for a summary, a title or a description between runs."""
    model: str
    usage: Usage
    cost: float | None
    """In dollars, or None if that is not known."""
    estimate: float | None = None
    """What counts in its place, from an assumed price or an assumed number of tokens."""
    payer: str | None = None
    day: date | None = None

    @property
    def charge(self) -> float:
        return self.cost or self.estimate or 0

    @property
    def amount(self) -> Cost:
        """Return the cost as people are shown it."""
        return EstimatedCost(self.estimate) if self.cost is None and self.estimate else self.cost

    def key(self) -> str | None:
        return f"{self.day} {self.payer}" if self.payer else None


class Changed(Record):
    """The source files at an answer, for diffs and merges."""

    kind = "changed"
    answer: str
    tree: str | None
    """None for the start."""
    change: Size
    """Since the answer before."""
    total: Size


class Checkpoint(Record):
    """All the files. It follows its answer, so that saving never delays the text."""

    kind = "checkpoint"
    answer: str | None
    """None if it was taken between answers, before the folders were given up."""
    files: str | None
    """None for the start."""
    left_out: Annotated[tuple[str, ...], MASKED] = ()


class Forked(Record):
    kind = "forked"
    parent: str
    number: int


class Moved(Record):
    """An undo. The leaf that follows works in another folder, and a redo comes back here."""

    kind = "moved"
    leaf: str
    folder: str


class Shelved(Record):
    """A folder that was left, and stays on disk because its checkpoint lacks something."""

    kind = "shelved"
    folder: str


class Checked(Record):
    """How the repository's `check` went for a racer."""

    kind = "checked"
    passed: bool
    output: str


class Grant(Record):
    """A person's word on a host. It holds for the whole session, or for the repository."""

    kind = "grant"
    host: str
    repository: str
    verdict: Literal["session", "always", "deny"]
    by: str

    def key(self) -> str | None:
        return standing_grant(self.host, self.repository) if self.verdict == "always" else None


def standing_grant(host: str, repository: str) -> str:
    return f"{host} {repository}"


class ProjectContextLoaded(Record):
    """What the system prompt was written from. It precedes the `Base`, so every path has it."""

    kind = "known"
    knowledge: ProjectContext


class ProjectContextReloaded(Record):
    """What holds instead. It follows the message that told the model so."""

    kind = "reloaded"
    knowledge: ProjectContext


class NestedInstructionsGiven(Record):
    """All the subfolders whose instructions the model has been given since a compaction."""

    kind = "briefed"
    compaction: str | None
    digests: dict[str, str]
    """By folder. Empty for a file that gave nothing to tell."""
    earlier: tuple[str, ...] = ()
    """The folders that were given before that compaction."""


class Packed(Record):
    """A commit that is ready to push. It is recorded first, so that its commits count as ours."""

    kind = "packed"
    git_branch: str
    base: str
    commit: str
    new: tuple[str, ...]
    ci_files: Annotated[tuple[str, ...], MASKED]
    answer: int
    words: WriteUp
    title: str | None = None
    """One that a person gave."""
    replacement: str | None = None
    """The entry of a proposal whose title and description a person has confirmed."""
    merged: str | None = None
    """The head of the branch's earlier pull request, whose work it leaves out."""
    author: str | None = None
    """Who its new commits are by, unless that is the sandbox's placeholder."""


class Pushed(Record):
    kind = "pushed"
    packed: str


class PullOpened(Record):
    """The branch's pull request, at each `!pr`. Chat writes it, with further fields of its own."""

    model_config = ConfigDict(extra="ignore")

    kind = "following"
    url: str
    number: int
    git_branch: str
    closings: int = 0
    """How often it has been closed before, and then reopened."""


class Unfollowed(Record):
    """The pull request was merged or closed."""

    kind = "unfollowed"
    pull: str
    """The key of its `following` record, which holds its address between spaces."""
    how: str = "merged or closed"

    def key(self) -> str:
        return self.pull


class Committed(Record):
    """The SHA-256 digests of the operator's secrets that the session's fetched commits hold."""

    kind = "committed"
    digests: tuple[str, ...] = ()

    @classmethod
    def of(cls, values: Iterable[str]) -> "Committed":
        return cls(digests=tuple(sorted(map(_digest, values))))

    def remove_from(self, secrets: Secrets) -> Secrets:
        """Return the secrets without those that the repository holds."""
        kept = (value for value in secrets.values if _digest(value) not in self.digests)
        return Secrets(kept, secrets.credentials, secrets.issued)


class ShownMasked(Record):
    """Lines of tool output as masking left them. The tools refuse to write them back."""

    kind = "shown_masked"
    lines: tuple[str, ...]


def _digest(value: str) -> str:
    return sha256(value.encode(errors="replace")).hexdigest()
