"""Takes a checkpoint: stores the files and the listings that a survey found changed."""

import json
import os
import stat
import time
from collections.abc import Callable, Container, Iterator
from contextlib import AbstractContextManager, contextmanager

from ..descriptors import opened, unless_gone
from ..hashing import blob_id
from . import cache, store
from .survey import Folder, Records, survey
from .tree import Entry, Listing, read_chunks

Put = Callable[[bytes], str]
"""Stores a blob, and returns its id."""

_MOST_BUFFERED = 256 << 20
_LARGE = 1 << 20
_RECENT_NS = 2_000_000_000


def save(
    budget: int,
    disk: int,
    commit: str,
    mapped: Container[int] | None,
    pause: AbstractContextManager[Container[int]],
) -> tuple[str, list[str]]:
    """Take a checkpoint, and return its id and the paths that it leaves out.

    `mapped` has the inodes that background processes can write through memory, and is None if
    there is no such process. The processes stand still inside `pause`, which gives `mapped` anew.
    """
    store.claim()
    records, left_out = cache.load()
    room = min(budget, disk // 10, _free_space() // 10)
    with store.writing() as put:
        if mapped is not None and not left_out:
            _store_ahead(records, room, mapped, put)
        most_buffered = 0 if mapped is None else _MOST_BUFFERED
        with _buffered(put, most_buffered) as put_later, pause as mapped:
            began = time.time_ns()
            top = survey(records)
            new = top.unstored_size()
            runaways: list[str] = []
            if new > room:
                from .measuring import is_overfull, shed  # seldom needed, and slow to import

                runaways = shed(top, room) if is_overfull(disk) else []
            if left_out or new > budget:
                from .budget import omissions

                left_out = omissions(top, budget, left_out, commit)
            dropped = dict.fromkeys([*runaways, *left_out])
            checkpoint = top.listing or _Saver(put_later, dropped).save(top)
    store.pin(checkpoint)
    cache.keep(top, began, checkpoint, left_out, mapped)
    return checkpoint, list(dropped)


def _store_ahead(records: Records, room: int, mapped: Container[int], put: Put) -> None:
    """Store changed files while the processes still run, so that the pause has less to read.

    `records` learns of them. A file that changes again will not match its record.
    """
    began = time.time_ns()

    def store_below(folder: Folder, descriptor: int | None) -> None:
        for name in folder.unstored():
            status = folder.statuses[name]
            is_in_use = status.st_ino in mapped or status.st_ctime_ns > began - _RECENT_NS
            if status.st_size < _LARGE or not is_in_use:  # a large one would be stored twice
                with unless_gone():
                    folder.contents[name] = [*map(put, read_chunks(name, descriptor))], True
        for name, inner in folder.folders.items():
            if not inner.listing:
                with unless_gone(), opened(name, descriptor) as below:
                    store_below(inner, below)

    top = survey(records)
    if top.unstored_size() <= room:
        store_below(top, None)
        top.remember(records, began, mapped)


@contextmanager
def _buffered(put: Put, most: int) -> Iterator[Put]:
    """Hold back up to `most` bytes until the block ends, since git is slow to compress them."""
    held: list[bytes] = []

    def put_later(data: bytes) -> str:
        nonlocal most
        if len(data) > most:
            return put(data)
        most -= len(data)
        held.append(data)
        return blob_id(data)

    yield put_later
    for data in held:
        put(data)


def _free_space() -> int:
    disk = os.statvfs("/cache")
    return disk.f_bavail * disk.f_frsize


class _Saver:
    def __init__(self, put: Put, left_out: Container[str]) -> None:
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
