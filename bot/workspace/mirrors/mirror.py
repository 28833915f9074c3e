"""One bare copy of each repository. Clones borrow its objects, so it never drops one."""

import hashlib
import os
import re
from collections.abc import AsyncIterator, Container, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio

from bot.problem import Problem
from bot.workspace.git import refs
from bot.workspace.git.bare import commit_named
from bot.workspace.git.command import GitFailed, git
from bot.workspace.git.logins import Login
from bot.workspace.git.remote import Remote
from bot.workspace.git.trees import Tracked, tracked
from bot.workspace.host.locks import file_lock
from bot.workspace.mirrors.downloads import FRESH_SECONDS, Downloads, ShowCloning
from bot.workspace.mirrors.submodule_fetching import Submodules
from bot.workspace.mirrors.submodules_and_lfs import Extras
from bot.workspace.sandbox.protocol import Mount
from bot.workspace.small_files import Shelf, in_commit, remembering


@dataclass(frozen=True)
class Start:
    """Where a session's clone begins."""

    commit: str
    branch: str
    """The branch to check out. A tag or a bare commit gets a new one, named `from-…`."""


class Mirror:
    def __init__(
        self,
        folder: Path,
        url: str,
        logins: Sequence[Login] = (),
        fresh_seconds: float = FRESH_SECONDS,
    ) -> None:
        remote = Remote(url, logins)
        # Without the credentials, so that a new token finds the objects that old clones need.
        self._name = remote.url
        self._logins = logins
        slug = re.sub(r"[^\w-]", "-", Path(self._name).stem, flags=re.ASCII)[:40]
        self._path = folder / f"{slug}-{hashlib.sha256(self._name.encode()).hexdigest()[:12]}.git"
        self._downloads = Downloads(self._path, remote, fresh_seconds)
        self.objects = self._path / "objects"
        self._starting = anyio.Lock()
        self._default: tuple[int | None, Start] | None = None
        self._shelf: tuple[str, Shelf] | None = None
        self.id = self._path.stem
        self.prepared = self._path / "prepared"
        """The checkpoint store of its prepared environments, which sessions borrow from too."""

    def mounts(self) -> list[Mount]:
        if not self.objects.is_dir():
            raise Problem(
                f"The mirror of {self._name} is gone from the data folder. "
                "Start a new thread on that repository to fetch it again."
            )
        return [Mount(self._path / name, f"/mirror/{name}") for name in ("objects", "refs")]

    def shallow(self) -> bytes:
        """The commits at which the history of a shallow source stops."""
        path = self._path / "shallow"
        return path.read_bytes() if path.exists() else b""

    async def fetch(self, ref: str | None, show: ShowCloning = lambda progress: None) -> Start:
        with self._downloads.watched(show):
            return await (self._pin(ref) if ref else self._pin_default())

    async def _pin_default(self) -> Start:
        """Threads that start on the default branch while a fetch is fresh share one answer."""
        async with self._starting:
            stamp = self._downloads.fresh_stamp()
            if not (stamp and self._default and self._default[0] == stamp):
                start = await self._pin("HEAD")
                self._default = self._downloads.fresh_stamp(), start
            return self._default[1]

    async def _pin(self, ref: str) -> Start:
        async with self._downloads.turn():
            start = await self._find(ref)
            await git(self._path, "update-ref", f"refs/bases/{start.commit}", start.commit)
            return start

    async def refresh(self, pull: int | None = None) -> None:
        """Calls that come together, or within a few seconds, share one fetch."""
        await self._downloads.refresh(pull)

    async def update(self) -> None:
        """Fetch the branches and tags, however recently that was done."""
        async with self._downloads.turn():
            await self._downloads.branches()

    async def tips(self) -> dict[str, str]:
        """What each branch and tag stands for, by its full name."""
        options = ["--format=%(objectname) %(refname)", "refs/heads/", "refs/tags/"]
        listing = os.fsdecode(await git(self._path, "for-each-ref", *options))
        return {row[41:]: row[:40] for row in listing.split("\n") if row}

    async def default(self) -> Start:
        """The default branch, as of the last fetch."""
        async with file_lock(self._downloads.lock):
            start = await self._resolve("HEAD")
        if start is None:
            raise GitFailed("the mirror has no default branch")
        return start

    async def tracked(self, commit: str) -> list[Tracked]:
        return await tracked(self._path, commit)

    async def extras(self, commit: str, listed: Container[str]) -> Extras:
        """Fetch the submodules of a fetched commit, as far as that is allowed and works."""
        async with self._submodules(listed) as submodules:
            extras = Extras(submodules)
            await extras.gather(commit, self._name)
        return extras

    async def has_submodule_commit(
        self, declaring: str, listed: Container[str], path: str, pinned: str
    ) -> bool:
        async with self._submodules(listed) as submodules:
            return await submodules.can_give(declaring, path, pinned)

    async def read(self, commit: str, path: str) -> bytes | None:
        """One file, past the shelf, which remembers only the commit that threads start on."""
        [found] = await in_commit(self._path, commit, [path])
        return found if isinstance(found, bytes) else None

    def shelf(self, commit: str) -> Shelf:
        if self._shelf is None or self._shelf[0] != commit:
            self._shelf = commit, remembering(partial(in_commit, self._path, commit))
        return self._shelf[1]

    @asynccontextmanager
    async def _submodules(self, listed: Container[str]) -> AsyncIterator[Submodules]:
        async with file_lock(self._downloads.extras_lock):
            for stale in self._path.glob("refs/submodules/**/*.lock"):
                stale.unlink()
            yield Submodules(self._path, self._name, listed, self._logins)

    async def _find(self, ref: str) -> Start:
        downloads = self._downloads
        if pull := refs.pull_number(ref):
            await downloads.pull(pull)
        # Not for a name: whoever names a branch has often just pushed to it.
        may_be_old = pull or re.fullmatch(r"HEAD|[0-9a-f]{40}", ref)
        start = await self._resolve(ref) if may_be_old and downloads.is_fresh() else None
        if start is None:
            await downloads.branches()
            start = await self._resolve(ref)
        if start is None and re.fullmatch(r"[0-9a-f]{40}", ref):
            await downloads.commit(ref)
            start = await self._resolve(ref)
        if start is None:
            raise Problem(
                f"{self._name} has no branch, tag or commit named `{ref}`. "
                "Check the spelling, or push it first."
            )
        return start

    async def _resolve(self, ref: str) -> Start | None:
        for name in [self._downloads.head()] if ref == "HEAD" else refs.meanings(ref):
            if commit := await commit_named(self._path, f"{name}^{{commit}}"):
                return Start(commit, refs.branch_for(name, commit))
        return None
