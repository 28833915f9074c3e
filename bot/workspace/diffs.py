"""What a branch changed in its source files: snapshots, the diffs between them, and merges.

Wherever a snapshot is named, None stands for the start of the session. Sizes, diffs and merges
leave out whatever came from upstream between two snapshots, by a rebase, a merge or a checkout.
"""

import json
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from types import NoneType

from bot.disk import sync_folder
from bot.problem import Problem
from bot.workspace.api import MAX_BODY, WORKSPACE, ChangedPath, Diff, Merged, Pushes, Snapshot
from bot.workspace.folders import Folders, explained
from bot.workspace.sandbox.backend import Mount
from bot.workspace.sandbox.channel import RequestRefused
from bot.workspace.worker import Worker

_TIMEOUT_SECONDS = 600
_SHALLOW = "/mirror/shallow"


class Changes:
    """Takes, compares and merges one branch's snapshots, with one new worker for each call.

    The branches of a session share their snapshots, and may all work at once.
    """

    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self._snapshots = folders.snapshots
        self._branch = {
            "name": folders.root.name,
            "commit": folders.start.commit,
            "git_branch": folders.start.branch,
        }

    async def snapshot(self, since: str | None, pushes: Pushes | None = None) -> Snapshot:
        """Record the files that `git add -A` would take. The workspace must be filled."""
        pushed = (pushes or Pushes()).model_dump()
        async with self._worker("record the changes", self._workspace()) as worker:
            snapshot = await worker.call(
                "snapshot", Snapshot, branch=self._branch, since=since, pushes=pushed
            )
        await self._sync()
        return snapshot

    async def mark_start(self) -> None:
        """Make the workspace as it is now the start. The first call in a session wins."""
        await self._mark("mark_start")

    @asynccontextmanager
    async def rerunning_setup(self) -> AsyncIterator[None]:
        """Leave what the block writes out of diffs and pushes, if the files are still the start's.

        Otherwise it may follow from the thread's edits, as a lock file follows from a manifest.
        """
        before = await self.diff(None, (await self.snapshot(None)).tree)
        yield
        if not (before.size.files or before.upstream):
            await self._mark("mark_rerun")

    async def leftovers(self) -> list[str]:
        """Return the paths that `setup` changed and the thread has not."""
        async with self._worker("compare the files", self._workspace()) as worker:
            return await worker.call("leftovers", list[str], branch=self._branch)

    async def diff(self, old: str | None, new: str | None, secrets: Iterable[str] = ()) -> Diff:
        """Compare two snapshots, and look for the secrets in the files that differ."""
        async with self._worker("compare the files") as worker:
            diff, patch = await worker.download(
                "diff", Diff, MAX_BODY, branch=self._branch, old=old, new=new, secrets=[*secrets]
            )
        return diff if diff.patch is None else diff.model_copy(update={"patch": patch})

    async def list_changes(self, old: str | None, new: str | None, lines: str) -> list[ChangedPath]:
        """Return each path that differs, with its changed lines that match the pattern `lines`."""
        arguments = {"branch": self._branch, "old": old, "new": new, "lines": lines}
        async with self._worker("list the changes") as worker:
            return await worker.call("list_changes", list[ChangedPath], **arguments)

    async def overlay(
        self, theirs: str | None, ours: str | None, paths: Sequence[str] | None
    ) -> None:
        """Make some paths as they are in `theirs`. The working files must be those of `ours`."""
        body = json.dumps(paths).encode()
        async with self._worker("swap the files", self._workspace(writable=True)) as worker:
            await worker.upload("overlay", body, branch=self._branch, theirs=theirs, ours=ours)

    async def merge(self, base: str | None, theirs: str | None, *, label: str) -> Merged:
        """Bring what changed from `base` to `theirs` into the working files, and only those.

        `label` names their side in conflicts. After a `Problem` the files are as they were. After a
        kill, the next sandbox or merge undoes the edits.
        """
        async with self._worker("merge the changes", self._workspace(writable=True)) as worker:
            return await worker.call(
                "merge_files", Merged, branch=self._branch, base=base, theirs=theirs, label=label
            )

    async def replace(self, theirs: str | None, *, label: str) -> Merged:
        """Put the work of `theirs` in place of the working files' own. It fails as `merge` does."""
        async with self._worker("take the fork's files", self._workspace(writable=True)) as worker:
            return await worker.call(
                "replace_files", Merged, branch=self._branch, theirs=theirs, label=label
            )

    async def _mark(self, operation: str) -> None:
        async with self._worker("record the start", self._workspace()) as worker:
            await worker.call(operation, NoneType, branch=self._branch)
        await self._sync()

    async def _sync(self) -> None:
        with explained("record the changes"):
            await sync_folder(self._snapshots)

    def _workspace(self, *, writable: bool = False) -> Mount:
        return Mount(self._folders.root / "workspace", WORKSPACE, writable)

    @asynccontextmanager
    async def _worker(self, action: str, *mounts: Mount) -> AsyncIterator[Worker]:
        """Run a worker on the snapshots. A failure becomes the `Problem` "Could not ACTION"."""
        mirror = self._folders.mirror
        with explained(action):
            await mirror.repair()
            for folder in (self._snapshots.parent, self._snapshots):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                async with Worker.start(
                    self._folders.launch,
                    [*mounts, Mount(self._snapshots, "/changes", writable=True), *mirror.mounts()],
                    # With a HEAD, git takes the mirror's objects and refs for a repository.
                    files={"/mirror/HEAD": b"ref: refs/heads/unused\n", _SHALLOW: mirror.shallow()},
                    env={"GIT_SHALLOW_FILE": _SHALLOW},
                    timeout=_TIMEOUT_SECONDS,
                ) as worker:
                    yield worker
            except RequestRefused as refusal:
                raise Problem(f"Could not {action}: {refusal}") from None
