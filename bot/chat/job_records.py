"""What the bot can owe a thread. Each is in the log before it is begun, so no crash loses it."""

from typing import Annotated, Literal

from pydantic import Field

from bot.agent.messages import Frozen
from bot.branches.records import MASKED, Accepted
from bot.chat.events import Person, Place
from bot.render.export.formats import ExportFormat
from bot.render.page import Page
from bot.render.text.blocks import MessageText
from bot.sessions.entries import Record


class HandleEvent(Frozen):
    """A click or a slash command. Unlike a message, it cannot be fetched a second time."""

    type: Literal["obeying"] = "obeying"
    id: str
    text: Annotated[str, MASKED] = ""
    post: str | None = None
    """Of a click."""
    action: str | None = None


class OpenThread(Frozen):
    """The branch's thread. Its other jobs wait for this."""

    type: Literal["opening"] = "opening"
    title: str
    first: MessageText | None = None
    """The text of its first post, or None to hang it from the asker's message."""
    parent_note: str | None = None
    """For the parent's thread, where the link follows it."""
    by_reply: Accepted | None = None
    """The prompt of a reply that may not have been meant as a fork."""


class PostMessage(Frozen):
    type: Literal["telling"] = "telling"
    pages: tuple[Page, ...]


class RunPrompt(Frozen):
    """A prompt, until a run has taken it. If it starts that run, until the answer is posted."""

    type: Literal["asking"] = "asking"
    prompt: str
    queued: bool = False
    """It waits for a run of its own, and steers none."""
    background: tuple[str, ...] = ()
    """The entries that came with it, and wait with it."""
    fixes: int | None = None
    """The pull request that the result is pushed to."""


class RunShell(Frozen):
    type: Literal["shelling"] = "shelling"
    said: Accepted
    """Its text is the command."""


class PostAnswer(Frozen):
    """An answer that no run of this thread streamed: an adoption's, or a racer's."""

    type: Literal["showing"] = "showing"
    answer: str
    notes: tuple[MessageText, ...] = ()


class RunRace(Frozen):
    type: Literal["racing"] = "racing"
    racers: tuple[str, ...]


class PushCommits(Frozen):
    type: Literal["pushing"] = "pushing"
    answer: str | None = None
    """The one whose files were meant."""
    title: Annotated[str | None, MASKED] = None
    confirmed: str | None = None
    """The entry of a packed commit whose changes to CI a person has agreed to."""
    fixes: int | None = None
    proposal: str | None = None
    """The entry of the proposal whose button was pressed."""
    replaces: bool = False
    """That button also confirmed the proposal's title and description for an open pull request."""


class PostDiff(Frozen):
    type: Literal["diffing"] = "diffing"
    numbers: tuple[int, int]
    trees: tuple[str | None, str | None]


class PostExport(Frozen):
    type: Literal["exporting"] = "exporting"
    format: ExportFormat


class CompactConversation(Frozen):
    type: Literal["compacting"] = "compacting"
    focus: Annotated[str, MASKED]


class ReloadInstructions(Frozen):
    type: Literal["reloading"] = "reloading"


JobSpec = (
    HandleEvent
    | OpenThread
    | PostMessage
    | RunPrompt
    | RunShell
    | PostAnswer
    | RunRace
    | PushCommits
    | PostDiff
    | PostExport
    | CompactConversation
    | ReloadInstructions
)


class Requester(Frozen):
    """What outlasts a restart of the act that a job is for."""

    place: Place
    person: Person
    shared: bool = False
    post: str | None = None
    """If it was a message."""


class JobQueued(Record):
    kind = "owed"
    name: str
    """It starts with the platform's."""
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
    """A job was taken up again after a restart."""

    kind = "retried"
    name: str


class JobRunStarted(Record):
    """The run that a job started."""

    kind = "begun"
    name: str
    run: str


class StopRequested(Record):
    """A job or its run is not to go on, whatever happens before it has ended."""

    kind = "stopping"
    work: str
    note: str
    shutdown: bool = False
