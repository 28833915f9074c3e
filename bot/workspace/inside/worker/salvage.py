"""Keeps the unsaved work from folders that a power cut may have damaged, and deletes the rest."""

import filecmp
import os
import shutil
import stat
from contextlib import suppress

from ..fs import printable
from ..protocol import HOME, WORKSPACE
from . import store
from .store import Listing

_NAMES_ON_HOST = {WORKSPACE: "workspace", HOME: "home"}
_MAX_SALVAGED_NAMED = 1000


def discard_saved(old: str, checkpoint: str | None) -> None:
    """Delete from `old` what a checkpoint will bring back, so that there is room to restore it.

    Every `.git` goes too: a repository is of no use unless all of it can be trusted.
    """
    store.repair()
    with store.ListingReader() as listings:
        tops = listings.read(checkpoint)
        entries = {f"{old}/{name}": tops.get(path, {}) for path, name in _NAMES_ON_HOST.items()}
        for folder, folders, names in os.walk(old):
            if ".git" in folders:
                folders.remove(".git")
                shutil.rmtree(f"{folder}/.git", ignore_errors=True)
            listing = listings.read(entries.pop(folder, {}).get("listing"))
            entries |= {f"{folder}/{name}": listing[name] for name in folders if name in listing}
            _discard_files(folder, names, listing)


def _discard_files(folder: str, names: list[str], listing: Listing) -> None:
    for name in listing.keys() & names:
        with suppress(OSError):
            # If a file has the time that the checkpoint has for it, any difference is damage.
            if os.lstat(f"{folder}/{name}").st_mtime_ns == listing[name]["mtime"]:
                os.unlink(f"{folder}/{name}")


def salvage(old: str, restored: str, destination: str) -> list[str]:
    """Move the files in `old` that `restored` lacks to `destination`, and delete all the rest.

    Return the first of their paths, which are relative to each of the three folders.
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
    return [printable(path) for path in sorted(kept)[:_MAX_SALVAGED_NAMED]]


def _is_new_work(path: str, counterpart: str) -> bool:
    status = os.lstat(path)
    if not stat.S_ISREG(status.st_mode) or not status.st_size:
        return False
    return not (os.path.isfile(counterpart) and filecmp.cmp(path, counterpart, shallow=False))
