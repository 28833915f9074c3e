"""Brings what a repository has into its mirror, and knows when that was last done."""

import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from bot.problem import Problem
from bot.workspace.git import refs
from bot.workspace.git.bare import create, locks_in
from bot.workspace.git.command import GitFailed
from bot.workspace.git.remote import TRANSFER_SECONDS, LoginRefused, Remote
from bot.workspace.host.atomic_writes import replace_text
from bot.workspace.host.locks import file_lock, is_free

FRESH_SECONDS = 60
_SHARED_SECONDS = 3
_DEBRIS = ("packed-refs.new", "shallow_*", "objects/pack/tmp_*", "objects/pack/*.keep")
CHECK_THE_ADDRESS = (
    "Check the address, and that forkbot's user can `git clone` it without a prompt."
)
_PARTIAL = "It is a partial clone, which lacks files. Use the address that it was cloned from."

ShowCloning = Callable[[str | None], None]
"""Hears how far a mirror's first fetch is, if that is slow, and then None."""


class Downloads:
    """Every download but `refresh` happens within a `turn`."""

    def __init__(self, mirror: Path, remote: Remote, fresh_seconds: float) -> None:
        self._fresh_seconds = fresh_seconds
        self._mirror = mirror
        self._remote = remote
        self.lock = mirror.with_suffix(".lock")
        self.extras_lock = mirror.with_suffix(".extras.lock")
        """For submodules, so that a slow one holds up no other session's first answer."""
        self._last_fetch = mirror / "last-fetch"
        self._watchers: list[Callable[[str], None]] = []

    @contextmanager
    def watched(self, show: ShowCloning) -> Iterator[None]:
        """Whoever waits for the first fetch sees its progress, whichever of them began it."""
        shown: str | None = None

        def watch(progress: str | None) -> None:
            nonlocal shown
            if progress != shown:
                shown = progress
                show(progress)

        self._watchers.append(watch)
        try:
            yield
        finally:
            self._watchers.remove(watch)
            watch(None)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        url = self._remote.url
        try:
            async with file_lock(self.lock):
                await self._make_ready()
                yield
        except LoginRefused as error:
            raise Problem(f"Cannot fetch {url} ({error}). {error.advice}") from None
        except GitFailed as error:
            advice = _PARTIAL if "promisor remote" in error.said else CHECK_THE_ADDRESS
            raise Problem(f"Cannot fetch {url} ({error}). {advice}") from None
        except OSError as error:
            raise Problem(
                f"Cannot mirror {url} ({error}). Check that the data folder is writable."
            ) from None

    def head(self) -> str:
        """The ref that the source's HEAD stood for at the last fetch."""
        return self._last_fetch.read_text("utf-8")

    def is_fresh(self) -> bool:
        return _touched_since(self._last_fetch, time.time() - self._fresh_seconds)

    def fresh_stamp(self) -> int | None:
        """Tells one fetch from the next, for as long as it is fresh."""
        return self._last_fetch.stat().st_mtime_ns if self.is_fresh() else None

    async def refresh(self, pull: int | None) -> None:
        recently, stamps = time.time() - _SHARED_SECONDS, self._mirror / "refreshed"
        async with self.turn():
            stamps.mkdir(exist_ok=True)
            if not _touched_since(stamps / "branches", recently):
                await self.branches()
                (stamps / "branches").touch()
            if pull is not None and not _touched_since(stamps / str(pull), recently):
                await self.pull(pull)
                (stamps / str(pull)).touch()

    async def branches(self) -> None:
        """And the tags."""
        url = self._remote.url
        listing = await self._ask("ls-remote", "--symref", "--", url)
        head = refs.default_ref(listing.decode(errors="replace"))
        if head is None:
            raise Problem(f"{url} has no branch yet. It needs a first commit. Then ask again.")
        detached = [f"+HEAD:{head}"] if head == refs.DETACHED else []
        await self._download("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", *detached)
        replace_text(self._last_fetch, head)

    async def pull(self, number: int) -> None:
        ref = refs.pull_ref(number)
        try:
            await self._download(f"+{ref}:{ref}")
        except GitFailed as error:
            if "couldn't find remote ref" not in error.said:
                raise
            url = self._remote.url
            raise Problem(f"{url} has no pull request {number}. Check the number.") from None

    async def commit(self, commit: str) -> None:
        """Many servers hand over a commit that no branch holds, but not all."""
        with suppress(GitFailed):
            await self._download(commit)

    async def _make_ready(self) -> None:
        """Create the mirror, or clear up after a git that was killed in it."""
        for stale in locks_in(self._mirror):
            if not stale.is_relative_to(self._mirror / "refs/submodules"):
                stale.unlink()
        debris = [path for pattern in _DEBRIS for path in self._mirror.glob(pattern)]
        if debris and is_free(self.extras_lock):  # or it may belong to a submodule's fetch
            for path in debris:
                path.unlink(missing_ok=True)
        if not self._last_fetch.exists():
            await create(self._mirror)

    async def _download(self, *refspecs: str) -> None:
        voice = "--quiet" if self._last_fetch.exists() else "--progress"
        options = [voice, "--prune", "--no-tags", "--update-shallow", "--no-write-fetch-head"]
        command = ["fetch", *options, "--", self._remote.url, *refspecs]
        await self._ask(*command, timeout=TRANSFER_SECONDS)

    async def _ask(self, *arguments: str, timeout: float = 60) -> bytes:
        report = None if self._last_fetch.exists() else self._report
        return await self._remote.read(self._mirror, *arguments, timeout=timeout, report=report)

    def _report(self, progress: str) -> None:
        for watch in self._watchers:
            watch(progress)


def _touched_since(stamp: Path, moment: float) -> bool:
    return stamp.exists() and moment < stamp.stat().st_mtime <= time.time()
