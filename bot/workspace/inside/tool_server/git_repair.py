"""Repairs the git repositories in the workspace after a kill, a restore or an upgrade.

A kill leaves git's locks behind. A restore or a copy leaves the indexes stale, because an index
records each file's inode and ctime. Git would then take every file for changed: `diff-files` would
list it, `reset --hard` would rewrite it, and `commit -a` would store it again, because git cannot
touch the copy in the read-only mirror.

So the `git` on a sandbox's PATH is a shim, which has the indexes refreshed before git first runs.
Until then a fork is the same as its checkpoint, byte for byte.

Git compares times in whole seconds. If it noted a file in the second in which that was put in
place, it would miss a further change in that second, or else doubt the file and store it again. So
the refresh may have to wait for the next second.
"""

import fcntl
import os
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

from ..fs import open_nonblocking
from ..protocol import GIT_SHIM, INDEXES_REFRESHED, WORKSPACE
from . import files

_LAX_SETTINGS = [
    b"\t%b = minimal\n\ttrustctime = false\n" % key for key in (b"checkstat", b"checkStat")
]
_MAX_CONFIG_BYTES = 1 << 20
_CLOCK_TICK = 0.01
"""The seconds by which the clock for file times may be behind."""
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


def refresh_indexes_once(*, only_reading: bool = False) -> None:
    """Refresh the index of the clone, and of each worktree, submodule and repository in it."""
    with suppress(OSError), open(GIT_SHIM) as shim:
        fcntl.flock(shim, fcntl.LOCK_EX)
        if os.path.exists(INDEXES_REFRESHED):
            return
        repositories: dict[str, list[str]] = {}
        _find_repositories(WORKSPACE, repositories)
        second, started = int(time.time() - _CLOCK_TICK), os.path.getctime(GIT_SHIM)
        new = {each: arrivals(paths, second, started) for each, paths in repositories.items()}
        if any(new.values()):
            if only_reading and all(git_doubts(files, each, second) for each, files in new.items()):
                sys.exit(1)
            time.sleep(min(max(second + 1 + _CLOCK_TICK - time.time(), 0), 1))
        for folder in repositories:
            _git(folder, "update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh")
        os.mkdir(INDEXES_REFRESHED)


def refresh_indexes_for_reading() -> None:
    """Refresh the indexes, or exit with an error if a git that writes no index need not wait."""
    refresh_indexes_once(only_reading=True)


def arrivals(paths: Iterable[str], second: int, started: float) -> list[os.stat_result]:
    """Return the status of each file that arrived in `second`, before the sandbox `started`."""
    found = []
    for path in paths if second <= started else ():
        with suppress(OSError):
            if second <= (status := os.lstat(path)).st_ctime <= started:
                found.append(status)
    return found


def git_doubts(files: list[os.stat_result], repository: str, second: int) -> bool:
    """Return whether git will read these files of `second`, with the index as it is.

    It reads a file whose mtime is that recent, and any that is newer than the index.
    """
    with suppress(OSError):
        if os.path.getmtime(f"{repository}/.git/index") < second:
            return True
    return all(file.st_mtime >= second for file in files)


def _find_repositories(folder: str, found: dict[str, list[str]]) -> None:
    """Add a repository and those that belong to it to `found`, each with its source files."""
    from ..git import SUBMODULE  # only now, as it would slow the start of every sandbox

    folder = os.path.realpath(folder)
    if folder in found or not os.path.exists(f"{folder}/.git"):
        return
    _drop_lax_settings_from(f"{folder}/.git/config")  # a submodule may have kept its own `.git`
    found[folder] = []
    for row in _git(folder, "ls-files", "-z", "-t", "--stage", "--others", "--exclude-standard"):
        tag, _, rest = row.partition(" ")
        details, path = ("", rest) if tag == "?" else rest.split("\t", 1)
        if details.startswith(SUBMODULE) or path.endswith("/"):  # or an untracked repository
            _find_repositories(f"{folder}/{path}", found)
        else:
            found[folder].append(f"{folder}/{path}")
    if os.path.isfile(f"{folder}/.git") or os.path.exists(f"{folder}/.git/worktrees"):
        for row in _git(folder, "worktree", "list", "-z", "--porcelain"):
            if row.startswith("worktree /"):
                _find_repositories(row.removeprefix("worktree "), found)


def _git(folder: str, *arguments: str) -> list[str]:
    """Return a command's records. If it fails, the model's own git will say what is wrong."""
    from ..git import Git

    return Git(folder).attempt(*arguments)[1].split("\0")[:-1]


def _drop_lax_settings_from(config: str) -> None:
    with suppress(OSError), open_nonblocking(config) as file:
        text = file.read(_MAX_CONFIG_BYTES) or b""
        strict = text
        for settings in _LAX_SETTINGS:
            strict = strict.replace(settings, b"")
        if strict != text:
            files.write(config, strict + file.read())
