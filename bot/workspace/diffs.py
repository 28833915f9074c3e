"""What a branch changed in its source files: snapshots, the diffs between them, and merges.

Wherever a snapshot is named, None stands for the start of the session. Sizes, diffs and merges
leave out whatever came from upstream between two snapshots, by a rebase, a merge or a checkout.
"""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import TypeVar

from pydantic import Field, ValidationError

from bot.agent.messages import Frozen, JsonObject
from bot.problem import Problem
from bot.workspace.checkpoints import Folders, explained
from bot.workspace.host import sync_folder
from bot.workspace.sandbox.backend import WORKSPACE, Mount, SandboxEnded, SandboxSpec
from bot.workspace.sandbox.channel import Channel, Data, RequestRefused

_DIFFER_SECONDS = 600
_SHALLOW = "/mirror/shallow"


class Size(Frozen):
    files: int = Field(default=0, ge=0)
    added: int = Field(default=0, ge=0)
    removed: int = Field(default=0, ge=0)


class Pushes(Frozen):
    """What a session has pushed. That stays its own work, though the mirror has it too."""

    commits: tuple[str, ...] = ()
    branches: tuple[str, ...] = ()


class Snapshot(Frozen):
    tree: str = Field(pattern=r"^[0-9a-f]{40}$")
    change: Size
    """Against the snapshot before."""
    total: Size
    """Against the start."""
    left_out: tuple[str, ...] = ()
    """Changed since the start but not in the tree: huge files, and submodules with edits inside."""


class FileChange(Frozen):
    path: str
    """Of a renamed file, the new one."""
    added: int = Field(ge=0)
    removed: int = Field(ge=0)
    binary: bool


class Diff(Frozen):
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


class Merged(Frozen):
    size: Size
    conflicts: tuple[str, ...]
    copies: tuple[str, ...] = ()
    """Where one path could not hold both sides, the files named `PATH~SIDE` that hold the other."""


A = TypeVar("A", bound=Frozen)


class Changes:
    """The branches of a session share their snapshots, and may all work at once."""

    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self._snapshots = folders.store.parents[1] / "changes" / folders.store.name

    async def snapshot(self, since: str | None, pushes: Pushes | None = None) -> Snapshot:
        """Record the files that `git add -A` would take. The workspace must be filled."""
        request: JsonObject = {"type": "snapshot", "since": since}
        if pushes:
            request["pushes"] = pushes.model_dump(mode="json")
        snapshot, _ = await self._ask("record the changes", request, Snapshot, self._workspace())
        await self._sync()
        return snapshot

    async def mark_start(self) -> None:
        """Make the workspace as it is now the start. The first call in a session wins."""
        await self._ask("record the start", {"type": "mark_start"}, Frozen, self._workspace())
        await self._sync()

    @asynccontextmanager
    async def rerunning_setup(self) -> AsyncIterator[None]:
        """Leave what the block writes out of diffs and pushes, if the files are still the start's.

        Otherwise it may follow from the thread's edits, as a lock file follows from a manifest.
        """
        before = await self.diff(None, (await self.snapshot(None)).tree)
        yield
        if not (before.size.files or before.upstream):
            await self._ask("record the start", {"type": "mark_rerun"}, Frozen, self._workspace())
            await self._sync()

    async def leftovers(self) -> bytes:
        """The paths that `setup` changed and the thread has not, with a NUL between them."""
        request: JsonObject = {"type": "leftovers"}
        _, paths = await self._ask("compare the files", request, Frozen, self._workspace())
        return paths

    async def diff(self, old: str | None, new: str | None, secrets: Iterable[str] = ()) -> Diff:
        request: JsonObject = {"type": "diff", "old": old, "new": new, "secrets": [*secrets]}
        diff, patch = await self._ask("compare the files", request, Diff)
        return diff if diff.patch is None else diff.model_copy(update={"patch": patch})

    async def merge(self, base: str | None, theirs: str | None, *, label: str) -> Merged:
        """Bring what changed from `base` to `theirs` into the working files, and only those.

        After a `Problem` they are as they were. After a kill, the next sandbox or merge sees to it.
        """
        request: JsonObject = {"type": "merge", "base": base, "theirs": theirs, "label": label}
        workspace = self._workspace(writable=True)
        merged, _ = await self._ask("merge the changes", request, Merged, workspace)
        return merged

    async def replace(self, theirs: str | None, *, label: str) -> Merged:
        """Put the work of `theirs` in place of the working files' own. It fails as `merge` does."""
        request: JsonObject = {"type": "replace", "theirs": theirs, "label": label}
        workspace = self._workspace(writable=True)
        merged, _ = await self._ask("take the fork's files", request, Merged, workspace)
        return merged

    async def _sync(self) -> None:
        with explained("record the changes"):
            await sync_folder(self._snapshots)

    def _workspace(self, *, writable: bool = False) -> Mount:
        return Mount(self._folders.root / "workspace", WORKSPACE, writable)

    async def _ask(
        self, action: str, request: JsonObject, expected: type[A], *mounts: Mount
    ) -> tuple[A, bytes]:
        """The differ replies with a line of JSON, and then any raw bytes."""
        with explained(action):
            try:
                answer, _, rest = (await self._run_differ(request, *mounts)).partition(b"\n")
                return expected.model_validate_json(answer), rest
            except RequestRefused as refusal:
                raise Problem(f"Could not {action}: {refusal}") from None
            except ValidationError:
                raise SandboxEnded("a garbled reply") from None

    async def _run_differ(self, request: JsonObject, *mounts: Mount) -> bytes:
        folders = self._folders
        await folders.mirror.repair()
        for folder in (self._snapshots.parent, self._snapshots):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        shared = [Mount(self._snapshots, "/changes", writable=True), *folders.mirror.mounts()]
        # With a HEAD, git takes the mirror's objects and refs for a repository.
        files = {"/mirror/HEAD": b"ref: refs/heads/unused\n", _SHALLOW: folders.mirror.shallow()}
        env = {"GIT_SHALLOW_FILE": _SHALLOW}
        plan = SandboxSpec("differ", [*mounts, *shared], files, ignores_modes=True, env=env)
        start = {"commit": folders.start.commit, "git_branch": folders.start.branch}
        request = {**request, **start, "branch": folders.root.name}
        async with Channel.for_a_while(folders.launch, plan) as differ:
            return (await differ.ask(request, Data, patience=_DIFFER_SECONDS)).body
