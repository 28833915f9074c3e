"""The repository in which one branch's commits wait to be pushed. Only the bot writes to it.

What the bot asks of the packer, the sandbox through which commits leave and enter a clone.

It reads the model's repository, so its word counts for nothing: the outbox checks what it sends.
"""

import hashlib
import os
import re
import resource
from collections.abc import AsyncIterator, Container, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import anyio
import anyio.to_thread
from anyio.lowlevel import checkpoint
from pydantic import Field, ValidationError

from bot.agent.messages import Frozen, JsonObject
from bot.problem import Problem
from bot.workspace.checkpoints import Folders
from bot.workspace.diffs import Changes
from bot.workspace.git import repair as pack_salvage
from bot.workspace.git.command import GitFailed, as_lines, create, git, locks_in
from bot.workspace.git.lfs import LfsStore, is_elsewhere, pointers_among, pointers_in
from bot.workspace.git.mirror import Mirror
from bot.workspace.git.refs import Tracked, parse_tree
from bot.workspace.git.remote import TRANSFER_SECONDS, Remote
from bot.workspace.host import file_lock, sync_folder
from bot.workspace.inside.lfs import Pointer
from bot.workspace.sandbox.backend import WORKSPACE, Mount, SandboxEnded, SandboxSpec
from bot.workspace.sandbox.channel import Channel, Data

_SECONDS = 300
# A small pack can unfold into far more than the host has room for.
_LIMITS = {resource.RLIMIT_DATA: 2 << 30, resource.RLIMIT_FSIZE: 256 << 20}
_TIP = "refs/tip"
_COMMIT = re.compile("[0-9a-f]{40}")

Pin = Literal["parcels", "seen", "brought", "revived"]
"""Commits that passed the checks, tips of the remote branch, upstream's that we took along, and
undone ones that a merge has brought back since the last parcel."""


class StagingRepo:
    def __init__(self, path: Path, mirror: Mirror, remote: Remote, branch: str) -> None:
        self._path = path
        self._mirror = mirror
        self._remote = remote
        self._ref = f"refs/heads/{branch}"
        self.lfs = LfsStore(path)
        """The content of the Git LFS files that have passed the checks."""

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Lock and repair the outbox. What the block wrote is on the disk once it has ended."""
        async with file_lock(self._path.with_suffix(".lock")):
            for stale in locks_in(self._path):
                stale.unlink()
            await create(self._path)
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
        """With none of the user's settings, which could change what a check sees."""
        return await git(
            self._path,
            *arguments,
            stdin=stdin,
            timeout=_SECONDS,
            anonymous=True,
            codes=codes,
            max_bytes=max_bytes,
            limits=_LIMITS,
        )

    async def lines(
        self, *arguments: str, given: Iterable[str] = (), codes: Container[int] = (0,)
    ) -> list[str]:
        output = await self.git(*arguments, stdin=as_lines(given), codes=codes)
        return os.fsdecode(output).split("\n")[:-1]

    async def walk(self, tip: str, without: Iterable[str | None], *options: str) -> list[str]:
        """What `tip` has that none of the others has, children first."""
        revisions = [tip, *(f"^{commit}" for commit in without if commit)]
        return await self.lines("rev-list", "--topo-order", *options, "--stdin", given=revisions)

    async def merge_base(self, one: str, other: str) -> str | None:
        shared = await self.lines("merge-base", one, other, codes=(0, 1))
        return shared[0] if shared else None

    async def tracked(self, commit: str) -> list[Tracked]:
        return parse_tree(await self.git("ls-tree", "-r", "-z", commit))

    async def pin(self, kind: Pin, commit: str) -> None:
        await self.git("update-ref", f"refs/{kind}/{commit}", commit)

    async def unpin(self, kind: Pin) -> None:
        for commit in await self.pinned(kind):
            await self.git("update-ref", "-d", f"refs/{kind}/{commit}")

    async def pinned(self, kind: Pin) -> list[str]:
        return await self.lines("for-each-ref", "--format=%(objectname)", f"refs/{kind}/")

    async def take_in(self, pack: bytes) -> None:
        """Git works out each object's id afresh, and refuses malformed ones and loose ends."""
        await self.git("index-pack", "--stdin", "--strict", stdin=pack)

    async def pack(self, tip: str | None) -> bytes:
        """What the mirror lacks of it."""
        if tip is None:
            return b""
        options = ["--quiet", "--revs", "--local", "--stdout"]
        known = await self._mirror.tips()
        revisions = [tip, *(f"^{commit}" for commit in known.values())]
        return await self.git("pack-objects", *options, stdin=as_lines(revisions))

    async def fetch_tip(self) -> str | None:
        """Where the remote branch is now, if there is one."""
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
        return await is_elsewhere(self._path, commit, self._remote.url)

    async def push_lfs(self, commit: str, public: Iterable[str]) -> None:
        """Upload the content of the Git LFS files that a commit adds to the `public` ones."""
        objects = (line[:40] for line in await self.walk(commit, public, "--objects"))
        pointers = (await pointers_among(self.git, objects)).values()
        if kept := [pointer for pointer in pointers if pointer and self.lfs.has(pointer)]:
            await self.lfs.upload(kept, self._remote)

    async def push(self, commit: str, tip: str | None) -> None:
        """It fails unless the remote branch is still at `tip`."""
        options = ["--quiet", "--no-verify", "--no-follow-tags", "--no-signed"]
        options += ["--recurse-submodules=no", f"--force-with-lease={self._ref}:{tip or ''}"]
        command = ["push", *options, "--", self._remote.url, f"{commit}:{self._ref}"]
        await self._remote.write(self._path, *command, timeout=TRANSFER_SECONDS)
        await self.pin("seen", commit)

    def _remove_torn_objects(self) -> None:
        """Delete what a power cut left half written. The clone or the remote sends it again."""
        for path in self._path.glob("objects/pack/pack-*"):
            if path.exists() and not pack_salvage.is_sound(path):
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
            commit = path.name if _COMMIT.fullmatch(path.name) else content.strip()
            if not _COMMIT.fullmatch(commit):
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


MAX_PACK = 100 << 20
_PACKER_SECONDS = 600

_Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]


@dataclass(frozen=True)
class Authorship:
    """What the commits that were made in a sandbox get before they are pushed."""

    author: str | None = None
    """As `Name <address>`, and the committer too. None keeps the sandbox's placeholder."""
    trailers: tuple[str, ...] = ()
    former_authors: tuple[str, ...] = ()
    """Those of earlier tries. They are replaced too, since the remote may have refused them."""


UNATTRIBUTED = Authorship()


class Draft(Frozen):
    head: _Commit
    commit: _Commit
    """What HEAD would move to. The clone does not have it yet."""
    left_out: tuple[str, ...] = ()
    """The first few tracked files of which it lacks what `setup` did to them."""


class Packer:
    """A `Refused` says why the work, as it stands, cannot be committed or merged."""

    def __init__(self, folders: Folders, channel: Channel) -> None:
        self._folders = folders
        self._channel = channel
        self._attribution: JsonObject = {}

    @classmethod
    @asynccontextmanager
    async def open(
        cls, folders: Folders, pack: bytes, *, writable: bool
    ) -> AsyncIterator["Packer"]:
        """`pack` has the remote branch's commits, which a clone lacks if they are in a fork."""
        await folders.fill()
        mounts = [Mount(folders.root / "workspace", WORKSPACE, writable), *folders.mirror.mounts()]
        env = {"FORKBOT_SNAPSHOTS": "/tmp/scratch.git"}
        plan = SandboxSpec("packer", mounts, ignores_modes=True, env=env)
        async with Channel.for_a_while(folders.launch, plan) as channel:
            packer = cls(folders, channel)
            await packer._ask({"type": "begin", "shallow": folders.mirror.shallow().decode()}, pack)
            yield packer

    def attribute(self, to: Authorship, *, upstream: Sequence[str], pushed: Sequence[str]) -> None:
        """Set whom drafts, merges and replays are by, and the tips of what must stay as it is."""
        self._attribution = {
            "author": to.author,
            "former_authors": [*to.former_authors],
            "trailers": [*to.trailers],
            "start": self._folders.start.commit,
            "upstream": [*upstream],
            "pushed": [*pushed],
        }

    async def head(self) -> str:
        return _draft(await self._ask({"type": "head"})).head

    async def draft(self, message: str, *, base: str, tip: str | None) -> Draft:
        ends: JsonObject = {"start": self._folders.start.commit, "base": base, "tip": tip}
        leftovers = await Changes(self._folders).leftovers()
        return await self._make({"type": "draft", "message": message, **ends}, leftovers)

    async def merge(self, commit: str, theirs: str, message: str) -> Draft:
        sides: JsonObject = {"commit": commit, "theirs": theirs}
        return await self._make({"type": "merge", "message": message, **sides})

    async def replay(self, commit: str, base: str, merged: str, message: str) -> Draft:
        """The message is for work that cannot be replayed commit by commit."""
        ends: JsonObject = {"commit": commit, "base": base, "merged": merged}
        return await self._make({"type": "replay", "message": message, **ends})

    async def export(self, commit: str, without: Sequence[str]) -> bytes:
        revisions = [commit, *(f"^{known}" for known in without)]
        return await self._export({"type": "export", "revisions": [*revisions]})

    async def export_lfs(self, pointer: Pointer) -> bytes | None:
        """Return the content that a pointer stands for, or None if the workspace lacks it."""
        content = await self._export({"type": "export_lfs", "pointer": [*pointer]})
        digest = await anyio.to_thread.run_sync(hashlib.sha256, content)
        return content if (digest.hexdigest(), len(content)) == pointer else None

    async def _export(self, request: JsonObject) -> bytes:
        await self._channel.send(request)
        pack = bytearray()
        while piece := (await self._channel.receive(Data, patience=_PACKER_SECONDS)).body:
            pack += piece
            if len(pack) > MAX_PACK:
                raise Problem(
                    f"The new commits take over {MAX_PACK >> 20} MB, which is too much to push. "
                    "Ask the agent to take the big files out of them."
                )
        return bytes(pack)

    async def commit(self, draft: Draft) -> None:
        """Move HEAD and the index to a commit of the working files."""
        await self._change({"type": "commit", "head": draft.head, "commit": draft.commit})

    async def check_out(self, draft: Draft) -> None:
        """Move the working files too."""
        await self._change({"type": "check_out", "head": draft.head, "commit": draft.commit})

    async def name(self, ref: str, commit: str) -> None:
        await self._change({"type": "name", "ref": ref, "commit": commit})

    async def _make(self, request: JsonObject, body: bytes = b"") -> Draft:
        return _draft(await self._ask(request | {"attribution": self._attribution}, body))

    async def _change(self, request: JsonObject) -> None:
        """Killed halfway, git would leave its locks in the clone, and only some files changed."""
        await checkpoint()
        with anyio.CancelScope(shield=True):
            await self._ask(request)

    async def _ask(self, request: JsonObject, body: bytes = b"") -> bytes:
        return (await self._channel.ask(request, Data, body, patience=_PACKER_SECONDS)).body


def _draft(reply: bytes) -> Draft:
    try:
        return Draft.model_validate_json(reply)
    except ValidationError:
        raise SandboxEnded("a garbled reply") from None
