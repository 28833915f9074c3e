"""The two places that commits pass through on their way from a clone to the remote.

`Committer` has the worker make commits in the clone and export them. The worker reads the model's
repository, so nothing that it sends is trusted. `StagingRepo` is the bot's own repository, in which
the commits are checked and from which they are pushed.
"""

import hashlib
import os
import re
import resource
from collections.abc import AsyncIterator, Container, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict
from pathlib import Path
from types import NoneType
from typing import Literal

import anyio
import anyio.to_thread
from anyio.lowlevel import checkpoint
from pydantic import RootModel

from bot.agent.messages import Frozen
from bot.disk import file_lock, sync_folder
from bot.problem import Problem
from bot.workspace.api import Authorship
from bot.workspace.clone import Clone
from bot.workspace.git import repair
from bot.workspace.git.command import GitFailed, as_lines, create_bare_repository, git, lock_files
from bot.workspace.git.lfs import LfsStore, names_another_server, pointers_among, pointers_in
from bot.workspace.git.mirror import Mirror
from bot.workspace.git.refs import Tracked, parse_tree
from bot.workspace.git.remote import TRANSFER_SECONDS, Remote
from bot.workspace.inside.lfs import LfsPointer
from bot.workspace.worker import ObjectId, TooMuchData, Worker

MAX_PACK = 100 << 20

_MAX_MESSAGES = 1 << 20
_GIT_SECONDS = 300
# A small pack can unfold into far more than the host has room for.
_GIT_LIMITS = {resource.RLIMIT_DATA: 2 << 30, resource.RLIMIT_FSIZE: 256 << 20}
_TIP = "refs/tip"
_COMMIT_ID = re.compile("[0-9a-f]{40}")

Pin = Literal["parcels", "seen", "brought", "revived"]
"""The kinds of commit that the staging repository keeps a ref to:

- parcels: commits that passed the checks
- seen: tips that the remote branch has had
- brought: upstream's commits that a push took along
- revived: undone commits that a merge has brought back since the last one passed the checks
"""

_Head = RootModel[ObjectId]


class StagingRepo:
    """The bare repository in which one branch's commits wait. Only the bot writes to it."""

    def __init__(self, path: Path, mirror: Mirror, remote: Remote, branch: str) -> None:
        self._path = path
        self._mirror = mirror
        self._remote = remote
        self._ref = f"refs/heads/{branch}"
        self.lfs = LfsStore(path)
        """The content of the Git LFS files that have passed the checks."""

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Lock and repair the repository. What the block wrote is on the disk when it ends."""
        async with file_lock(self._path.with_suffix(".lock")):
            for stale in lock_files(self._path):
                stale.unlink()
            await create_bare_repository(self._path)
            alternates = self._path / "objects/info/alternates"
            alternates.write_bytes(os.fsencode(self._mirror.objects) + b"\n")
            if shallow := self._mirror.shallow():
                (self._path / "shallow").write_bytes(shallow)
            await anyio.to_thread.run_sync(self._remove_torn_objects)
            await self._repair_refs()
            yield
            await sync_folder(self._path)

    async def git(
        self, *arguments: str, stdin: bytes = b"", codes: Container[int] = (0,), max_bytes: int = -1
    ) -> bytes:
        """Run git with none of the user's settings, which could change what a check sees."""
        return await git(
            self._path,
            *arguments,
            stdin=stdin,
            timeout=_GIT_SECONDS,
            anonymous=True,
            codes=codes,
            max_bytes=max_bytes,
            limits=_GIT_LIMITS,
        )

    async def lines(
        self, *arguments: str, given: Iterable[str] = (), codes: Container[int] = (0,)
    ) -> list[str]:
        """Run git with the `given` lines as its input, and return the lines that it prints."""
        output = await self.git(*arguments, stdin=as_lines(given), codes=codes)
        return os.fsdecode(output).split("\n")[:-1]

    async def walk(self, tip: str, without: Iterable[str | None], *options: str) -> list[str]:
        """Return the commits that `tip` has and those in `without` lack, children first."""
        revisions = [tip, *(f"^{commit}" for commit in without if commit)]
        return await self.lines("rev-list", "--topo-order", *options, "--stdin", given=revisions)

    async def merge_base(self, one: str, other: str) -> str | None:
        shared = await self.lines("merge-base", one, other, codes=(0, 1))
        return shared[0] if shared else None

    async def messages(self, commits: Sequence[str]) -> str:
        """Return the messages of some commits, as one text."""
        if not commits:
            return ""
        options = ["--no-walk=unsorted", "--format=%B", "--stdin"]
        text = await self.git("log", *options, stdin=as_lines(commits), max_bytes=_MAX_MESSAGES)
        return text.decode(errors="replace")

    async def tracked(self, commit: str) -> list[Tracked]:
        """Return the entries of a commit's tree."""
        return parse_tree(await self.git("ls-tree", "-r", "-z", commit))

    async def pin(self, kind: Pin, commit: str) -> None:
        """Keep a ref to a commit, under its kind."""
        await self.git("update-ref", f"refs/{kind}/{commit}", commit)

    async def unpin(self, kind: Pin) -> None:
        for commit in await self.pinned(kind):
            await self.git("update-ref", "-d", f"refs/{kind}/{commit}")

    async def pinned(self, kind: Pin) -> list[str]:
        return await self.lines("for-each-ref", "--format=%(objectname)", f"refs/{kind}/")

    async def import_pack(self, pack: bytes) -> None:
        """Import a pack. Git works out each id afresh, and refuses malformed or missing objects."""
        await self.git("index-pack", "--stdin", "--strict", stdin=pack)

    async def pack(self, tip: str | None) -> bytes:
        """Return a pack of what `tip` has and the mirror lacks."""
        if tip is None:
            return b""
        options = ["--quiet", "--revs", "--local", "--stdout"]
        known = await self._mirror.tips()
        revisions = [tip, *(f"^{commit}" for commit in known.values())]
        return await self.git("pack-objects", *options, stdin=as_lines(revisions))

    async def fetch_tip(self) -> str | None:
        """Fetch the remote branch and return its tip, or None if there is no such branch."""
        remote, ref = self._remote, self._ref
        listing = await remote.read(self._path, "ls-remote", "--", remote.url, ref)
        if f"\t{ref}\n" not in os.fsdecode(listing):
            return None
        options = ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"]
        command = ["fetch", *options, "--", remote.url, f"+{ref}:{_TIP}"]
        await remote.read(self._path, *command, timeout=TRANSFER_SECONDS)
        (tip,) = await self.lines("rev-parse", "--verify", _TIP)
        await self.pin("seen", tip)
        return tip

    async def fetch_lfs(self, commit: str) -> None:
        """Bring a commit's Git LFS content into the mirror, as far as that works."""
        pointers = await pointers_in(self._path, await self.tracked(commit))
        await self._mirror.fetch_lfs([*filter(None, pointers.values())])

    async def is_lfs_elsewhere(self, commit: str) -> bool:
        """Return whether a commit's clones would look for Git LFS content on another server."""
        return await names_another_server(self._path, commit, self._remote.url)

    async def push_lfs(self, commit: str, public: Iterable[str]) -> None:
        """Upload the content of the Git LFS files that a commit adds to the `public` ones."""
        objects = (line[:40] for line in await self.walk(commit, public, "--objects"))
        pointers = (await pointers_among(self.git, objects)).values()
        if kept := [pointer for pointer in pointers if pointer and self.lfs.has(pointer)]:
            await self.lfs.upload(kept, self._remote)

    async def push(self, commit: str, tip: str | None) -> None:
        """Push a commit. That fails unless the remote branch is still at `tip`."""
        options = ["--quiet", "--no-verify", "--no-follow-tags", "--no-signed"]
        options += ["--recurse-submodules=no", f"--force-with-lease={self._ref}:{tip or ''}"]
        command = ["push", *options, "--", self._remote.url, f"{commit}:{self._ref}"]
        await self._remote.write(self._path, *command, timeout=TRANSFER_SECONDS)
        await self.pin("seen", commit)

    def _remove_torn_objects(self) -> None:
        """Delete what a power cut left half written. The clone or the remote sends it again."""
        for path in self._path.glob("objects/pack/pack-*"):
            if path.exists() and not repair.is_pack_intact(path):
                for part in path.parent.glob(f"{path.stem}.*"):
                    part.unlink()
        for path in self._path.glob("objects/??/*"):
            if path.stat().st_size == 0:
                path.unlink()

    async def _repair_refs(self) -> None:
        """Restore each torn pin from its name, and delete the refs whose history is incomplete.

        Git fails on such a ref, and would never fetch what the ref claims to have.
        """
        commits = {}
        for path in filter(Path.is_file, self._path.glob("refs/**/*")):
            content = path.read_text("utf-8", "replace")
            commit = path.name if _COMMIT_ID.fullmatch(path.name) else content.strip()
            if not _COMMIT_ID.fullmatch(commit):
                path.unlink()
                continue
            commits[path] = commit
            if content != f"{commit}\n":
                path.write_text(f"{commit}\n")
        if commits and not await self._has_history(commits.values()):
            for path, commit in commits.items():
                if not await self._has_history([commit]):
                    path.unlink()

    async def _has_history(self, commits: Iterable[str]) -> bool:
        options = ["--quiet", "--objects", "--stdin", "--not", "--alternate-refs"]
        try:
            await self.lines("rev-list", *options, given=commits)
        except GitFailed as error:
            if "fatal: " not in error.said:  # a time-out says nothing about the objects
                raise
            return False
        return True


class DraftCommit(Frozen):
    """A commit that the worker has made, and that the clone does not have yet."""

    head: ObjectId
    commit: ObjectId
    """The commit that HEAD would move to from `head`."""
    left_out: tuple[str, ...] = ()
    """The first few tracked files whose changes by `setup` are not in the commit."""


class Committer:
    """Commits, merges and exports a clone's work, in one worker for the whole push.

    A call raises `RequestRefused` if the work, as it stands, cannot be committed or merged.
    """

    def __init__(self, clone: Clone, start: str, worker: Worker) -> None:
        self._clone = clone
        self._start = start
        self._worker = worker
        self._attribution: dict[str, object] = {}

    @classmethod
    @asynccontextmanager
    async def open(
        cls, clone: Clone, mirror: Mirror, start: str, pack: bytes, *, writable: bool
    ) -> AsyncIterator["Committer"]:
        """Start the worker for the block. `start` is the commit at which the session began.

        `pack` has the remote branch's commits, which the clone lacks if they are in a fork.
        """
        async with clone.worker(writable=writable) as worker:
            await worker.upload("begin_push", pack, shallow=mirror.shallow().decode())
            yield cls(clone, start, worker)

    def attribute(self, to: Authorship, *, upstream: Sequence[str], pushed: Sequence[str]) -> None:
        """Set the authorship of new commits, and the public tips that must not be rewritten."""
        public = {"start": self._start, "upstream": [*upstream], "pushed": [*pushed]}
        self._attribution = asdict(to) | public

    async def head(self) -> str:
        """Return the clone's HEAD, unless a rebase, a merge or a conflict is unfinished."""
        return (await self._worker.call("finished_head", _Head)).root

    async def draft(self, message: str, *, base: str, tip: str | None) -> DraftCommit:
        """Make a commit of the working files, and leave the clone as it is.

        `base` and `tip` are the tips of the base branch and of the remote branch.
        """
        start, leftovers = self._start, await self._clone.leftovers()
        return await self._make_commit(
            "draft", message, start=start, base=base, tip=tip, leftovers=leftovers
        )

    async def differences(self, commit: str, base: str) -> list[str]:
        """Return the first paths at which the working files differ from a commit of the pack."""
        start, leftovers = self._start, await self._clone.leftovers()
        return await self._worker.call(
            "differences", list[str], pushed=commit, start=start, base=base, leftovers=leftovers
        )

    async def merge(self, commit: str, theirs: str, message: str) -> DraftCommit:
        """Merge `theirs` into a commit, and leave the clone as it is."""
        return await self._make_commit("merge_commits", message, ours=commit, theirs=theirs)

    async def replay(self, commit: str, base: str, merged: str, message: str) -> DraftCommit:
        """Put what a commit adds to `merged` on top of `base`, and leave the clone as it is.

        The message is for work that cannot be replayed commit by commit.
        """
        return await self._make_commit("replay", message, head=commit, base=base, merged=merged)

    async def export(self, commit: str, without: Sequence[str]) -> bytes:
        """Return a pack of what a commit has and the commits in `without` lack."""
        revisions = [commit, *(f"^{known}" for known in without)]
        return await self._download("export_pack", revisions=revisions)

    async def export_lfs(self, pointer: LfsPointer) -> bytes | None:
        """Return the content that a pointer stands for, or None if the workspace lacks it."""
        content = await self._download("export_lfs", oid=pointer.oid, length=pointer.size)
        digest = await anyio.to_thread.run_sync(hashlib.sha256, content)
        return content if (digest.hexdigest(), len(content)) == pointer else None

    async def commit(self, draft: DraftCommit) -> None:
        """Move HEAD and the index to a commit of the working files."""
        await self._change_clone("commit", old=draft.head, new=draft.commit)

    async def check_out(self, draft: DraftCommit) -> None:
        """Move HEAD, the index and the working files to the draft's commit."""
        await self._change_clone("check_out", old=draft.head, new=draft.commit)

    async def set_ref(self, ref: str, commit: str) -> None:
        """Point a ref of the clone at a commit."""
        await self._change_clone("set_ref", ref=ref, target=commit)

    async def _make_commit(self, operation: str, message: str, **arguments: object) -> DraftCommit:
        return await self._worker.call(
            operation, DraftCommit, message=message, attribution=self._attribution, **arguments
        )

    async def _download(self, operation: str, **arguments: object) -> bytes:
        try:
            _, data = await self._worker.download(operation, NoneType, MAX_PACK, **arguments)
        except TooMuchData:
            raise Problem(
                f"The new commits take over {MAX_PACK >> 20} MB, which is too much to push. "
                "Ask the agent to take the big files out of them."
            ) from None
        return data

    async def _change_clone(self, operation: str, **arguments: object) -> None:
        """Run an operation to its end, even if the task is cancelled meanwhile.

        If git were killed halfway, it would leave its locks in the clone, and some files changed.
        """
        await checkpoint()
        with anyio.CancelScope(shield=True):
            await self._worker.call(operation, NoneType, **arguments)
