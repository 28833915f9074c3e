"""Finds the folders that nobody uses, syncs them, and frees what a session took."""

import time
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from bot.problem import Problem
from bot.workspace.host.durability import UnsyncedMarker
from bot.workspace.host.erasing import erase
from bot.workspace.host.locks import is_free


def idle_folders(data_dir: Path, seconds: float) -> list[tuple[str, str]]:
    """Return the session and name of each folder that has been idle for longer, oldest first."""
    idle = {root: _idle_seconds(root) for root in data_dir.glob("workspaces/*/*")}
    oldest_first = sorted(idle, key=idle.__getitem__, reverse=True)
    return [(root.parent.name, root.name) for root in oldest_first if idle[root] > seconds]


async def sync_idle_folders(data_dir: Path, seconds: float, in_use: Container[Path]) -> None:
    """Write the folders that have been idle for longer to the disk, so that a reboot keeps them.

    `in_use` are the folders of this process's sandboxes. Any process locks a session's log while
    it works in that session.
    """
    idle = []
    for root in {file.parent for file in data_dir.glob(f"workspaces/*/*/{UnsyncedMarker.PATTERN}")}:
        log = data_dir / "sessions" / f"{root.parent.name}.jsonl"
        if root not in in_use and _idle_seconds(root) >= seconds and log.exists() and is_free(log):
            idle.append(UnsyncedMarker(root))
    with suppress(OSError):  # they stay marked, which is safe
        await UnsyncedMarker.sync_and_remove(idle)


def _idle_seconds(root: Path) -> float:
    """Since the last fill or save, or since a fill or a removal began that a kill cut off."""
    for stamp in (root / "ready", root):
        with suppress(FileNotFoundError):
            return time.time() - stamp.stat().st_mtime
    return 0


async def delete_session(data_dir: Path, session: str) -> None:
    """Its sandboxes must have ended. The mirror stays, because other sessions borrow from it."""
    if session in ("", ".", "..") or "/" in session:
        raise Problem(f"`{session}` is not the id of a session.")
    folders = data_dir / "workspaces" / session
    try:
        for ready in list(folders.glob("*/ready")):
            ready.unlink()
        await erase(folders)
        await erase(data_dir / "outboxes" / session)
        for kind in ("checkpoints", "changes"):
            await erase(data_dir / kind / f"{session}.git")
    except OSError as error:
        raise Problem(
            f"Could not delete the files of session {session} ({error}). "
            "Check that nothing still runs in it, then try again."
        ) from None
