"""What the bot knows of a workspace's folder in a pod: when it was used, and what is unsaved."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio

from bot.disk import replace_text, sync_paths
from bot.workspace.api import Recovery
from bot.workspace.folders import explained

_RESTARTED = "forkbot was restarted, which ended this session's pod"


class PodFolder:
    """Tracks one folder, and leaves a `Recovery` in the data folder if work is lost with it.

    That file is written before the first change, since the bot may crash with no chance to. It
    counts only once the pod is gone, and a bot that runs on one machine reads it too.
    """

    def __init__(self, recovery_file: Path | None) -> None:
        """A temporary workspace has no such file."""
        self.last_used = anyio.current_time()
        self.changes = 0
        """Goes up when anything that may change the files begins, and again when it ends."""
        self._saved_changes: int | None = 0
        """What `changes` was before the last checkpoint, or None if that left something out."""
        self._has_processes = False
        self.loss: str | None = None
        """Why unsaved work is lost, once it is."""
        self.is_also_in_bot = False
        """Whether the data folder still has the files, from before they moved to a pod."""
        self.is_temporary = recovery_file is None
        self._file = recovery_file

    @asynccontextmanager
    async def changing(self) -> AsyncIterator[None]:
        self.changes += 1
        if (file := self._file) and not file.exists():
            with explained("keep track of the workspace"):
                self._write(_RESTARTED)
                await sync_paths(file, *file.parents[:4])
        try:
            yield
        finally:
            self.changes += 1

    def mark_saved(self, changes: int, *, is_whole: bool, has_processes: bool) -> None:
        """Record a checkpoint that began at that count of `changes`, and is with the bot."""
        self._saved_changes = changes if is_whole else None
        if has_processes != self._has_processes:
            self._has_processes = has_processes
            with suppress(OSError):
                self._write(_RESTARTED)

    def lose(self, cause: str) -> None:
        """Record that the pod is gone."""
        with suppress(OSError):  # the file then names a restart as the cause
            if self.changes != self._saved_changes or self._has_processes:
                self.loss = cause
                self._write(cause)
            elif self._file:
                self._file.unlink(missing_ok=True)
                self._file.parent.rmdir()

    def _write(self, cause: str) -> None:
        if self._file:
            for folder in reversed(self._file.parents[:3]):
                folder.mkdir(mode=0o700, exist_ok=True)
            recovery = Recovery(cause=cause, had_processes=self._has_processes)
            replace_text(self._file, recovery.model_dump_json())
