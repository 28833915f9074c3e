"""Repairs the git repositories in the workspace after a kill, a restore or an upgrade.

A kill leaves git's locks behind. A restore or a copy leaves the indexes stale, because an index
records each file's inode and ctime. Git would then take every file for changed: `diff-files` would
list it, `reset --hard` would rewrite it, and `commit -a` would store it again, because git cannot
touch the copy in the read-only mirror.

So the `git` on a sandbox's PATH is a shim, which has the indexes refreshed before git first runs.
Until then a fork is the same as its checkpoint, byte for byte.
"""

import fcntl
import os
import re
import time
from contextlib import suppress

from ..fs import open_nonblocking
from ..protocol import GIT_SHIM, INDEXES_REFRESHED, WORKSPACE
from . import files

_LAX_SETTINGS = re.compile(rb"\tcheck[sS]tat = minimal\n\ttrustctime = false\n")
_MAX_CONFIG_BYTES = 1 << 20
_CLOCK_TICK = 0.01
_FOLDERS_WITHOUT_LOCKS = {"objects", "lfs", "logs", "hooks"}


def remove_locks() -> list[str]:
    """Remove git's locks from the clone, its worktrees and its submodules, and return their paths.

    Nothing else may be running in the workspace.
    """
    removed = []
    for folder, folders, names in os.walk(f"{WORKSPACE}/.git"):
        if "HEAD" in names and "refs" in folders:
            folders[:] = set(folders) - _FOLDERS_WITHOUT_LOCKS
        for name in names:
            if name.endswith(".lock") or name == "packed-refs.new":
                with suppress(OSError):
                    os.unlink(f"{folder}/{name}")
                    removed.append(os.path.relpath(f"{folder}/{name}", WORKSPACE))
    return sorted(removed)


def drop_lax_settings() -> None:
    """Remove the settings of forkbot 0.3 from the clone and its submodules.

    With them, git misses a change that keeps a file's size and modification time.
    """
    for folder, folders, names in os.walk(f"{WORKSPACE}/.git"):
        if "HEAD" in names and "config" in names:
            folders[:] = {"modules"}.intersection(folders)
            _drop_lax_settings_from(f"{folder}/config")


def refresh_indexes_once() -> None:
    """Refresh the index of the clone, and of each worktree, submodule and repository in it."""
    with suppress(OSError), open(GIT_SHIM) as shim:
        fcntl.flock(shim, fcntl.LOCK_EX)
        if not os.path.exists(INDEXES_REFRESHED):
            # Git compares times in whole seconds, so it would miss a further change in the second
            # in which a file was put in place. That was before the sandbox got its shim.
            next_second = int(os.path.getctime(GIT_SHIM)) + 1 + _CLOCK_TICK
            time.sleep(min(max(next_second - time.time(), 0), 1 + _CLOCK_TICK))
            _refresh_indexes(WORKSPACE, set())
            os.mkdir(INDEXES_REFRESHED)


def _refresh_indexes(repository: str, seen: set[str]) -> None:
    from ..git import SUBMODULE, Git  # only now, as it would slow the start of every sandbox

    repository = os.path.realpath(repository)
    if repository in seen or not os.path.exists(f"{repository}/.git"):
        return
    seen.add(repository)
    _drop_lax_settings_from(f"{repository}/.git/config")  # a submodule may have kept its own `.git`
    git = Git(repository)
    with suppress(OSError):  # the model's own git will say what is wrong
        git("update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh")
    with suppress(OSError):
        rows = git("ls-files", "-z", "--stage", "--others", "--exclude-standard")
        rows += git("worktree", "list", "-z", "--porcelain")
        for row in rows.split("\0"):
            if row.startswith(f"{SUBMODULE} "):
                _refresh_indexes(os.path.join(repository, row.partition("\t")[2]), seen)
            elif row.startswith("worktree /"):
                _refresh_indexes(row.removeprefix("worktree "), seen)
            elif row.endswith("/"):  # an untracked repository
                _refresh_indexes(os.path.join(repository, row), seen)


def _drop_lax_settings_from(config: str) -> None:
    with suppress(OSError), open_nonblocking(config) as file:
        text = file.read(_MAX_CONFIG_BYTES) or b""
        if _LAX_SETTINGS.search(text):
            files.write(config, _LAX_SETTINGS.sub(b"", text) + file.read())
