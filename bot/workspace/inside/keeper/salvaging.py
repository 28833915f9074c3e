"""Keeps the unsaved work from folders that a power cut may have damaged."""

import filecmp
import os
import shutil
import stat
from contextlib import suppress


def salvage(old: str, restored: str, destination: str) -> list[str]:
    """Move the files in `old` that `restored` lacks to `destination`, and delete all the rest.

    Returns their paths, relative to each of the three.
    """
    kept = []
    for folder, folders, _ in os.walk(old):
        if ".git" in folders:  # a repository is of no use unless all of it can be trusted
            folders.remove(".git")
            shutil.rmtree(f"{folder}/.git", ignore_errors=True)
    for folder, folders, names in os.walk(old, topdown=False):
        for name in [*names, *folders]:
            path = os.path.relpath(f"{folder}/{name}", old)
            with suppress(OSError):  # a folder that still holds something stays
                if stat.S_ISDIR(os.lstat(f"{old}/{path}").st_mode):
                    os.rmdir(f"{old}/{path}")
                elif _is_new_work(f"{old}/{path}", f"{restored}/{path}"):
                    kept.append(path)
                else:
                    os.unlink(f"{old}/{path}")
    if kept:
        os.rename(old, destination)
    return sorted(kept)


def _is_new_work(path: str, counterpart: str) -> bool:
    status = os.lstat(path)
    if not stat.S_ISREG(status.st_mode) or not status.st_size:
        return False
    if not os.path.isfile(counterpart):
        return True
    # With the time that the checkpoint has for it, any difference is damage.
    is_saved = status.st_mtime_ns == os.lstat(counterpart).st_mtime_ns
    return not is_saved and not filecmp.cmp(path, counterpart, shallow=False)
