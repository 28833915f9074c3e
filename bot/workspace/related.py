"""The read-only checkouts of other repositories, which tool sandboxes see under `/repos`.

All sessions that pin a commit share `checkouts/MIRROR/COMMIT`. It is only a cache of the mirror:
it is never synced, and one that no sandbox has mounted may be deleted at any time.
"""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import NoneType

from bot.disk import erase, file_lock, mount_id, try_lock
from bot.problem import Problem
from bot.workspace.api import REPOS, WORKSPACE, RelatedRepo, SandboxTrouble
from bot.workspace.events import BotLink
from bot.workspace.folders import DiskFull, explained, idle_seconds
from bot.workspace.git.mirror import Mirror
from bot.workspace.launcher import ModelNotes, SandboxLauncher
from bot.workspace.sandbox.backend import MB, Launch, Mount, Sandbox, SandboxSpec
from bot.workspace.sandbox.pausing import BackgroundProcesses
from bot.workspace.sandbox.usage import DiskSpace
from bot.workspace.worker import Worker

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 1800


@dataclass(frozen=True)
class Checkout:
    """One commit's folder. Each sandbox that mounts it holds a shared lock on it."""

    root: Path

    @property
    def files(self) -> Path:
        return self.root / "files"

    @property
    def lock(self) -> Path:
        return self.root / "lock"

    @property
    def making_lock(self) -> Path:
        return self.root / "making"

    @property
    def ready(self) -> Path:
        """Exists only while the files are whole, and holds the `mount_id` they were written in."""
        return self.root / "ready"

    def is_whole(self) -> bool:
        """Return whether the files are all there, and no power cut can have lost any writes."""
        with suppress(FileNotFoundError):
            return self.files.exists() and self.ready.read_bytes() == mount_id(self.root).encode()
        return False

    async def clear(self) -> None:
        self.ready.unlink(missing_ok=True)
        await erase(self.files)

    async def remove_unless_held(self) -> bool:
        """Delete the folder unless a sandbox uses it, and return whether it went."""
        try:
            with self.lock.open("a") as lock:
                if not try_lock(lock):
                    return False
                await self.clear()
                self.making_lock.unlink(missing_ok=True)
                self.lock.unlink()
                self.root.rmdir()
        except OSError as error:
            log.warning("The checkout of %s stays for now: %s", self.root.name, error)
            return False
        return True


async def remove_idle(folder: Path, seconds: float, repository: str = "*") -> None:
    """Delete the checkouts that no sandbox has used for that long."""
    for root in list(folder.glob(f"{repository}/*")):
        if idle_seconds(root) >= seconds:
            await Checkout(root).remove_unless_held()


async def remove_oldest(folder: Path) -> bool:
    """Delete the checkout that has been unused for longest, and return whether there was one."""
    for root in sorted(folder.glob("*/*"), key=idle_seconds, reverse=True):
        if await Checkout(root).remove_unless_held():
            return True
    return False


@dataclass(frozen=True)
class RelatedMounts:
    """Gives each tool sandbox of one workspace the other repositories that its session reads."""

    folder: Path
    repos: Sequence[RelatedRepo]
    mirror_of: Callable[[str], Mirror]
    launcher: SandboxLauncher
    bot: BotLink

    def added_to(self, launch: Launch, notes: ModelNotes) -> Launch:
        """Return a function that starts sandboxes as `launch` does, with the checkouts mounted."""

        async def launch_with_checkouts(spec: SandboxSpec) -> Sandbox:
            async with AsyncExitStack() as locks:
                mounts: list[Mount] = []
                for repo in self.repos:
                    try:
                        mounts += await self._hold(repo, locks)
                    except Problem as problem:  # the thread's own files are of use without it
                        text = f"`{REPOS}/{repo.name}` is missing from this sandbox. {problem}"
                        notes.add(f"[{text}]")
                        self.bot.notify(SandboxTrouble(text))
                # Two names may share a mirror.
                sandbox = await launch(replace(spec, mounts=[*spec.mounts, *dict.fromkeys(mounts)]))
                return _HoldingSandbox(sandbox, locks.pop_all())

        return launch_with_checkouts

    async def _hold(self, repo: RelatedRepo, locks: AsyncExitStack) -> list[Mount]:
        """Lock a checkout, make it unless it is whole, and return its mounts."""
        mirror = self.mirror_of(repo.url)
        await mirror.repair()
        mirror.mounts()  # it raises if the mirror is gone
        checkout = Checkout(self.folder / mirror.id / repo.commit)
        while True:
            try:
                with explained(f"check out `{repo.name}`"):
                    self.folder.mkdir(mode=0o700, exist_ok=True)
                    await locks.enter_async_context(file_lock(checkout.lock, shared=True))
                    async with file_lock(checkout.making_lock):
                        if not checkout.is_whole():
                            await self._make(checkout, mirror, repo.commit)
                break
            except DiskFull:
                if not await self.bot.make_room():
                    raise
        locks.callback(_mark_used, checkout)
        return [Mount(checkout.files, f"{REPOS}/{repo.name}"), _objects_of(mirror)]

    async def _make(self, checkout: Checkout, mirror: Mirror, commit: str) -> None:
        """Have a worker write the files, since a tree's links and paths are anybody's choice."""
        await checkout.clear()
        checkout.files.mkdir()
        mounts = [Mount(checkout.files, WORKSPACE, writable=True), *mirror.mounts()]
        starting = Worker.start(self.launcher.launch, mounts, timeout=_TIMEOUT_SECONDS)
        try:
            async with starting as worker:
                limit = self.launcher.limits.disk
                size = await worker.call("begin_related", int, commit=commit, limit=limit)
                self._require_room(size)
                await worker.call(
                    "finish_related",
                    NoneType,
                    commit=commit,
                    shallow=mirror.shallow().decode(),
                    objects=_objects_of(mirror).target,
                )
            self._require_room(0)  # they may have taken some of the reserve
            checkout.ready.write_text(mount_id(checkout.root), "utf-8")
        except (Problem, OSError):
            await checkout.clear()  # on a full disk, half a checkout would keep it full
            raise

    def _require_room(self, size: int) -> None:
        """Raise a `Problem` unless files of this size may be written now."""
        limits = self.launcher.limits
        if size > limits.disk:
            raise Problem(
                f"Its files take more than {limits.disk // MB:,} MB, the limit `sandbox.disk_mb`."
            )
        space = DiskSpace.at(self.folder, limits.keep_free)
        if space.is_low or size > space.free:
            raise DiskFull(
                "Its files would leave the disk with less room than `sandbox.keep_free_mb`. "
                "Make room, for instance with `forkbot prune`."
            )


def _objects_of(mirror: Mirror) -> Mount:
    """Return the mount from which a checkout's git reads the history."""
    return Mount(mirror.objects, f"/mirrors/{mirror.id}")


def _mark_used(checkout: Checkout) -> None:
    with suppress(OSError):  # it then only counts as idle sooner
        os.utime(checkout.ready)


@dataclass(frozen=True)
class _HoldingSandbox:
    """A sandbox whose `kill` also releases the locks on its checkouts."""

    sandbox: Sandbox
    locks: AsyncExitStack

    @property
    def running(self) -> bool:
        return self.sandbox.running

    @property
    def background(self) -> BackgroundProcesses:
        return self.sandbox.background

    async def send(self, data: bytes) -> None:
        await self.sandbox.send(data)

    async def receive(self) -> bytes:
        return await self.sandbox.receive()

    async def kill(self) -> None:
        await self.sandbox.kill()
        await self.locks.aclose()
