"""The kinds of job, and the records with which a session's log follows each job to its end.

A job is in the log before it starts, so no crash loses it. Every `type`, `kind` and field name here
is stored, and so must stay, even where it differs from the name of its class.
"""

from typing import Annotated, Literal

from pydantic import Field

from bot.agent.messages import Frozen
from bot.branches.records import MASKED, AcceptedMessage
from bot.chat.events import Person, Place
from bot.chat.records import NewComment, RunEnded
from bot.coding.setup_proposals import SetupProposal
from bot.render.export.formats import ExportFormat
from bot.render.page import Page
from bot.render.text.blocks import MessageText
from bot.sessions.entries import Record


class HandleEvent(Frozen):
    """Handle a click or a slash command. Unlike a message, neither can be fetched again."""

    type: Literal["obeying"] = "obeying"
    id: str
    text: Annotated[str, MASKED] = ""
    post: str | None = None
    """The post that was clicked, or None for a slash command."""
    action: str | None = None


class OpenThread(Frozen):
    """Open the branch's thread. The branch's other jobs wait for this one."""

    type: Literal["opening"] = "opening"
    title: str
    first: MessageText | None = None
    """The text of its first post, or None to open it under the requester's message."""
    parent_note: str | None = None
    """The text to post in the parent's thread, before a link to this one."""
    by_reply: AcceptedMessage | None = None
    """The prompt of a reply that may not have been meant as a fork."""


class PostMessage(Frozen):
    """Post one of forkbot's own messages in the thread."""

    type: Literal["telling"] = "telling"
    pages: tuple[Page, ...]


class RunPrompt(Frozen):
    """Give a prompt to the model: as steering for the run in progress, or in a run of its own."""

    type: Literal["asking"] = "asking"
    prompt: str
    """The entry of the accepted message."""
    queued: bool = False
    """Whether it waits for a run of its own and steers none, as `!queue` asks."""
    background: tuple[str, ...] = ()
    """The entries of the background that came with the prompt, and waits with it."""
    fixes: int | None = None
    """The number of the pull request that the result is pushed to."""
    repairs_since: int | None = None
    """If the prompt reports a failed check, the number of the answer at which it still passed."""


class CallMcpTool(Frozen):
    """Make a call of an MCP tool that a maintainer has approved."""

    type: Literal["call_mcp_tool"] = "call_mcp_tool"
    question: str
    """The entry of the `McpQuestion`."""


class RunShell(Frozen):
    """Run a person's `!sh` command."""

    type: Literal["shelling"] = "shelling"
    said: AcceptedMessage
    """The message, whose text is the command."""


class PostAnswer(Frozen):
    """Post an answer that no run of this thread has streamed: an adoption's, or a racer's."""

    type: Literal["showing"] = "showing"
    answer: str
    """The answer's entry."""
    notes: tuple[MessageText, ...] = ()


class RunRace(Frozen):
    """Run a race's racers, and show their progress in one post."""

    type: Literal["racing"] = "racing"
    racers: tuple[str, ...]
    """The names of the racers' branches."""


class CompareForks(Frozen):
    """Judge a thread and its forks, and show them on one board."""

    type: Literal["compare"] = "compare"
    branches: tuple[str, ...]
    """The names of the thread's branch, and then of its forks."""
    numbers: tuple[int, ...]
    """The answer at which each of them stood."""
    since: int
    """The number of the last answer that they all share."""
    left_out: int = 0
    """How many forks the board has no room for."""


class ProveAnswer(Frozen):
    """Prove an answer's change, and add the verdict to that answer's post."""

    type: Literal["prove_answer"] = "prove_answer"
    answer: str
    """The answer's entry."""
    since: int
    """The number of the answer from which the change counts."""
    ending: RunEnded
    """What the answer's post shows beyond its messages."""
    on_failure: Literal["run", "note", "nothing"]
    """How the model learns that the change broke the check. It is told only once."""


class ProveThread(Frozen):
    """Prove all that the thread has changed up to an answer, as `!prove` asks."""

    type: Literal["prove_thread"] = "prove_thread"
    number: int


class BisectAnswers(Frozen):
    """Search the answers up to one for the first at which a command fails, as `!bisect` asks."""

    type: Literal["bisect"] = "bisect"
    number: int
    command: str | None
    """None stands for the repository's check."""


class TrySetup(Frozen):
    """Try a proposal for the repository's commands and hosts, and show the result."""

    type: Literal["try_setup"] = "try_setup"
    proposal: SetupProposal | None
    """None stands for what the manifests suggest."""
    by_maintainer: bool = False
    """Whether a maintainer asked for it, and thereby allowed its hosts."""
    adopts: bool = False
    """Whether it is adopted with no further click, if nothing in it fails."""


class ProvePull(Frozen):
    """Prove a commit that the thread has pushed, and write the proof into its pull request."""

    type: Literal["prove_pull"] = "prove_pull"
    number: int
    commit: str
    afresh: bool = False
    """Whether logged runs on the same files do not count, as `!prove` wants it."""


class StartReview(Frozen):
    """Check a pull request out, and queue its review's run. This job's id names the review."""

    type: Literal["start_review"] = "start_review"
    number: int
    focus: Annotated[str, MASKED] = ""
    """What the requester wants looked at."""
    in_full: bool = False
    """Whether earlier reviews do not count."""
    posts: bool = False
    """Whether a rule of the operator has the outcome posted with no click."""


class FinishReview(Frozen):
    """Once a review's run has ended, run its reproductions and the check, and show the review."""

    type: Literal["finish_review"] = "finish_review"
    review: str
    posts: bool = False


class PostReview(Frozen):
    """Post a review on its pull request."""

    type: Literal["post_review"] = "post_review"
    review: str
    number: int
    by_rule: bool = False
    """Whether a rule of the operator asks for it, and not a maintainer."""
    note: str = ""
    """A comment that takes the place of a review that was not made."""


class PushCommits(Frozen):
    """Push the thread's work, and open or update its pull request."""

    type: Literal["pushing"] = "pushing"
    answer: str | None = None
    """The entry of the answer whose files were meant. Nothing is pushed if they have changed."""
    title: Annotated[str | None, MASKED] = None
    confirmed: str | None = None
    """The entry of a packed commit whose changes to CI a person has agreed to."""
    fixes: int | None = None
    """The number of the pull request that this is a fix for."""
    proposal: str | None = None
    """The entry of the proposal whose button was pressed."""
    replaces: bool = False
    """Whether the proposal's title and description replace those of an open pull request."""
    to_starting_pull: bool = False
    """Whether it goes to the branch of the pull request that the thread started from."""


class MarkReady(Frozen):
    """Mark a draft pull request as ready for review."""

    type: Literal["mark_ready"] = "mark_ready"
    number: int


class PostComments(Frozen):
    """Post comments on one issue or pull request."""

    type: Literal["post_comments"] = "post_comments"
    key: str
    """Marks the comments on the forge. A job that tries them again has the same key."""
    number: int
    is_issue: bool = False
    comments: tuple[NewComment, ...]


class AnswerOnForge(Frozen):
    """Wait for the run of a prompt that came from the forge, and take its answer back there."""

    type: Literal["answer_on_forge"] = "answer_on_forge"
    prompt: str
    """The entry of the accepted message."""
    number: int
    is_issue: bool = False
    reply_to: str | None = None
    """The id of the comment on a line that asked."""


class LinkBack(Frozen):
    """Link to this thread from the one that proposed it."""

    type: Literal["link_back"] = "link_back"
    session: str
    branch: str
    proposal: str
    """The proposal's entry in that branch."""


class PostDiff(Frozen):
    """Post the difference between the files of two answers."""

    type: Literal["diffing"] = "diffing"
    numbers: tuple[int, int]
    trees: tuple[str | None, str | None]


class PostExport(Frozen):
    """Export the conversation, and upload the file to the thread."""

    type: Literal["exporting"] = "exporting"
    format: ExportFormat


class CompactConversation(Frozen):
    """Summarise the older turns, as `!compact` asks."""

    type: Literal["compacting"] = "compacting"
    focus: Annotated[str, MASKED]


class ReloadInstructions(Frozen):
    """Read the instructions and skills again, as `!reload` asks."""

    type: Literal["reloading"] = "reloading"


JobSpec = (
    HandleEvent
    | OpenThread
    | PostMessage
    | RunPrompt
    | CallMcpTool
    | RunShell
    | PostAnswer
    | RunRace
    | CompareForks
    | ProveAnswer
    | ProveThread
    | BisectAnswers
    | TrySetup
    | ProvePull
    | StartReview
    | FinishReview
    | PostReview
    | PushCommits
    | MarkReady
    | PostComments
    | AnswerOnForge
    | LinkBack
    | PostDiff
    | PostExport
    | CompactConversation
    | ReloadInstructions
)

CHECKING = (
    CompareForks,
    ProveAnswer,
    ProveThread,
    BisectAnswers,
    TrySetup,
    ProvePull,
    StartReview,
    FinishReview,
)
"""The kinds of job that show a `CheckPost`, or work only in temporary forks. Each stops alone."""


class Requester(Frozen):
    """Who asked for a job, and where. This is the part of an event that outlasts a restart."""

    place: Place
    person: Person
    shared: bool = False
    post: str | None = None
    """The message that asked, if it was a message."""
    unattended: bool = False
    """Whether a watch or a schedule started the work, so that the person pays but is not there."""


class JobQueued(Record):
    """A job is to be done. It is unfinished until a `JobDone` has its name."""

    kind = "owed"
    name: str
    """The platform's name, a colon, and the job's id."""
    asker: Requester
    job: Annotated[JobSpec, Field(discriminator="type")]

    def key(self) -> str:
        return self.name


class JobDone(Record):
    kind = "settled"
    name: str

    def key(self) -> str:
        return self.name


class JobRetried(Record):
    """A job got another try after a crash."""

    kind = "retried"
    name: str


class JobRunStarted(Record):
    """A prompt or a shell command has started this run."""

    kind = "begun"
    name: str
    run: str


class StopRequested(Record):
    """A job or its run was stopped, and must not go on even after a restart."""

    kind = "stopping"
    work: str
    """The job's `work_id`."""
    note: str
    shutdown: bool = False
    """Whether forkbot was shutting down at the time."""
