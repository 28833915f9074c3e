"""Frees what sessions shared, once none needs it: blobs, and whole repositories.

A session's store does not say which repository it borrows from. Only its log does, so the caller
passes `Needs`. A session of which that is unknown counts as a user of every repository.
"""

import errno
import json
import re
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bot.agent.messages import Frozen
from bot.disk import erase, file_lock, sync_paths
from bot.git_urls import is_local
from bot.phrases import first_few
from bot.problem import Problem
from bot.workspace.api import Freed, Needs
from bot.workspace.environments import environment_locks
from bot.workspace.git.fetching import fetch_locks
from bot.workspace.git.repacking import PACKS_LOCK, SCRATCH
from bot.workspace.inside.worker.garbage import SESSIONS_FILE
from bot.workspace.related import remove_idle
from bot.workspace.sandbox.backend import Launch, Mount
from bot.workspace.spares import spares_lock
from bot.workspace.worker import Worker

_TIMEOUT_SECONDS = 6 * 3600
_TABLE_DIGEST = "[0-9a-f]" * 8
"""Matches the end of an environment's name, which stands for its table in the settings."""
_DELETED = ".deleted"
"""The suffix of a folder that is being erased. Under its own name, half of it could be used."""


class _SweepResult(Frozen):
    size: int
    damaged: tuple[str, ...]
    failures: tuple[str, ...]


@dataclass(frozen=True)
class Storage:
    """The shared parts of one data folder. A repository is named by its mirror's id."""

    data_dir: Path
    repository_of: Callable[[str], str]
    """Returns the repository for an address."""
    launch: Launch

    @asynccontextmanager
    async def deleting(self, on_wait: Callable[[], None]) -> AsyncIterator[None]:
        """Keep backups and other deleters out for the block. All that deletes must run in one."""
        async with AsyncExitStack() as stack:
            lock = self.data_dir / "mirrors" / PACKS_LOCK
            try:
                if lock.parent.is_dir():
                    await stack.enter_async_context(file_lock(lock, meanwhile=on_wait))
            except OSError as error:
                # Deleting must work on a full disk, and nobody holds a lock that cannot be created.
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise Problem(f"{lock} cannot be opened: {error.strerror}.") from None
            yield

    def sessions_with_sandboxes(self) -> set[str]:
        """Return the sessions whose workspace is mounted in a sandbox that this process can see."""
        found: set[str] = set()
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):  # the process has ended
                mounts = (process / "mountinfo").read_text(errors="replace")
                found.update(re.findall(r"/workspaces/(\w+)(?=/)", mounts))
        return found

    def repositories(self) -> set[str]:
        """Return the repositories that have a mirror or an environment."""
        mirrors = {path.stem for path in self.data_dir.glob("mirrors/*.git")}
        folders = self.data_dir.glob(f"environments/*-{_TABLE_DIGEST}")
        return mirrors | {path.name.rpartition("-")[0] for path in folders}

    def users(self, needs: Needs) -> dict[str, set[str] | None]:
        """Return each session's repositories, or None if they are unknown."""
        existing = self.repositories()
        stores = self.data_dir.glob("checkpoints/*.git")
        users: dict[str, set[str] | None] = dict.fromkeys([*needs, *(p.stem for p in stores)])
        for session, need in needs.items():
            if need is None or any(map(_is_redirected, need.urls)):
                continue
            if (used := {*map(self.repository_of, need.urls)}) <= existing:
                users[session] = used
        return users

    def unused(
        self, needs: Needs, urls: Iterable[str], without: Collection[str] = ()
    ) -> tuple[set[str], list[str]]:
        """Return the repositories that none of `urls` names and no session is known to use.

        Also return the sessions that may use them all the same. Those in `without` do not count.
        """
        users = {key: used for key, used in self.users(needs).items() if key not in without}
        unused = self.repositories() - {*map(self.repository_of, urls)}
        unused = unused.difference(*filter(None, users.values()))
        return unused, sorted(session for session, used in users.items() if used is None)

    def folders_of(self, repository: str) -> list[Path]:
        """Return a repository's environments and spares, its checkouts, and then its mirror."""
        return [
            *self._environments(repository),
            *self.data_dir.glob(f"checkouts/{repository}"),
            *self.data_dir.glob(f"mirrors/{repository}.git"),
        ]

    async def delete_repository(self, repository: str, read_needs: Callable[[], Needs]) -> None:
        """Delete a repository's folders, or raise a `Problem` if it may be in use."""

        def refuse() -> None:
            raise Problem(f"The repository {repository} is in use, so it stays.")

        mirror_locks = fetch_locks(self.data_dir / "mirrors" / f"{repository}.git")
        async with AsyncExitStack() as locks:
            # A new session waits for the first lock, and then fetches into a new mirror.
            for path in mirror_locks:
                await locks.enter_async_context(file_lock(path, meanwhile=refuse))
            for folder in self._environments(repository):
                for path in (*environment_locks(folder), spares_lock(folder)):
                    await locks.enter_async_context(file_lock(path, meanwhile=refuse))
            unused, unknown = self.unused(read_needs(), ())
            if unknown or repository not in unused:
                refuse()
            await self._sync_deletions()
            for folder in self.folders_of(repository):
                await erase(deleted := folder.with_suffix(_DELETED))
                folder.rename(deleted)
                await sync_paths(folder.parent)
            for path in mirror_locks:
                path.unlink()
        await self.finish_deleting()

    async def finish_deleting(self) -> None:
        """Erase the folders that `delete_repository` has set aside, even if it was then killed."""
        for kind in ("environments", "checkouts", "mirrors"):
            for folder in [*self.data_dir.glob(f"{kind}/*{_DELETED}")]:
                await erase(folder)

    async def sweep(
        self, repositories: Iterable[str], needs: Needs, *, preview: Collection[str] | None = None
    ) -> Freed:
        """Free the blobs in these repositories' shared stores that nothing needs.

        Their checkouts go too, unless a sandbox has them mounted. With `preview`, free nothing,
        and return the blobs' size that would go if those sessions were deleted.
        """
        await self._sync_deletions()
        size, troubles, users = 0, [], self.users(needs)
        for repository in sorted(repositories):
            ignored = {key for key, used in users.items() if used and repository not in used}
            ignored.update(preview or ())
            if preview is None:
                await remove_idle(self.data_dir / "checkouts", 0, repository)
            try:
                result = await self._sweep(repository, needs, ignored, dry_run=preview is not None)
            except (Problem, OSError) as error:
                result = _SweepResult(size=0, damaged=(), failures=(str(error),))
            size += result.size
            troubles += _explain(repository, result)
        return Freed(size, tuple(troubles))

    async def _sweep(
        self, repository: str, needs: Needs, ignored: set[str], *, dry_run: bool
    ) -> _SweepResult:
        shared = self.data_dir / "mirrors" / f"{repository}.git" / "prepared"
        if not any(shared.glob("objects/pack/*")):
            return _SweepResult(size=0, damaged=(), failures=())
        if not dry_run:  # a killed repack leaves a copy of packs there
            await erase(shared.with_name(SCRATCH))
        mounts = [Mount(shared, "/prepared", writable=not dry_run)]
        for name in ("checkpoints", "environments", "mirrors"):
            (self.data_dir / name).mkdir(mode=0o700, exist_ok=True)  # it may fill during the sweep
            mounts.append(Mount(self.data_dir / name, f"/{name}"))
        # The logs name the checkpoints too, so that a session which has lost a pin loses no more.
        logged = {key: [*need.checkpoints] for key, need in needs.items() if need}
        files = {SESSIONS_FILE: json.dumps({"ignored": [*ignored], "logged": logged}).encode()}
        starting = Worker.start(self.launch, mounts, files=files, timeout=_TIMEOUT_SECONDS)
        async with starting as worker:
            return await worker.call("sweep", _SweepResult, repository=repository, dry_run=dry_run)

    def _environments(self, repository: str) -> list[Path]:
        return [*self.data_dir.glob(f"environments/{repository}-{_TABLE_DIGEST}")]

    async def _sync_deletions(self) -> None:
        """Make sure that no power cut brings a session back after what it used has gone."""
        await sync_paths(self.data_dir / "sessions", self.data_dir / "checkpoints")


def _is_redirected(url: str) -> bool:
    """Return whether a local path leads through a link. It may once have led to another mirror."""
    return is_local(url) and Path(url).expanduser().resolve() != Path(url).expanduser()


def _explain(repository: str, result: _SweepResult) -> list[str]:
    if result.damaged:
        return [
            f"Nothing that the sessions of {repository} share can be freed, because the "
            f"checkpoints of these cannot be read: {first_few(result.damaged)}. Restore them from "
            "a backup, or delete them with `forkbot delete`. If one has no log, remove its folder "
            "in `checkpoints/`."
        ]
    if result.failures:
        return [
            f"Some of what the sessions of {repository} shared could not be freed "
            f"({first_few(result.failures, 2)}). The next `forkbot prune` tries again."
        ]
    return []
