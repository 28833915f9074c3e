"""The interface to workspaces: three Protocols, and the plain data that crosses them.

`local.py` serves it on the bot's machine, and `pods/` in Kubernetes. Arguments and results are
plain data or streams of it, with no host path and no callback. A member that is not `async` never
waits: it reads what the handle already knows, or sends a message that needs no reply.

What a workspace needs from the bot travels the other way, on `Workspaces.events`. A notice that
an operation causes has been handled before that operation returns.

Any operation may raise a `Problem`, and any may be cancelled.
"""

from __future__ import annotations

import signal
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Literal, Protocol

from anyio.abc import ByteStream
from pydantic import Field

from bot.agent.messages import Frozen
from bot.problem import Problem
from bot.secrets import secrets_of_values
from bot.workspace.inside import protocol

# Paths inside a sandbox.
WORKSPACE = protocol.WORKSPACE
HOME = protocol.HOME
SKILLS = "/skills"
REPOS = "/repos"
START_LOG = "/tmp/start.log"

MAX_BODY = 16 << 20
"""The most bytes that one `read` can return."""
MAX_LOOK_BYTES = 512 << 10
"""Of a longer file, `look` returns only the start."""


class Workspaces(Protocol):
    """Every mirror, workspace and checkpoint of one bot."""

    @property
    def sandbox_facts(self) -> SandboxFacts: ...

    async def check(self, repo: str | None = None, owner: Owner | None = None) -> None:
        """Try a real sandbox, unless one has worked, and raise a `Problem` with the remedy.

        With the name of a repository, it is one like that repository's. `owner` is told of a delay.
        """

    def programs(self, repo: str) -> Mapping[str, bool]:
        """Return whether a checked repository's sandboxes have each of the common programs."""

    def events(self) -> AbstractAsyncContextManager[AsyncIterator[WorkspaceEvent]]:
        """Subscribe to the notices and questions of all workspaces. There is one subscriber.

        An event counts as handled once the next one is asked for. Without a subscriber, notices
        are dropped and questions are declined.
        """

    def answer(self, question: int, answer: QuestionAnswer) -> None:
        """Answer the question with this id. Each one needs an answer, even if it is withdrawn."""

    async def fetch(self, url: str, ref: str | None, owner: Owner | None = None) -> StartPoint:
        """Update the mirror, and pin a branch, a tag, a commit or `refs/pull/N/head`.

        None is the default branch. `owner` gets `CloneProgress` if a first fetch is slow.
        """

    async def fetch_or_reuse(
        self, url: str, ref: str | None, owner: Owner | None = None
    ) -> Fetched:
        """Like `fetch`, but settle for the mirror's copy if one short try of the remote fails."""

    async def refresh(self, url: str, pull: int | None = None) -> None:
        """Update the mirror now, with the head of a pull request if one is named."""

    async def fetch_lfs(self, url: str, pointers: Sequence[tuple[str, int]]) -> str | None:
        """Fetch Git LFS content into the mirror. Return why some of it is missing, if it is."""

    async def latest_commits(self, url: str, git_branch: str) -> set[str]:
        """Return the mirror's tips of the default branch and, if it has it, of `git_branch`."""

    async def held_in(self, url: str, commit: str, values: Collection[str]) -> set[str]:
        """Return the values that the files of a fetched commit hold."""

    async def look_in_commit(self, url: str, commit: str, paths: Sequence[str]) -> list[Found]:
        """Return what is at each path of a fetched commit, following links."""

    async def branch_change(self, url: str, base: str, commit: str) -> BranchChange:
        """Return what a fetched commit changes since it parted from a full ref or a commit."""

    async def has_private_address(self, host: str) -> bool:
        """Look a host up. Call this only once it is allowed, since a look-up carries data out."""

    def open(self, spec: WorkspaceSpec) -> Workspace:
        """Return a handle on a workspace. Nothing is copied or started until it is needed."""

    def open_temporary(self, spec: WorkspaceSpec) -> AbstractAsyncContextManager[Workspace]:
        """Yield a workspace whose sandbox and files go after the block. It gets its own `folder`.

        It reads the session's checkpoints and snapshots. Its events' owner `is_temporary`.
        """

    def open_trial(self, spec: WorkspaceSpec) -> AbstractAsyncContextManager[Workspace]:
        """Like `open_temporary`, but with a start of its own, as a new session would have.

        An adopted `setup` runs in the workspace itself, and no prepared environment changes for it.
        """

    def open_fresh(self, spec: WorkspaceSpec) -> AbstractAsyncContextManager[Workspace]:
        """Like `open_temporary`, but as a new session on `spec.start` would be. That is untrusted.

        It shares no checkpoint and no snapshot with the session.
        """

    def open_isolated(
        self, command: Sequence[str], config: SandboxConfig
    ) -> AbstractAsyncContextManager[Program]:
        """Run a program for the block, in a sandbox of its own with an empty git repository.

        It gets the config's `env`, and reaches only the hosts that are listed.
        """

    async def remove_abandoned(self) -> None:
        """Delete the temporary workspaces that a crash has left."""

    async def disk_room(self) -> DiskRoom: ...

    async def repack(self) -> None:
        """Merge the small packs of the mirrors in use and of their shared stores, where due."""

    async def maintain_spares(self, active_seconds: float) -> None:
        """Keep copies ready of each environment that was used that recently, until cancelled."""

    async def discard_spare(self) -> bool:
        """Free one such copy or an unused checkout, and return whether there was one."""

    async def remove_idle_checkouts(self, seconds: float) -> None:
        """Delete the checkouts of related repositories that have been unused for longer."""

    async def idle_folders(self, seconds: float) -> list[tuple[str, str]]:
        """Return the session and name of each folder that is idle for longer, oldest first."""

    def unsaved_folders(self) -> list[tuple[str, str]]:
        """Return the session and name of each folder whose changes a shutdown would lose."""

    async def sync_idle_folders(self, seconds: float, in_use: Collection[tuple[str, str]]) -> None:
        """Sync the folders that are idle for longer and not `in_use`, so a reboot keeps them."""

    async def delete_session(self, session: str) -> None:
        """Delete a session's folders, checkpoints and snapshots. Its sandboxes must have ended."""


class Workspace(Protocol):
    """One branch's files, and the sandbox in which its tools run.

    Cancelling an operation that runs in the sandbox kills it, and the next one starts another.
    """

    @property
    def spec(self) -> WorkspaceSpec: ...

    # The sandbox

    @property
    def running(self) -> bool: ...

    @property
    def refused_hosts(self) -> list[str]:
        """The hosts that its sandboxes have asked for and have not reached."""

    async def has_background_processes(self) -> bool: ...

    async def prepare(self) -> None:
        """Put the files in place and start the sandbox, as far as that is still to do."""

    async def close(self) -> None:
        """Kill the sandbox with all its processes. The files stay."""

    async def close_if_skills_changed(self) -> None:
        """Kill the sandbox if it lacks the operator's present skills: its mounts are fixed."""

    def hosts_allowed(self, hosts: Sequence[str]) -> None:
        """Have `setup` run again before the next operation, if it lacked one of these hosts."""

    async def read(self, path: str, *, skip_lines: int = 0, max_bytes: int) -> Excerpt: ...

    async def write(self, path: str, data: bytes) -> None: ...

    def run(self, command: str, timeout: float) -> AsyncGenerator[Printed, None]:
        """Run a command. Yield its output so far a few times a second, and once at its end."""

    def open_program(self, command: Sequence[str]) -> AbstractAsyncContextManager[Program]:
        """Run a program for the block, beside any command. The config must have `runs_programs`."""

    async def look(self, paths: Sequence[str]) -> list[Found]:
        """Return what is at each path, following links."""

    async def folders_holding(self, paths: Sequence[str], names: Sequence[str]) -> list[str]:
        """Return the subfolders at or above the paths that hold one of `names`, outer first."""

    def add_note(self, note: str) -> None:
        """Keep a note for the model's next tool result."""

    def take_notes(self) -> list[str]:
        """Return and forget the notes: what happened that no command's output shows."""

    # The files and their checkpoints

    async def exists(self) -> bool:
        """Return whether the workspace's folder is on the disk."""

    async def fill(self) -> None:
        """Put the files in place unless they are there, from the origin or the session's start."""

    async def take_over(self, folder: str) -> None:
        """Like `fill`, but reuse the files of another folder of the session, if they are all saved.

        Its sandbox must have ended. A start that has no checkpoint is left for `fill` to make.
        """

    async def clone_warnings(self) -> list[str]:
        """Return what the session's clone lacks, as sentences. They are known once it is filled."""

    async def checkpoint(self, *, thorough: bool = False) -> SavedCheckpoint | None:
        """Save the files as they are at one instant. Return None if they were never in place.

        If nothing can have written to them through this interface, that is the last checkpoint
        again. A `thorough` one looks all the same, as it must before the folder is given up.
        """

    async def recover(self) -> Recovery | None:
        """Go back to the last checkpoint if a power cut or the end of a pod has cost the files.

        Return what came of that, also at later calls and after a restart, until `forget_recovery`.
        """

    async def forget_recovery(self) -> None:
        """Discard the result of `recover`, once the caller has recorded it."""

    def in_flux(self) -> AbstractAsyncContextManager[None]:
        """Mark the files as half changed, so that a crash in the block has them filled afresh."""

    async def remove(self) -> None:
        """Free the disk. The sandbox must have ended. The next `fill` starts from the origin."""

    # Snapshots of the source files, which all branches of a session share. None stands for the
    # session's start. Sizes, diffs and merges leave out what came from upstream in between.

    async def snapshot(self, since: str | None, pushes: Pushes | None = None) -> Snapshot:
        """Record the files that `git add -A` would take. The workspace must be filled."""

    async def diff(self, old: str | None, new: str | None, secrets: Sequence[str] = ()) -> Diff:
        """Compare two snapshots. The workspace need not be filled."""

    async def list_changes(self, old: str | None, new: str | None, lines: str) -> list[ChangedPath]:
        """Return each path that differs, with its changed lines that match the regular expression.

        The workspace need not be filled. A change that cannot be listed whole is a `Problem`.
        """

    async def overlay(
        self, theirs: str | None, ours: str | None, paths: Sequence[str] | None
    ) -> None:
        """Make some paths as they are in `theirs`. The working files must be those of `ours`.

        They keep building on the same upstream commits, unless `paths` is None, which takes all.
        """

    async def merge(self, base: str | None, theirs: str | None, *, label: str) -> Merged:
        """Bring what changed from `base` to `theirs` into the working files.

        After a `Problem` they are as they were.
        """

    async def replace(self, theirs: str | None, *, label: str) -> Merged:
        """Put the work of `theirs` in place of the working files' own. It fails as `merge` does."""

    # Pushes. No tool may run in the workspace meanwhile, except during `observe_remote`.

    async def preview_push(self, request: PushRequest) -> Preview:
        """Describe what a push would publish, and change nothing."""

    async def prepare_push(
        self, request: PushRequest, message: str, authorship: Authorship
    ) -> PreparedPush:
        """Commit what is uncommitted, merge what others pushed, and check the result."""

    async def push(self, request: PushRequest, commit: str) -> None:
        """Push a commit that `prepare_push` returned."""

    async def differences(self, request: PushRequest, commit: str) -> list[str]:
        """Return the first paths at which the working files are not those of a prepared commit.

        Ignored files do not count, nor does what `setup` left. The remote is not asked.
        """

    async def merge_pushed(self, request: PushRequest, message: str) -> int:
        """Merge the commits that others pushed and the clone lacks. Return how many."""

    async def observe_remote(self, request: PushRequest) -> None:
        """Record the commits that others have on the remote branch."""


# Opening a workspace


@dataclass(frozen=True)
class Owner:
    """The branch to which events are addressed."""

    session: str
    branch: str
    is_temporary: bool = False
    """Whether the events come from a temporary workspace, and not from the branch's own."""
    trial: str | None = None
    """Names the trial that such a workspace is for."""


@dataclass(frozen=True)
class StartPoint:
    """Where a session's clone begins."""

    commit: str
    branch: str
    """The git branch to check out. A tag or a bare commit gets a new one, named `from-…`."""


@dataclass(frozen=True)
class Fetched:
    """The result of `fetch_or_reuse`."""

    start: StartPoint
    warning: str | None
    """If the start is the mirror's copy: why the fetch failed, and how old that copy is."""


@dataclass(frozen=True)
class SetupCommand:
    """A repository's `setup`, which installs what the work needs."""

    command: str
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Secrets that only the run on the default branch gets."""
    name: str = ""
    """Keeps apart the environments of several settings tables with one address."""
    seconds: float = 1800
    retry_seconds: float = 120
    """For how long new threads get the last failure, instead of another try."""
    is_adopted: bool = False
    """Whether it is from a proposal, and not from the operator's settings."""
    hosts: Sequence[str] | None = None
    """The unlisted public hosts that the run on the default branch may reach. None is all."""
    is_withdrawn: bool = False
    """Whether it was dropped or replaced after the session began. It then gets no shared run."""

    @property
    def secrets(self) -> list[str]:
        """The values of `env`, and the passwords inside them."""
        return secrets_of_values(self.env.values())


@dataclass(frozen=True)
class SandboxConfig:
    """What the settings give the sandboxes of one repository."""

    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Variables for every command. They may be secrets."""
    setup: SetupCommand | None = None
    start: str | None = None
    """A command that runs in each new sandbox, before anything else."""
    start_seconds: float = 20
    """How long the tools wait for `start`. After that it runs on beside them."""
    allow_hosts: Sequence[str] = ()
    """Each is `host`, `host:port` or `*.example.com`. Any other public host takes a `MayReach`."""
    submodules: Sequence[str] = ()
    """The addresses of the submodules that may be fetched with the operator's credentials."""
    runs_programs: bool = False
    """Whether `Workspace.open_program` may be used."""
    repo: str = ""
    """The name of the repository's table, which may give it an image of its own."""

    @property
    def secrets(self) -> list[str]:
        """The values of `env`, and the passwords inside them."""
        return secrets_of_values(self.env.values())


@dataclass(frozen=True)
class RelatedRepo:
    """A fetched commit of another repository, which the tools see read-only at `/repos/NAME`."""

    name: str
    url: str = field(repr=False)
    commit: str


@dataclass(frozen=True)
class WorkspaceSpec:
    """Names a workspace, and says what to fill it with if its folder is not there."""

    owner: Owner
    folder: str
    """Its name within the session. A branch gets a new folder at each undo."""
    url: str = field(repr=False)
    start: StartPoint
    origin: str | None = None
    """The checkpoint to restore, or None for the session's start."""
    config: SandboxConfig = field(default_factory=SandboxConfig)
    related: tuple[RelatedRepo, ...] = ()


@dataclass(frozen=True)
class SandboxFacts:
    """What every sandbox has, whatever its repository."""

    keeps_folders: bool
    """Whether the workspaces' files outlast the bot's process. If not, only checkpoints do."""
    variables: tuple[str, ...]
    """The names in `sandbox.env`."""
    allow_hosts: tuple[str, ...]
    """The setting `sandbox.allow_hosts`."""
    listed_hosts: tuple[str, ...]
    """Those entries, and the hosts of the package mirrors."""
    package_mirrors: tuple[str, ...]


DiskRoom = Literal["ample", "short", "low"]
"""When it is short, idle workspaces should go. When it is low, sandboxes may not write."""


# Reading files and running commands


class Frame(Frozen):
    """One message from a sandbox: some fields, and a body of `size` bytes."""

    size: int = Field(ge=0, le=MAX_BODY)
    body: bytes = b""


class Excerpt(Frame):
    """Part of a file."""

    type: Literal["excerpt"]
    binary: bool
    more: bool
    lines: int | None
    """How many lines the whole file has, or None if it is too big to count them."""


class Printed(Frame):
    """A command's output so far, as a terminal would show it.

    If the output is long, the body holds only its two ends, which are of equal length.
    """

    type: Literal["running", "finished"]
    skipped: int = Field(ge=0)
    """How many bytes are missing between the two ends."""
    code: int | None = None
    """A command that finished without an exit code ran out of time."""
    flooded: bool = False
    """Whether the command was killed for printing too much."""
    flooded_earlier: bool = False
    """Whether a background process of an earlier command has printed too much since."""
    saved_path: str | None = Field(None, pattern=rf"^{protocol.SAVED_OUTPUT}/[0-9a-f]{{8}}\.txt$")
    """The file in the sandbox that holds the first `saved_size` bytes of a long output."""
    saved_size: int = 0

    @property
    def head(self) -> bytes:
        """The output from its start up to the gap, if it has one."""
        return self.body[: len(self.body) // 2] if self.skipped else self.body

    @property
    def tail(self) -> bytes:
        """The output from the gap, if it has one, up to its end."""
        return self.body[len(self.body) // 2 :] if self.skipped else self.body

    @property
    def outgrew_a_file(self) -> bool:
        """Whether the command was killed for writing a file past the size limit."""
        return self.code == 128 + signal.SIGXFSZ


class Program(Protocol):
    """A handle on a running program."""

    @property
    def stream(self) -> ByteStream:
        """Its input and output. Once it has exited, the end of its stderr and its code follow."""

    def take_notes(self) -> list[str]:
        """Return and forget what befell a sandbox of its own, such as a refused host."""


@dataclass(frozen=True)
class Listing:
    """The contents of a folder."""

    names: Sequence[str]
    """Sorted. Those of folders and of links end in a slash."""


@dataclass(frozen=True)
class Unreadable:
    """A path that exists but cannot be read."""

    reason: str


DANGLING = Unreadable("it is a link that leads nowhere")

Found = bytes | Listing | Unreadable | None
"""What is at a path: the start of a file, a folder, something unreadable, or nothing."""


# Checkpoints and snapshots


@dataclass(frozen=True)
class SavedCheckpoint:
    """A checkpoint that is on the disk."""

    files: str
    """The checkpoint's id."""
    left_out: tuple[str, ...]
    """What did not fit the budget, largest first. Paths in the home folder begin with `~/`."""
    is_start: bool = False
    """Whether the files are still those that the session began with."""


class Recovery(Frozen):
    """Why the files are back at their last checkpoint, and what was salvaged."""

    cause: str = "forkbot's machine lost power or crashed"
    folder: str = ""
    """Where in the sandbox the salvaged files are."""
    salvaged: tuple[str, ...] = ()
    """The files that had changed since the checkpoint, relative to that folder."""
    had_processes: bool = False
    """Whether background processes may have written files since the checkpoint, which are gone."""
    checkpoint: str | None = None
    """One that is known to hold every other change. It may not have reached the log."""


class Size(Frozen):
    """How many files a change touches, and how many lines it adds and removes."""

    files: int = Field(default=0, ge=0)
    added: int = Field(default=0, ge=0)
    removed: int = Field(default=0, ge=0)


class Pushes(Frozen):
    """The commits and branches that a session has pushed. Diffs still count them as its work."""

    commits: tuple[str, ...] = ()
    branches: tuple[str, ...] = ()


class Snapshot(Frozen):
    """The source files at one moment, as a git tree."""

    tree: str = Field(pattern=r"^[0-9a-f]{40}$")
    change: Size
    """Against the snapshot before."""
    total: Size
    """Against the start."""
    left_out: tuple[str, ...] = ()
    """Changed since the start but not in the tree: huge files, and submodules with edits inside."""


class FileChange(Frozen):
    """One file's part in a `Diff`."""

    path: str
    """For a renamed file, the new path."""
    added: int = Field(ge=0)
    removed: int = Field(ge=0)
    binary: bool


class Diff(Frozen):
    """The difference between two snapshots."""

    size: Size
    files: tuple[FileChange, ...]
    """The first 1,000."""
    patch: bytes | None
    """None past 8 MB."""
    has_secret: bool = False
    """Whether one of the files, before or after, holds one of the values that were given."""
    left_out: tuple[str, ...] = ()
    """Changed too, but in none of the above."""
    upstream: tuple[str, ...] = ()
    """The commits that the new side builds on, if the old side built on others."""


class ChangedPath(Frozen):
    """One path that differs between two snapshots. A renamed file is a deleted and a new one."""

    path: str
    is_deleted: bool = False
    blob: str = ""
    """Identifies its new content or, if it was deleted, its old content."""
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    """The lines that were asked for, of those that only one side has."""


@dataclass(frozen=True)
class BranchChange:
    """What a commit changes since its merge base with another, as a pull request shows it."""

    merge_base: str
    old_tree: str
    new_tree: str
    """The trees of the merge base and of the commit. Each can stand for a snapshot."""
    patch: str | None
    """With one line of context. None past 8 MB."""


class Merged(Frozen):
    """What a merge did to the working files."""

    size: Size
    conflicts: tuple[str, ...]
    copies: tuple[str, ...] = ()
    """Where one path could not hold both sides, the files named `PATH~SIDE` that hold the other."""


# Freeing the disk


@dataclass(frozen=True)
class SessionNeeds:
    """What a session's log says that it uses."""

    urls: frozenset[str]
    checkpoints: frozenset[str]


Needs = Mapping[str, SessionNeeds | None]
"""The needs of each session that has a repository, or None where they cannot be known."""


@dataclass(frozen=True)
class Freed:
    """How many bytes of shared content were freed, and sentences on what could not be."""

    size: int
    troubles: tuple[str, ...]


# Pushes


@dataclass(frozen=True)
class Destination:
    """The remote branch that takes a thread's work."""

    url: str
    push_url: str | None
    branch: str
    base: str | None
    """The branch of `url` that the work is for. None, or one that is gone, is the default."""
    merged: str | None = None
    """The head of this thread's earlier pull request, which was merged, perhaps squashed."""
    is_theirs: bool = False
    """Whether it is someone else's branch. That must exist, and commits are only added to it."""
    only_adds: bool = False
    """Whether the thread's own earlier commits must stay on the branch too."""
    earlier_tips: tuple[str, ...] = ()
    """Tips that someone else's branch has had. What a force-push removed may not come back."""


@dataclass(frozen=True)
class PushRequest:
    """What each step of a push needs to know."""

    destination: Destination
    ours: frozenset[str]
    """The commits that the thread has pushed before. It may rewrite no others."""
    secrets: tuple[str, ...] = field(repr=False)
    """Values that no pushed commit may add."""


@dataclass(frozen=True)
class Authorship:
    """What the commits that were made in a sandbox get before they are pushed."""

    author: str | None = None
    """As `Name <address>`, and the committer too. None keeps the sandbox's placeholder."""
    trailers: tuple[str, ...] = ()
    former_authors: tuple[str, ...] = ()
    """Those of earlier tries. They are replaced too, since the remote may have refused them."""


UNATTRIBUTED = Authorship()


@dataclass(frozen=True)
class Preview:
    """What a push would publish."""

    base: str
    summary: str
    """The stat and the start of the patch, from the merge base to the working files."""
    published: bool
    """Whether the remote branch already has all this work."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class PreparedPush:
    """A commit that has passed the checks, and waits to be pushed."""

    commit: str
    base: str
    new: tuple[str, ...]
    """The commits that the push adds as ours, oldest first."""
    ci_files: tuple[str, ...]
    merged: int
    """How many commits of other people were merged in from the remote branch."""
    notes: tuple[str, ...] = ()
    """Sentences that the thread and the model must be told."""
    messages: str = ""
    """The messages of the new commits, masked."""


class Diverged(Problem):
    """Others pushed commits to the branch. The clone has them under the name `ref`."""

    def __init__(self, text: str, ref: str) -> None:
        super().__init__(text)
        self.ref = ref


# Notices: what the people in the thread should learn. Their texts may hold secrets.


@dataclass(frozen=True)
class CloneProgress:
    """How far a repository's first fetch is, or None once it is over."""

    progress: str | None


@dataclass(frozen=True)
class SetupProgress:
    """The latest lines of a `setup` that the workspace waits for, or None once it is over."""

    output: str | None


@dataclass(frozen=True)
class SandboxTrouble:
    """`setup` or `start` failed, a limit stopped something, or a pod is late."""

    text: str
    consequence: str = ""
    """A further sentence that holds only for a thread, and not for a trial by `doctor`."""


@dataclass(frozen=True)
class HostUnreachable:
    """An allowed host cannot be reached. It is reported once."""

    entry: str
    """The host, as an entry of `allow_hosts`."""
    why: str


@dataclass(frozen=True)
class HostIsPrivate:
    """A host was refused for its private address. It is reported once."""

    entry: str
    is_metadata: bool
    """Whether a cloud may serve the machine's credentials there, so that nobody should list it."""


@dataclass(frozen=True)
class MoreHostsRefused:
    """So many hosts have been reported that further ones are not."""


NoticeBody = (
    CloneProgress
    | SetupProgress
    | SandboxTrouble
    | HostUnreachable
    | HostIsPrivate
    | MoreHostsRefused
)


# Questions: what the workspace waits for.


Verdict = Literal["allow", "deny", "pending"]


@dataclass(frozen=True)
class MayReach:
    """May the sandbox connect to this unlisted host? Answer at once, with a `Verdict`."""

    host: str
    """A lower-case ASCII name, or an address."""


@dataclass(frozen=True)
class MakeRoom:
    """The disk is full. Evict one idle workspace, and answer whether there was one."""


@dataclass(frozen=True)
class Send:
    """`forkbot send`: post a file in the thread."""

    name: str
    """One printable file name, with no folder."""
    data: bytes


@dataclass(frozen=True)
class Propose:
    """`forkbot propose-pr`: ask people for a pull request."""

    title: str
    description: str


@dataclass(frozen=True)
class SuggestSetup:
    """`forkbot suggest-setup`: print the commands that the manifests suggest."""


@dataclass(frozen=True)
class Remember:
    """`forkbot remember`: propose a fact for the repository's memory."""

    text: str


@dataclass(frozen=True)
class ProposeSetup:
    """`forkbot propose-setup`: propose commands and hosts. An empty command is none."""

    setup: str
    start: str
    check: str
    hosts: tuple[str, ...]


@dataclass(frozen=True)
class ProposeThread:
    """`forkbot propose-thread`: propose a linked thread on another repository."""

    repo: str
    prompt: str


@dataclass(frozen=True)
class ProposeComment:
    """`forkbot propose-comment`: propose a comment for the forge."""

    number: int | None
    """None stands for the thread's pull request."""
    is_issue: bool
    reply_to: str | None
    """The id of the comment that it answers, as `forkbot pr` prints it."""
    text: str


@dataclass(frozen=True)
class ReportFinding:
    """`forkbot finding`: report a defect in the pull request under review."""

    path: str
    line: int
    text: str
    command: str
    """A command that is said to fail because of the defect. An empty one is none."""


@dataclass(frozen=True)
class ReadForge:
    """`forkbot pr`, `forkbot issue` or `forkbot checks`: print something from the forge."""

    what: Literal["pr", "issue", "checks"]
    number: int | None
    """None stands for the thread's pull request."""


@dataclass(frozen=True)
class Fetch:
    """`git fetch` or `forkbot fetch`: update the mirror."""

    pull: int | None = None
    """A pull request whose head is wanted too."""


@dataclass(frozen=True)
class FetchLfs:
    """Git is checking out Git LFS files whose content the mirror lacks."""

    pointers: tuple[tuple[str, int], ...]
    """The id and the size of each."""


@dataclass(frozen=True)
class McpSearch:
    """`forkbot mcp search`: find tools of the operator's MCP servers."""

    words: tuple[str, ...]


@dataclass(frozen=True)
class McpCall:
    """`forkbot mcp call`: call one such tool."""

    server: str
    tool: str
    arguments: str
    """A text that should be a JSON object."""


Offer = Send | Propose | ProposeComment | ProposeSetup | ProposeThread | Remember | ReportFinding
"""What a command in the sandbox has for the people in the thread."""

HostCall = McpSearch | McpCall | Offer | ReadForge | SuggestSetup | Fetch | FetchLfs
"""A request of a command in the sandbox. Answer with the text for that command to print."""

QuestionBody = MayReach | MakeRoom | HostCall


@dataclass(frozen=True)
class QuestionFailed:
    """An answer that makes the workspace's operation fail with this text."""

    text: str


QuestionAnswer = str | bool | QuestionFailed | None
"""None declines the question."""


@dataclass(frozen=True)
class WorkspaceNotice:
    """An event that needs no answer."""

    owner: Owner
    body: NoticeBody


@dataclass(frozen=True)
class WorkspaceQuestion:
    """An event that needs `Workspaces.answer`. Several may be open at once."""

    id: int
    owner: Owner
    body: QuestionBody


@dataclass(frozen=True)
class QuestionWithdrawn:
    """The asker has been cancelled, so the work on the answer should stop."""

    id: int


WorkspaceEvent = WorkspaceNotice | WorkspaceQuestion | QuestionWithdrawn
