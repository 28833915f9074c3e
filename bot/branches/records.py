"""The records that a branch writes into its session's log, beside the messages.

A record's `kind` and its field names are stored, and must never change. Its class name is not.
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
from bot.coding.proof import Proof
from bot.coding.usage import Cost, EstimatedCost
from bot.secrets import Secrets
from bot.sessions.entries import Record
from bot.workspace.api import Size

_OLD_FILE_NOTE_OPENINGS = (
    "Your work could not be made ready to push",
    "Others pushed to your branch",
    "Commits that others pushed to your branch",
    "Your changes were committed",
    "The branch `",
    "The earlier pull request was merged",
    "What `setup` did to",
    "Work that was undone or rewritten",
)
"""How the notes about the files begin that forkbot 0.3.0 stored without `belongs_to`."""

MASKED = "masked"
"""Marks a field of free text, as in `Annotated[str, MASKED]`. `Branch.record` masks those.

Other fields are left alone, since a secret's value may also be the name of a git branch.
"""


@cache
def masked_fields(model: type[Frozen]) -> list[str]:
    """Return the names of the fields that are marked `MASKED`."""
    return [name for name, field in model.model_fields.items() if MASKED in field.metadata]


# What was said


class AttachedFile(Frozen):
    """A file that came with a message. Its bytes are kept beside the log, under their digest."""

    name: str
    size: int = 0
    digest: str | None = None
    path: str | None = None
    """Its path in the sandbox, or None if the file could not be fetched or stored."""
    image: str | None = None
    """If it is an image, the digest of the copy that is made for the model."""
    caption: str = ""
    trouble: str | None = None
    """What went wrong, in words that can follow "NAME, which"."""


class AcceptedMessage(Record):
    """Records what a person, an app or forkbot itself said, before any model has been given it.

    It is pending until a message to the model names this entry among its sources.
    """

    kind = "accepted"
    origin: str | None = None
    """Identifies the chat message, so that a second delivery of it is recognised."""
    speaker: str | None
    """The name of who said it, or None for forkbot itself."""
    speaker_id: str | None = None
    text: Annotated[str, MASKED]
    background: bool = False
    """It was not meant for the bot: it starts no run, and goes along with the next prompt."""
    source: Literal["user", "stranger", "app", "github"] = "user"
    """A stranger is a person who may not use the bot. `github` stands for any forge."""
    about: str | None = None
    """Where on the forge it was said."""
    requested: bool = False
    """It is background that a prompt asks about, such as the issue or the review to fix."""
    files: tuple[AttachedFile, ...] = ()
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
    """The entry that has the wording in `corrects`. The correction lapses if that is undone."""

    @model_validator(mode="before")
    @classmethod
    def _classify_stored_note(cls, data: object) -> object:
        """Fill in `belongs_to` for the notes that forkbot 0.3.0 stored without it."""
        if isinstance(data, dict) and data.get("speaker") is None:
            text = str(data.get("text"))
            if text.startswith(_OLD_FILE_NOTE_OPENINGS):
                return {"belongs_to": "files"} | data
            if text.startswith("This is the skill "):
                return {"belongs_to": "prompt"} | data
        return data

    def key(self) -> str | None:
        return self.origin


class MessageWithdrawn(Record):
    """Records that an accepted message is not to be given to a model after all."""

    kind = "withdrawn"
    entry: str


class PendingAttachments(Record):
    """Records the attachments that have yet to be copied into the sandbox. The latest counts."""

    kind = "due"
    files: tuple[AttachedFile, ...]


class TitleChosen(Record):
    """Records that a person or a model chose the title that follows, so no prompt replaces it."""

    kind = "titled"


# The session's start


class SessionTarget(Record):
    """Records the repository and the ref that the session is to work on.

    A later one replaces it, until the session has its base.
    """

    kind = "target"
    repo: str | None = None
    ref: str | None = None
    unsure: bool = False
    """The bot has asked which repository, and waits for a name."""
    inferred: bool = False
    """Nobody has named the repository, so a link in the first prompt may still choose another."""
    others: tuple[str, ...] = ()
    """The further repositories that were named, to be read only."""
    channel: str | None = None
    """Where the session's thread is, which decides the other repositories that it may read."""
    shared: bool = False
    """Whether another organisation is in that channel."""
    for_forge: bool = False
    """Its answers go to the forge, so it gets neither the memory nor the related repositories."""


class ToolSpec(Frozen):
    """A tool as it is described to the model."""

    name: str
    description: str
    parameters: JsonObject


class SessionBase(Record):
    """Records the session's start, which is answer 0: its commit, system prompt and tools.

    They are fixed for the whole session, so that every request shares a prefix.
    """

    kind = "base"
    url: str
    commit: str
    git_branch: str
    system: Annotated[str, MASKED]
    tools: tuple[ToolSpec, ...]


class StaleStart(Record):
    """Records what could not be had at the session's start, such as a remote's newest commit."""

    kind = "stale_start"
    note: Annotated[str, MASKED]


# Other repositories


class PinnedRepo(Frozen):
    """Another repository that a session reads, at the commit that it had at the session's start."""

    name: str
    url: str
    commit: str


class ReposPinned(Record):
    """Records the other repositories. It precedes the session's base, so every path has it."""

    kind = "repos_pinned"
    repos: tuple[PinnedRepo, ...]


class ThreadProposed(Record):
    """Records the agent's proposal for a linked thread on another repository."""

    kind = "thread_proposed"
    run: str
    repo: str
    prompt: Annotated[str, MASKED]


class ThreadLinked(Record):
    """Records that the thread of a proposal has been opened."""

    kind = "thread_linked"
    proposal: str
    """The proposal's entry."""


# Runs


class RunStarted(Record):
    """Records the start of a run. The id of this entry is the run's id."""

    kind = "run"


class RunResumed(Record):
    """Records that a run got a slot again after a crash, which counts as another try."""

    kind = "resumed"
    run: str


class ShellBegun(Record):
    """Records that a `!sh` command is about to run, so that no restart runs it again."""

    kind = "shell_begun"
    run: str


class ShellEnded(Record):
    """Records the output of a `!sh` command as people see it, and whether it ran to its end."""

    kind = "shell_ended"
    run: str
    text: str
    finished: bool


class Answer(Record):
    """Records how a run ended. People fork and undo by its number."""

    kind = "answer"
    number: int
    run: str
    outcome: Outcome
    seconds: float = 0
    capped: bool = False
    """The run failed only because it reached its limit of dollars or turns."""


class RequestCost(Record):
    """Records the tokens and the cost of one model request. No undo takes it back."""

    kind = "spent"
    run: str | None
    """None for a summary, a title or a description between runs."""
    model: str
    usage: Usage
    cost: float | None
    """In dollars, or None if that is not known."""
    estimate: float | None = None
    """The dollars that count if `cost` is unknown, from an assumed price or number of tokens."""
    payer: str | None = None
    day: date | None = None

    @property
    def charge(self) -> float:
        """The dollars that count against the budgets."""
        return self.cost or self.estimate or 0

    @property
    def amount(self) -> Cost:
        """The cost as people are shown it."""
        return EstimatedCost(self.estimate) if self.cost is None and self.estimate else self.cost

    def key(self) -> str | None:
        return f"{self.day} {self.payer}" if self.payer else None


# Checks


class CheckRun(Record):
    """Records one run of the check, or of another command, in a temporary fork."""

    kind = "check_run"
    work: str
    """The job, or other work, that it was run for."""
    subject: str
    """A digest of the command, the files and the number of the attempt."""
    outcome: Literal["passed", "failed", "timed_out"]
    lines: Annotated[str, MASKED] = ""
    """The lines of its output that tell of failures."""
    hosts: tuple[str, ...] = ()
    """The hosts that it asked for and did not reach."""
    seconds: float = 0

    @property
    def is_clear(self) -> bool:
        """Whether the outcome is down to the files, and not to a limit or a host."""
        return self.outcome == "passed" or (self.outcome == "failed" and not self.hosts)


class AnswerProved(Record):
    """Records the proof of an answer's change."""

    kind = "proved"
    work: str
    answer: str
    proof: Proof
    is_repaired: bool = False
    """Whether the model was given the failure in a run of its own."""


class CheckResult(Record):
    """Records how a racer's check went. Only logs from before `CheckRun` have it."""

    kind = "checked"
    passed: bool
    output: str


# Files and history


class AnswerChanges(Record):
    """Records what an answer changed, and the git tree of its files for diffs and merges."""

    kind = "changed"
    answer: str
    tree: str | None
    """None while the files are those of the session's start."""
    change: Size
    """The change since the answer before."""
    total: Size
    """The change since the session's start."""


class Checkpoint(Record):
    """Records where all the files are saved. It follows its answer, so as not to delay the text."""

    kind = "checkpoint"
    answer: str | None
    """The answer's entry. None if it was taken between answers, before the folder was given up."""
    files: str | None
    """The checkpoint's id, or None while the files are those of the session's start."""
    left_out: Annotated[tuple[str, ...], MASKED] = ()
    """The paths that were too big to save."""


class Forked(Record):
    """Records the branch that this one was forked from, and the number of the answer."""

    kind = "forked"
    parent: str
    number: int


class FolderSwitched(Record):
    """Records that an undo's `leaf` entry works in a new folder. A redo returns to this entry."""

    kind = "moved"
    leaf: str
    folder: str


class FolderKept(Record):
    """Records that a folder outlives an undo or a redo, because its checkpoint lacks files."""

    kind = "shelved"
    folder: str


# Instructions and skills


class ProjectContextLoaded(Record):
    """Records the instructions and skills that the system prompt was written from.

    It precedes the session's base, so every path has it.
    """

    kind = "known"
    knowledge: ProjectContext


class ProjectContextReloaded(Record):
    """Records the instructions and skills after a reload. It follows the note to the model."""

    kind = "reloaded"
    knowledge: ProjectContext


class NestedInstructionsGiven(Record):
    """Records the subfolders whose instructions the model has had since the last compaction."""

    kind = "briefed"
    compaction: str | None
    digests: dict[str, str]
    """The digest of each folder's instructions. It is empty if their file had no usable text."""
    earlier: tuple[str, ...] = ()
    """The folders that were given before that compaction."""


# Pushes


class CommitPacked(Record):
    """Records a commit that is ready to push.

    It is written before the push, so that the commits count as forkbot's even after a crash.
    """

    kind = "packed"
    git_branch: str
    base: str
    commit: str
    new: tuple[str, ...]
    ci_files: Annotated[tuple[str, ...], MASKED]
    answer: int
    words: WriteUp
    title: str | None = None
    """The title that a person gave, if any."""
    replacement: str | None = None
    """The entry of a proposal whose title and description a person has confirmed."""
    merged: str | None = None
    """The head of the branch's earlier pull request, whose work it leaves out."""
    author: str | None = None
    """Who its new commits are by, unless that is the sandbox's placeholder."""


class CommitPushed(Record):
    """Records that a packed commit has reached the remote."""

    kind = "pushed"
    packed: str
    """The entry of the packed commit."""


class PullOpened(Record):
    """Records the branch's pull request at each `!pr`. Chat writes it, with further fields."""

    model_config = ConfigDict(extra="ignore")

    kind = "following"
    url: str
    number: int
    git_branch: str
    closings: int = 0
    """How often it has been closed before, and then reopened."""


class PullClosed(Record):
    """Records that the branch's pull request was merged or closed."""

    kind = "unfollowed"
    pull: str
    """The key of the pull request's `following` record, which has its address between spaces."""
    how: str = "merged or closed"

    def key(self) -> str:
        return self.pull


# Hosts and secrets


class HostGrant(Record):
    """Records a person's decision on whether sandboxes may reach a host."""

    kind = "grant"
    host: str
    repository: str
    verdict: Literal["session", "always", "deny"]
    """`always` holds for every session of the repository, and the others for this session."""
    by: str

    def key(self) -> str | None:
        return repo_grant_key(self.host, self.repository) if self.verdict == "always" else None


def repo_grant_key(host: str, repository: str) -> str:
    """Return the key under which the index finds a host that is always allowed in a repository."""
    return f"{host} {repository}"


class McpServerUsed(Record):
    """Records that the branch has called an MCP server's tool, and so may know the team's data."""

    kind = "mcp_used"


class CommittedSecrets(Record):
    """Records the SHA-256 digests of the operator's secrets that the fetched commits hold."""

    kind = "committed"
    digests: tuple[str, ...] = ()

    @classmethod
    def of(cls, values: Iterable[str]) -> "CommittedSecrets":
        return cls(digests=tuple(sorted(map(_digest, values))))

    def remove_from(self, secrets: Secrets) -> Secrets:
        """Return the secrets without those that the repository holds."""
        kept = (value for value in secrets.values if _digest(value) not in self.digests)
        return Secrets(kept, secrets.credentials, secrets.issued)


class MaskedLinesShown(Record):
    """Records lines of tool output as masking left them. The tools refuse to write them back."""

    kind = "shown_masked"
    lines: tuple[str, ...]


def _digest(value: str) -> str:
    return sha256(value.encode(errors="replace")).hexdigest()
