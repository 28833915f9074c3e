"""Brings what a repository has into its mirror, and knows when that was last done.

Those who ask together share a fetch, or its failure. That goes through the times of small files
in the mirror, so it works across processes.
"""

import os
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from bot.problem import Problem
from bot.workspace.git import refs
from bot.workspace.git.command import GitFailed, locks_in
from bot.workspace.git.remote import TRANSFER_SECONDS, LoginRefused, Remote
from bot.workspace.git.repair import Repair
from bot.workspace.host import file_lock, is_free, replace_text, sync_folder, sync_paths

SILENCE_SECONDS = 10
"""How long a thread's start waits for a server that sends nothing."""
_SKIPPED_SECONDS = 60
_DEBRIS = ("packed-refs.new", "shallow_*", "objects/pack/tmp_*", "objects/pack/*.keep")
CHECK_THE_ADDRESS = (
    "Check the address, and that forkbot's user can `git clone` it without a prompt."
)
_PARTIAL = "It is a partial clone, which lacks files. Use the address that it was cloned from."

ShowCloning = Callable[[str | None], None]
"""Hears how far a mirror's first fetch is, if that is slow, and then None."""


class FetchFailed(Problem):
    """The mirror could not be updated. The text names the repository and the cause."""


class Silent(Problem):
    """A server hangs. Unlike a `GitFailed`, this is no reason to ask it in another way."""

    def __init__(self) -> None:
        super().__init__(f"no answer for {SILENCE_SECONDS} seconds")


def stop_if_silent(progress: str, silence: float) -> None:
    if silence >= SILENCE_SECONDS:
        raise Silent


class SilentServers:
    """Remembers which servers hung in the last minute, so that no submodule waits for one again."""

    def __init__(self) -> None:
        self._until: dict[str, float] = {}

    def add(self, url: str) -> None:
        if not self._has(url):
            self._until[_host(url)] = time.monotonic() + _SKIPPED_SECONDS

    def discard(self, url: str) -> None:
        self._until.pop(_host(url), None)

    def raise_for(self, url: str) -> None:
        if self._has(url):
            raise Silent

    def _has(self, url: str) -> bool:
        return time.monotonic() < self._until.get(_host(url), 0)


@dataclass(frozen=True)
class Request:
    """One caller's wish for an up-to-date mirror."""

    hurried: bool
    """Whether it gives up on a silent server, and accepts the failure of another caller's try."""
    asked: float = field(default_factory=time.time)

    def is_met_by(self, moment: float) -> bool:
        """Whether that moment came after the request. One in the future is the clock's mistake."""
        return self.asked <= moment <= time.time()


class Downloads:
    """Every download happens within a `turn`."""

    def __init__(self, mirror: Path, remote: Remote) -> None:
        self._mirror = mirror
        self._remote = remote
        self.lock = mirror.with_suffix(".lock")
        self.extras_lock = mirror.with_suffix(".extras.lock")
        """For submodules, so that a slow one holds up no other session's first answer."""
        self.silent = SilentServers()
        self._last_fetch = mirror / "last-fetch"
        """Names the default branch. Its time is when the last successful fetch began."""
        self._last_failure = mirror / "last-failure"
        self._repair = Repair(mirror)
        self._tips: dict[str, str] = {}
        """The mirror's refs at this process's last check."""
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
    async def turn(self, request: Request) -> AsyncIterator[None]:
        """Hold the mirror's lock, after repairing whatever needs no download."""
        try:
            async with file_lock(self.lock, meanwhile=partial(self._share_failure, request)):
                self._clear_debris()
                await self._check()
                try:
                    yield
                except (GitFailed, Silent) as error:
                    self._record_failure(error)
                    raise
        except (GitFailed, Silent) as error:
            raise FetchFailed(self._explained(error)) from None
        except OSError as error:
            raise Problem(
                f"Cannot mirror {self._remote.url} ({error}). "
                "Check that the data folder is writable."
            ) from None

    @property
    def is_known_whole(self) -> bool:
        """Whether this process has checked the mirror, and found nothing that needs a fetch."""
        return self.head() in self._tips and not (self._repair.is_pending or self._repair.lost_refs)

    def head(self) -> str | None:
        """Return the ref that the source's HEAD stood for at the last fetch, if one is known."""
        with suppress(FileNotFoundError):
            head = self._last_fetch.read_text("utf-8", "replace")
            if head.startswith("refs/") and refs.is_plain(head):
                return head
        return None

    def fetched_at(self, pull: int | None = None) -> float:
        """Return when the last fetch of the branches or of a pull request began, or 0 for never."""
        if self.head() is None or self._repair.is_pending:
            return 0
        return _time_of(self._pull_stamp(pull) if pull else self._last_fetch)

    async def update(self, request: Request, pull: int | None = None) -> None:
        """Fetch the branches, the tags and a pull request, unless a fetch began since `request`."""
        if not request.is_met_by(self.fetched_at()):
            self._share_failure(request)
            await self._branches(request)
        if pull and not request.is_met_by(self.fetched_at(pull)):
            self._share_failure(request)
            await self._pull(request, pull)

    async def commit(self, request: Request, commit: str) -> None:
        """Many servers hand over a commit that no branch holds, but not all."""
        with suppress(GitFailed):
            await self._download(request, commit)

    async def _branches(self, request: Request) -> None:
        url, began = self._remote.url, time.time()
        answer = await self._ask(request, "ls-remote", "--symref", "--", url)
        listing = answer.decode(errors="replace")
        head = refs.default_ref(listing)
        if head is None:
            raise Problem(f"{url} has no branch yet. It needs a first commit. Then ask again.")
        patterns = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]
        if head == refs.DETACHED:
            await self._download_all(request, *patterns, f"+HEAD:{head}")
        elif _branches_and_tags(refs.listed(listing)) != _branches_and_tags(self._tips):
            await self._download_all(request, *patterns)
        await self._repair.finish(partial(self.commit, request))
        if head != self.head():
            replace_text(self._last_fetch, head)
            await sync_paths(self._last_fetch, self._mirror)
        os.utime(self._last_fetch, (began, began))
        self.silent.discard(url)

    async def _download_all(self, request: Request, *refspecs: str) -> None:
        try:
            await self._download(request, *refspecs)
        except GitFailed:
            # The remote has just answered, so the cause may be damage that changed no file's time.
            if not await self._repair.check_everything():
                raise
            await self._download(request, *refspecs)

    async def _pull(self, request: Request, number: int) -> None:
        ref, began = refs.pull_ref(number), time.time()
        try:
            await self._download(request, f"+{ref}:{ref}")
        except GitFailed as error:
            if "couldn't find remote ref" not in error.said:
                raise
            url = self._remote.url
            raise Problem(f"{url} has no pull request {number}. Check the number.") from None
        _stamp(self._pull_stamp(number), "", began)

    def _pull_stamp(self, number: int) -> Path:
        return self._mirror / "refreshed" / str(number)

    def _clear_debris(self) -> None:
        """Clear up after a git that was killed in the mirror."""
        for stale in locks_in(self._mirror):
            if not stale.is_relative_to(self._mirror / "refs/submodules"):
                stale.unlink(missing_ok=True)
        debris = [path for pattern in _DEBRIS for path in self._mirror.glob(pattern)]
        if debris and is_free(self.extras_lock):  # or it may belong to a submodule's fetch
            for path in debris:
                path.unlink(missing_ok=True)

    async def _check(self) -> None:
        self._tips = await self._repair.check()

    async def _download(self, request: Request, *refspecs: str) -> None:
        # A first clone may bring thousands of refs, which git would sync one by one.
        is_first = not self.fetched_at()
        settings = ["-c", "core.fsync=objects,derived-metadata"] if is_first else []
        options = ["--progress", "--prune", "--no-tags", "--update-shallow"]
        command = [*settings, "fetch", *options, "--no-write-fetch-head", "--", self._remote.url]
        await self._ask(request, *command, *refspecs, timeout=TRANSFER_SECONDS)
        await (sync_folder(self._mirror) if is_first else sync_paths(self._mirror / "objects/pack"))
        await self._check()  # which records the new files, so that their loss is noticed

    async def _ask(self, request: Request, *arguments: str, timeout: float = 60) -> bytes:
        report = partial(self._watch_silence, request) if self.fetched_at() else self._show_cloning
        return await self._remote.read(self._mirror, *arguments, timeout=timeout, report=report)

    def _show_cloning(self, progress: str, silence: float) -> None:
        """A first clone is never given up early, because there is nothing else to start from."""
        for watch in self._watchers:
            watch(progress)

    def _watch_silence(self, request: Request, progress: str, silence: float) -> None:
        try:
            stop_if_silent(progress, silence)
        except Silent as error:
            if request.hurried:
                raise
            self._record_failure(error)  # this caller waits on, but the starts behind it do not

    def _record_failure(self, error: GitFailed | Silent) -> None:
        if isinstance(error, Silent):
            self.silent.add(self._remote.url)
        with suppress(OSError):  # on a full disk, each caller makes its own try
            _stamp(self._last_failure, self._explained(error), time.time())

    def _share_failure(self, request: Request) -> None:
        """Raise the failure of a try that a hurried request has waited for."""
        failed = _time_of(self._last_failure)
        if request.hurried and request.is_met_by(failed) and failed > _time_of(self._last_fetch):
            raise FetchFailed(self._last_failure.read_text("utf-8", "replace"))

    def _explained(self, error: GitFailed | Silent) -> str:
        failure = f"Cannot fetch {self._remote.url} ({error})."
        if isinstance(error, Silent):
            return failure
        if isinstance(error, LoginRefused):
            return f"{failure} {error.advice}"
        return f"{failure} {_PARTIAL if 'promisor remote' in error.said else CHECK_THE_ADDRESS}"


def _branches_and_tags(tips: dict[str, str]) -> dict[str, str]:
    return {name: tips[name] for name in tips if name.startswith(("refs/heads/", "refs/tags/"))}


def _host(url: str) -> str:
    """Return the host and port of an address. A local path stands for itself."""
    found = re.match(r"(?:\w+://)?(?:[^/@]*@)?([^/:]+(?::\d+(?=/))?)", url)
    return found[1] if found and ":" in url and not url.startswith("file:") else url


def _stamp(path: Path, text: str, moment: float) -> None:
    path.parent.mkdir(exist_ok=True)
    replace_text(path, text)
    os.utime(path, (moment, moment))


def _time_of(stamp: Path) -> float:
    try:
        return stamp.stat().st_mtime
    except FileNotFoundError:
        return 0
