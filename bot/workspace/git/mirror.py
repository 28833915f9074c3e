"""One bare copy of each repository. Clones borrow its objects, so it never drops one."""

import hashlib
import logging
import os
import re
import time
from collections.abc import AsyncIterator, Callable, Collection, Container, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio

from bot.problem import Problem
from bot.workspace.files import FileReader, in_commit, remembering
from bot.workspace.git import refs
from bot.workspace.git.command import GitFailed, commit_named, git
from bot.workspace.git.fetching import Downloads, FetchFailed, Request, ShowCloning
from bot.workspace.git.lfs import LfsStore
from bot.workspace.git.refs import Tracked, held_in, tracked
from bot.workspace.git.remote import Login, Remote
from bot.workspace.git.submodules import Extras, Submodules
from bot.workspace.host import file_lock
from bot.workspace.inside.lfs import Pointer
from bot.workspace.sandbox.backend import Mount

log = logging.getLogger(__name__)

_RETRY_SECONDS = 60


@dataclass(frozen=True)
class Start:
    """Where a session's clone begins."""

    commit: str
    branch: str
    """The branch to check out. A tag or a bare commit gets a new one, named `from-…`."""


class Mirror:
    def __init__(self, folder: Path, url: str, logins: Sequence[Login] = ()) -> None:
        remote = self._remote = Remote(url, logins)
        # Without the credentials, so that a new token finds the objects that old clones need.
        self._name = remote.url
        self._logins = logins
        slug = re.sub(r"[^\w-]", "-", Path(self._name).stem, flags=re.ASCII)[:40]
        self._path = folder / f"{slug}-{hashlib.sha256(self._name.encode()).hexdigest()[:12]}.git"
        self._downloads = Downloads(self._path, remote)
        self._lfs = LfsStore(self._path)
        self.objects = self._path / "objects"
        self._starting = anyio.Lock()
        self._default: tuple[float, Start] | None = None
        self._retry_at = 0.0
        self._shelf: tuple[str, FileReader] | None = None
        self.id = self._path.stem
        self.prepared = self._path / "prepared"
        """The checkpoint store of its prepared environments, which sessions borrow from too."""

    def mounts(self) -> list[Mount]:
        if not self.objects.is_dir():
            raise Problem(
                f"The mirror of {self._name} is gone from the data folder. "
                "Start a new thread on that repository to fetch it again."
            )
        (self._path / "lfs").mkdir(exist_ok=True)
        return [Mount(self._path / name, f"/mirror/{name}") for name in ("objects", "refs", "lfs")]

    def shallow(self) -> bytes:
        """The commits at which the history of a shallow source stops."""
        path = self._path / "shallow"
        return path.read_bytes() if path.exists() else b""

    async def fetch(
        self,
        ref: str | None,
        show: ShowCloning = lambda progress: None,
        tell: Callable[[str], None] | None = None,
    ) -> Start:
        """Pin a ref as the remote has it now. With `tell`, the mirror's will do in an outage."""
        request = Request(hurried=tell is not None)
        try:
            with self._downloads.watched(show):
                return await (self._fetch(ref, request) if ref else self._fetch_default(request))
        except FetchFailed as failure:
            fetched = self._downloads.fetched_at(refs.pull_number(ref or ""))
            if not (tell and fetched and (start := await self._resolve(ref or "HEAD"))):
                raise
            await self._pin(start)
            tell(
                f"{failure} This thread starts from forkbot's copy, at {start.commit[:7]}. "
                f"It was last updated {_ago(time.time() - fetched)}, so it lacks any later push."
            )
            return start

    async def _fetch_default(self, request: Request) -> Start:
        """Threads that share a fetch of the default branch share its look-up too."""
        async with self._starting:
            if not (self._default and request.is_met_by(self._default[0])):
                start = await self._fetch("HEAD", request)
                self._default = self._downloads.fetched_at(), start
            return self._default[1]

    async def _fetch(self, ref: str, request: Request) -> Start:
        async with self._downloads.turn(request):
            await self._downloads.update(request, refs.pull_number(ref))
            start = await self._resolve(ref)
            if start is None and re.fullmatch(r"[0-9a-f]{40}", ref):
                await self._downloads.commit(request, ref)
                start = await self._resolve(ref)
            if start is None:
                raise Problem(
                    f"{self._name} has no branch, tag or commit named `{ref}`. "
                    "Check the spelling, or push it first."
                )
            await self._pin(start)
            return start

    async def _pin(self, start: Start) -> None:
        pin = f"refs/bases/{start.commit}"
        if not (self._path / pin).exists():
            await git(self._path, "update-ref", pin, start.commit)

    async def refresh(self, pull: int | None = None) -> None:
        """Fetch the branches, the tags and a pull request. Calls that come together share that."""
        request = Request(hurried=False)
        async with self._downloads.turn(request):
            await self._downloads.update(request, pull)

    async def repair(self) -> None:
        """Repair any damage before an old thread uses the mirror. Only the first call costs time.

        The remote is asked only if objects or refs are missing. If that fails, the thread goes on
        with what there is, and a later call tries again.
        """
        downloads, request = self._downloads, Request(hurried=True)
        if downloads.is_known_whole or not self._path.exists() or time.monotonic() < self._retry_at:
            return
        try:
            async with downloads.turn(request):
                if not downloads.is_known_whole:
                    await downloads.update(request)
        except Problem as problem:
            log.warning("A mirror cannot be checked or repaired for now. %s", problem)
            self._retry_at = time.monotonic() + _RETRY_SECONDS

    async def tips(self) -> dict[str, str]:
        """What each branch and tag stands for, by its full name."""
        options = ["--format=%(objectname) %(refname)", "refs/heads/", "refs/tags/"]
        listing = os.fsdecode(await git(self._path, "for-each-ref", *options))
        return {row[41:]: row[:40] for row in listing.split("\n") if row}

    async def default(self) -> Start:
        """The default branch, as of the last fetch."""
        start = await self._resolve("HEAD")
        if start is None:  # a fetch or a repair may be replacing it
            async with file_lock(self._downloads.lock):
                start = await self._resolve("HEAD")
        if start is None:
            raise GitFailed("the mirror has no default branch")
        return start

    async def tracked(self, commit: str) -> list[Tracked]:
        return await tracked(self._path, commit)

    async def held_in(self, commit: str, values: Iterable[str]) -> set[str]:
        return await held_in(partial(git, self._path, anonymous=True), commit, values)

    async def extras(self, commit: str, listed: Container[str]) -> Extras:
        """Fetch a commit's submodules and Git LFS content, as far as that is allowed and works."""
        async with self._submodules(listed) as submodules:
            extras = Extras(submodules)
            await extras.gather(commit, self._name)
        await extras.fetch_lfs(self._lfs, self._remote)
        return extras

    async def fetch_lfs(self, pointers: Collection[Pointer]) -> str | None:
        """Fetch Git LFS content. Returns why some of it is missing, if it is."""
        return await self._lfs.fetch(pointers, self._remote)

    async def has_submodule_commit(
        self, declaring: str, listed: Container[str], path: str, pinned: str
    ) -> bool:
        async with self._submodules(listed) as submodules:
            return await submodules.can_give(declaring, path, pinned)

    async def read(self, commit: str, path: str) -> bytes | None:
        """One file, past the shelf, which remembers only the commit that threads start on."""
        [found] = await in_commit(self._path, commit, [path])
        return found if isinstance(found, bytes) else None

    def shelf(self, commit: str) -> FileReader:
        if self._shelf is None or self._shelf[0] != commit:
            self._shelf = commit, remembering(partial(in_commit, self._path, commit))
        return self._shelf[1]

    @asynccontextmanager
    async def _submodules(self, listed: Container[str]) -> AsyncIterator[Submodules]:
        async with file_lock(self._downloads.extras_lock):
            for stale in self._path.glob("refs/submodules/**/*.lock"):
                stale.unlink()
            yield Submodules(self._path, self._name, listed, self._logins, self._downloads.silent)

    async def _resolve(self, ref: str) -> Start | None:
        names = [self._downloads.head()] if ref == "HEAD" else refs.meanings(ref)
        for name in filter(None, names):
            if commit := await commit_named(self._path, f"{name}^{{commit}}"):
                return Start(commit, refs.branch_for(name, commit))
        return None


def _ago(seconds: float) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if (count := int(seconds // length)) > 0:
            return f"{count} {unit}{'s' if count > 1 else ''} ago"
    return "less than a minute ago"
