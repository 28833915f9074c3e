"""Takes a checkpoint: stores the files and the listings that a survey found changed."""

import json
import os
import stat
import time
from collections.abc import Callable, Container

from ..descriptors import opened, unless_gone
from . import cache, store
from .survey import Folder, survey
from .tree import Entry, Listing, read_chunks


def save(budget: int, disk: int, commit: str) -> tuple[str, list[str]]:
    """Returns the checkpoint and the paths that it leaves out."""
    store.claim()
    records, left_out = cache.load()
    with store.writing() as put:
        began = time.time_ns()
        top = survey(records)
        new, room = top.unstored_size(), min(budget, disk // 10, _free_space() // 10)
        runaways: list[str] = []
        if new > room:
            from .measuring import is_overfull, shed  # these are seldom needed, and slow to import

            runaways = shed(top, room) if is_overfull(disk) else []
        if left_out or new > budget:
            from .budget import omissions

            left_out = omissions(top, budget, left_out, commit)
        dropped = dict.fromkeys([*runaways, *left_out])
        checkpoint = top.listing or _Saver(put, dropped).save(top)
    store.pin(checkpoint)
    cache.keep(top, began, checkpoint, left_out)
    return checkpoint, list(dropped)


def _free_space() -> int:
    disk = os.statvfs("/cache")
    return disk.f_bavail * disk.f_frsize


class _Saver:
    def __init__(self, put: Callable[[bytes], str], left_out: Container[str]) -> None:
        self._put = put
        self._left_out = left_out
        self._first_names: dict[int, str] = {}

    def save(self, folder: Folder, path: str = "", descriptor: int | None = None) -> str:
        """Returns the id of the folder's listing."""
        entries: Listing = {}
        complete = True
        for name in sorted(folder.statuses):
            inner = os.path.join(path, name)
            if inner not in self._left_out and not stat.S_ISSOCK(folder.statuses[name].st_mode):
                with unless_gone():
                    entries[name] = self._entry(folder, name, inner, descriptor)
            complete &= name in entries
        listing = self._put(json.dumps(entries, separators=(",", ":")).encode())
        folder.listing = listing if complete else None
        return listing

    def _entry(self, folder: Folder, name: str, path: str, descriptor: int | None) -> Entry:
        status = folder.statuses[name]
        entry: Entry = {"mode": stat.S_IMODE(status.st_mode), "mtime": status.st_mtime_ns}
        match stat.S_IFMT(status.st_mode):
            case stat.S_IFDIR:
                entry["listing"] = self._listing(folder.folders[name], name, path, descriptor)
            case stat.S_IFLNK:
                entry["target"] = os.readlink(name, dir_fd=descriptor)
            case stat.S_IFREG:
                entry["chunks"] = self._chunks(folder, name, descriptor)
                if status.st_nlink > 1:
                    first = self._first_names.setdefault(status.st_ino, path)
                    entry |= {"same": first} if first != path else {}
        return entry

    def _listing(self, folder: Folder, name: str, path: str, parent: int | None) -> str:
        if folder.listing:
            return folder.listing
        with opened(name, parent) as descriptor:
            return self.save(folder, path, descriptor)

    def _chunks(self, folder: Folder, name: str, descriptor: int | None) -> list[str]:
        chunks, stored = folder.contents.get(name, ([], False))
        if not stored:
            chunks = [self._put(chunk) for chunk in read_chunks(name, descriptor)]
            folder.contents[name] = chunks, True
        return chunks
