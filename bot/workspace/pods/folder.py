"""What the bot knows of a workspace's folder in a pod: when it was used, and what is unsaved."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio

from bot.disk import replace_text, sync_paths
from bot.workspace.api import Recovery, SavedCheckpoint
from bot.workspace.folders import explained

_RESTARTED = "forkbot was restarted, which ended this session's pod"


class PodFolder:
    """Tracks one folder, and keeps a `Recovery` in the data folder that says what would be lost.

    That file is written before each first change after a checkpoint, since the bot may crash with
    no chance to. It counts only once the pod is gone, and a bot on one machine reads it too.
    """

    def __init__(self, recovery_file: Path | None) -> None:
        """A temporary workspace has no such file."""
        self.last_used = anyio.current_time()
        self.changes = 0
        """Goes up when anything that may change the files ends."""
        self.end: str | None = None
        """Why the folder is gone, once it is."""
        self.is_also_in_bot = False
        """Whether the data folder still has the files, from before they moved to a pod."""
        self.is_temporary = recovery_file is None
        self._file = recovery_file
        self._writers = 0
        self._is_changed = False
        self._has_processes = False
        self._checkpoint: str | None = None

    @property
    def is_unsaved(self) -> bool:
        """Whether it may hold anything that the bot lacks."""
        return self._is_changed or self._has_processes

    @asynccontextmanager
    async def changing(self) -> AsyncIterator[None]:
        self._writers += 1
        try:
            await self._mark_changed()
            yield
        finally:
            self._writers -= 1
            self.changes += 1

    def mark_saved(self, saved: SavedCheckpoint | None, changes: int, *, processes: bool) -> None:
        """Record a checkpoint that began at that count of `changes`, and is with the bot."""
        self._is_changed = bool(
            self._writers or self.changes != changes or (saved and saved.left_out)
        )
        self._checkpoint = saved.files if saved else None
        self._has_processes = processes
        with suppress(OSError):  # the log then shows what is lost
            self._write()

    def lose(self, cause: str) -> None:
        """Record that the pod is gone."""
        self.end = cause
        with suppress(OSError):  # the file then names a restart as the cause
            self._write()

    async def _mark_changed(self) -> None:
        was_changed, self._is_changed = self._is_changed, True
        if (file := self._file) is None or (was_changed and file.exists()):
            return
        with explained("keep track of the workspace"):
            try:
                self._write()
            except OSError:  # nothing is changed then, and the next try writes again
                self._is_changed = was_changed
                raise
            await sync_paths(file, *file.parents[:4])

    def _write(self) -> None:
        if self._file is None:
            return
        if not (self.is_unsaved or self._checkpoint):
            self._file.unlink(missing_ok=True)
            return
        for folder in reversed(self._file.parents[:3]):
            folder.mkdir(mode=0o700, exist_ok=True)
        recovery = Recovery(
            cause=self.end or _RESTARTED,
            had_processes=self._has_processes,
            checkpoint=None if self._is_changed else self._checkpoint,
        )
        replace_text(self._file, recovery.model_dump_json())
