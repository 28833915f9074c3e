"""A branch's two folders on disk. Only sandboxes look inside them: the keeper fills and saves."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bot.problem import Problem
from bot.workspace.checkpoints.keeper import Keeper, Kept
from bot.workspace.git.command import GitFailed
from bot.workspace.host.locks import file_lock
from bot.workspace.limits.disk_usage import Room
from bot.workspace.limits.quotas import Limits
from bot.workspace.mirrors.mirror import Mirror, Start
from bot.workspace.sandbox.protocol import Launch, SandboxEnded

_DISK_FULL = ("No space left on device", "Disk quota exceeded", "Out of diskspace")
_MAKE_ROOM = "Nothing is lost. Make room, for instance with `forkbot delete`, then try again."
_CHECK_DISK = "Check that forkbot's data folder is intact, writable and not full, then try again."


@dataclass(frozen=True)
class Folders:
    root: Path
    store: Path
    """The checkpoints of the branch's session."""
    mirror: Mirror
    start: Start
    origin: str | None
    begin: Callable[["Folders"], Awaitable[None]]
    """Puts the session's start into the folders, which is what having no origin stands for."""
    launch: Launch
    budget: int
    """How many bytes a checkpoint may add before ignored paths are left out."""
    limits: Limits

    @property
    def keeper(self) -> Keeper:
        return Keeper(self.root, self.store, self.mirror, self.start, self.launch)

    async def fill(self) -> None:
        """Restore the origin or the session's start, unless that has been done to the end."""
        if self._is_ready():
            return
        with explained("restore the checkpoint" if self.origin else "clone the repository"):
            for folder in (self.root.parents[1], self.store.parent, self.store):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            async with file_lock(self._lock):
                if self._is_ready():
                    return
                self._ready.unlink(missing_ok=True)
                try:
                    await self._require_room()
                    await (self.keeper.restore(self.origin) if self.origin else self.begin(self))
                    self._ready.touch()
                except (Problem, OSError):
                    await self._clear()  # on a full disk, half a copy would keep it full
                    raise

    async def save(self) -> Kept | None:
        """Take a checkpoint. Folders that are not filled have nothing to save."""
        if not self._is_ready():
            return None
        with explained("save a checkpoint"):
            async with file_lock(self._lock):
                if not self._is_ready():
                    return None
                kept = await self.keeper.save(self.budget, self.limits.disk)
                self._ready.touch()
                return kept

    async def remove(self) -> None:
        """Free the disk. The sandbox must have ended, and the next `fill` starts from `origin`."""
        if self.root.exists():
            with explained("remove the workspace"):
                async with file_lock(self._lock):
                    await self._clear()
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

    def _is_ready(self) -> bool:
        return self._ready.exists() and (self.root / "workspace").exists()

    async def _require_room(self) -> None:
        if not Room.at(self.root, self.limits.keep_free).is_low:
            return
        await self.keeper.erase()  # half an earlier attempt may be what takes the room
        if Room.at(self.root, self.limits.keep_free).is_low:
            raise Problem(
                "Could not make a workspace: the disk that holds forkbot's data folder has less "
                f"room than `sandbox.keep_free_mb`. {_MAKE_ROOM}"
            )

    async def _clear(self) -> None:
        self._ready.unlink(missing_ok=True)
        await self.keeper.erase()


@contextmanager
def explained(action: str) -> Iterator[None]:
    try:
        yield
    except (SandboxEnded, GitFailed, OSError) as error:
        if any(words in str(error) for words in _DISK_FULL):
            raise Problem(
                f"Could not {action}: the disk that holds forkbot's data folder is full. "
                f"{_MAKE_ROOM}"
            ) from None
        raise Problem(f"Could not {action} ({error}). {_CHECK_DISK}") from None
