"""The repository in which one branch's commits wait to be pushed. Only the bot writes to it."""

import os
import resource
from collections.abc import AsyncIterator, Container, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal

from bot.workspace.git.bare import create, locks_in
from bot.workspace.git.command import as_lines, git
from bot.workspace.git.remote import TRANSFER_SECONDS, Remote
from bot.workspace.git.trees import Tracked, parse_tree
from bot.workspace.host.locks import file_lock
from bot.workspace.mirrors.mirror import Mirror

_SECONDS = 300
# A small pack can unfold into far more than the host has room for.
_LIMITS = {resource.RLIMIT_DATA: 2 << 30, resource.RLIMIT_FSIZE: 256 << 20}
_TIP = "refs/tip"

Pin = Literal["parcels", "seen", "brought", "revived"]
"""Commits that passed the checks, tips of the remote branch, upstream's that we took along, and
undone ones that a merge has brought back since the last parcel."""


class Outbox:
    def __init__(self, path: Path, mirror: Mirror, remote: Remote, branch: str) -> None:
        self._path = path
        self._mirror = mirror
        self._remote = remote
        self._ref = f"refs/heads/{branch}"

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        async with file_lock(self._path.with_suffix(".lock")):
            for stale in locks_in(self._path):
                stale.unlink()
            alternates = self._path / "objects/info/alternates"
            if not alternates.exists():
                await create(self._path)
            alternates.write_bytes(os.fsencode(self._mirror.objects) + b"\n")
            if shallow := self._mirror.shallow():
                (self._path / "shallow").write_bytes(shallow)
            yield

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

    async def push(self, commit: str, tip: str | None) -> None:
        """It fails unless the remote branch is still at `tip`."""
        options = ["--quiet", "--no-verify", "--no-follow-tags", "--no-signed"]
        options += ["--recurse-submodules=no", f"--force-with-lease={self._ref}:{tip or ''}"]
        command = ["push", *options, "--", self._remote.url, f"{commit}:{self._ref}"]
        await self._remote.write(self._path, *command, timeout=TRANSFER_SECONDS)
        await self.pin("seen", commit)
