"""The folders of temporary workspaces, which last only for as long as a process holds them."""

import logging
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio

from bot.disk import erase, file_lock, try_lock
from bot.tasks import BackgroundTasks

log = logging.getLogger(__name__)


class TemporaryFolders:
    """Hands out empty folders, and deletes those whose lock is free, as it is after a crash."""

    def __init__(self, parent: Path, tasks: BackgroundTasks) -> None:
        self._parent = parent
        self._tasks = tasks
        self._removing: set[Path] = set()

    @asynccontextmanager
    async def hold(self) -> AsyncIterator[Path]:
        """Yield a new folder. It is deleted after the block, which does not wait for that."""
        folder = self._parent / f"temporary-{secrets.token_hex(6)}"
        self._parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            async with file_lock(folder / "lock"):
                yield folder
        finally:
            self._tasks.start(self.remove_abandoned, "remove temporary folders")

    async def remove_abandoned(self) -> None:
        """Delete every folder that nobody holds. This runs to its end even if it is cancelled."""
        with anyio.CancelScope(shield=True):
            for folder in list(self._parent.glob("*")):
                if folder not in self._removing:
                    await self._remove_unless_held(folder)

    async def _remove_unless_held(self, folder: Path) -> None:
        self._removing.add(folder)
        try:
            with suppress(FileNotFoundError), (folder / "lock").open("a") as lock:
                if try_lock(lock):
                    await erase(folder)
        except OSError as error:
            log.warning("The temporary folder %s stays for now: %s", folder.name, error)
        finally:
            self._removing.discard(folder)
