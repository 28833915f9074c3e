"""The mirror: one bare copy of a repository, shared by all of its sessions.

Clones borrow the mirror's objects, so it never drops one.
"""

import hashlib
import logging
import os
import re
import time
from collections.abc import AsyncIterator, Callable, Collection, Container, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import anyio

from bot.disk import file_lock
from bot.git_urls import Login, pull_number
from bot.phrases import plain
from bot.problem import Problem
from bot.workspace.api import BranchChange, Found, StartPoint
from bot.workspace.git import refs
from bot.workspace.git.async_cache import AsyncCache
from bot.workspace.git.command import GitFailed, commit_named, git
from bot.workspace.git.commit_files import in_commit
from bot.workspace.git.commit_search import CommitSearcher
from bot.workspace.git.fetching import FetchFailed, FetchRequest, MirrorFetcher, ShowCloneProgress
from bot.workspace.git.lfs import LfsStore, pointers_in
from bot.workspace.git.refs import Tracked, list_tree
from bot.workspace.git.remote import Remote
from bot.workspace.git.repacking import Repacker
from bot.workspace.git.submodules import CommitExtras, Extras, SubmoduleFetcher
from bot.workspace.inside.lfs import LfsPointer
from bot.workspace.sandbox.backend import Mount

log = logging.getLogger(__name__)

_RETRY_SECONDS = 60
_CACHED_COMMITS = 64
_CACHED_LOOKS = 16
_MAX_PATCH_BYTES = 8 << 20


class Mirror:
    """One repository's mirror. It is created by the first fetch."""

    def __init__(
        self, folder: Path, url: str, logins: Sequence[Login] = (), pull_refs: str | None = None
    ) -> None:
        remote = self._remote = Remote(url, logins)
        # The folder is named without the credentials, so that a new token finds the same objects.
        self.url = remote.url
        self._logins = logins
        slug = re.sub(r"[^\w-]", "-", Path(self.url).stem, flags=re.ASCII)[:40]
        self.path = folder / f"{slug}-{hashlib.sha256(self.url.encode()).hexdigest()[:12]}.git"
        self._fetcher = MirrorFetcher(self.path, remote, pull_refs)
        self._lfs = LfsStore(self.path)
        self.objects = self.path / "objects"
        self._default_lock = anyio.Lock()
        self._default: tuple[float, StartPoint] | None = None
        self._retry_at = 0.0
        self.id = self.path.stem
        self.prepared = self.path / "prepared"
        """The checkpoint store of the prepared environments. Sessions borrow from it too."""
        self.fingerprints = AsyncCache[tuple[str, str], str](_CACHED_COMMITS)
        """The results of `manifests.fingerprint`, by commit and command."""
        self._has_extras = AsyncCache[str, bool](_CACHED_COMMITS)
        self._looks = AsyncCache[tuple[str, tuple[str, ...]], list[Found]](_CACHED_LOOKS)
        self._trees = AsyncCache[str, list[Tracked]](1)
        """A new commit's tree is needed twice in a row, for its extras and for its manifests."""
        self._searcher = CommitSearcher(partial(git, self.path, anonymous=True))
        self._repacker = Repacker(self.path, self._fetcher.lock, self.prepared)

    def mounts(self) -> list[Mount]:
        """Return the read-only mounts through which a sandbox borrows from the mirror."""
        if not self.objects.is_dir():
            raise Problem(
                f"The mirror of {self.url} is gone from the data folder. "
                "Start a new thread on that repository to fetch it again."
            )
        (self.path / "lfs").mkdir(exist_ok=True)
        return [Mount(self.path / name, f"/mirror/{name}") for name in ("objects", "refs", "lfs")]

    def shallow(self) -> bytes:
        """Return git's `shallow` file: the commits at which a shallow source's history stops."""
        path = self.path / "shallow"
        return path.read_bytes() if path.exists() else b""

    async def fetch(
        self,
        ref: str | None,
        show_progress: ShowCloneProgress = lambda progress: None,
        on_stale: Callable[[str], None] | None = None,
    ) -> StartPoint:
        """Fetch a ref, or else the default branch, and pin the commit that it names.

        With `on_stale`, an outage is no error if the mirror has the ref already. The mirror's
        commit is used, and `on_stale` is called with a warning for the thread.
        """
        request = FetchRequest(fails_fast=on_stale is not None)
        try:
            with self._fetcher.showing_progress(show_progress):
                return await (self._fetch(ref, request) if ref else self._fetch_default(request))
        except FetchFailed as failure:
            fetched = self._fetcher.fetched_at(pull_number(ref or ""))
            if not (on_stale and fetched and (start := await self._resolve(ref or "HEAD"))):
                raise
            await self._pin(start)
            on_stale(
                f"{failure} This thread starts from forkbot's copy, at {start.commit[:7]}. "
                f"It was last updated {_ago(time.time() - fetched)}, so it lacks any later push."
            )
            return start

    async def _fetch_default(self, request: FetchRequest) -> StartPoint:
        """Fetch the default branch. Callers that share the fetch share the look-up too."""
        async with self._default_lock:
            if not (self._default and request.is_met_by(self._default[0])):
                start = await self._fetch("HEAD", request)
                self._default = self._fetcher.fetched_at(), start
            return self._default[1]

    async def _fetch(self, ref: str, request: FetchRequest) -> StartPoint:
        async with self._fetcher.locked(request):
            await self._fetcher.update(request, pull_number(ref))
            start = await self._resolve(ref)
            if start is None and re.fullmatch(r"[0-9a-f]{40}", ref):
                await self._fetcher.fetch_commit(request, ref)
                start = await self._resolve(ref)
            if start is None:
                raise Problem(
                    f"{self.url} has no branch, tag or commit named `{ref}`. "
                    "Check the spelling, or push it first."
                )
            await self._pin(start)
            return start

    async def _pin(self, start: StartPoint) -> None:
        """Keep a ref to the commit, so that it stays reachable after a force-push."""
        pin = f"refs/bases/{start.commit}"
        if not (self.path / pin).exists():
            await git(self.path, "update-ref", pin, start.commit)

    async def refresh(self, pull: int | None = None) -> None:
        """Fetch the branches, the tags and a pull request. Concurrent calls share one fetch."""
        request = FetchRequest(fails_fast=False)
        async with self._fetcher.locked(request):
            await self._fetcher.update(request, pull)

    async def repair(self) -> None:
        """Repair any damage before an old thread uses the mirror. Only the first call costs time.

        The remote is asked only if objects or refs are missing. If that fails, the thread goes on
        with what there is, and a later call tries again.
        """
        fetcher, request = self._fetcher, FetchRequest(fails_fast=True)
        if fetcher.is_known_intact or not self.path.exists() or time.monotonic() < self._retry_at:
            return
        try:
            async with fetcher.locked(request):
                if not fetcher.is_known_intact:
                    await fetcher.update(request)
        except Problem as problem:
            log.warning("A mirror cannot be checked or repaired for now. %s", problem)
            self._retry_at = time.monotonic() + _RETRY_SECONDS

    async def repack(self) -> None:
        """Merge the small packs of the mirror and of `prepared`, and keep every object.

        It starts no process unless there are enough of them, and does nothing during a backup.
        A failure is only logged. Cancelling it loses nothing but the work done so far.
        """
        await self._repacker.run()

    async def tips(self) -> dict[str, str]:
        """Return the object id of each branch and tag, by its full name."""
        options = ["--format=%(objectname) %(refname)", "refs/heads/", "refs/tags/"]
        listing = os.fsdecode(await git(self.path, "for-each-ref", *options))
        return {row[41:]: row[:40] for row in listing.split("\n") if row}

    async def default(self) -> StartPoint:
        """Return the default branch, as of the last fetch."""
        start = await self._resolve("HEAD")
        if start is None:  # a fetch or a repair may be replacing it
            async with file_lock(self._fetcher.lock):
                start = await self._resolve("HEAD")
        if start is None:
            raise GitFailed("the mirror has no default branch")
        return start

    async def tracked(self, commit: str) -> list[Tracked]:
        """Return every entry of a commit's tree."""
        return [*await self._trees.get(commit, partial(list_tree, self.path, commit))]

    async def branch_change(self, base: str, commit: str) -> BranchChange:
        """Return what a commit changes since it parted from `base`, a full ref or a commit."""
        read = partial(git, self.path, anonymous=True)  # no setting of the operator shapes a patch
        tips = [await commit_named(self.path, name) for name in (base, commit)]
        if None in tips:
            missing = (base, commit)[tips.index(None)].removeprefix("refs/heads/")
            raise Problem(f"{self.url} has no `{plain(missing)}` to compare with.")
        found = await read("merge-base", *filter(None, tips), codes=(0, 1))
        if not (merge_base := found.decode().strip()):
            raise Problem(f"Commit `{commit[:12]}` shares no history with its base.")
        trees = await read("rev-parse", f"{merge_base}^{{tree}}", f"{commit}^{{tree}}")
        old, new = trees.decode().split()
        options = ["-p", "-U1", "-M", "--full-index", old, new]
        patch = await read("diff-tree", *options, max_bytes=_MAX_PATCH_BYTES + 1)
        text = patch.decode(errors="replace") if len(patch) <= _MAX_PATCH_BYTES else None
        return BranchChange(merge_base, old, new, text)

    async def held_in(self, commit: str, values: Iterable[str]) -> set[str]:
        """Return the values that occur in the contents or the names of a commit's files."""
        return await self._searcher.values_in(commit, values)

    async def extras(self, commit: str, listed: Container[str]) -> Extras:
        """Fetch a commit's submodules and Git LFS content, as far as that is allowed and works."""
        extras = CommitExtras(self._submodule_fetcher(listed))
        if await self._has_extras.get(commit, partial(self._has_submodules_or_lfs, commit)):
            async with self._submodules_locked():
                await extras.fetch_submodules(commit, self.url)
            await extras.fetch_lfs(self._lfs, self._remote)
        return Extras(extras.submodules, extras.notes)

    async def _has_submodules_or_lfs(self, commit: str) -> bool:
        tree = await self.tracked(commit)
        return any(each.is_submodule for each in tree) or bool(await pointers_in(self.path, tree))

    async def fetch_lfs(self, pointers: Collection[LfsPointer]) -> str | None:
        """Fetch Git LFS content. Return why some of it is missing, if any is."""
        return await self._lfs.fetch(pointers, self._remote)

    async def has_submodule_commit(
        self, declaring: str, listed: Container[str], path: str, pinned: str
    ) -> bool:
        """Return whether `pinned` can be fetched from the submodule at `path` in `declaring`."""
        async with self._submodules_locked():
            return await self._submodule_fetcher(listed).has_commit(declaring, path, pinned)

    async def read(self, commit: str, path: str) -> bytes | None:
        """Return a file of a commit, if it can be read. This bypasses the cache of `look`."""
        [found] = await in_commit(self.path, commit, [path])
        return found if isinstance(found, bytes) else None

    async def look(self, commit: str, paths: Sequence[str]) -> list[Found]:
        """Return what is at each of some paths of a commit. The latest answers are kept."""
        read = partial(in_commit, self.path, commit, paths)
        return [*await self._looks.get((commit, tuple(paths)), read)]

    def _submodule_fetcher(self, listed: Container[str]) -> SubmoduleFetcher:
        silent_servers = self._fetcher.silent_servers
        return SubmoduleFetcher(self.path, self.url, listed, self._logins, silent_servers)

    @asynccontextmanager
    async def _submodules_locked(self) -> AsyncIterator[None]:
        async with file_lock(self._fetcher.submodules_lock):
            for stale in self.path.glob("refs/submodules/**/*.lock"):
                stale.unlink()
            yield

    async def _resolve(self, ref: str) -> StartPoint | None:
        names = [self._fetcher.head()] if ref == "HEAD" else refs.candidates(ref)
        for name in filter(None, names):
            checked = self._fetcher.checked_branch(name)
            if commit := checked or await commit_named(self.path, f"{name}^{{commit}}"):
                return StartPoint(commit, refs.local_branch_for(name, commit))
        return None


def _ago(seconds: float) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if (count := int(seconds // length)) > 0:
            return f"{count} {unit}{'s' if count > 1 else ''} ago"
    return "less than a minute ago"
