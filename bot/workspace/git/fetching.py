"""Fetches a repository into its mirror, and records when that was last done.

Callers that ask at the same time share one fetch, or its failure. The sharing goes through the
modification times of small files in the mirror, so it works across processes.
"""

import os
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from bot.disk import file_lock, is_free, replace_text, sync_folder, sync_paths
from bot.git_urls import pull_ref
from bot.problem import Problem
from bot.workspace.git import refs
from bot.workspace.git.command import GitFailed, lock_files
from bot.workspace.git.remote import TRANSFER_SECONDS, LoginRefused, Remote
from bot.workspace.git.repair import MirrorRepair

SILENCE_SECONDS = 10
"""How long a thread's start waits for a server that sends nothing."""
_SKIP_SILENT_SECONDS = 60
_LEFTOVERS = ("packed-refs.new", "shallow_*", "objects/pack/tmp_*", "objects/pack/*.keep")
CHECK_THE_ADDRESS = (
    "Check the address, and that forkbot's user can `git clone` it without a prompt."
)
_PARTIAL_CLONE = (
    "It is a partial clone, which lacks files. Use the address that it was cloned from."
)

ShowCloneProgress = Callable[[str | None], None]
"""Is called with the progress of a mirror's first fetch, if that is slow, and then with None."""


class FetchFailed(Problem):
    """The mirror could not be updated. The message names the repository and the cause."""


class ServerSilent(Problem):
    """A server hangs. Unlike after a `GitFailed`, asking it in another way will not help."""

    def __init__(self) -> None:
        super().__init__(f"no answer for {SILENCE_SECONDS} seconds")


def stop_if_silent(progress: str, silence: float) -> None:
    """Raise `ServerSilent` once a server has sent nothing for too long. A `ProgressReport`."""
    if silence >= SILENCE_SECONDS:
        raise ServerSilent


class SilentServers:
    """Remembers which servers hung in the last minute, so that no submodule waits for one again."""

    def __init__(self) -> None:
        self._until: dict[str, float] = {}

    def add(self, url: str) -> None:
        if not self._has(url):
            self._until[_host(url)] = time.monotonic() + _SKIP_SILENT_SECONDS

    def discard(self, url: str) -> None:
        self._until.pop(_host(url), None)

    def raise_if_silent(self, url: str) -> None:
        if self._has(url):
            raise ServerSilent

    def _has(self, url: str) -> bool:
        return time.monotonic() < self._until.get(_host(url), 0)


@dataclass(frozen=True)
class FetchRequest:
    """One caller's request for an up-to-date mirror."""

    fails_fast: bool
    """Whether the caller gives up on a silent server, and accepts another caller's failure."""
    made_at: float = field(default_factory=time.time)

    def is_met_by(self, moment: float) -> bool:
        """Return whether a moment came after the request. One in the future is a clock error."""
        return self.made_at <= moment <= time.time()


class MirrorFetcher:
    """Updates one mirror from its remote. Every fetch must happen inside `locked`."""

    def __init__(self, mirror: Path, remote: Remote, pull_refs: str | None = None) -> None:
        """`pull_refs` is where the remote's forge has its pull requests, if the forge is known."""
        # A copied repository may hold another forge's refs too, so only an unknown one tries both.
        self._pull_refs = [pull_refs] if pull_refs else ["refs/pull", "refs/merge-requests"]
        self._mirror = mirror
        self._remote = remote
        self.lock, self.submodules_lock = fetch_locks(mirror)
        self.silent_servers = SilentServers()
        self._last_fetch = mirror / "last-fetch"
        """Names the default branch. Its time is when the last successful fetch began."""
        self._last_failure = mirror / "last-failure"
        self._repair = MirrorRepair(mirror)
        self._tips: dict[str, str] = {}
        """The mirror's refs at this process's last check."""
        self._watchers: list[Callable[[str], None]] = []

    @contextmanager
    def showing_progress(self, show: ShowCloneProgress) -> Iterator[None]:
        """Pass the first fetch's progress to `show` during the block, whoever began the fetch."""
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
    async def locked(self, request: FetchRequest) -> AsyncIterator[None]:
        """Hold the mirror's lock, after repairing whatever needs no download."""
        try:
            async with file_lock(self.lock, meanwhile=partial(self._raise_shared_failure, request)):
                self._remove_leftovers()
                await self._check()
                try:
                    yield
                except (GitFailed, ServerSilent) as error:
                    self._record_failure(error)
                    raise
        except (GitFailed, ServerSilent) as error:
            raise FetchFailed(self._explain(error)) from None
        except OSError as error:
            raise Problem(
                f"Cannot mirror {self._remote.url} ({error}). "
                "Check that the data folder is writable."
            ) from None

    @property
    def is_known_intact(self) -> bool:
        """Whether this process has checked the mirror, and found nothing that needs a fetch."""
        needs_fetch = self._repair.is_pending or self._repair.has_lost_refs
        return self.head() in self._tips and not needs_fetch

    def head(self) -> str | None:
        """Return the ref that the source's HEAD stood for at the last fetch, if one is known."""
        with suppress(FileNotFoundError):
            head = self._last_fetch.read_text("utf-8", "replace")
            if head.startswith("refs/") and refs.is_plain_name(head):
                return head
        return None

    def checked_branch(self, name: str) -> str | None:
        """Return the commit of a branch, if the ref is still as git read it at the last check."""
        if name.startswith("refs/heads/") and (commit := self._tips.get(name)):
            with suppress(OSError):
                if (self._mirror / name).read_bytes() == f"{commit}\n".encode():
                    return commit
        return None

    def fetched_at(self, pull: int | None = None) -> float:
        """Return when the last fetch of the branches or of a pull request began, or 0 for never."""
        if self.head() is None or self._repair.is_pending:
            return 0
        return _stamp_time(self._pull_stamp(pull) if pull else self._last_fetch)

    async def update(self, request: FetchRequest, pull: int | None = None) -> None:
        """Fetch the branches, the tags and a pull request, unless a fetch began since `request`."""
        if not request.is_met_by(self.fetched_at()):
            self._raise_shared_failure(request)
            await self._fetch_branches(request)
        if pull and not request.is_met_by(self.fetched_at(pull)):
            self._raise_shared_failure(request)
            await self._fetch_pull(request, pull)

    async def fetch_commit(self, request: FetchRequest, commit: str) -> None:
        """Try to fetch a commit by its id. Not every server sends one that no branch holds."""
        with suppress(GitFailed):
            await self._download(request, commit)

    async def _fetch_branches(self, request: FetchRequest) -> None:
        url, began = self._remote.url, time.time()
        output = await self._run_remote(request, "ls-remote", "--symref", "--", url)
        listing = output.decode(errors="replace")
        head = refs.default_ref(listing)
        if head is None:
            raise Problem(f"{url} has no branch yet. It needs a first commit. Then ask again.")
        patterns = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]
        if head == refs.DETACHED:
            await self._download_all(request, *patterns, f"+HEAD:{head}")
        elif _branches_and_tags(refs.parse_listing(listing)) != _branches_and_tags(self._tips):
            await self._download_all(request, *patterns)
        await self._repair.finish(partial(self.fetch_commit, request))
        if head != self.head():
            replace_text(self._last_fetch, head)
            await sync_paths(self._last_fetch, self._mirror)
        os.utime(self._last_fetch, (began, began))
        self.silent_servers.discard(url)

    async def _download_all(self, request: FetchRequest, *refspecs: str) -> None:
        """Download the refs. If that fails, verify the whole mirror and retry after a repair."""
        try:
            await self._download(request, *refspecs)
        except GitFailed:
            # The remote has just answered, so the cause may be damage that changed no file's time.
            if not await self._repair.check_everything():
                raise
            await self._download(request, *refspecs)

    async def _fetch_pull(self, request: FetchRequest, number: int) -> None:
        """Fetch a pull request's head. The mirror has one name for it, though GitLab's differs."""
        ref, began = pull_ref(number), time.time()
        for folder in self._pull_refs:
            try:
                await self._download(request, f"+{folder}/{number}/head:{ref}")
            except GitFailed as error:
                if "couldn't find remote ref" not in error.said:
                    raise
            else:
                _write_stamp(self._pull_stamp(number), "", began)
                return
        raise Problem(
            f"{self._remote.url} has no pull request {number}, or no longer keeps its commits. "
            "Check the number."
        )

    def _pull_stamp(self, number: int) -> Path:
        return self._mirror / "refreshed" / str(number)

    def _remove_leftovers(self) -> None:
        """Delete the locks and temporary files of a git that was killed in the mirror."""
        for stale in lock_files(self._mirror):
            if not stale.is_relative_to(self._mirror / "refs/submodules"):
                stale.unlink(missing_ok=True)
        leftovers = [path for pattern in _LEFTOVERS for path in self._mirror.glob(pattern)]
        if leftovers and is_free(self.submodules_lock):  # else a submodule's fetch may own them
            for path in leftovers:
                path.unlink(missing_ok=True)

    async def _check(self) -> None:
        self._tips = await self._repair.check()

    async def _download(self, request: FetchRequest, *refspecs: str) -> None:
        # A first clone may bring thousands of refs, which git would sync one by one.
        is_first = not self.fetched_at()
        settings = ["-c", "core.fsync=objects,derived-metadata"] if is_first else []
        options = ["--progress", "--prune", "--no-tags", "--update-shallow"]
        command = [*settings, "fetch", *options, "--no-write-fetch-head", "--", self._remote.url]
        await self._run_remote(request, *command, *refspecs, timeout=TRANSFER_SECONDS)
        await (sync_folder(self._mirror) if is_first else sync_paths(self._mirror / "objects/pack"))
        await self._check()  # This records the new files, so that their loss is noticed.

    async def _run_remote(
        self, request: FetchRequest, *arguments: str, timeout: float = 60
    ) -> bytes:
        report = partial(self._watch_silence, request) if self.fetched_at() else self._show_cloning
        return await self._remote.read(self._mirror, *arguments, timeout=timeout, report=report)

    def _show_cloning(self, progress: str, silence: float) -> None:
        """Report a first clone's progress. It never ends early, as there is no copy to use."""
        for watch in self._watchers:
            watch(progress)

    def _watch_silence(self, request: FetchRequest, progress: str, silence: float) -> None:
        try:
            stop_if_silent(progress, silence)
        except ServerSilent as error:
            if request.fails_fast:
                raise
            self._record_failure(error)  # This caller keeps waiting, but those behind it need not.

    def _record_failure(self, error: GitFailed | ServerSilent) -> None:
        if isinstance(error, ServerSilent):
            self.silent_servers.add(self._remote.url)
        with suppress(OSError):  # on a full disk, each caller makes its own try
            _write_stamp(self._last_failure, self._explain(error), time.time())

    def _raise_shared_failure(self, request: FetchRequest) -> None:
        """Raise another caller's failure, if this request fails fast and waited for that try."""
        failed = _stamp_time(self._last_failure)
        is_latest = failed > _stamp_time(self._last_fetch)
        if request.fails_fast and request.is_met_by(failed) and is_latest:
            raise FetchFailed(self._last_failure.read_text("utf-8", "replace"))

    def _explain(self, error: GitFailed | ServerSilent) -> str:
        failure = f"Cannot fetch {self._remote.url} ({error})."
        if isinstance(error, ServerSilent):
            return failure
        if isinstance(error, LoginRefused):
            return f"{failure} {error.advice}"
        advice = _PARTIAL_CLONE if "promisor remote" in error.said else CHECK_THE_ADDRESS
        return f"{failure} {advice}"


def fetch_locks(mirror: Path) -> tuple[Path, Path]:
    """Return the lock for fetching a mirror's own refs, and the lock for its submodules.

    They are separate, so that a slow submodule delays no other session's first answer.
    """
    return mirror.with_suffix(".lock"), mirror.with_suffix(".extras.lock")


def _branches_and_tags(tips: dict[str, str]) -> dict[str, str]:
    return {name: tips[name] for name in tips if name.startswith(("refs/heads/", "refs/tags/"))}


def _host(url: str) -> str:
    """Return the host and port of an address. A local path stands for itself."""
    found = re.match(r"(?:\w+://)?(?:[^/@]*@)?([^/:]+(?::\d+(?=/))?)", url)
    return found[1] if found and ":" in url and not url.startswith("file:") else url


def _write_stamp(path: Path, text: str, moment: float) -> None:
    path.parent.mkdir(exist_ok=True)
    replace_text(path, text)
    os.utime(path, (moment, moment))


def _stamp_time(stamp: Path) -> float:
    try:
        return stamp.stat().st_mtime
    except FileNotFoundError:
        return 0
