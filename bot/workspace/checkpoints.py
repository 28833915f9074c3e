"""A branch's two folders on disk. Only sandboxes look inside them: the keeper fills and saves.

Checkpoints are synced to the disk, and the folders are not. If a power cut may have lost some of
their writes, they are restored before anything uses them.
"""

import secrets
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from bot.agent.messages import Frozen
from bot.problem import Problem
from bot.workspace.checkpointer import Checkpointer, SavedCheckpoint
from bot.workspace.git.command import GitFailed
from bot.workspace.git.mirror import Mirror, Start
from bot.workspace.host import UnsyncedMarker, erase, file_lock
from bot.workspace.sandbox.backend import (
    Launch,
    SandboxEnded,
    SandboxLimits,
)
from bot.workspace.sandbox.pausing import BackgroundProcesses
from bot.workspace.sandbox.usage import DiskSpace

_DISK_FULL = ("No space left on device", "Disk quota exceeded", "Out of diskspace")
_MAKE_ROOM = "Nothing is lost. Make room, for instance with `forkbot delete`, then try again."
_CHECK_DISK = "Check that forkbot's data folder is intact, writable and not full, then try again."

T = TypeVar("T")


class DiskFull(Problem):
    """The data folder's disk has too little room."""


class Recovery(Frozen):
    """What came of restoring the folders after a power cut."""

    folder: str = ""
    """Where in the sandbox the salvaged files are."""
    salvaged: tuple[str, ...] = ()
    """The files that had changed since the checkpoint, relative to that folder."""


async def _evict_nothing() -> bool:
    return False


@dataclass
class Folders:
    root: Path
    store: Path
    """The checkpoints of the branch's session."""
    mirror: Mirror
    start: Start
    origin: str | None
    begin: Callable[["Folders"], Awaitable[None]]
    """Puts the session's start into the folders, which is what having no origin stands for."""
    start_checkpoint: Callable[[], str | None]
    """Returns the checkpoint of that start, if it has one. A plain clone does not."""
    launch: Launch
    budget: int
    """How many bytes a checkpoint may add before ignored paths are left out."""
    limits: SandboxLimits
    evict_another: Callable[[], Awaitable[bool]] = _evict_nothing
    """Frees the room of one idle workspace. Returns False if there is none."""

    @property
    def keeper(self) -> Checkpointer:
        return Checkpointer(self.root, self.store, self.mirror, self.start, self.launch)

    async def fill(self) -> None:
        """Make the folders whole and fit for writing: from the origin, unless they are there."""
        await self.mirror.repair()
        if not (self._is_ready() and self._marker.is_set) or self._marker.writes_may_be_lost:
            await self._making_room(self._fill)

    async def save(self, processes: BackgroundProcesses | None = None) -> SavedCheckpoint | None:
        """Take a checkpoint. Folders that are not filled have nothing to save."""
        await self.recover()
        return await self._making_room(lambda: self._save(processes)) if self._is_ready() else None

    async def recover(self) -> Recovery | None:
        """Restore the folders if a power cut may have damaged them.

        Returns what came of that, also at later calls and after a restart, until `forget_recovery`.
        """
        if self._marker.writes_may_be_lost:
            await self.fill()
        try:
            return Recovery.model_validate_json(self._recovery.read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def forget_recovery(self) -> None:
        self._recovery.unlink(missing_ok=True)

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
        """If the process dies in this block, the next one fills the folders afresh."""
        self._ready.unlink()
        try:
            yield
        except Problem:
            self._ready.touch()
            raise
        self._ready.touch()

    def notes(self) -> list[str]:
        """What the session's clone lacks, as sentences for the thread. Known once it is filled."""
        return self._notes.read_text("utf-8").splitlines() if self._notes.exists() else []

    def keep_notes(self, notes: list[str]) -> None:
        self._notes.write_text("\n".join(notes), "utf-8")

    @property
    def _lock(self) -> Path:
        return self.root / "lock"

    @property
    def _ready(self) -> Path:
        """Is there only while the folders are whole. Its time is that of the last fill or save."""
        return self.root / "ready"

    @property
    def _notes(self) -> Path:
        return self.store / "notes"

    @property
    def _marker(self) -> UnsyncedMarker:
        return UnsyncedMarker(self.root)

    @property
    def _set_aside(self) -> Path:
        """Holds the folders as a power cut left them, until their unsaved files are salvaged."""
        return self.root / "set-aside"

    @property
    def _recovery(self) -> Path:
        return self.root / "recovery.json"

    def _is_ready(self) -> bool:
        return self._ready.exists() and (self.root / "workspace").exists()

    async def _making_room(self, action: Callable[[], Awaitable[T]]) -> T:
        """Try an action again after each eviction, for as long as the disk is too full for it."""
        while True:
            try:
                return await action()
            except DiskFull:
                if not await self.evict_another():
                    raise

    async def _fill(self) -> None:
        with explained("restore the checkpoint" if self.origin else "clone the repository"):
            for folder in (self.root.parents[1], self.store.parent, self.store):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            async with file_lock(self._lock):
                await self._marker.set()
                if self._marker.writes_may_be_lost:
                    await self._restore_and_salvage()
                    self._marker.forget_loss()
                elif not self._is_ready():
                    await self._fill_afresh()

    async def _fill_afresh(self) -> None:
        self._ready.unlink(missing_ok=True)
        try:
            await self._require_room()
            await (self.keeper.restore(self.origin) if self.origin else self.begin(self))
            self._ready.touch()
        except (Problem, OSError):
            await self._clear()  # on a full disk, half a copy would keep it full
            raise

    async def _restore_and_salvage(self) -> None:
        """It can be cut off at any point, and then begins again."""
        self._set_aside.mkdir(exist_ok=True)
        for name in ("workspace", "home") if self._ready.exists() else ():
            if not (self._set_aside / name).exists():
                with suppress(FileNotFoundError):
                    (self.root / name).chmod(0o700)  # only a writable folder can be moved
                    (self.root / name).rename(self._set_aside / name)
        self._ready.unlink(missing_ok=True)
        await self.keeper.discard_saved(self._set_aside, self.origin or self.start_checkpoint())
        await self._fill_afresh()
        name = f"recovered-{secrets.token_hex(3)}"
        salvaged = await self.keeper.salvage(self._set_aside, name)
        recovery = Recovery(folder=f"~/{name}", salvaged=tuple(salvaged))
        self._recovery.write_text(recovery.model_dump_json(), "utf-8")
        await erase(self._set_aside)

    async def _save(self, processes: BackgroundProcesses | None) -> SavedCheckpoint | None:
        with explained("save a checkpoint"):
            async with file_lock(self._lock):
                if not self._is_ready():
                    return None
                kept = await self.keeper.save(self.budget, self.limits.disk, processes)
                self._ready.touch()
                return kept

    async def _require_room(self) -> None:
        if not DiskSpace.at(self.root, self.limits.keep_free).is_low:
            return
        await self.keeper.erase()  # half an earlier attempt may be what takes the room
        if DiskSpace.at(self.root, self.limits.keep_free).is_low:
            raise DiskFull(
                "Could not make a workspace: the disk that holds forkbot's data folder has less "
                f"room than `sandbox.keep_free_mb`. {_MAKE_ROOM}"
            )

    async def _clear(self) -> None:
        self._ready.unlink(missing_ok=True)
        await self.keeper.erase()


def is_disk_full(error: Exception) -> bool:
    return any(words in str(error) for words in _DISK_FULL)


@contextmanager
def explained(action: str) -> Iterator[None]:
    try:
        yield
    except (SandboxEnded, GitFailed, OSError) as error:
        if is_disk_full(error):
            raise DiskFull(
                f"Could not {action}: the disk that holds forkbot's data folder is full. "
                f"{_MAKE_ROOM}"
            ) from None
        raise Problem(f"Could not {action} ({error}). {_CHECK_DISK}") from None
