"""Clears up after a sandbox that was killed. Nothing else may be running in the workspace."""

import os
from contextlib import suppress

from .places import WORKSPACE

ASIDE = ".forkbot-edits-"

_HOLD_NO_LOCKS = {"objects", "lfs", "logs", "hooks"}


def remove_git_locks() -> list[str]:
    """Those of the clone, its worktrees and its submodules. Returns their paths."""
    removed = []
    for folder, folders, names in os.walk(f"{WORKSPACE}/.git"):
        if "HEAD" in names and "refs" in folders:
            folders[:] = set(folders) - _HOLD_NO_LOCKS
        for name in names:
            if name.endswith(".lock") or name == "packed-refs.new":
                with suppress(OSError):
                    os.unlink(f"{folder}/{name}")
                    removed.append(os.path.relpath(f"{folder}/{name}", WORKSPACE))
    return sorted(removed)


def take_back_edits() -> list[str]:
    """Of a merge that was cut short. Returns the journals that stay, because that failed."""
    stuck = []
    for name in os.listdir(WORKSPACE):
        if name.startswith(ASIDE):
            from .journal import take_back  # only now, as it is slow to import

            try:
                take_back(name)
            except (OSError, ValueError, TypeError):
                stuck.append(name)
    return stuck
