"""A branch's two folders on disk, the clone and the home folder: filling, saving and removing.

Only sandboxes look inside them. Checkpoints are synced to the disk, and the folders are not. If a
power cut may have lost some of their writes, they are restored before anything uses them.
"""

import secrets
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol, TypeVar

from pydantic import ValidationError

from bot.disk import erase, file_lock, mount_id, sync_disk, sync_paths
from bot.problem import Problem
from bot.workspace.api import Recovery, SavedCheckpoint, StartPoint
from bot.workspace.checkpointer import Checkpointer
from bot.workspace.git.command import GitFailed
from bot.workspace.git.mirror import Mirror
from bot.workspace.sandbox.backend import (
    Launch,
    SandboxEnded,
    SandboxLimits,
)
from bot.workspace.sandbox.pausing import BackgroundProcesses
from bot.workspace.sandbox.usage import DiskSpace

_DISK_FULL = ("No space left on device", "Disk quota exceeded", "Out of diskspace")
_MAKE_ROOM = "Nothing is lost. Make room, for instance with `forkbot prune`, then try again."
_CHECK_DISK = "Check that forkbot's data folder is intact, writable and not full, then try again."

T = TypeVar("T")


class DiskFull(Problem):
    """The data folder's disk has too little room."""


class SessionStart(Protocol):
    """What folders with no origin are filled with."""

    async def fill(self, folders: "Folders") -> None: ...

    def checkpoint(self) -> str | None:
        """Return the checkpoint of the start, if it has one. A large plain clone does not."""

    def take_spare(self, checkpointer: Checkpointer) -> None:
        """Put a spare copy of the prepared environment in erased folders, if one is of use."""


@dataclass(frozen=True)
class Folders:
    """One workspace's files. A lock file keeps other tasks and processes out of each step."""

    root: Path
    store: Path
    """The checkpoints of the branch's session."""
    mirror: Mirror
    start: StartPoint
    origin: str | None
    session_start: SessionStart
    launch: Launch
    budget: int
    """How many bytes a checkpoint may add before ignored paths are left out."""
    limits: SandboxLimits
    make_room: Callable[[], Awaitable[bool]]
    """Has one idle workspace evicted. Returns False if there is none."""
    donor: Path | None = None
    """The root of other folders of the session, which a restore may use up."""

    @property
    def checkpointer(self) -> Checkpointer:
        return Checkpointer(self.root, self.store, self.mirror, self.start, self.launch)

    @property
    def snapshots(self) -> Path:
        """The repository with the snapshots of the branch's session."""
        return self.store.parents[1] / "changes" / self.store.name

    @property
    def recovery_file(self) -> Path:
        """Holds what `recover` returns."""
        return self.root / "recovery.json"

    def is_filled(self) -> bool:
        return self._ready.exists() and (self.root / "workspace").exists()

    async def fill(self) -> None:
        """Make the folders whole and fit for writing: from the origin, unless they are there."""
        await self.mirror.repair()
        marker = self._marker
        if not (self.is_filled() and marker.is_set) or marker.writes_may_be_lost:
            await self._making_room(self._fill)

    async def restore(self, checkpoint: str) -> None:
        """Write a checkpoint's files over the donor's or a spare, or else into empty folders.

        This is a step of `fill`, which holds the lock.
        """
        await self.checkpointer.erase()
        donor = replace(self, root=self.donor) if self.donor else None
        if donor and donor._is_unchanged():
            async with file_lock(donor._lock):
                await self.checkpointer.restore(checkpoint, donor.checkpointer)
        else:
            self.session_start.take_spare(self.checkpointer)
            await self.checkpointer.restore(checkpoint)

    def changing(self) -> AbstractContextManager[None]:
        """Return the block in which to do anything that may write to the folders."""
        return self.checkpointer.unchanged.changing()

    async def save(self, processes: BackgroundProcesses | None = None) -> SavedCheckpoint | None:
        """Take a checkpoint. Folders that are not filled have nothing to save."""
        await self.recover()
        return await self._making_room(lambda: self._save(processes)) if self.is_filled() else None

    async def recover(self) -> Recovery | None:
        """Restore the folders if a power cut may have damaged them.

        Returns what came of that, also at later calls and after a restart, until `forget_recovery`.
        """
        if self._marker.writes_may_be_lost:
            await self.fill()
        try:
            recovery = Recovery.model_validate_json(self.recovery_file.read_bytes())
        except (FileNotFoundError, ValidationError):
            return None
        is_saved = recovery.checkpoint and recovery.checkpoint == self.origin
        return None if is_saved and not recovery.had_processes else recovery

    def forget_recovery(self) -> None:
        self.recovery_file.unlink(missing_ok=True)

    async def remove(self) -> None:
        """Free the disk. The sandbox must have ended, and the next `fill` starts from `origin`."""
        if self.root.exists():
            with explained("remove the workspace"):
                async with file_lock(self._lock):
                    await self._clear()
                    await erase(self._set_aside)
                    self._marker.remove()
                    self.forget_recovery()
                    self._lock.unlink()
                    self.root.rmdir()

    @contextmanager
    def in_flux(self) -> Iterator[None]:
        """Mark the folders as half changed, so that a crash in the block has them filled afresh."""
        self._ready.unlink()
        try:
            yield
        except Problem:
            self._ready.touch()
            raise
        self._ready.touch()

    def clone_warnings(self) -> list[str]:
        """Return what the session's clone lacks, as sentences for the thread."""
        file = self._warnings_file
        return file.read_text("utf-8").splitlines() if file.exists() else []

    def store_clone_warnings(self, warnings: list[str]) -> None:
        self._warnings_file.write_text("\n".join(warnings), "utf-8")

    @property
    def _lock(self) -> Path:
        return self.root / "lock"

    @property
    def _ready(self) -> Path:
        """A file that exists only while the folders are whole. Each fill or save touches it."""
        return self.root / "ready"

    @property
    def _warnings_file(self) -> Path:
        return self.store / "notes"

    @property
    def _marker(self) -> "UnsyncedMarker":
        return UnsyncedMarker(self.root)

    @property
    def _set_aside(self) -> Path:
        """Holds the folders as a power cut left them, until their unsaved files are salvaged."""
        return self.root / "set-aside"

    def _is_unchanged(self) -> bool:
        """Return whether the folders are whole, and a checkpoint holds all that is in them."""
        checkpoint, _ = self.checkpointer.unchanged.read()
        return bool(checkpoint) and self.is_filled() and not self._marker.writes_may_be_lost

    async def _making_room(self, action: Callable[[], Awaitable[T]]) -> T:
        """Try an action again after each eviction, for as long as the disk is too full for it."""
        while True:
            try:
                return await action()
            except DiskFull:
                if not await self.make_room():
                    raise

    async def _fill(self) -> None:
        with explained("restore the checkpoint" if self.origin else "clone the repository"):
            for folder in (self.root.parents[1], self.store.parent, self.store):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            async with file_lock(self._lock):
                marker = self._marker
                await marker.set()
                if marker.writes_may_be_lost:
                    await self._restore_and_salvage()
                    marker.forget_loss()
                elif not self.is_filled():
                    await self._fill_afresh()

    async def _fill_afresh(self) -> None:
        self._ready.unlink(missing_ok=True)
        try:
            await self._require_room()
            await (self.restore(self.origin) if self.origin else self.session_start.fill(self))
            self._ready.touch()
        except (Problem, OSError):
            await self._clear()  # on a full disk, half a copy would keep it full
            raise

    async def _restore_and_salvage(self) -> None:
        """Restore the last checkpoint, and keep the files that were newer in the home folder.

        This can be cut off at any point, and then begins again.
        """
        self.checkpointer.unchanged.remove()
        self._set_aside.mkdir(exist_ok=True)
        for name in ("workspace", "home") if self._ready.exists() else ():
            if not (self._set_aside / name).exists():
                with suppress(FileNotFoundError):
                    (self.root / name).chmod(0o700)  # only a writable folder can be moved
                    (self.root / name).rename(self._set_aside / name)
        self._ready.unlink(missing_ok=True)
        await self.checkpointer.discard_saved(
            self._set_aside, self.origin or self.session_start.checkpoint()
        )
        await self._fill_afresh()
        name = f"recovered-{secrets.token_hex(3)}"
        with self.changing():
            salvaged = await self.checkpointer.salvage(self._set_aside, name)
        recovery = Recovery(folder=f"~/{name}", salvaged=tuple(salvaged))
        self.recovery_file.write_text(recovery.model_dump_json(), "utf-8")
        await erase(self._set_aside)

    async def _save(self, processes: BackgroundProcesses | None) -> SavedCheckpoint | None:
        with explained("save a checkpoint"):
            async with file_lock(self._lock):
                if not self.is_filled():
                    return None
                saved = await self.checkpointer.save(self.budget, self.limits.disk, processes)
                self._ready.touch()
                return replace(saved, is_start=saved.files == self.session_start.checkpoint())

    async def _require_room(self) -> None:
        if not DiskSpace.at(self.root, self.limits.keep_free).is_low:
            return
        await self.checkpointer.erase()  # half an earlier attempt may be what takes the room
        if DiskSpace.at(self.root, self.limits.keep_free).is_low:
            raise DiskFull(
                "Could not make a workspace: the disk that holds forkbot's data folder has less "
                f"room than `sandbox.keep_free_mb`. {_MAKE_ROOM}"
            )

    async def _clear(self) -> None:
        self._ready.unlink(missing_ok=True)
        await self.checkpointer.erase()


class UnsyncedMarker:
    """A file that says that some writes in its folder may not have reached the disk yet.

    Its name holds the `mount_id`, so a marker of another mount means that they may be lost. An
    instance looks that id up once, so it must not outlive one step of work.
    """

    PATTERN = "unsynced-*"

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @property
    def is_set(self) -> bool:
        return self._folder.exists() and self._current.exists()

    @property
    def writes_may_be_lost(self) -> bool:
        return any(file.stem != self._current.name for file in self._files())

    async def set(self) -> None:
        """Create the marker and sync it. Call this before the first write."""
        self._current.touch()
        await sync_paths(self._folder, *self._folder.parents[:3])

    def forget_loss(self) -> None:
        """Delete the markers of earlier mounts."""
        for file in self._files():
            if file.stem != self._current.name:
                file.unlink()

    def remove(self) -> None:
        for file in self._files():
            file.unlink(missing_ok=True)

    @staticmethod
    async def sync_and_remove(markers: Sequence["UnsyncedMarker"]) -> None:
        """Sync the disk, and then delete the markers that report no loss.

        Nothing may be writing to their folders at the call. The markers are renamed first, so that
        work that begins during the sync sets new ones, which stay.
        """
        files = []
        for marker in markers:
            if not marker.writes_may_be_lost:
                suffix = f".{secrets.token_hex(4)}"
                files += [file.replace(file.with_suffix(suffix)) for file in marker._files()]
        if files:
            await sync_disk(files[0].parent)
        for file in files:
            file.unlink(missing_ok=True)

    @cached_property
    def _current(self) -> Path:
        return self._folder / f"unsynced-{mount_id(self._folder)}"

    def _files(self) -> list[Path]:
        return list(self._folder.glob(self.PATTERN))


def idle_seconds(root: Path) -> float:
    """Return the time since a workspace's last fill or save, or since a kill cut one off."""
    for stamp in (root / "ready", root):
        with suppress(FileNotFoundError):
            return time.time() - stamp.stat().st_mtime
    return 0


def is_disk_full(error: Exception) -> bool:
    return any(words in str(error) for words in _DISK_FULL)


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Turn a failure of a sandbox, of git or of the disk into a `Problem` with a remedy."""
    try:
        yield
    except (SandboxEnded, GitFailed, OSError) as error:
        if is_disk_full(error):
            raise DiskFull(
                f"Could not {action}: the disk that holds forkbot's data folder is full. "
                f"{_MAKE_ROOM}"
            ) from None
        raise Problem(f"Could not {action} ({error}). {_CHECK_DISK}") from None
