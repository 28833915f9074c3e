"""Finds the folders that nobody uses, and frees what a session took."""

import time
from contextlib import suppress
from pathlib import Path

from bot.problem import Problem
from bot.workspace.host.erasing import erase


def idle_folders(data_dir: Path, seconds: float) -> list[tuple[str, str]]:
    """The session and the name of each folder that was last filled or saved longer ago.

    One that a kill left half made or half removed counts from when that began.
    """
    idle = []
    for root in data_dir.glob("workspaces/*/*"):
        with suppress(FileNotFoundError):
            stamp = root / "ready" if (root / "ready").exists() else root
            if time.time() - stamp.stat().st_mtime > seconds:
                idle.append((root.parent.name, root.name))
    return sorted(idle)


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
