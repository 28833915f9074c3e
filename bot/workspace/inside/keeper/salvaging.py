"""Keeps the unsaved work from folders that a power cut may have damaged."""

import filecmp
import os
import shutil
import stat
from contextlib import suppress

from ..places import HOME, WORKSPACE
from . import store
from .restoring import read_listings
from .tree import Entry, Listing

_TOPS = {WORKSPACE: "workspace", HOME: "home"}


def discard_saved(old: str, checkpoint: str | None) -> None:
    """Delete from `old` what a checkpoint will bring back, so that there is room to restore it.

    Every `.git` goes too: a repository is of no use unless all of it can be trusted.
    """
    store.repair()
    listings = read_listings(checkpoint) if checkpoint else {}
    tops = listings[checkpoint] if checkpoint else {}
    entries = {f"{old}/{name}": tops.get(path, {}) for path, name in _TOPS.items()}
    for folder, folders, names in os.walk(old):
        if ".git" in folders:
            folders.remove(".git")
            shutil.rmtree(f"{folder}/.git", ignore_errors=True)
        listing: Listing = listings.get(entries.pop(folder, {}).get("listing", ""), {})
        entries |= {f"{folder}/{name}": listing[name] for name in folders if name in listing}
        for name in listing.keys() & names:
            with suppress(OSError):
                if _is_saved(f"{folder}/{name}", listing[name]):
                    os.unlink(f"{folder}/{name}")


def salvage(old: str, restored: str, destination: str) -> list[str]:
    """Move the files in `old` that `restored` lacks to `destination`, and delete all the rest.

    Returns their paths, relative to each of the three.
    """
    kept = []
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


def _is_saved(path: str, entry: Entry) -> bool:
    """With the time that the checkpoint has for a file, any other difference is damage."""
    return bool(os.lstat(path).st_mtime_ns == entry["mtime"])


def _is_new_work(path: str, counterpart: str) -> bool:
    status = os.lstat(path)
    if not stat.S_ISREG(status.st_mode) or not status.st_size:
        return False
    return not (os.path.isfile(counterpart) and filecmp.cmp(path, counterpart, shallow=False))
